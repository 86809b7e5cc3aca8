"""Unpacks the ragged tail of stored rows into padded tensors and their masks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from rlkit.config.schema import Normalization
from rlkit.envs.spaces.collections import Collection
from rlkit.envs.spaces.observations import ObservationCodec
from rlkit.envs.spaces.ragged import Sizes
from rlkit.models.scaler import FeatureScaler

_padded_sizes: ContextVar[Sizes | None] = ContextVar("padded_sizes", default=None)


@contextmanager
def padded_to(sizes: Sizes | None) -> Iterator[None]:
    """Fix the sizes of collections in this block, so that a step reads no counts in Python.

    They have to hold every row's items. Otherwise each call pads to its own largest row.
    """
    token = _padded_sizes.set(sizes)
    try:
        yield
    finally:
        _padded_sizes.reset(token)


class ItemFilter(FeatureScaler):
    """Reads one block. All of its items share one set of statistics."""

    def __init__(
        self, codec: ObservationCodec, index: int, dtype: torch.dtype, normalize: Normalization
    ) -> None:
        assert codec.tail is not None
        super().__init__(codec.block_features[index][2].parts, dtype, normalize)
        self._block, self._column = codec.tail.blocks[index], int(codec.tail.block_columns[index])

    def forward(self, stored: Tensor, size: int | None) -> tuple[Tensor, Tensor, Tensor]:
        """Return the indices, the features and the mask, each [rows, size, ...]."""
        block, device = self._block, stored.device
        offset, count = stored[:, self._column : self._column + 2].long().split(1, 1)
        if size is None:
            size = max(1, int(count.max()))
        position = torch.arange(size, device=device)
        mask = position < count
        columns = torch.arange(block.width, device=device)
        places = (offset + position * block.width)[..., None] + columns
        table = _read(stored, places.flatten(1)).unflatten(1, (size, block.width))
        indices, features = table.split([block.indices, block.features], -1)
        features = self.scaled(features)
        is_there = mask[..., None]
        return indices.where(is_there, 0).long(), features.where(is_there, 0), mask


class TailFilter(nn.Module):
    """Gives each collection as the dict of tensors that encoders get."""

    def __init__(
        self, codec: ObservationCodec, dtype: torch.dtype, normalize: Normalization
    ) -> None:
        super().__init__()
        assert codec.tail is not None
        self._tail, indices = codec.tail, range(len(codec.tail.blocks))
        self.blocks = nn.ModuleList(ItemFilter(codec, i, dtype, normalize) for i in indices)

    def forward(self, stored: Tensor) -> dict[Collection, dict[str, Tensor]]:
        sizes = _padded_sizes.get() or [None] * len(self.blocks)
        rows, axes = stored.flatten(0, -2), stored.shape[:-1]
        tables = (read(rows, size) for read, size in zip(self.blocks, sizes, strict=True))
        if len(axes) > 1:
            tables = ([x.unflatten(0, axes) for x in table] for table in tables)
        return {part: _as_input(part.shape.kind, tables) for _, part in self._tail.collections}

    def legal(self, stored: Tensor, earlier: Sequence[Tensor], present: Tensor) -> Tensor:
        """Return which options are legal for the discrete choice that follows the `earlier` ones.

        `present` [rows, options] is false for padding. With no legal option, the first stands in.
        """
        column = self._tail.mask_columns[len(earlier)]
        offset, *strides = stored[:, column : column + 1 + len(earlier)].long().split(1, 1)
        first = offset
        for stride, choice in zip(strides, earlier, strict=True):
            first = first + stride * choice[:, None]
        option = torch.arange(present.shape[1], device=stored.device)
        legal = present & ((offset == 0) | (_read(stored, first + option) != 0))
        return legal | ((option == 0) & ~legal.any(1, keepdim=True))


def _read(stored: Tensor, places: Tensor) -> Tensor:
    """Read values from the rows. Padding may point past a row's end, and is masked afterwards."""
    return stored.gather(1, places.clamp(max=stored.shape[1] - 1))


def _as_input(kind: str, tables: Iterator[Any]) -> dict[str, Tensor]:
    indices, features, mask = next(tables)
    if kind == "text":
        return {"words": indices[..., 0], "mask": mask}
    if kind == "sequence":
        return {"items": features, "mask": mask}
    links, edges, edge_mask = next(tables)
    return {"nodes": features, "mask": mask, "edges": edges, "links": links, "edge_mask": edge_mask}


def blank_input(shape: Any, rows: int, size: int = 2) -> dict[str, Tensor]:
    """Return zeros in the form that an encoder gets a collection of this `CollectionShape`."""
    indices, mask = torch.zeros(rows, size, 2, dtype=torch.int64), torch.ones(rows, size).bool()
    widths = shape.features, shape.edge_features
    return _as_input(shape.kind, ((indices, torch.zeros(rows, size, n), mask) for n in widths))

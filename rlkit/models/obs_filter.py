"""The first step of every model: from stored observations to the inputs of an encoder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from rlkit.config.schema import Normalization
from rlkit.envs.spaces.collections import Collection
from rlkit.envs.spaces.nested import map_leaves
from rlkit.envs.spaces.observations import ObservationCodec
from rlkit.envs.spaces.parts import Part, for_each_feature
from rlkit.envs.spaces.ragged import Sizes
from rlkit.models.arrays import Array

NORMALIZED_LIMIT = 10.0
_padded_sizes: ContextVar[Sizes | None] = ContextVar("padded_sizes", default=None)


class FeatureScaler(nn.Module):
    """Shifts, scales and clips features. Its statistics are buffers, saved with the model."""

    shift: Tensor
    scale: Tensor
    is_clipped: Tensor

    def __init__(
        self,
        parts: Sequence[Part],
        dtype: torch.dtype,
        normalize: Normalization,
        divided_bytes: Sequence[Part] = (),
    ) -> None:
        """The `divided_bytes` are those parts that are divided by 255 until they are normalised."""
        super().__init__()
        self.parts = parts
        self._is_standardized = for_each_feature(parts, lambda x: x.is_standardized(normalize))
        self._plain_std = for_each_feature(parts, lambda x: 255.0 if x in divided_bytes else 1.0)
        self._standardizes_any = bool(self._is_standardized.any())
        self._standardizes_all = bool(self._is_standardized.all())
        self._is_identity = not (self._standardizes_any or divided_bytes)
        self.register_buffer("shift", torch.zeros(len(self._plain_std), dtype=dtype))
        self.register_buffer("scale", torch.tensor(1 / self._plain_std, dtype=torch.float32))
        if self._standardizes_any and not self._standardizes_all:
            is_clipped = torch.tensor(self._is_standardized)
            self.register_buffer("is_clipped", is_clipped, persistent=False)

    def scaled(self, features: Tensor) -> Tensor:
        """Return `(features - shift) * scale`, with the standardised ones clipped."""
        if self._is_identity:
            return features.float()
        scaled = (features - self.shift).float() * self.scale
        if not self._standardizes_any:
            return scaled
        clipped = scaled.clamp(-NORMALIZED_LIMIT, NORMALIZED_LIMIT)
        return clipped if self._standardizes_all else clipped.where(self.is_clipped, scaled)

    def standardize(self, mean: Array, std: Array) -> None:
        """They are arrays, or tensors on the host."""
        mean, std = (x if torch.is_tensor(x) else torch.from_numpy(x) for x in (mean, std))
        if not self._standardizes_all:
            is_standardized = torch.from_numpy(self._is_standardized)
            mean = mean.where(is_standardized, 0)
            std = std.where(is_standardized, torch.from_numpy(self._plain_std))
        # In place: a captured CUDA graph holds these addresses.
        self.shift.copy_(mean)
        self.scale.copy_(1 / std)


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


class ObservationFilter(FeatureScaler):
    """Scales the features, and gives them back their structure."""

    def __init__(self, codec: ObservationCodec, normalize: Normalization, channels: str) -> None:
        dtype = getattr(torch, codec.float_dtype.name)
        divided = [part for part in codec.parts if part.is_divided(normalize)]
        super().__init__(codec.parts, dtype, normalize, divided)
        self.codec, self._channels, self._dtype = codec, channels, dtype
        self.tail = TailFilter(codec, dtype, normalize) if codec.tail else None

    def forward(self, stored: Tensor) -> Tensor:
        """Return the scaled features, [rows, features]. Byte parts may come as floats."""
        return self.scaled(self.unscaled(stored))

    def unscaled(self, stored: Tensor) -> Tensor:
        codec = self.codec
        flat = stored.flatten(1) if stored.ndim > 1 else stored[:, None]
        if codec.is_mixed and flat.dtype == torch.uint8:
            byte_parts = flat[:, codec.float_bytes :][:, : codec.bytes]
            flat = torch.cat([self.floats(flat), byte_parts], 1)
        flat = flat if codec.tail is None else flat[:, : codec.floats]
        return flat[:, codec.mask_size :] if codec.mask_size else flat

    def floats(self, stored: Tensor) -> Tensor:
        """Return the mask and the float parts."""
        flat = stored.flatten(1) if stored.ndim > 1 else stored[:, None]
        is_packed = self.codec.is_mixed and flat.dtype == torch.uint8
        return (flat.view(self._dtype) if is_packed else flat)[:, : self.codec.floats]

    def legal_actions(self, stored: Tensor) -> Tensor:
        return self.floats(stored)[:, : self.codec.mask_size] != 0

    def unpack(self, features: Tensor, stored: Tensor) -> Any:
        """Return features [..., features] as the space's tree, with images as [..., C, H, W].

        Any collections are read from the `stored` rows, which have the same leading axes.
        """
        collections = {} if self.tail is None else self.tail(stored)

        def unpack(part: Part) -> Any:
            if collections and part in collections:
                return collections[part]
            own = features if len(self.codec.parts) == 1 else features[..., part.span]
            if len(part.shape) < 2:
                return own
            own = own.unflatten(-1, part.shape)
            if not part.is_image:
                return own
            if len(part.shape) == 2:
                return own.unsqueeze(-3)
            return own.movedim(-1, -3) if part.has_channels_last(self._channels) else own

        return map_leaves(unpack, self.codec.tree)

"""The inputs of an exported policy for collections, and for the masks of an action chain."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.chain import Link
from rlkit.envs.spaces.collections import Block, Collection, Features, word_numbers
from rlkit.envs.spaces.nested import at, is_under, leaf_name
from rlkit.envs.spaces.observations import MASK_KEY
from rlkit.inference.portable_checks import count_true, faults_in
from rlkit.models.codecs import features_of, input_dtype

Inputs = dict[str, tuple[tuple[int | str, ...], Any]]
"""By name, the shape of one row and the dtype. An axis of any length has a name for its size."""


class PortableTail:
    """Packs padded inputs into the ragged tail of a stored row.

    Each block has a `count`, and rows past it are padding. A choice's mask has an axis for each
    choice before it, which may have the length 1.
    """

    def __init__(self, env: EnvInfo, privileged: tuple[str, ...]) -> None:
        assert env.observations.tail is not None
        self._tail, self._dtype = env.observations.tail, env.observations.float_dtype
        self._blocks = list(self._named_blocks(privileged))
        self.inputs: Inputs = {}
        for name, block, features in self._blocks:
            if name is None:
                continue
            axis = f"{name}.count".replace(".", "_")
            if block.indices:
                self.inputs[_indices_name(name, block)] = (
                    (axis, *_INDEX_SHAPES[block.indices]),
                    "i8",
                )
            for path, part in features.leaves:
                shape = axis, *part.space.shape
                self.inputs[leaf_name(name, path)] = shape, input_dtype(part, self._dtype)
            self.inputs[f"{name}.count"] = (), np.int64
        choices = env.chain.choices if env.chain and env.has_masks else []
        self._masks = [_mask_name(link, choices) for link in choices]
        self.mask_lengths: dict[str, int] = {}
        """The full length of each axis of the masks, by its name."""
        for index, name in enumerate(self._masks):
            axes = {f"mask_{index}_axis_{axis}": choices[axis].options for axis in range(index + 1)}
            self.inputs[name] = tuple(axes), np.float32
            self.mask_lengths |= axes

    @property
    def collections(self) -> list[str]:
        """The names of those that the policy reads."""
        return [name for name, *_ in self._blocks if name is not None]

    def packed(self, given: dict[str, Tensor], like: Tensor) -> tuple[Tensor, tuple[int, ...]]:
        """Return the tail for each row of `like`, and the sizes of its blocks."""
        rows, tail = like.shape[0], self._tail

        def column(value: Any) -> Tensor:
            return like.new_full((rows, 1), value)

        header, tables, sizes, end = [column(0), column(0)], [], [], tail.shortest
        for name, block, features in self._blocks:
            table = like.new_zeros(rows, 0, block.width)
            count = column(0)
            if name is not None:
                table = self._table(given, name, block, features).to(like.dtype)
                count = given[f"{name}.count"][:, None].to(like.dtype)
            header += [column(end), count]
            tables.append(table.flatten(1))
            sizes.append(table.shape[1] + 1)  # so that no axis in the model is ever empty
            end = end + table.shape[1] * block.width
        for index, link in enumerate(tail.chain.choices if tail.chain else ()):
            if not self._masks:
                header += [column(0)] * (1 + index)
                continue
            mask = given[self._masks[index]].to(like.dtype)
            if link.points_at:  # items past the end of the mask are illegal
                extra = sizes[tail.first_block[link.points_at]]
                mask = torch.cat([mask, mask.new_zeros(*mask.shape[:-1], extra)], -1)
            strides, stride = list[Tensor](), mask.shape[-1]
            for length in reversed(mask.shape[1:-1]):
                strides.insert(0, column(stride) * (column(length) > 1))
                stride = stride * length
            header += [column(end), *strides]
            tables.append(mask.flatten(1))
            end = end + stride
        return torch.cat([*header, *tables], 1), tuple(sizes)

    def faults(self, given: dict[str, Tensor]) -> list[Tensor]:
        """Count in each row the values that are unusable. Padding may hold anything."""
        faults = [count_true(given[name].isnan()) for name in self._masks]
        faults += [self._dead_ends(given).long()] if self._masks else []
        for name, _, features in self._blocks:
            for path, part in features.leaves if name is not None else ():
                items, count = given[leaf_name(name, path)], given[f"{name}.count"]
                is_there = torch.arange(items.shape[1]) < count[:, None]
                faults.append(count_true(is_there & (faults_in(part, items, kept_axes=2) > 0)))
            if name is not None:
                faults.append(count_true(given[f"{name}.count"] < 0))
        return faults

    def _dead_ends(self, given: dict[str, Tensor]) -> Tensor:
        """Return for each row whether legal choices can lead to one with no legal option.

        Going backwards, no axis gets longer than it is in some mask. An empty list is no dead end.
        """
        assert self._tail.chain is not None
        is_stuck: Any = None
        for name, link in reversed(list(zip(self._masks, self._tail.chain.choices, strict=True))):
            legal, count = given[name] != 0, None
            if link.points_at:
                items = self._blocks[self._tail.first_block[link.points_at]][0]
                count = given[f"{items}.count"][(..., *[None] * (legal.ndim - 2))]
                legal = legal & (torch.arange(legal.shape[-1]) < count[..., None])
            if is_stuck is None:
                is_stuck = legal.long().sum(-1) == 0
            else:
                pairs = zip(legal.shape[1:-1], is_stuck.shape[1:-1], strict=True)
                lengths = [*(torch.sym_max(*pair) for pair in pairs), legal.shape[-1]]
                legal, is_stuck = _stretched(legal, lengths), _stretched(is_stuck, lengths)
                is_stuck = (legal.long().sum(-1) == 0) | ((legal & is_stuck).long().sum(-1) > 0)
            is_stuck = is_stuck if count is None else is_stuck & (count > 0)
        return is_stuck

    def values(self, observation: Any) -> dict[str, Any]:
        """Return one row of each input, for an observation in which every action is legal."""
        values: dict[str, Any] = {}
        blocks = iter(self._blocks)
        for path, collection in self._tail.collections:
            for indices, items, count in _contents(collection, at(observation, path)):
                name, block, features = next(blocks)
                if name is not None:
                    values |= {_indices_name(name, block): indices, f"{name}.count": count}
                    values |= {leaf_name(name, inner): items(inner) for inner, _ in features.leaves}
        for index, name in enumerate(self._masks):
            assert self._tail.chain is not None
            values[name] = np.ones([1] * index + [self._tail.chain.choices[index].options])
        return values

    def _named_blocks(self, privileged: tuple[str, ...]) -> Iterator[tuple[Any, Block, Features]]:
        """Give each block with its input's name, which is None if only the critic reads it."""
        for path, collection in self._tail.collections:
            is_graph = collection.shape.kind == "graph"
            features = collection.features or (Features(None),)
            for block, own in zip(collection.blocks, features, strict=True):
                name = leaf_name("obs", (*path, block.noun) if is_graph else path)
                yield None if is_under(path, privileged) else name, block, own

    def _table(self, given: dict[str, Tensor], name: str, block: Block, own: Features) -> Tensor:
        pieces = []
        if block.indices:
            indices = given[_indices_name(name, block)]
            pieces.append((indices if indices.ndim == 3 else indices[..., None]).float())
        for path, part in own.leaves:
            items = given[leaf_name(name, path)]
            flat = features_of(part, items.flatten(0, 1))
            pieces.append(flat.view(items.shape[0], items.shape[1], flat.shape[1]))
        return torch.cat(pieces, 2)


_INDEX_SHAPES = {1: (), 2: (2,)}


def _stretched(flags: Tensor, lengths: list[Any]) -> Tensor:
    """Broadcast the axes after the first, whose lengths an ONNX file learns only when it runs."""
    for axis, length in enumerate(lengths, 1):
        own = flags.shape[axis]
        if isinstance(own, int) and isinstance(length, int):
            flags = flags.expand(*flags.shape[:axis], length, *flags.shape[axis + 1 :])
        else:
            blank = flags.new_zeros(*flags.shape[:axis], 1, *flags.shape[axis + 1 :])
            places = torch.arange(1, length + 1)
            places = places.minimum(torch.full_like(places, own))  # the blank, if it is empty
            flags = torch.cat([blank, flags], axis).index_select(axis, places)
    return flags


def _indices_name(name: str, block: Block) -> str:
    return f"{name}.{'links' if block.indices == 2 else 'words'}"


def _mask_name(link: Link, choices: list[Link]) -> str:
    siblings = [other for other in choices if other.path == link.path]
    number = (siblings.index(link),) if len(siblings) > 1 else ()
    return leaf_name(MASK_KEY, (*link.path, *number))


def _contents(collection: Collection, value: Any) -> list[tuple[Any, Any, int]]:
    """Return each block's indices, a function from a leaf's path to its values, and its count."""
    if collection.shape.kind == "text":
        return [(words := word_numbers(value), None, len(words))]
    counts = [len(table) for table in collection.tables(value)]
    if collection.shape.kind == "graph":
        nodes, edges, links = value
        return [
            (None, lambda path: at(nodes, path), counts[0]),
            (links, lambda path: at(edges, path), counts[1]),
        ]
    if collection.space.stack:
        return [(None, lambda path: at(value, path), counts[0])]
    return [(None, lambda path: [at(item, path) for item in value], counts[0])]

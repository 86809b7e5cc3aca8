"""Observations of any space, stored as one array.

A lone Box keeps its shape. Anything else is packed into a flat row: the action mask, the float
parts with categories one-hot, any global state, then the byte parts. Collections and the masks of
an action chain follow in a ragged tail, and all of such a row is floats. One array per observation
keeps the tape, shared memory and the learners ignorant of structure.
"""

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlkit.envs.spaces.chain import ActionChain
from rlkit.envs.spaces.collections import Collection as CollectionPart
from rlkit.envs.spaces.collections import Features, collection_part
from rlkit.envs.spaces.flat_masks import ALL_LEGAL as ALL_LEGAL
from rlkit.envs.spaces.flat_masks import flat_mask, flat_masks
from rlkit.envs.spaces.nested import as_tree, at, dotted, leaves, map_leaves, spell_path
from rlkit.envs.spaces.options import LONE_OBSERVATION, SpaceOptions
from rlkit.envs.spaces.parts import BYTES, NO_BOUND, Part, fixed_part
from rlkit.envs.spaces.ragged import PLANNED_ITEMS, RaggedTail
from rlkit.errors import ConfigError

MASK_KEY = "action_mask"
# From the first, float32 keeps under two decimals. From the second, it loses whole numbers.
LARGE_VALUE, LARGEST_WHOLE = 2**17, 2**24


def _read_tree(space: Space[Any], read_keys: Collection[str] | None) -> Any:
    """Return the space's tree of parts, without the keys that nobody reads and nobody could."""
    tree = as_tree(space)
    if isinstance(tree, dict):
        tree.pop(MASK_KEY, None)
    for path, leaf in list(leaves(tree)):
        try:
            fixed_part(leaf) or collection_part(leaf)
        except TypeError as why:
            if isinstance(tree, dict) and read_keys is not None and path[0] not in read_keys:
                tree.pop(path[0], None)
                continue
            way_out = ", or leave it out of model.policy_inputs and model.value_inputs"
            raise ConfigError(
                f"env.id: the observation{spell_path(path)} is a {type(leaf).__name__}, and {why}. "
                "Use Gymnasium's Box, Discrete, MultiDiscrete, MultiBinary, Sequence, Graph or "
                f"Text, or add an rlkit.SpaceAdapter{way_out if isinstance(tree, dict) else ''}."
            ) from None
    return map_leaves(lambda leaf: fixed_part(leaf) or collection_part(leaf), tree)


class ObservationCodec:
    """Converts observations to stored rows, and describes those rows."""

    def __init__(
        self,
        space: Space[Any],
        mask_groups: tuple[int, ...] = (),
        state_size: int = 0,
        flat_boards: bool = False,
        is_float64: bool = False,
        options: SpaceOptions = SpaceOptions(),  # noqa: B008
        chain: ActionChain | None = None,
    ) -> None:
        """`mask_groups` has the size of each choice that the action mask covers, if any.

        A global state is among the features but not in the tree, and is encoded as zeros.
        """
        self.has_mask_key = isinstance(space, spaces.Dict) and MASK_KEY in space.spaces
        self.mask_groups, self.mask_size = mask_groups, sum(mask_groups)
        self.has_masks = bool(mask_groups or chain)
        """Whether its rows say which actions are legal."""
        self._group_starts = np.cumsum([0, *mask_groups[:-1]])
        self.tree = _read_tree(space, options.read_keys)
        fixed = (leaf for leaf in leaves(self.tree) if isinstance(leaf[1], Part))
        self.leaves = sorted(fixed, key=lambda leaf: leaf[1].is_bytes)
        """The parts that have a fixed size, with their paths."""
        self.collections = [x for x in leaves(self.tree) if isinstance(x[1], CollectionPart)]
        self.block_features = [
            (path, block.noun, own)
            for path, part in self.collections
            for block, own in zip(part.blocks, part.features or (Features(None),), strict=True)
        ]
        """For each block of the tail: its collection's path, its noun and its items' parts."""
        paths = {dotted(path, LONE_OBSERVATION): path for path, _ in self.collections}
        names = [str(link.points_at) for link in chain.pointers] if chain else []
        self.pointed = {name: paths[name] for name in names if name in paths}
        """By name, the path of each collection that an action points at."""
        self.item_parts = [part for *_, own in self.block_features for part in own.parts]
        self.state = fixed_part(spaces.Box(-np.inf, np.inf, (state_size,))) if state_size else None
        parts = [part for _, part in self.leaves] + ([self.state] if self.state else [])
        self.parts = sorted(parts, key=lambda part: part.is_bytes)
        self.features = 0
        for part in self.parts:
            part.start, part.is_flat = self.features, flat_boards and part.is_a_small_board
            self.features = part.span.stop
        if self.features == state_size and not self.collections:
            raise ConfigError(f"env.id: the observation space {space} holds nothing to observe.")

        is_ragged = bool(self.collections or chain)
        self.is_ragged: bool = is_ragged
        """Whether rows vary in width, so that fixed buffers, tables and compiled envs hold none."""
        self.bytes = sum(math.prod(p.shape) for p in self.parts if p.is_bytes and not is_ragged)
        self.floats = self.mask_size + self.features - self.bytes
        self.float_dtype = np.dtype(np.float64 if is_float64 else np.float32)
        self.float_bytes = self.floats * (size := self.float_dtype.itemsize)
        self.dtype = np.dtype(np.uint8) if self.bytes else self.float_dtype
        self.is_mixed = bool(self.floats and self.bytes)
        self._is_lone_box = isinstance(space, spaces.Box) and not (
            mask_groups or state_size or chain
        )
        self.shape: tuple[int, ...] = (self.floats + self.bytes,)
        if self._is_lone_box:
            self.shape = self.parts[0].shape
        elif self.is_mixed:  # padded, so that the floats of every row are aligned
            self.shape = (self.float_bytes + -(-self.bytes // size) * size,)
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize
        self.tail: RaggedTail | None = None
        if is_ragged:
            self.tail = RaggedTail(self.floats, self.collections, chain, options.max_items)
            self.shape = (self.tail.longest,)
            self.nbytes = size * self.tail.width_for(min(PLANNED_ITEMS, options.max_items))

    def put(self, rows: np.ndarray, index: int, encoded: np.ndarray) -> None:
        """Write one encoded observation into an array of rows that have the codec's `shape`."""
        if self.tail is None:
            rows[index] = encoded
        else:
            self.tail.put(rows[index], self.tail.trimmed(encoded))

    def trimmed(self, rows: np.ndarray) -> np.ndarray:
        """Return a view of one or more rows, without any padding that all of them have."""
        return rows if self.tail is None else self.tail.trimmed(rows)

    def stack(self, rows: list[np.ndarray]) -> np.ndarray:
        if self.tail is None:
            return np.stack(rows)
        widest = max(map(len, rows))
        return np.stack([np.pad(row, (0, widest - len(row))) for row in rows])

    def encode(self, observation: Any, mask: Any = None) -> np.ndarray:
        """Encode one observation, or raise a ValueError that says what is wrong."""
        if (
            self._is_lone_box
            and getattr(observation, "shape", None) == self.shape
            and (not self.bytes or observation.dtype in BYTES)
        ):
            return observation
        if mask is ALL_LEGAL:
            mask = np.ones(self.mask_size) if self.mask_size else None
        if self.tail is None:
            stored = np.zeros((1, *self.shape), self.dtype)
        else:
            mask = observation.get(MASK_KEY) if self.has_mask_key else mask
            stored = self.tail.encode(observation, mask, self.dtype)[None]
        return self._fill(stored, observation, mask, is_one=True)[0]

    def check(self, observation: Any, mask: Any) -> None:
        """Raise a ValueError if this cannot be encoded, or leaves no action to take."""
        stored = np.asarray(self.encode(observation, mask))[None]
        if self.has_masks and self.first_dead_end(stored) is not None:
            raise ValueError("the action mask leaves no legal action")

    def encode_many(self, observations: Any, rows: int, mask: Any = None) -> np.ndarray:
        """Encode a vector env's observations, as `encode` does for one."""
        if (
            self._is_lone_box
            and getattr(observations, "shape", None) == (rows, *self.shape)
            and (not self.bytes or observations.dtype in BYTES)
        ):
            return observations
        if self.tail is not None:
            raise ValueError("observations of varying size cannot be stacked: give a list of them")
        return self._fill(
            np.zeros((rows, *self.shape), self.dtype), observations, mask, is_one=False
        )

    def with_blanks(self, given: Any, keys: Collection[str], rows: tuple[int, ...]) -> Any:
        """Fill in valid values for any of these `keys` that a Dict observation lacks."""

        def blank(part: Part | CollectionPart) -> Any:
            if isinstance(part, CollectionPart):
                return part.empty()
            return np.broadcast_to(getattr(part.space, "start", 0), rows + part.space.shape)

        missing = [key for key in keys if key not in given]
        return {**given, **{key: map_leaves(blank, self.tree[key]) for key in missing}}

    def float_region(self, stored: np.ndarray) -> np.ndarray:
        """Return a view, [rows, floats], of the mask and the float parts."""
        flat = stored.reshape(len(stored), math.prod(stored.shape[1:]))
        return (flat.view(self.float_dtype) if self.is_mixed else flat)[:, : self.floats]

    def flatten(self, stored: np.ndarray) -> np.ndarray:
        """Return the features, [rows, features], as floats."""
        floats = self.float_region(stored)[:, self.mask_size :]
        byte_parts = stored.reshape(len(stored), -1)[:, self.float_bytes :][:, : self.bytes]
        return np.concatenate([floats, byte_parts], axis=1, dtype=self.float_dtype)

    def from_float32(self, stored: np.ndarray) -> np.ndarray:
        """Convert rows that were stored with their floats in single precision."""
        if not self.is_mixed:
            return stored
        rows = np.zeros((len(stored), *self.shape), self.dtype)
        self.float_region(rows)[:] = stored.view(np.float32)[:, : self.floats]
        rows[:, self.float_bytes :][:, : self.bytes] = stored[:, 4 * self.floats :][:, : self.bytes]
        return rows

    def entry(self, stored: np.ndarray, key: str) -> np.ndarray:
        """Return a leaf of a Dict observation, [rows, ...], as the env gave it."""
        return self.values_of(stored, self.tree[key])

    def values_of(self, stored: np.ndarray, part: Part) -> np.ndarray:
        """Return any part that has a fixed size, [rows, ...], as the env gave it."""
        space, values = part.space, self.region(stored, part)
        if isinstance(space, spaces.Box) and values.dtype == np.float64 and space.dtype.kind == "f":
            return values.reshape(len(stored), *space.shape).copy()
        if part.is_one_hot:
            starts, counts = part.categories
            index = values.nonzero()[1].reshape(len(stored), len(counts))
            values = index - (counts.cumsum() - counts) + starts
        return values.astype(space.dtype).reshape(len(stored), *space.shape)

    def set_entry(self, stored: np.ndarray, key: str, given: Any) -> None:
        self.region(stored, self.tree[key])[:] = self.tree[key].values(given, len(stored))

    def first_dead_end(self, stored: np.ndarray) -> int | None:
        """Return the first row whose mask leaves some choice without a legal action."""
        if self.tail is not None and self.tail.chain is not None:
            stuck = np.flatnonzero(stored[:, self.tail.dead_end_column])
        else:
            masks = self.float_region(stored)[:, : self.mask_size] != 0
            stuck = np.flatnonzero(~np.logical_or.reduceat(masks, self._group_starts, 1).all(1))
        return int(stuck[0]) if len(stuck) else None

    def outgrows_float32(self, observe: Callable[[], Any]) -> bool:
        """Return whether the bounds or a first observation have values that float32 would blur."""
        wide = [part for part in (*self.parts, *self.item_parts) if part.is_wider_than_float32]
        if not wide:
            return False
        for part in wide:
            bounds = np.abs(np.array([part.space.low, part.space.high], float))
            if ((bounds > LARGEST_WHOLE) & (bounds < NO_BOUND)).any():
                return True
        first = observe()
        values = [at(first, path) for path, part in self.leaves if part.is_wider_than_float32]
        for path, collection in self.collections:
            values += collection.tables(at(first, path)) if collection.features else ()
        return any(np.abs(x * np.float64(1)).max(initial=0) > LARGE_VALUE for x in values)

    def region(self, stored: np.ndarray, part: Part) -> np.ndarray:
        """Return a view, [rows, size], of where a part is."""
        if part.is_bytes and self.bytes:
            flat = stored.reshape(len(stored), math.prod(self.shape))
            return flat[:, self.float_bytes - self.floats + self.mask_size :][:, part.span]
        return self.float_region(stored)[:, self.mask_size :][:, part.span]

    def _fill(self, stored: np.ndarray, given: Any, mask: Any, is_one: bool) -> np.ndarray:
        """Write the mask and the parts that have a fixed size."""
        rows = len(stored)
        path: tuple[Any, ...] = (MASK_KEY,)
        try:
            if self.mask_size:
                mask = given[MASK_KEY] if self.has_mask_key else mask
                if mask is None and self.has_mask_key:
                    mask = np.ones((rows, self.mask_size))
                groups = self.mask_groups
                legal = flat_mask(mask, groups) if is_one else flat_masks(mask, groups, rows)
                self.float_region(stored)[:, : self.mask_size] = legal
            for path, part in self.leaves:
                values = np.asarray(at(given, path))
                self.region(stored, part)[:] = part.values(values[None] if is_one else values, rows)
        except (LookupError, TypeError) as error:
            raise ValueError(
                f"the observation{spell_path(path)} cannot be read: {error!r}"
            ) from None
        except ValueError as error:
            raise ValueError(f"the observation{spell_path(path)} {error}") from None
        return stored

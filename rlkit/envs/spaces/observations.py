"""Observations of any space, stored as one array.

A lone Box keeps its shape. Anything else is packed into a flat row: the action mask, the float
parts with categories one-hot, any global state, then the byte parts. One array per observation
keeps the tape, shared memory and the learners ignorant of structure.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlkit.envs.spaces.nested import as_tree, at, leaves, map_leaves, spell_path
from rlkit.errors import ConfigError

MASK_KEY = "action_mask"
_SMALLEST_GREY_IMAGE, _SMALLEST_LARGE_BOARD = 8, 64
_BYTES = np.dtype(np.uint8), np.dtype(np.bool_)
# From the first, float32 keeps under two decimals. From the second, it loses whole numbers.
_LARGE_VALUE, _LARGE_BOUND, _NO_BOUND = 2**17, 2**24, 2**62


@dataclass
class Part:
    """One leaf of the space."""

    space: Any
    shape: tuple[int, ...]
    is_bytes: bool
    start: int = 0
    """Among the features, which are the parts' values end to end."""
    is_flat: bool = False

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))

    @property
    def is_image(self) -> bool:
        if len(self.shape) == 2:
            return self.is_bytes and min(self.shape) >= _SMALLEST_GREY_IMAGE
        return len(self.shape) == 3 and not self.is_flat

    @property
    def is_a_stack(self) -> bool:
        """Whether it is several images with channels, one after the other."""
        return len(self.shape) == 4 and sorted(self.shape[1:])[1] >= _SMALLEST_GREY_IMAGE

    @property
    def is_wider_than_float32(self) -> bool:
        return isinstance(self.space, spaces.Box) and not np.can_cast(self.space.dtype, np.float32)

    @property
    def is_a_small_board(self) -> bool:
        return len(self.shape) == 3 and math.prod(sorted(self.shape)[1:]) < _SMALLEST_LARGE_BOARD

    def has_channels_last(self, setting: str) -> bool:
        """For an image with three axes, by `model.image_channels`."""
        return self.shape[-1] <= self.shape[0] if setting == "auto" else setting == "last"

    def shape_as_input(self, channels: str) -> tuple[int, ...]:
        """As an encoder gets it."""
        if not self.is_image:
            return self.shape or (1,)
        if len(self.shape) == 2:
            return 1, *self.shape
        return (
            (self.shape[-1], *self.shape[:-1]) if self.has_channels_last(channels) else self.shape
        )

    def values(self, given: Any, rows: int) -> np.ndarray:
        """[rows, size], from `rows` observations of this leaf."""
        space, array = self.space, np.asarray(given)
        if array.shape[1:] == space.shape and array.ndim and len(array) != rows:
            raise ValueError(
                f"has {len(array)} rows, for {rows} copies that should all have stepped"
            )
        if array.shape != (rows, *space.shape):
            raise ValueError(f"has shape {array.shape[1:]}, but the space has {space.shape}")
        array = array.reshape(rows, -1)
        is_narrowed = self.is_bytes and array.dtype not in _BYTES
        if is_narrowed and (wrong := (array % 1 != 0) | (array < 0) | (array > 255)).any():
            raise ValueError(f"holds {array[wrong][0]:g}, which is not a {space.dtype}")
        if isinstance(space, spaces.Box | spaces.MultiBinary):
            return array
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        index = array - np.ravel(space.start)
        if not ((index >= 0) & (index < counts) & (index % 1 == 0)).all():
            raise ValueError(f"is {array.squeeze()}, which is not in {space}")
        one_hot = np.zeros((rows, *self.shape), np.float32)
        one_hot[np.arange(rows)[:, None], index.astype(int) + counts.cumsum() - counts] = 1
        return one_hot


def _part(space: Space[Any]) -> Part:
    if isinstance(space, spaces.Box):
        return Part(space, space.shape, space.dtype in _BYTES)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return Part(space, (spaces.flatdim(space),), is_bytes=False)
    raise ConfigError(
        f"env.id: {type(space).__name__} observations are not supported ({space}). Use "
        "Gymnasium's Box, Discrete, MultiDiscrete or MultiBinary, alone or inside Dict and Tuple."
    )


class ObservationCodec:
    def __init__(
        self,
        space: Space[Any],
        mask_groups: tuple[int, ...] = (),
        state_size: int = 0,
        flat_boards: bool = False,
        is_float64: bool = False,
    ) -> None:
        """`mask_groups` has the size of each choice that the action mask covers, if any.

        A global state is among the features but not in the tree, and is encoded as zeros.
        """
        tree = as_tree(space)
        self.has_mask_key = isinstance(tree, dict) and tree.pop(MASK_KEY, None) is not None
        self.mask_size = sum(mask_groups)
        self._group_starts = np.cumsum([0, *mask_groups[:-1]])
        self.tree = map_leaves(_part, tree)
        self.leaves = sorted(leaves(self.tree), key=lambda leaf: leaf[1].is_bytes)
        self.state = _part(spaces.Box(-np.inf, np.inf, (state_size,))) if state_size else None
        parts = [part for _, part in self.leaves] + ([self.state] if self.state else [])
        self.parts = sorted(parts, key=lambda part: part.is_bytes)
        self.features = 0
        for part in self.parts:
            part.start, part.is_flat = self.features, flat_boards and part.is_a_small_board
            self.features = part.span.stop
        if self.features == state_size:
            raise ConfigError(f"env.id: the observation space {space} holds nothing to observe.")

        self.bytes = sum(math.prod(part.shape) for part in self.parts if part.is_bytes)
        self.floats = self.mask_size + self.features - self.bytes
        self.float_dtype = np.dtype(np.float64 if is_float64 else np.float32)
        self.float_bytes = self.floats * (size := self.float_dtype.itemsize)
        self.dtype = np.dtype(np.uint8) if self.bytes else self.float_dtype
        self.is_mixed = bool(self.floats and self.bytes)
        self._is_lone_box = isinstance(space, spaces.Box) and not (mask_groups or state_size)
        self.shape: tuple[int, ...] = (self.floats + self.bytes,)
        if self._is_lone_box:
            self.shape = self.parts[0].shape
        elif self.is_mixed:  # padded, so that the floats of every row are aligned
            self.shape = (self.float_bytes + -(-self.bytes // size) * size,)
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize

    def encode(self, observation: Any, mask: Any = None) -> np.ndarray:
        """One observation in the stored shape. A ValueError says what is wrong with it."""
        if (
            self._is_lone_box
            and getattr(observation, "shape", None) == self.shape
            and (not self.bytes or observation.dtype in _BYTES)
        ):
            return observation
        return self._encode(observation, mask, 1, lambda value: np.asarray(value)[None])[0]

    def encode_many(self, observations: Any, rows: int, mask: Any = None) -> np.ndarray:
        """The same for a vector env's observations."""
        if (
            self._is_lone_box
            and getattr(observations, "shape", None) == (rows, *self.shape)
            and (not self.bytes or observations.dtype in _BYTES)
        ):
            return observations
        return self._encode(observations, mask, rows, np.asarray)

    def with_blanks(self, given: Any, keys: Collection[str], rows: tuple[int, ...]) -> Any:
        """A Dict observation, or `rows` of them, with something valid for any missing `keys`."""

        def blank(part: Part) -> np.ndarray:
            return np.broadcast_to(getattr(part.space, "start", 0), rows + part.space.shape)

        missing = [key for key in keys if key not in given]
        return {**given, **{key: map_leaves(blank, self.tree[key]) for key in missing}}

    def float_region(self, stored: np.ndarray) -> np.ndarray:
        """A view, [rows, floats], of the mask and the float parts."""
        flat = stored.reshape(len(stored), math.prod(self.shape))
        return (flat.view(self.float_dtype) if self.is_mixed else flat)[:, : self.floats]

    def flatten(self, stored: np.ndarray) -> np.ndarray:
        """The features, [rows, features], as floats."""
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
        """A leaf of a Dict observation, [rows, ...], as the env gave it."""
        space, values = self.tree[key].space, self._region(stored, self.tree[key])
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            index = values.nonzero()[1].reshape(len(stored), len(counts))
            values = index - (counts.cumsum() - counts) + np.ravel(space.start)
        return values.astype(space.dtype).reshape(len(stored), *space.shape)

    def set_entry(self, stored: np.ndarray, key: str, given: Any) -> None:
        self._region(stored, self.tree[key])[:] = self.tree[key].values(given, len(stored))

    def first_dead_end(self, stored: np.ndarray) -> int | None:
        """The first row whose mask leaves some choice without a legal action."""
        masks = self.float_region(stored)[:, : self.mask_size]
        stuck = np.flatnonzero(~np.logical_or.reduceat(masks != 0, self._group_starts, 1).all(1))
        return int(stuck[0]) if len(stuck) else None

    def open_dead_ends(self, stored: np.ndarray) -> None:
        """Make every action legal where none is: a Q-value of none would be no bootstrap."""
        if self.mask_size and self.first_dead_end(stored) is not None:
            self.float_region(stored)[:, : self.mask_size] = 1

    def outgrows_float32(self, observe: Callable[[], Any]) -> bool:
        """Whether the bounds or a first observation have values that float32 would blur."""
        wide = [(path, part) for path, part in self.leaves if part.is_wider_than_float32]
        for _, part in wide:
            bounds = np.abs(np.array([part.space.low, part.space.high], float))
            if ((bounds > _LARGE_BOUND) & (bounds < _NO_BOUND)).any():
                return True
        first = observe() if wide else None
        return any(abs(at(first, path) * np.float64(1)).max() > _LARGE_VALUE for path, _ in wide)

    def _region(self, stored: np.ndarray, part: Part) -> np.ndarray:
        """A view, [rows, size], of where a part is."""
        if part.is_bytes:
            flat = stored.reshape(len(stored), math.prod(self.shape))
            return flat[:, self.float_bytes - self.floats + self.mask_size :][:, part.span]
        return self.float_region(stored)[:, self.mask_size :][:, part.span]

    def _encode(self, given: Any, mask: Any, rows: int, batched: Any) -> np.ndarray:
        stored = np.zeros((rows, *self.shape), self.dtype)
        path: tuple[Any, ...] = (MASK_KEY,)
        try:
            if self.mask_size:
                mask = np.reshape(given[MASK_KEY] if self.has_mask_key else mask, (rows, -1))
                if mask.shape[1] != self.mask_size:
                    raise ValueError(f"has {mask.shape[1]} entries for {self.mask_size} actions")
                self.float_region(stored)[:, : self.mask_size] = mask != 0
            for path, part in self.leaves:
                self._region(stored, part)[:] = part.values(batched(at(given, path)), rows)
        except (LookupError, TypeError) as error:
            raise ValueError(
                f"the observation{spell_path(path)} cannot be read: {error!r}"
            ) from None
        except ValueError as error:
            raise ValueError(f"the observation{spell_path(path)} {error}") from None
        return stored

"""The parts of an observation that have a fixed size."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlkit.config.schema import Normalization

NO_BOUND = 2**62
"""Envs often write the largest number of a type where they mean no bound."""
BYTES = np.dtype(np.uint8), np.dtype(np.bool_)
LARGE_FILTERS, LARGE_IMAGE = ((32, 8, 4), (64, 4, 2), (64, 3, 1)), 36
"""The convolutions of the DQN paper (Mnih et al., 2015), and the shortest side that they fit."""
_SMALLEST_GREY_IMAGE, _SMALLEST_LARGE_BOARD = 8, 64


@dataclass(eq=False)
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
    def is_one_hot(self) -> bool:
        return isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete)

    @property
    def categories(self) -> tuple[np.ndarray, np.ndarray]:
        """Of a part that is one-hot: each choice's first value, and its number of options."""
        space = self.space
        return np.ravel(space.start), np.ravel(space.nvec if hasattr(space, "nvec") else space.n)

    @property
    def holds_floats(self) -> bool:
        return isinstance(self.space, spaces.Box) and self.space.dtype.kind == "f"

    @property
    def spans_a_byte(self) -> bool:
        return bool(self.is_bytes and self.space.high.max() == 255)

    @property
    def has_pixels(self) -> bool:
        """Whether it is a real image. A grid as small as MiniGrid's holds codes instead."""
        return (self.is_image or self.is_a_stack) and not self.is_a_small_board

    @property
    def declared_range(self) -> np.ndarray:
        """How far apart each feature's bounds are, or 0 where it has none."""
        if not isinstance(self.space, spaces.Box):
            return np.ones(self.shape)
        low, high = self.space.low.astype(float), self.space.high.astype(float)
        is_bounded = (low > -NO_BOUND) & (high < NO_BOUND)
        return np.where(is_bounded, high, 0) - np.where(is_bounded, low, 0)

    def is_standardized(self, normalize: Normalization) -> bool:
        return self.holds_floats if normalize == "floats" else bool(normalize)

    def is_divided(self, normalize: Normalization) -> bool:
        """Return whether it is divided by 255 as long as it is not standardised."""
        return self.spans_a_byte and (self.has_pixels or normalize != "floats")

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
        """Return whether an image with three axes has its channels last."""
        return self.shape[-1] <= self.shape[0] if setting == "auto" else setting == "last"

    def shape_as_input(self, channels: str) -> tuple[int, ...]:
        """Return the shape in which an encoder gets this part."""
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
        is_narrowed = self.is_bytes and array.dtype not in BYTES
        if is_narrowed and (wrong := (array % 1 != 0) | (array < 0) | (array > 255)).any():
            raise ValueError(f"holds {array[wrong][0]:g}, which is not a {space.dtype}")
        if not self.is_one_hot:
            return array
        starts, counts = self.categories
        index = array - starts
        if not ((index >= 0) & (index < counts) & (index % 1 == 0)).all():
            raise ValueError(f"is {array.squeeze()}, which is not in {space}")
        one_hot = np.zeros((rows, *self.shape), np.float32)
        one_hot[np.arange(rows)[:, None], index.astype(int) + counts.cumsum() - counts] = 1
        return one_hot


def for_each_feature(parts: Sequence[Part], value_of: Callable[[Part], Any]) -> np.ndarray:
    """Return a vector with each part's value, or values, at the places of its features."""
    values = [np.broadcast_to(value_of(part), part.shape).ravel() for part in parts]
    return np.concatenate(values) if values else np.zeros(0)


def fixed_part(space: Space[Any]) -> Part | None:
    """Return the part for a leaf space, or None if its values have no fixed size."""
    if isinstance(space, spaces.Box):
        return Part(space, space.shape, space.dtype in BYTES)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return Part(space, (spaces.flatdim(space),), is_bytes=False)
    return None


def bounds_of(space: Any) -> tuple[Any, Any]:
    """Return the lowest and the highest values that it holds."""
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape), np.ones(space.shape)
    count = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return space.start, space.start + count - 1

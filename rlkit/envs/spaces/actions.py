"""The action codec, which turns a model's samples into an env's actions.

A sample for a lone Discrete space is one integer. Any other is a flat float row: the index of each
discrete choice, then the continuous values.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlkit.envs.spaces.nested import as_tree, at, leaves, map_leaves
from rlkit.errors import ConfigError


class Choices:
    """Discrete, MultiDiscrete or MultiBinary."""

    def __init__(self, space: Any, counts: Any, start: Any) -> None:
        self.space = space
        self.counts = np.broadcast_to(counts, space.shape).ravel().tolist()
        self.start = np.broadcast_to(start, space.shape).ravel()

    def convert(self, samples: np.ndarray) -> np.ndarray:
        return samples.astype(np.int64) + self.start

    def invert(self, actions: np.ndarray) -> np.ndarray:
        return actions - self.start


class Continuous:
    """Maps [-1, 1] onto each dimension that has two bounds, and clips to whichever it has."""

    def __init__(self, space: spaces.Box) -> None:
        self.space = space
        self.low, self.high = space.low.ravel(), space.high.ravel()
        self.is_integer = not np.issubdtype(space.dtype, np.floating)
        # Envs often write the largest float where they mean no bound.
        largest = np.finfo(np.float32).max
        bounded = (self.low > -largest) & (self.high < largest)
        bounded &= (space.bounded_below & space.bounded_above).ravel()
        self.is_bounded = bool(bounded.all())
        low = np.where(bounded, self.low.astype(np.float64), -1)
        high = np.where(bounded, self.high.astype(np.float64), 1)
        self.centre, self.radius = (high + low) / 2, (high - low) / 2

    def convert(self, samples: np.ndarray) -> np.ndarray:
        scaled = self.centre + self.radius * samples
        if self.is_integer:
            scaled = scaled.round()
        return np.minimum(np.maximum(scaled, self.low), self.high)

    def invert(self, actions: np.ndarray) -> np.ndarray:
        return (actions - self.centre) / np.where(self.radius > 0, self.radius, 1)


def _part(space: Space[Any]) -> Choices | Continuous:
    if isinstance(space, spaces.Discrete):
        return Choices(space, space.n, space.start)
    if isinstance(space, spaces.MultiDiscrete):
        return Choices(space, space.nvec, space.start)
    if isinstance(space, spaces.MultiBinary):
        return Choices(space, 2, 0)
    if isinstance(space, spaces.Box):
        return Continuous(space)
    raise ConfigError(
        f"env.id: {type(space).__name__} actions are not supported ({space}). Use Gymnasium's "
        "Box, Discrete, MultiDiscrete or MultiBinary, alone or inside Dict and Tuple, or "
        "add an rlkit.SpaceAdapter."
    )


class ActionCodec:
    """Converts between an action space and the flat arrays that models and batches hold."""

    def __init__(self, space: Space[Any]) -> None:
        self._tree = map_leaves(_part, as_tree(space))
        self.leaves = list(leaves(self._tree))
        parts = [part for _, part in self.leaves]
        self.spans: dict[object, slice] = {}
        width = 0
        for part in sorted(parts, key=lambda part: isinstance(part, Continuous)):
            self.spans[part] = slice(width, width := width + math.prod(part.space.shape))
        if not width:
            raise ConfigError(f"env.id: the action space {space} holds nothing to choose.")
        self.choices = tuple(n for part in parts if isinstance(part, Choices) for n in part.counts)
        """How many options each discrete choice has."""
        self.continuous = width - len(self.choices)
        self.width = width
        self.features = sum(self.choices) + self.continuous
        """How many numbers describe an action, with its choices one-hot."""
        self.is_bounded = all(isinstance(part, Continuous) and part.is_bounded for part in parts)
        """Whether it is made of Boxes with finite bounds."""
        self.parameters = sum(self.choices) + 2 * self.continuous
        """How many numbers describe a distribution: logits, means, log standard deviations."""
        self._start = int(space.start) if isinstance(space, spaces.Discrete) else None
        self._is_one_array = self._start is not None or bool(space.shape)
        """Whether the rows of one array are the actions."""
        self.shape = (width,) if self._start is None else ()
        self.dtype = np.dtype(np.float32 if self._start is None else np.int64)

    def decode(self, samples: np.ndarray) -> Any:
        """Decode the rows into one batched action for a vector env."""
        if self._start is not None:
            return (samples + self._start).astype(self._tree.space.dtype, copy=False)
        if isinstance(self._tree, Choices | Continuous):
            return self._converted(samples, self._tree)
        return map_leaves(partial(self._converted, samples), self._tree, tuple)

    def _converted(self, samples: np.ndarray, part: Choices | Continuous) -> np.ndarray:
        values = part.convert(samples[:, self.spans[part]]).astype(part.space.dtype)
        return values.reshape(len(samples), *part.space.shape)

    def encode(self, actions: Any) -> np.ndarray:
        """Return the samples that `decode` would turn into this batched action."""
        parts = sorted(self.leaves, key=lambda leaf: self.spans[leaf[1]].start)
        columns = [
            part.invert(np.reshape(at(actions, path), (-1, math.prod(part.space.shape))))
            for path, part in parts
        ]
        return np.concatenate(columns, 1).astype(self.dtype).reshape(-1, *self.shape)

    def decode_each(self, samples: np.ndarray) -> Sequence[Any]:
        """Return one action for each row."""
        return self.each(self.decode(samples))

    def blank(self, rows: int, zeros: Callable[..., np.ndarray] = np.zeros) -> Any:
        """Return a tree with an array for each part of so many actions."""
        return map_leaves(lambda x: zeros((rows, *x.space.shape), x.space.dtype), self._tree)

    def own_copies(self, actions: Any) -> Sequence[Any]:
        """Return each row of such a tree as an action, which the env may keep or change."""
        if self._is_one_array:
            return actions.copy()
        return self.each(map_leaves(np.copy, actions))

    def each(self, batched: Any) -> Sequence[Any]:
        """Split a batched action into one for each row."""
        if self._is_one_array:
            return batched
        arrays = {part: at(batched, path) for path, part in self.leaves}

        def pick(row: int) -> Any:
            return map_leaves(
                lambda part: arrays[part][row if isinstance(part, Choices) else (row, ...)],
                self._tree,
                tuple,
            )

        return [pick(row) for row in range(len(arrays[self.leaves[0][1]]))]

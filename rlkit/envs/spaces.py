"""Translation between an env's spaces and the arrays that a model reads and writes."""

from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlkit.errors import ConfigError

_CATEGORICAL = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class ObservationCodec:
    """Stores images as bytes, categories one-hot, and everything else as float32."""

    def __init__(self, space: gym.Space[Any]) -> None:
        if not isinstance(space, (spaces.Box, *_CATEGORICAL)):
            raise ConfigError(
                f"env.id: {type(space).__name__} observations are not supported ({space}). "
                "gymnasium.wrappers.FlattenObservation turns most spaces into a Box."
            )
        self.env_space = space
        self._is_box = isinstance(space, spaces.Box)
        box = space if isinstance(space, spaces.Box) else spaces.flatten_space(space)
        assert isinstance(box, spaces.Box)
        self.shape = box.shape
        self.is_bytes = bool(box.dtype == np.uint8 and box.high.max() == 255)
        self.dtype = np.dtype(np.uint8 if self.is_bytes else np.float32)
        self.nbytes = box.low.size * self.dtype.itemsize

    def encode(self, observation: Any) -> np.ndarray:
        """One observation in the stored shape. Raises ValueError if it is not of the space."""
        if not self._is_box:
            if not self.env_space.contains(np.asarray(observation, self.env_space.dtype)):
                raise ValueError(f"the observation {observation} is not in {self.env_space}")
            return np.asarray(spaces.flatten(self.env_space, observation))
        array = np.asarray(observation)
        if array.shape != self.shape:
            raise ValueError(
                f"an observation has shape {array.shape}, but the space has {self.shape}"
            )
        return array

    def encode_many(self, observations: Any) -> np.ndarray:
        if self._is_box and np.shape(observations)[1:] == self.shape:
            return np.asarray(observations)
        return np.stack([self.encode(observation) for observation in observations])


class ActionCodec(Protocol):
    shape: tuple[int, ...]
    """Of one action as the model samples it."""
    dtype: np.dtype[Any]

    def decode(self, actions: np.ndarray) -> np.ndarray:
        """Sampled actions, one per row, as the env takes them. Always a new array."""


class DiscreteActions:
    shape: tuple[int, ...] = ()
    dtype: np.dtype[Any] = np.dtype(np.int64)

    def __init__(self, space: spaces.Discrete[Any]) -> None:
        self.count = int(space.n)
        self._start = int(space.start)

    def decode(self, actions: np.ndarray) -> np.ndarray:
        return actions + self._start


class BoxActions:
    """Maps [-1, 1] onto each dimension that has two bounds, and clips to whichever it has."""

    dtype: np.dtype[Any] = np.dtype(np.float32)

    def __init__(self, space: spaces.Box) -> None:
        self.shape: tuple[int, ...] = (space.low.size,)
        self._space = space
        self._low, self._high = space.low.ravel(), space.high.ravel()
        # Envs often write the largest float where they mean no bound.
        largest = np.finfo(np.float32).max
        bounded = (self._low > -largest) & (self._high < largest)
        low = np.where(bounded, self._low, -1).astype(np.float64)
        high = np.where(bounded, self._high, 1).astype(np.float64)
        self._centre, self._radius = (high + low) / 2, (high - low) / 2

    def decode(self, actions: np.ndarray) -> np.ndarray:
        scaled = self._centre + self._radius * actions
        clipped = np.minimum(np.maximum(scaled, self._low), self._high)
        return clipped.astype(self._space.dtype).reshape(len(actions), *self._space.shape)


def action_codec(space: gym.Space[Any]) -> ActionCodec:
    if isinstance(space, spaces.Discrete):
        return DiscreteActions(space)
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        return BoxActions(space)
    raise ConfigError(
        f"env.id: {type(space).__name__} actions are not supported ({space}). "
        "Use Discrete, or a Box of floats."
    )

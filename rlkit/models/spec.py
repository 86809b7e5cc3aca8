"""What a model is told about its task."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym


@dataclass(frozen=True)
class ModelSpec:
    """The first argument of every registered model."""

    observation_shape: tuple[int, ...]
    """Of one observation as the model gets it: float32, with categories one-hot."""
    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]

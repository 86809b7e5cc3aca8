"""The description of a task that registered models are given."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym


@dataclass(frozen=True)
class ModelSpec:
    """The shapes and spaces that a custom model is built for. It is the model's first argument."""

    observation_shape: Any
    """The shape of one observation as the model gets it: categories one-hot, images channels
    first, frames stacked. A Dict space has a dict of shapes, and a Tuple space a list of them.
    A Sequence, a Graph or a Text has an `rlkit.CollectionShape`.
    """
    observation_space: gym.Space[Any]
    """The observation space of one env copy."""
    action_space: gym.Space[Any]
    """The action space of one env copy."""
    num_outputs: int
    """The width of the standard distribution's parameters: logits, means, log deviations."""

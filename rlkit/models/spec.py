"""The description of a task that registered models are given."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym


@dataclass(frozen=True)
class ModelSpec:
    """The first argument of every registered model."""

    observation_shape: Any
    """Of one observation as the model gets it: categories one-hot, images channels first, frames
    stacked. For a Dict space it is a dict of shapes, and for a Tuple space a list of them.
    A Sequence, a Graph or a Text has an `rlkit.CollectionShape`."""
    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    num_outputs: int
    """The width of the standard distribution's parameters: logits, means, log deviations."""

"""Heads, which say what a network's outputs mean, and the description that parts are built for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import gymnasium as gym
from torch import Tensor, nn

from rlkit.models.distributions import Distribution
from rlkit.planning.algorithm import HeadsSpec


@dataclass(frozen=True)
class ModelSpec:
    """The shapes and spaces that a custom model is built for. It is the model's first argument."""

    observation_shape: Any
    """The shape of one observation as the model gets it: categories one-hot, images channels
    first, frames stacked. A Dict space has a dict of shapes, and a Tuple space a list of them.
    A Sequence, a Graph or a Text has an `rlkit.CollectionShape`, or a list of one for each frame.
    """
    observation_space: gym.Space[Any]
    """The observation space of one env copy."""
    action_space: gym.Space[Any]
    """The action space of one env copy."""
    num_outputs: int
    """The width of the standard distribution's parameters: logits, means, log deviations. A whole
    model is given the width that the algorithm's heads take."""
    global_state_size: int = 0
    """The width of `inputs["global_state"]`, which a whole model's value may read."""


class Heads(nn.Module):
    """The base class of heads, which turn a network's outputs into an action distribution.

    They serve any encoder and memory, and a whole model. A subclass's constructor takes
    `(spec, config)`, which are a `ModelSpec` and the run's config, and calls
    `super().__init__(outputs, distribution=None, *, ...)` with the members below.
    """

    spec: HeadsSpec
    """What they support."""
    outputs: int
    """How many numbers they take for each row. An action that points has one for each item."""
    distribution: Callable[[Tensor], Distribution] | None
    """The distribution of their parameters. None is the action space's standard one."""
    gain: float | None
    """The scale of the last layer's first weights. None starts a policy close to uniform."""
    free_deviations: bool
    """Whether the last outputs are the Box actions' log deviations, and the same in every row."""
    dueling: bool
    """Whether the outputs are centred, and one more is added to them all (arXiv:1511.06581)."""
    capturable: ClassVar[bool | None] = None
    """False never records them. True makes it a notice if they cannot be recorded."""

    def __init__(
        self,
        outputs: int,
        distribution: Callable[[Tensor], Distribution] | None = None,
        *,
        gain: float | None = None,
        free_deviations: bool = False,
        dueling: bool = False,
    ) -> None:
        super().__init__()
        self.outputs, self.distribution, self.gain = outputs, distribution, gain
        self.free_deviations, self.dueling = free_deviations, dueling

    def forward(self, outputs: Tensor, exploration: Tensor) -> Tensor:
        """Return the distribution's parameters. An action mask then applies to the first ones.

        `exploration` is the present level of the key that the spec names, if it names one.
        """
        return outputs

    def value(self, params: Tensor) -> Tensor:
        """Return each row's value from its masked parameters, if the spec says `derived`."""
        return params.new_zeros(params.shape[0])

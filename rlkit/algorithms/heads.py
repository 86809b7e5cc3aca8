"""The built-in heads. `plugins/builtins.py` says what each supports."""

from typing import Any

import torch
from torch import Tensor

import rlkit

_LOG_STD_RANGE = -20, 2


class ActorCritic(rlkit.Heads):
    """Logits and means for any action space."""

    def __init__(self, spec: rlkit.ModelSpec, config: Any) -> None:
        super().__init__(spec.num_outputs, free_deviations=True)


class Categorical(rlkit.Heads):
    """The logits of Discrete actions."""

    def __init__(self, spec: rlkit.ModelSpec, config: Any) -> None:
        super().__init__(spec.num_outputs)


class QValues(rlkit.Heads):
    """The value of each Discrete action. The row's value is that of the best legal one."""

    def __init__(self, spec: rlkit.ModelSpec, config: Any) -> None:
        dueling = config.algorithm.dueling
        super().__init__(spec.num_outputs, rlkit.EpsilonGreedy, gain=1.0, dueling=dueling)

    def forward(self, outputs: Tensor, exploration: Tensor) -> Tensor:
        return torch.cat([outputs, exploration.expand(outputs.shape[0], 1)], 1)

    def value(self, params: Tensor) -> Tensor:
        return params[:, :-1].amax(1)


class SquashedGaussian(rlkit.Heads):
    """The means and log deviations of a Gaussian whose samples are squashed by tanh, as in SAC."""

    def __init__(self, spec: rlkit.ModelSpec, config: Any) -> None:
        super().__init__(spec.num_outputs, rlkit.Squashed)

    def forward(self, outputs: Tensor, exploration: Tensor) -> Tensor:
        mean, log_std = outputs.chunk(2, 1)
        return torch.cat([mean, log_std.clamp(*_LOG_STD_RANGE)], 1)


class Deterministic(rlkit.Heads):
    """One action before its tanh, as in TD3."""

    def __init__(self, spec: rlkit.ModelSpec, config: Any) -> None:
        super().__init__(spec.num_outputs // 2, rlkit.Noisy)

    def forward(self, outputs: Tensor, exploration: Tensor) -> Tensor:
        return torch.cat([outputs, exploration.log().expand_as(outputs)], 1)

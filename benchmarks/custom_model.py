"""Those changes as a user of rlkit would bring them."""

from typing import Any

from torch import Tensor, nn

import rlkit
from benchmarks.towers import normed_layers, penalty
from rlkit.algorithms.ppo import PPO


class Tower(nn.Sequential):
    def __init__(self, spec: Any) -> None:
        super().__init__(*normed_layers(*spec.observation_shape))


class Penalty:
    @rlkit.hookimpl
    def loss(self, distribution: rlkit.Distribution, value: Tensor) -> Tensor:
        return penalty(distribution.params, value)


class OwnPPO(PPO):
    """A kernel stands in only for the original."""

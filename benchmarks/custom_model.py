"""The built-in MLP and PPO as a user would bring them, which the kernel therefore cannot run."""

from typing import Any

from torch import nn

from rlkit.algorithms.ppo import PPO


class Tower(nn.Sequential):
    def __init__(self, spec: Any) -> None:
        (features,) = spec.observation_shape
        super().__init__(nn.Linear(features, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh())


class OwnPPO(PPO):
    pass

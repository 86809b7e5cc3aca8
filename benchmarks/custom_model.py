"""The built-in MLP as a user would write it, which the kernel therefore cannot run."""

from typing import Any

from torch import nn


class Tower(nn.Sequential):
    def __init__(self, spec: Any) -> None:
        (features,) = spec.observation_shape
        super().__init__(nn.Linear(features, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh())

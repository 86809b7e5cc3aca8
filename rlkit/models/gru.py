"""A gated recurrent unit (Cho et al., arXiv:1406.1078), as `torch.nn.GRUCell` defines it."""

import torch
from torch import Tensor, nn

from rlkit.config.schema import WIDTH, ModelConfig
from rlkit.models.layers import orthogonal
from rlkit.models.memory import Memory

GRU_SIZE = 64


class GRU(Memory):
    """A GRU memory, whose state is reset where an episode starts."""

    def __init__(self, features: int, config: ModelConfig, size: int = GRU_SIZE) -> None:
        super().__init__()
        self.width = self.state_width = size = WIDTH.check("model.memory_config.size", size)
        self.input = orthogonal(nn.Linear(features, 3 * size), gain=1)
        self.recurrent = orthogonal(nn.Linear(size, 3 * size), gain=1)
        # Otherwise half of the state is forgotten at every step, before anything is learned.
        nn.init.ones_(self.input.bias[size : 2 * size])

    def forward(self, features: Tensor, age: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return super().forward(self.input(features), age, state)  # one product for all steps

    def step(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        gates, new = features.split(2 * self.width, -1)
        old_gates, old = self.recurrent(state).split(2 * self.width, -1)
        reset, keep = (gates + old_gates).sigmoid().chunk(2, -1)
        state = torch.lerp(new.addcmul(reset, old).tanh(), state, keep)
        return state, state

"""The built-in encoder."""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from rlkit.models.spec import ModelSpec

ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU, "silu": nn.SiLU}


def orthogonal_linear(fan_in: int, fan_out: int, gain: float) -> nn.Linear:
    layer = nn.Linear(fan_in, fan_out)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


class MLP(nn.Module):
    def __init__(
        self, spec: ModelSpec, hiddens: Sequence[int] = (64, 64), activation: str = "tanh"
    ) -> None:
        super().__init__()
        self._fan_in = math.prod(spec.observation_shape)
        self.layers = nn.ModuleList(
            orthogonal_linear(fan_in, fan_out, gain=math.sqrt(2))
            for fan_in, fan_out in pairwise([self._fan_in, *hiddens])
        )
        self.activation = ACTIVATIONS[activation]()

    def forward(self, obs: Tensor) -> Tensor:
        features = obs.reshape(-1, self._fan_in)
        for layer in self.layers:
            features = self.activation(layer(features))
        return features

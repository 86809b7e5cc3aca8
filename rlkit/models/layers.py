"""Orthogonally initialised layers."""

import math
from collections.abc import Sequence
from itertools import islice, pairwise, zip_longest
from typing import TypeVar

from torch import Tensor, nn

ACTIVATIONS = {
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "elu": nn.ELU,
    "silu": nn.SiLU,
    "linear": nn.Identity,
}

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)


def orthogonal(layer: Layer, gain: float = math.sqrt(2)) -> Layer:
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


class Dense(nn.Module):
    """Linear layers, each followed by the activation. With no `hiddens`, the identity."""

    def __init__(
        self, fan_in: int, hiddens: Sequence[int], activation: str, layer_norm: bool = False
    ) -> None:
        super().__init__()
        widths = [fan_in, *hiddens]
        self.layers = nn.ModuleList(orthogonal(nn.Linear(*pair)) for pair in pairwise(widths))
        self.norms = nn.ModuleList(map(nn.LayerNorm, hiddens if layer_norm else ()))
        self.activation = ACTIVATIONS[activation]()
        self.width = widths[-1]
        self._activated = len(hiddens)

    def with_head(self, outputs: int, gain: float) -> "Dense":
        """Add a last layer that has no activation."""
        self.layers.append(orthogonal(nn.Linear(self.width, outputs), gain))
        self.width = outputs
        return self

    def forward(self, features: Tensor) -> Tensor:
        features = self.hidden(features)
        return self.layers[-1](features) if len(self.layers) > self._activated else features

    def hidden(self, features: Tensor) -> Tensor:
        """Apply all but the head."""
        for layer, norm in islice(zip_longest(self.layers, self.norms), self._activated):
            features = self.activation(layer(features) if norm is None else norm(layer(features)))
        return features

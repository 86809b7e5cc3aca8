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

    def forward(self, features: Tensor, with_head: bool = True) -> Tensor:
        layers = islice(zip_longest(self.layers, self.norms), None if with_head else self._activated)
        for index, (layer, norm) in enumerate(layers):
            features = layer(features) if norm is None else norm(layer(features))
            features = self.activation(features) if index < self._activated else features
        return features

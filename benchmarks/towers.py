"""A researcher's changes, in plain torch so that every library can be given them."""

from torch import Tensor, nn


def normed_layers(features: int) -> list[nn.Module]:
    return [
        layer
        for fan_in in (features, 64)
        for layer in (nn.Linear(fan_in, 64), nn.LayerNorm(64), nn.GELU())
    ]


def penalty(log_probabilities: Tensor, value: Tensor) -> Tensor:
    return 1e-3 * (value.square() + log_probabilities.square().mean(1))

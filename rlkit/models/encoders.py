"""The built-in encoders: from an observation to one row of features."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rlkit.envs.nested import leaves
from rlkit.errors import ConfigError
from rlkit.models.layers import Dense, orthogonal
from rlkit.models.spec import ModelSpec

Filters = Sequence[Sequence[int]] | str

# The network of the DQN paper (Mnih et al., 2015), and the smallest image that it fits.
_LARGE_FILTERS, _LARGE_IMAGE = ((32, 8, 4), (64, 4, 2), (64, 3, 1)), 36


class MLP(Dense):
    """Flattens every part of the observation into one vector."""

    def __init__(
        self, spec: ModelSpec, hiddens: Sequence[int] = (64, 64), activation: str = "tanh"
    ) -> None:
        fan_in = sum(math.prod(shape) for _, shape in leaves(spec.observation_shape))
        super().__init__(fan_in, hiddens, activation)

    def forward(self, obs: Any) -> Tensor:
        if isinstance(obs, Tensor):
            return super().forward(obs.flatten(1))
        return super().forward(torch.cat([part.flatten(1) for _, part in leaves(obs)], 1))


class CNN(Dense):
    """Convolutions over each image, whose output joins the other parts on the way into an MLP."""

    def __init__(
        self,
        spec: ModelSpec,
        hiddens: Sequence[int] = (64, 64),
        activation: str = "tanh",
        filters: Filters = "auto",
    ) -> None:
        shapes = [shape for _, shape in leaves(spec.observation_shape)]
        if all(len(shape) != 3 for shape in shapes):
            raise ConfigError(
                f"model.encoder=cnn needs an image, and {spec.observation_space} has none. "
                "Set model.encoder=auto."
            )
        readers = [_convolutions(s, filters) if len(s) == 3 else nn.Flatten() for s in shapes]
        outputs = [read(torch.zeros(1, *s)) for read, s in zip(readers, shapes, strict=True)]
        super().__init__(sum(output.shape[1] for output in outputs), hiddens, activation)
        self.readers = nn.ModuleList(readers)

    def forward(self, obs: Any) -> Tensor:
        parts = [read(part) for read, (_, part) in zip(self.readers, leaves(obs), strict=True)]
        return super().forward(parts[0] if len(parts) == 1 else torch.cat(parts, 1))


def _convolutions(shape: tuple[int, ...], filters: Filters) -> nn.Module:
    channels, side = shape[0], min(shape[1:])
    if isinstance(filters, str):
        filters = _LARGE_FILTERS if side >= _LARGE_IMAGE else [(16, min(3, side), 1)]
    layers: list[nn.Module] = []
    for outputs, kernel, stride in filters:
        if kernel > side:
            raise ConfigError(
                f"model.conv_filters: a kernel of {kernel} does not fit the {side} pixels that are "
                f"left of the image {shape}. Use smaller kernels or strides, or check "
                "model.image_channels."
            )
        layers += [orthogonal(nn.Conv2d(channels, outputs, kernel, stride)), nn.ReLU()]
        channels, side = outputs, (side - kernel) // stride + 1
    return nn.Sequential(*layers, nn.Flatten())

"""The residual encoder of IMPALA (Espeholt et al., arXiv:1802.01561)."""

from collections.abc import Sequence

import torch
from torch import nn

import rlkit


def _convolution(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel_size=3, padding=1)


class Residual(nn.Module):
    """A residual block of two convolutions."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            nn.ReLU(), _convolution(channels, channels), nn.ReLU(), _convolution(channels, channels)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.branch(x)


class ResNet(nn.Sequential):
    """One stage for each of `channels`: a convolution, pooling to half the size, and `blocks`."""

    def __init__(
        self,
        spec: rlkit.ModelSpec,
        channels: Sequence[int] = (16, 32, 32),
        blocks: int = 2,
        features: int = 256,
    ) -> None:
        shape = spec.observation_shape
        if not isinstance(shape, tuple) or len(shape) != 3:
            raise rlkit.ConfigError(
                f"model.custom_model=resnet needs one image, not {spec.observation_space}."
            )
        (depth, height, width), layers = shape, list[nn.Module]()
        for stage in channels:
            layers += [_convolution(depth, stage), nn.MaxPool2d(3, stride=2, padding=1)]
            layers += [Residual(stage) for _ in range(blocks)]
            depth, height, width = stage, (height + 1) // 2, (width + 1) // 2
        dense = nn.Linear(depth * height * width, features)
        super().__init__(*layers, nn.ReLU(), nn.Flatten(), dense, nn.ReLU())

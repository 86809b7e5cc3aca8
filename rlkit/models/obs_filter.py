"""The first step of every model: from stored observations to float32 inputs."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from rlkit.envs.spaces import ObservationCodec

_NORMALIZED_LIMIT = 10.0


class ObservationFilter(nn.Module):
    """`clip((obs - shift) * scale)`. Being part of the model, it is saved and moved with it."""

    shift: Tensor
    scale: Tensor

    def __init__(self, codec: ObservationCodec, normalize: bool) -> None:
        super().__init__()
        self.limit = _NORMALIZED_LIMIT if normalize else math.inf
        self._is_identity = not (normalize or codec.is_bytes)
        self.register_buffer("shift", torch.zeros(codec.shape))
        self.register_buffer("scale", torch.full(codec.shape, 1 / 255 if codec.is_bytes else 1.0))

    def forward(self, obs: Tensor) -> Tensor:
        if self._is_identity:
            return obs
        return ((obs - self.shift) * self.scale).clamp(-self.limit, self.limit)

    def standardize(self, mean: np.ndarray, std: np.ndarray) -> None:
        # In place: a captured CUDA graph holds these addresses.
        self.shift.copy_(torch.as_tensor(mean))
        self.scale.copy_(torch.as_tensor(1 / std))

"""The first step of every model: from stored observations to the inputs of an encoder."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlkit.envs.spaces.nested import map_leaves
from rlkit.envs.spaces.observations import ObservationCodec
from rlkit.envs.spaces.parts import Part
from rlkit.models.ragged import TailFilter

NORMALIZED_LIMIT = 10.0


class ObservationFilter(nn.Module):
    """Scales the features, and gives them back their structure.

    Being part of the model, its statistics are saved and moved with it.
    """

    shift: Tensor
    scale: Tensor

    def __init__(self, codec: ObservationCodec, normalize: bool, channels: str) -> None:
        super().__init__()
        self.codec = codec
        self.limit = NORMALIZED_LIMIT if normalize else math.inf
        self._is_identity = not (normalize or any(part.is_bytes for part in codec.parts))
        self._channels = channels
        self._dtype = getattr(torch, codec.float_dtype.name)
        self.register_buffer("shift", torch.zeros(codec.features, dtype=self._dtype))
        self.register_buffer("scale", torch.ones(codec.features))
        for part in codec.parts:
            if part.is_bytes and part.space.high.max() == 255:
                self.scale[part.span] = 1 / 255
        self.tail = TailFilter(codec.tail, self._dtype, self.limit) if codec.tail else None

    def forward(self, stored: Tensor) -> Tensor:
        """[rows, features]: `clip((features - shift) * scale)`. Byte parts may come as floats."""
        flat = self.unscaled(stored)
        if self._is_identity:
            return flat.float()
        scaled = (flat - self.shift).float() * self.scale
        return scaled if self.limit == math.inf else scaled.clamp(-self.limit, self.limit)

    def unscaled(self, stored: Tensor) -> Tensor:
        codec = self.codec
        flat = stored.flatten(1) if stored.ndim > 1 else stored[:, None]
        if codec.is_mixed and flat.dtype == torch.uint8:
            byte_parts = flat[:, codec.float_bytes :][:, : codec.bytes]
            flat = torch.cat([self.floats(flat), byte_parts], 1)
        flat = flat if codec.tail is None else flat[:, : codec.floats]
        return flat[:, codec.mask_size :] if codec.mask_size else flat

    def floats(self, stored: Tensor) -> Tensor:
        """Return the mask and the float parts."""
        flat = stored.flatten(1) if stored.ndim > 1 else stored[:, None]
        is_packed = self.codec.is_mixed and flat.dtype == torch.uint8
        return (flat.view(self._dtype) if is_packed else flat)[:, : self.codec.floats]

    def legal_actions(self, stored: Tensor) -> Tensor:
        return self.floats(stored)[:, : self.codec.mask_size] != 0

    def unpack(self, features: Tensor, stored: Tensor | None = None) -> Any:
        """Return features [..., features] as the space's tree, with images as [..., C, H, W].

        Any collections are read from the `stored` rows.
        """
        collections = {} if self.tail is None else self.tail(stored)

        def unpack(part: Part) -> Any:
            if collections and part in collections:
                return collections[part]
            own = features if len(self.codec.parts) == 1 else features[..., part.span]
            if len(part.shape) < 2:
                return own
            own = own.unflatten(-1, part.shape)
            if not part.is_image:
                return own
            if len(part.shape) == 2:
                return own.unsqueeze(-3)
            return own.movedim(-1, -3) if part.has_channels_last(self._channels) else own

        return map_leaves(unpack, self.codec.tree)

    @property
    def scalers(self) -> list[Any]:
        """Return what has a `shift` and a `scale`: this module, and one for each block of items."""
        return [self, *(() if self.tail is None else self.tail.blocks)]

    def standardize(self, mean: np.ndarray, std: np.ndarray, scaler: int = 0) -> None:
        # In place: a captured CUDA graph holds these addresses.
        self.scalers[scaler].shift.copy_(torch.as_tensor(mean, device="cpu"))
        self.scalers[scaler].scale.copy_(torch.as_tensor(1 / std, device="cpu"))

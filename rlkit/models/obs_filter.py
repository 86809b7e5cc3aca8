"""The first step of every model: from stored observations to the inputs of an encoder."""

from typing import Any

import torch
from torch import Tensor

from rlkit.config.schema import Normalization
from rlkit.envs.spaces.nested import map_leaves
from rlkit.envs.spaces.observations import ObservationCodec
from rlkit.envs.spaces.parts import Part
from rlkit.models.ragged import TailFilter
from rlkit.models.scaler import FeatureScaler


class ObservationFilter(FeatureScaler):
    """Scales the features, and gives them back their structure."""

    def __init__(self, codec: ObservationCodec, normalize: Normalization, channels: str) -> None:
        dtype = getattr(torch, codec.float_dtype.name)
        divided = [part for part in codec.parts if part.is_divided(normalize)]
        super().__init__(codec.parts, dtype, normalize, divided)
        self.codec, self._channels, self._dtype = codec, channels, dtype
        self.tail = TailFilter(codec, dtype, normalize) if codec.tail else None

    def forward(self, stored: Tensor) -> Tensor:
        """Return the scaled features, [rows, features]. Byte parts may come as floats."""
        return self.scaled(self.unscaled(stored))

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

    def unpack(self, features: Tensor, stored: Tensor) -> Any:
        """Return features [..., features] as the space's tree, with images as [..., C, H, W].

        Any collections are read from the `stored` rows, which have the same leading axes.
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

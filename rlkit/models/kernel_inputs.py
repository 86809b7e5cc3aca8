"""A model's inputs as the one array that kernels read: `[mask | features | previous steps]`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlkit.data.views import mask_name
from rlkit.models.network import PolicyNetwork


class KernelInputs:
    """With no views that is the observations themselves. The kernel normalises the features."""

    def __init__(self, model: PolicyNetwork) -> None:
        self._filter, self.views, codec = model.filter, model.input_views, model.filter.codec
        self._choices, self._width = model.action_codec.choices, codec.floats + codec.bytes
        self.mask_size, self.limit = codec.mask_size, np.float32(model.filter.limit)
        frames = len(self.views["frames"].shifts) if "frames" in self.views else 1
        # An encoder has all of one part's frames before the next part's.
        spans = [np.arange(codec.features)[part.span] for _, part in codec.leaves]
        self._frame = np.concatenate([np.arange(frames).repeat(len(span)) for span in spans])
        self._feature = np.concatenate([np.tile(span, frames) for span in spans])
        self._shares_statistics = frames == 1 and model.device.type == "cpu"
        self.shift, self.scale = (
            x.numpy() if self._shares_statistics else x.cpu().numpy()[self._feature]
            for x in (model.filter.shift, model.filter.scale)
        )

    def refresh(self) -> None:
        if not self._shares_statistics:
            self.shift[:] = self._filter.shift.cpu().numpy()[self._feature]
            self.scale[:] = self._filter.scale.cpu().numpy()[self._feature]

    def __call__(self, columns: Mapping[str, Any]) -> np.ndarray:
        """`columns` has `obs`, and the model's views with their masks."""
        obs = np.asarray(columns["obs"])
        obs = obs.reshape(len(obs), self._width)
        if not self.views:
            return obs.astype(np.float32, copy=False)  # bytes would need kernels of their own
        parts = [obs]
        if "frames" in self.views:
            frames, happened = _with_mask(columns, "frames")
            frames = frames.reshape(*happened.shape, self._width)[..., self.mask_size :]
            # What did not happen is zero once the kernel has taken the shift off it.
            seen = frames[:, self._frame, self._feature]
            parts = [obs[:, : self.mask_size], np.where(happened[:, self._frame], seen, self.shift)]
        if "past_rewards" in self.views:
            parts.append(columns["past_rewards"])
        if "past_actions" in self.views:  # an LSTM has one
            action, happened = _with_mask(columns, "past_actions")
            choices = self._choices
            parts.append((action == np.arange(*choices)) & happened if choices else action[:, 0])
        return np.ascontiguousarray(np.concatenate(parts, 1, dtype=np.float32))


def _with_mask(columns: Mapping[str, Any], view: str) -> tuple[np.ndarray, np.ndarray]:
    return np.asarray(columns[view]), np.asarray(columns[mask_name(view)])

"""How an encoder is called: on which parts of the observation, and in what precision."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from rlkit.data.views import View, mask_name
from rlkit.envs.spaces.actions import ActionCodec
from rlkit.models.codecs import action_features


@dataclass(frozen=True)
class Feed:
    """Selects and shapes what one encoder reads."""

    precision: str
    actions: ActionCodec
    views: Mapping[str, View]
    """Any `frames`, which stand in for the observation. Or else those that `follow` it."""
    follow: bool = False
    """Whether the encoder gets a list of the observation and the views, as a whole model has."""
    keys: tuple[str, ...] | None = None
    """Of a Dict observation. None is all of any observation."""

    def select(self, tree: Any) -> Any:
        return tree if self.keys is None else {key: tree[key] for key in tree if key in self.keys}

    def __call__(self, inputs: Mapping[str, Any]) -> Any:
        if self.follow:
            return [inputs["obs"], *(self._viewed(inputs, name) for name in self.views)]
        return _stacked(self.select(inputs["frames"])) if self.views else self.select(inputs["obs"])

    def _viewed(self, inputs: Mapping[str, Any], name: str) -> Any:
        view, values, happened = self.views[name], inputs[name], inputs[mask_name(name)]
        if view.column == "obs":
            return _stacked(values) if view.shifts.ndim else values
        if view.column == "action":
            values = action_features(self.actions, values.flatten(0, happened.ndim - 1))
            values = values * happened.flatten()[:, None]
        return values.float().reshape(len(happened), -1)


def _stacked(frames: Any) -> Any:
    """Join frames along their first axis. Items have no places to match, so theirs make a list."""
    if isinstance(frames, Tensor):
        return frames.flatten(1, 2)
    if isinstance(frames, list):
        return [_stacked(part) for part in frames]
    if isinstance(mask := frames.get("mask"), Tensor) and mask.dtype == torch.bool:
        return [{name: x[:, at] for name, x in frames.items()} for at in range(mask.shape[1])]
    return {key: _stacked(part) for key, part in frames.items()}


def in_precision(precision: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Run a module with bfloat16 products if asked. Weights, gradients and outputs stay float32."""
    if precision == "float32":
        return function(*arguments)
    device = tree_leaves(arguments)[0].device
    # A graph would go on reading the cache's copies of the weights.
    with torch.autocast(device.type, torch.bfloat16, cache_enabled=False):
        return tree_map_only(Tensor, Tensor.float, function(*arguments))

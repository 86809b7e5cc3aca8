"""How an encoder is called: on which parts of the observation, and in what precision."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from rlkit.envs.spaces.nested import map_leaves


@dataclass(frozen=True)
class Feed:
    """Selects and shapes the parts of an observation that one encoder reads."""

    keys: tuple[str, ...] | None
    """Of a Dict observation. None is all of any observation."""
    precision: str

    def select(self, tree: Any) -> Any:
        return tree if self.keys is None else {key: tree[key] for key in tree if key in self.keys}

    def __call__(
        self, encoder: Callable[[Any], Any], inputs: Mapping[str, Any], joined: Tensor | None
    ) -> Any:
        """Encode the observation or its stacked frames, with any `joined` vector."""
        seen = self.select(inputs.get("frames", inputs["obs"]))
        if "frames" in inputs:
            seen = map_leaves(lambda frames: frames.flatten(1, 2), seen)
        return in_precision(self.precision, encoder, seen if joined is None else [seen, joined])


def in_precision(precision: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Run a module with bfloat16 products if asked. Weights, gradients and outputs stay float32."""
    if precision == "float32":
        return function(*arguments)
    device = tree_leaves(arguments)[0].device
    # A graph would go on reading the cache's copies of the weights.
    with torch.autocast(device.type, torch.bfloat16, cache_enabled=False):
        return tree_map_only(Tensor, Tensor.float, function(*arguments))

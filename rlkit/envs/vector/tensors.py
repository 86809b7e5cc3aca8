"""Vector envs that take and return torch tensors."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorWrapper


class OnHost(VectorWrapper):
    """A tensor env on NumPy arrays, at the price of copies to and from its device."""

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._like = self.env.reset(seed=seed, options=options)[0]
        return _array(self._like), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        # This module does without importing torch.
        empty = self._like.new_empty(0)
        kind = empty.long() if actions.dtype.kind == "i" else empty.float()
        *results, info = self.env.step(kind.new_tensor(actions))
        obs, reward, terminated, truncated = map(_array, results)
        final = {"final_obs": _array(info["final_obs"]), "final_info": {}}
        return obs, reward, terminated, truncated, final


def _array(tensor: Any) -> np.ndarray:
    return tensor.cpu().numpy()

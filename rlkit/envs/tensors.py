"""Vector envs that take and return torch tensors."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from rlkit.errors import ConfigError


def check_tensor_env(envs: VectorEnv[Any, Any, Any], setting: str) -> None:
    if (
        AutoresetMode(envs.metadata.get("autoreset_mode", "NextStep"))
        is not AutoresetMode.SAME_STEP
    ):
        raise ConfigError(
            f"{setting}: with env.vectorize=tensor the env must restart its copies within the "
            "step, and have metadata['autoreset_mode'] = AutoresetMode.SAME_STEP."
        )
    observed, actions = envs.single_observation_space, envs.single_action_space
    if not (isinstance(observed, spaces.Box) and isinstance(actions, spaces.Box | spaces.Discrete)):
        raise ConfigError(
            f"{setting}: env.vectorize=tensor takes Box observations, and Box or Discrete "
            f"actions. The env has {observed} and {actions}."
        )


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

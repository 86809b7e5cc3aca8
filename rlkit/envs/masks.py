"""Action masks that an env gives in its infos, as Taxi does, offered as `action_masks()`."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper

from rlkit.envs.spaces.actions import ActionCodec
from rlkit.envs.spaces.flat_masks import flat_masks
from rlkit.envs.spaces.observations import ALL_LEGAL, MASK_KEY
from rlkit.envs.vector.calls import ASK_FOR_MASKS


def has_mask_method(env: Any, look_in_copies: bool) -> bool:
    if look_in_copies and isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
        return ASK_FOR_MASKS.reaches(env) or all(
            env.unwrapped.call("has_wrapper_attr", ASK_FOR_MASKS.name)
        )
    return ASK_FOR_MASKS.reaches(env)


def has_masks_in_infos(env: Any) -> bool:
    """Return whether the env gives its masks in infos. Finding out takes one reset."""
    if isinstance(env, VectorEnv):
        seen, actions = env.single_observation_space, env.single_action_space
    else:
        seen, actions = env.observation_space, env.action_space
    has_key = isinstance(seen, gym.spaces.Dict) and MASK_KEY in seen.spaces
    if has_key or has_mask_method(env, True) or not ActionCodec(actions).choices:
        return False
    return MASK_KEY in (env.reset(seed=0)[1] or ())


class InfoMasks(gym.Wrapper[Any, Any, Any, Any]):
    """Offers the mask in an env's latest info. An info without one allows every action."""

    def reset(self, **arguments: Any) -> Any:
        return self._noted(self.env.reset(**arguments))

    def step(self, action: Any) -> Any:
        return self._noted(self.env.step(action))

    def action_masks(self) -> Any:
        return ALL_LEGAL if self._mask is None else self._mask

    def _noted(self, result: Any) -> Any:
        self._mask = result[-1].get(MASK_KEY)
        return result


class VectorInfoMasks(VectorWrapper):
    """Offers the masks in a vector env's latest infos, with one row for each copy."""

    def __init__(self, envs: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(envs)
        self._choices = ActionCodec(envs.single_action_space).choices
        self._masks = np.ones((envs.num_envs, sum(self._choices)), bool)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        copies = (options or {}).get("reset_mask", slice(None))
        return self._noted(self.env.reset(seed=seed, options=options), copies)

    def step(self, actions: Any) -> Any:
        return self._noted(self.env.step(actions), slice(None))

    def action_masks(self) -> np.ndarray:
        return self._masks

    def _noted(self, result: Any, copies: Any) -> Any:
        self._masks[copies], info = True, result[-1]
        if MASK_KEY in info:
            given = info.get(f"_{MASK_KEY}", slice(None))
            self._masks[given] = flat_masks(info[MASK_KEY], self._choices, self.num_envs)[given]
        return result

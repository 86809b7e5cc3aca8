"""Env classes written for RLlib, for the old Gym API, or for no framework at all."""

import inspect
from collections.abc import Callable
from typing import Any

import gymnasium as gym


def takes_config_dict(factory: Callable[..., Any], kwargs: dict[str, Any]) -> bool:
    """Whether it is like RLlib's `__init__(self, config=None)`, with all settings in one dict."""
    names = list(inspect.signature(factory).parameters)
    return names in (["config"], ["env_config"]) and names[0] not in kwargs


class Modernized(gym.Env[Any, Any]):
    """Gives any env today's `reset` and `step`. Other attributes pass through."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.spec = getattr(env, "spec", None)
        parameters = inspect.signature(env.reset).parameters.values()
        self._takes_seed = any(p.name == "seed" or p.kind is p.VAR_KEYWORD for p in parameters)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if self._takes_seed:
            result = self.env.reset(seed=seed)
        else:
            if seed is not None and hasattr(self.env, "seed"):
                self.env.seed(seed)
            elif seed is not None and isinstance(self.env, gym.Env):
                gym.Env.reset(self.env, seed=seed)  # seeds its np_random
            result = self.env.reset()
        has_info = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
        # An old env may observe a pair whose second half is a dict.
        if has_info and isinstance(self.observation_space, gym.spaces.Tuple):
            has_info = isinstance(result[0], tuple | list) and result not in self.observation_space
        return result if has_info else (result, {})

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if len(result) != 4:
            return result
        observation, reward, done, info = result
        timed_out = bool(done and info and info.get("TimeLimit.truncated"))
        return observation, reward, done and not timed_out, timed_out, info or {}

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def has_wrapper_attr(self, name: str) -> bool:
        return hasattr(self.env, name)

    def __getattr__(self, name: str) -> Any:
        if name == "env":  # not set yet, as while being copied
            raise AttributeError(name)
        return getattr(self.env, name)

"""Env classes written for RLlib, for the old Gym API, or for no framework at all."""

import inspect
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.spaces import Dict, Tuple

from rlkit.config.schema import SamplerConfig

_OF_AN_ENV = "observation_space", "action_space", "metadata", "render_mode", "render", "close"


def takes_config_dict(factory: Callable[..., Any], kwargs: dict[str, Any]) -> bool:
    """Return whether it takes all its settings in one dict, as RLlib's envs do."""
    names = list(inspect.signature(factory).parameters)
    return names in (["config"], ["env_config"]) and names[0] not in kwargs


class EnvContext(dict[str, Any]):
    """RLlib's env config: a dict with attributes that tell a copy where it is.

    Workers count from 1. Evaluation's copies, like those without workers, are on worker 0.
    """

    def __init__(self, settings: dict[str, Any], copy: int, sampler: SamplerConfig) -> None:
        super().__init__(settings)
        worker, place = divmod(copy, sampler.most_envs_per_worker)
        self.num_workers, self.remote, self.recreated_worker = sampler.asked_workers, False, False
        is_on_a_worker = worker < sampler.asked_workers
        self.worker_index, self.vector_index = (worker + 1, place) if is_on_a_worker else (0, copy)


class _Foreign(gym.Env[Any, Any]):
    """Lets Gymnasium's wrappers hold an object that is not a `gym.Env`."""

    def __init__(self, env: Any) -> None:
        self._env = env
        for name in _OF_AN_ENV:
            if hasattr(env, name):
                setattr(self, name, getattr(env, name))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._env, name)


class Modernized(gym.Wrapper[Any, Any, Any, Any]):
    """Gives any env today's `reset` and `step`."""

    def __init__(self, env: Any) -> None:
        super().__init__(env if isinstance(env, gym.Env) else _Foreign(env))
        self._original = env
        parameters = inspect.signature(env.reset).parameters
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        self._takes_seed = takes_any or "seed" in parameters
        self._takes_options = takes_any or "options" in parameters

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        gym.Env.reset(self.unwrapped, seed=seed)  # seeds np_random, in case the env does not
        if options is not None and self._takes_seed and self._takes_options:
            result = self._original.reset(seed=seed, options=options)
        elif self._takes_seed:
            result = self._original.reset(seed=seed)
        else:
            if seed is not None and hasattr(self._original, "seed"):
                self._original.seed(seed)
            result = self._original.reset()
        has_info = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
        # An old env may observe a pair whose second half is a dict.
        space = self.observation_space
        if has_info and isinstance(space, Tuple) and isinstance(space[-1], Dict):
            has_info = isinstance(result[0], tuple | list) and result not in space
        return result if has_info else (result, {})

    def step(self, action: Any) -> Any:
        result = self._original.step(action)
        if len(result) != 4:
            return result
        observation, reward, done, info = result
        timed_out = bool(info and info.get("TimeLimit.truncated") and done)
        # With several agents, `done` may be a list.
        return observation, reward, False if timed_out else done, timed_out, info or {}

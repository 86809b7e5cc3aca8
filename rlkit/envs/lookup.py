"""Finds what `env.id` names."""

import pickle
import sys
from collections.abc import Callable, Hashable
from copy import deepcopy
from functools import cache, partial
from importlib.metadata import entry_points
from numbers import Number
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import EzPickle
from gymnasium.vector import VectorEnv

from rlkit.errors import ConfigError, did_you_mean
from rlkit.importing import import_module, import_object
from rlkit.messages import logger
from rlkit.references import Reference, cannot_be_imported

EnvFactory = Callable[..., Any]

_GYMNASIUM_PLUGINS = "gymnasium.envs"


def is_gymnasium_id(env_id: str) -> bool:
    return env_id in gym.registry


def find_env(env_id: str, registered: list[str], hint: str = "") -> EnvSpec | EnvFactory:
    """Find the env for a Gymnasium id or `module:name`. The other arguments only improve errors."""
    setting = f"env.id={env_id}"
    if isinstance(env_id, Reference) or cannot_be_imported(env_id):
        return _as_factory(import_object(env_id, setting), setting)
    module, _, name = env_id.rpartition(":")
    if module:
        import_module(module, setting)
        if name not in gym.registry:
            _register_through_entry_points(module)
    if name in gym.registry:
        return gym.registry[name]
    games = {
        game: api
        for api in ("aec", "parallel")  # an env that has both is stepped in parallel
        for game in getattr(sys.modules.get("pettingzoo"), f"{api}_registry", ())
    }
    if module and name in games:
        return partial(_make_from_pettingzoo, module, games[name], name)
    if module and all(part.isidentifier() for part in name.split(".")):
        return _as_factory(import_object(env_id, setting), setting)
    if not module and (name.startswith("ALE/") or "NoFrameskip-" in name):
        raise ConfigError(f"{setting}: importing ale_py registers it. Write env.id=ale_py:{name}.")
    closest = did_you_mean(name, [*gym.registry, *registered, *games])
    if module:
        raise ConfigError(
            f"{setting}: importing {module} registered no such env.{closest} Name the module that "
            f"calls gymnasium.register, or the env's class, as in module:Class.{hint}"
        )
    for point in entry_points(group=_GYMNASIUM_PLUGINS):
        if name.startswith(f"{point.name}/"):
            package = point.module.partition(".")[0]
            raise ConfigError(f"{setting}: {package} registers it. Write env.id={package}:{name}.")
    raise ConfigError(
        f"{setting}: no such env is registered.{closest} "
        f"For an env from another package write package:Id-v0, and for your own module:Class.{hint}"
    )


def _register_through_entry_points(module: str) -> None:
    """Some packages leave that to an entry point, which Gymnasium has not called since 1.0."""
    for point in entry_points(group=_GYMNASIUM_PLUGINS):
        if point.module.partition(".")[0] == module.partition(".")[0]:
            _call_once(point.load())


@cache
def _call_once(register: Hashable) -> None:
    if callable(register):
        register()


def _as_factory(found: Any, setting: str) -> EnvFactory:
    """Turn an env instance into a function that copies it. The original is never stepped."""
    if callable(found):
        return found
    if isinstance(found, VectorEnv) or not all(hasattr(found, name) for name in ("reset", "step")):
        raise ConfigError(
            f"{setting} is a {type(found).__name__}, and not a class or a function, or an env for "
            "rlkit to copy. Give a vector env as a function of num_envs."
        )
    if is_remade := isinstance(getattr(found, "unwrapped", found), EzPickle):
        logger.info(
            f"{setting} is copied by calling its constructor again. The copies get your changes "
            "to its numbers, texts, arrays and MuJoCo model. For any others, give a function."
        )

    def copy_of_the_env() -> Any:
        try:
            env = deepcopy(found)
        except (TypeError, pickle.PicklingError) as error:
            raise ConfigError(
                f"{setting} cannot be copied ({error}). Give a function that returns a new env."
            ) from None
        if is_remade:
            _carry_changes(getattr(found, "unwrapped", found), getattr(env, "unwrapped", env))
        return env

    return copy_of_the_env


def _carry_changes(original: Any, remade: Any) -> None:
    """Set what can be set without cutting a link between the new env's own objects."""
    for name, value in vars(original).items():
        own = vars(remade).get(name)
        parts = value if type(value) is tuple else [value]
        if all(isinstance(part, Number | str) for part in parts):
            vars(remade)[name] = value
        elif isinstance(value, np.ndarray) and value.dtype != object:
            if not isinstance(own, np.ndarray) or (own.shape, own.dtype) != (
                value.shape,
                value.dtype,
            ):
                vars(remade)[name] = value.copy()
            elif own.flags.writeable:
                own[...] = value
        elif type(value).__name__ == "MjModel" and pickle.dumps(value) != pickle.dumps(own):
            vars(remade)[name] = deepcopy(value)


def _make_from_pettingzoo(module: str, api: str, env_id: str, /, **kwargs: Any) -> Any:
    import_module(module, f"env.id={env_id}")  # a worker has yet to register it
    return sys.modules["pettingzoo"].make(api, env_id, **kwargs)

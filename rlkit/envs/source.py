"""The env source, which makes envs from `env.id`, a class or a function."""

import inspect
import pickle
import sys
from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.utils import EzPickle
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from rlkit.config.schema import EnvConfig, MultiAgentConfig
from rlkit.envs.info import EnvInfo
from rlkit.envs.legacy import Modernized, takes_config_dict
from rlkit.envs.multi_agent.packing import PackedTeam
from rlkit.envs.multi_agent.policies import assign_policies
from rlkit.envs.wrappers import apply_wrappers
from rlkit.errors import ConfigError, did_you_mean, warn
from rlkit.importing import check_options, import_module, import_object
from rlkit.references import Reference, cannot_be_imported, refuse_placeholders

EnvFactory = Callable[..., Any]

_ENV_ATTRIBUTES = "observation_space", "action_space", "reset", "step"


def is_gymnasium_id(env_id: str) -> bool:
    return env_id in gym.registry


def find_env(env_id: str, registered: list[str], hint: str = "") -> EnvSpec | EnvFactory:
    """A Gymnasium id or `module:name`. The other two arguments only improve the error."""
    setting = f"env.id={env_id}"
    if isinstance(env_id, Reference) or cannot_be_imported(env_id):
        return _as_factory(import_object(env_id, setting), setting)
    module, _, name = env_id.rpartition(":")
    if module:
        import_module(module, setting)
    if name in gym.registry:
        return gym.registry[name]
    if module and name in getattr(sys.modules.get("pettingzoo"), "parallel_registry", ()):
        return partial(_make_from_pettingzoo, module, name)
    if module and all(part.isidentifier() for part in name.split(".")):
        return _as_factory(import_object(env_id, setting), setting)
    raise ConfigError(
        f"{setting}: no such env is registered.{did_you_mean(name, [*gym.registry, *registered])} "
        f"For an env from another package write package:Id-v0, and for your own module:Class.{hint}"
    )


def _as_factory(found: Any, setting: str) -> EnvFactory:
    """An env that has already been made is copied, and is never stepped itself."""
    if callable(found):
        return found
    if isinstance(found, VectorEnv) or not all(hasattr(found, name) for name in ("reset", "step")):
        raise ConfigError(
            f"{setting} is a {type(found).__name__}, and not a class or a function, or an env for "
            "rlkit to copy. Give a vector env as a function of num_envs."
        )
    if isinstance(getattr(found, "unwrapped", found), EzPickle):
        warn(
            f"Notice: {setting} is copied by calling its constructor again, so the copies lack any "
            "change that you made to it since. To keep those, give a function that makes the env."
        )

    def copy_of_the_env() -> Any:
        try:
            return deepcopy(found)
        except (TypeError, pickle.PicklingError) as error:
            raise ConfigError(
                f"{setting} cannot be copied ({error}). Give a function that returns a new env."
            ) from None

    return copy_of_the_env


class EnvSource:
    """Small and picklable, so that a worker process can make the same envs."""

    def __init__(
        self,
        config: EnvConfig,
        target: EnvSpec | EnvFactory,
        multi_agent: MultiAgentConfig,
        state_needed_by: str | None,
        device: str,
    ) -> None:
        """`state_needed_by` is the setting, if any, that asks for a global state.

        `device` is where a tensor env is made.
        """
        refuse_placeholders(config.kwargs, "env.kwargs")
        self.config, self._device = config, device
        self._multi_agent, self._state_needed_by = multi_agent, state_needed_by
        self._setting = f"env.id={config.id}"
        self._target = target

    def describe(self) -> EnvInfo:
        """Make one env, read it and close it."""
        if self.config.vectorize == "tensor" and self._batched_creator() is None:
            raise ConfigError(
                f"env.vectorize=tensor needs a VectorEnv that takes num_envs and device, and "
                f"{self.config.id} is not one. Set env.vectorize=copies."
            )
        batched = self.config.is_batched and self._batched_creator() is not None
        env: Any
        with closing(self.make_batched(1) if batched else self.make_copy()) as env:
            if isinstance(env, PackedTeam):
                return env.describe()
            horizon = self.config.horizon or (env.spec and env.spec.max_episode_steps)
            if batched:
                both = env.single_observation_space, env.single_action_space
                has_masks = hasattr(env.unwrapped, "action_masks")
            else:
                both = env.observation_space, env.action_space
                has_masks = env.has_wrapper_attr("action_masks")
            capturable = batched and bool(env.metadata.get("cuda_graph"))
        return EnvInfo(*both, horizon, batched, has_masks, capturable=capturable)

    def make_copy(self) -> gym.Env[Any, Any]:
        if isinstance(self._target, EnvSpec):
            env = self._make_registered(self._target)
        else:
            env = self._make_own(self._target)
        if _has_agents(env):
            return self._pack(env)
        return apply_wrappers(env, self.config.wrappers, gym.wrappers)

    def make_batched(self, copies: int) -> VectorEnv[Any, Any, Any]:
        creator, kwargs = self._batched_creator(), dict(self.config.kwargs)
        if creator is None:
            return SyncVectorEnv([self.make_copy] * copies, autoreset_mode=AutoresetMode.SAME_STEP)
        if self.config.vectorize == "tensor":
            if "device" not in inspect.signature(creator).parameters:
                raise ConfigError(
                    f"env.vectorize=tensor: {self.config.id} takes no device argument. For an env "
                    "on NumPy arrays, set env.vectorize=native."
                )
            kwargs["device"] = self._device
        if self.config.horizon is not None:
            if "max_episode_steps" not in inspect.signature(creator).parameters:
                raise ConfigError(
                    f"env.horizon={self.config.horizon}: the batched {self.config.id} takes no "
                    "max_episode_steps, and cannot reset one copy. Set env.vectorize=copies."
                )
            kwargs["max_episode_steps"] = self.config.horizon
        registered = self._target.kwargs if isinstance(self._target, EnvSpec) else {}
        check_options(creator, {"num_envs": copies, **registered, **kwargs}, "env.kwargs")
        if isinstance(self._target, EnvSpec):
            envs = gym.make_vec(self._target, copies, "vector_entry_point", **kwargs)
        else:
            envs = creator(num_envs=copies, **kwargs)
        if not isinstance(envs, VectorEnv):
            raise ConfigError(
                f"{self._setting} made a {type(envs).__name__}, not a gymnasium.vector.VectorEnv. "
                "Set env.vectorize=copies."
            )
        if self.config.vectorize == "tensor":
            _check_tensor_env(envs, self._setting)
        return apply_wrappers(envs, self.config.wrappers, gym.wrappers.vector)

    def _pack(self, env: Any) -> PackedTeam:
        if hasattr(env, "agent_iter"):
            raise ConfigError(
                f"{self._setting} is an AEC env, whose agents take turns. Name its parallel_env."
            )
        if self.config.is_batched:
            raise ConfigError(f"{self._setting} has several agents. Set env.vectorize=copies.")
        if any(":" not in wrapper["id"] for wrapper in self.config.wrappers):
            raise ConfigError(
                "env.wrappers: Gymnasium's wrappers are for one agent. Name a PettingZoo wrapper "
                "as module:Class."
            )
        env = apply_wrappers(env, self.config.wrappers, gym.wrappers)
        policies = assign_policies(env, self._multi_agent, self._state_needed_by)
        return PackedTeam(env, policies, self.config.horizon)

    def _make_registered(self, spec: EnvSpec) -> gym.Env[Any, Any]:
        options = {"max_episode_steps": self.config.horizon, **self.config.kwargs}
        try:
            # rlkit checks shapes and values itself, on every step.
            return gym.make(spec, disable_env_checker=True, **options)
        except gym.error.DependencyNotInstalled as error:
            raise ConfigError(f"{self._setting}: {error}") from None
        except TypeError as error:
            del options["max_episode_steps"]
            check_options(_load(spec.entry_point), {**spec.kwargs, **options}, "env.kwargs")
            for name in options:  # a constructor with **kwargs passes it on to one that refuses
                if f"unexpected keyword argument '{name}'" in str(error):
                    raise ConfigError(f"env.kwargs.{name}: {spec.id} has no such option.") from None
            raise

    def _make_own(self, factory: Any) -> gym.Env[Any, Any]:
        kwargs, horizon = self.config.kwargs, self.config.horizon
        if VectorEnv in getattr(factory, "__mro__", ()):
            raise ConfigError(f"{self._setting} is a vector env: set env.vectorize=native.")
        if takes_config_dict(factory, kwargs):
            env = factory(dict(kwargs))
        else:
            check_options(factory, kwargs, "env.kwargs")
            env = factory(**kwargs)
        if _has_agents(env):
            return env
        if isinstance(env, VectorEnv) or not all(hasattr(env, name) for name in _ENV_ATTRIBUTES):
            raise ConfigError(
                f"{self._setting} made a {type(env).__name__}. An env has "
                f"{', '.join(_ENV_ATTRIBUTES)}; a vector env needs a num_envs argument and "
                "env.vectorize=native."
            )
        if not isinstance(env, gym.Wrapper):
            env = Modernized(env)
        return env if horizon is None else gym.wrappers.TimeLimit(env, horizon)

    def _batched_creator(self) -> EnvFactory | None:
        target = self._target
        if isinstance(target, EnvSpec):
            return _load(target.vector_entry_point) if target.vector_entry_point else None
        if inspect.isclass(target):
            return target if issubclass(target, VectorEnv) else None
        return target if "num_envs" in inspect.signature(target).parameters else None


def _check_tensor_env(envs: VectorEnv[Any, Any, Any], setting: str) -> None:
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


def _make_from_pettingzoo(module: str, env_id: str, /, **kwargs: Any) -> Any:
    import_module(module, f"env.id={env_id}")  # a worker has yet to register it
    return sys.modules["pettingzoo"].make("parallel", env_id, **kwargs)


def _has_agents(env: Any) -> bool:
    """Whether it has PettingZoo's API, where the spaces are methods."""
    return hasattr(env, "possible_agents") and callable(getattr(env, "observation_space", None))


def _load(entry_point: Any) -> EnvFactory:
    return entry_point if callable(entry_point) else load_env_creator(entry_point)

"""From `env.id`, or a class or factory, to something that makes envs."""

import inspect
from collections.abc import Callable
from contextlib import closing
from typing import Any

import gymnasium as gym
from gymnasium.envs import registration
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from rlkit.config.schema import EnvConfig
from rlkit.envs.info import EnvInfo
from rlkit.errors import ConfigError, did_you_mean
from rlkit.importing import check_options, import_module, import_object

EnvFactory = Callable[..., Any]


class EnvSource:
    def __init__(self, config: EnvConfig, factory: EnvFactory | None = None) -> None:
        self.config = config
        self._setting = f"env.id={config.id}"
        self._target = factory or _find(config.id, self._setting)

    def describe(self) -> EnvInfo:
        """Make one env, read it and close it."""
        if self.config.vectorize == "native" and self._has_batched_version():
            with closing(self.make_batched(1)) as envs:
                spaces = envs.single_observation_space, envs.single_action_space
                return EnvInfo(*spaces, self._horizon(envs), has_batched_version=True)
        with closing(self.make_copy()) as env:
            return EnvInfo(env.observation_space, env.action_space, self._horizon(env))

    def make_copy(self) -> gym.Env[Any, Any]:
        target, kwargs, horizon = self._target, self.config.kwargs, self.config.horizon
        if isinstance(target, registration.EnvSpec):
            options = {"max_episode_steps": horizon, **kwargs}
            # rlkit checks shapes and values itself, on every step.
            return self._explained(
                lambda: gym.make(target, disable_env_checker=True, **options), target.entry_point
            )
        if inspect.isclass(target) and issubclass(target, VectorEnv):
            raise ConfigError(f"{self._setting} is a vector env: set env.vectorize=native.")
        check_options(target, kwargs, "env.kwargs")
        env = self._expect(gym.Env, target(**kwargs))
        return env if horizon is None else gym.wrappers.TimeLimit(env, horizon)

    def make_batched(self, copies: int) -> VectorEnv[Any, Any, Any]:
        target, kwargs = self._target, dict(self.config.kwargs)
        if not self._has_batched_version():
            return SyncVectorEnv([self.make_copy] * copies, autoreset_mode=AutoresetMode.SAME_STEP)
        is_spec = isinstance(target, registration.EnvSpec)
        creator = _load(target.vector_entry_point if is_spec else target)  # type: ignore[union-attr]
        if self.config.horizon is not None:
            if "max_episode_steps" not in inspect.signature(creator).parameters:
                raise ConfigError(
                    f"env.horizon={self.config.horizon}: the batched {self.config.id} takes no "
                    "max_episode_steps, and cannot reset one copy. Set env.vectorize=copies."
                )
            kwargs["max_episode_steps"] = self.config.horizon
        check_options(creator, {"num_envs": copies, **kwargs}, "env.kwargs")
        if isinstance(target, registration.EnvSpec):
            return gym.make_vec(target, copies, "vector_entry_point", **kwargs)
        return self._expect(VectorEnv, creator(num_envs=copies, **kwargs))

    def _has_batched_version(self) -> bool:
        if isinstance(self._target, registration.EnvSpec):
            return self._target.vector_entry_point is not None
        if inspect.isclass(self._target):
            return issubclass(self._target, VectorEnv)
        return "num_envs" in inspect.signature(self._target).parameters

    def _horizon(self, env: Any) -> int | None:
        return self.config.horizon or (env.spec and env.spec.max_episode_steps)

    def _explained(self, make: Callable[[], Any], entry_point: Any) -> Any:
        """Call `make`, and turn the failures that are the config's fault into a ConfigError."""
        try:
            return make()
        except gym.error.DependencyNotInstalled as error:
            raise ConfigError(f"{self._setting}: {error}") from None
        except TypeError:
            assert isinstance(self._target, registration.EnvSpec)
            options = {**self._target.kwargs, **self.config.kwargs}
            options.pop("max_episode_steps", None)
            check_options(_load(entry_point), options, "env.kwargs")
            raise

    def _expect(self, kind: type, made: Any) -> Any:
        if not isinstance(made, kind):
            raise ConfigError(
                f"{self._setting} made a {type(made).__name__}, which is not a Gymnasium "
                f"{kind.__name__}. Subclass gymnasium.Env; a vector env needs a num_envs "
                "argument and env.vectorize=native."
            )
        return made


def _load(entry_point: Any) -> Any:
    return entry_point if callable(entry_point) else registration.load_env_creator(entry_point)


def _find(env_id: str, setting: str) -> registration.EnvSpec | EnvFactory:
    module, _, name = env_id.rpartition(":")
    if module:
        import_module(module, setting)
    if name in gym.registry:
        return gym.registry[name]
    if module and name.isidentifier():
        factory: EnvFactory = import_object(env_id, setting)
        if not callable(factory):
            raise ConfigError(f"{setting}: {name} is not a class or a function.")
        return factory
    raise ConfigError(
        f"{setting}: no such env is registered.{did_you_mean(name, gym.registry)} "
        "For an env from another package write package:Id-v0, and for your own module:Class."
    )

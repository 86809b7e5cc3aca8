"""The env source, which makes envs from `env.id`, a class or a function."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, cast

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import TimeLimit

from rlkit.config.policies import policy_config
from rlkit.config.schema import Config, EnvConfig
from rlkit.envs.asynchronous import AsyncEnv
from rlkit.envs.cautions import cautions
from rlkit.envs.compilation import Compilation
from rlkit.envs.declared import as_declared
from rlkit.envs.differences import space_differences
from rlkit.envs.info import EnvInfo, Traits
from rlkit.envs.legacy import EnvContext, Modernized, takes_config_dict
from rlkit.envs.lookup import EnvFactory
from rlkit.envs.masks import InfoMasks, VectorInfoMasks, has_mask_method, has_masks_in_infos
from rlkit.envs.multi_agent.joined_state import has_state, with_joined_state
from rlkit.envs.multi_agent.packing import PackedTeam
from rlkit.envs.multi_agent.policies import ANY_OTHER, StateNeeds, cast_agents, outgrows_float32
from rlkit.envs.multi_agent.tuple_agents import TupleAgents, has_a_tuple_of_agents
from rlkit.envs.multi_agent.turns import Turns
from rlkit.envs.native import NativeEnv
from rlkit.envs.spaces.adapters import Adapters, with_basic_spaces
from rlkit.envs.spaces.options import SpaceOptions
from rlkit.envs.spaces.written import narrowed, read_space
from rlkit.envs.spare import SpareEnv
from rlkit.envs.vector.calls import layers
from rlkit.envs.vector.port import ASYNCHRONOUS_POOL, close_env
from rlkit.envs.vector.rsl_rl import RslRlEnv, speaks_rsl_rl
from rlkit.envs.vector.tensors import Lent, on_host
from rlkit.envs.wrappers import apply_wrappers
from rlkit.errors import ConfigError
from rlkit.importing import check_options, import_module, own_copy
from rlkit.references import refuse_placeholders
from rlkit.seeding import OwnGenerators, seed_globals

_ENV_ATTRIBUTES = "observation_space", "action_space", "reset", "step"


class EnvSource:
    """Small and picklable, so that a worker process can make the same envs."""

    def __init__(
        self,
        config: Config,
        target: EnvSpec | EnvFactory,
        state_needs: StateNeeds,
        device: str,
        opponent: str | None,
        is_float64: bool | None,
        adapters: Adapters,
    ) -> None:
        """`device` is where a tensor env is made. `opponent` stands in for self-play's pool.

        `is_float64` is how a trained policy wants its observations. Otherwise `describe` decides.
        """
        refuse_placeholders(config.env.kwargs, "env.kwargs")
        if (
            config.env.horizon
            and config.env.kwargs.get("max_episode_steps", config.env.horizon) != config.env.horizon
        ):
            raise ConfigError("env.horizon and env.kwargs.max_episode_steps differ. Remove one.")
        self.config, self.sampler, self._device = config.env, config.sampler, device
        self._multi_agent, self._state_needs = config.multi_agent, state_needs
        self._opponent, self._adapters = opponent, dict(adapters)
        self._options = {
            name: SpaceOptions.of(policy_config(config, name))
            for name in (ANY_OTHER, *config.multi_agent.policies)
        }
        self._setting = f"env.id={config.env.id}"
        self._has_masks_in_infos = self.keeps_terminal_obs = False
        self._has_a_tuple_of_agents: bool | None = None
        self._joins_state: bool | None = None
        """The first env that is made is tried for these two, and the others are left alone."""
        self._target = target
        policies = config.multi_agent.policies.values()
        settings = config.env.normalize_obs, *(p.get("normalize_obs") for p in policies)
        self._normalizes = any(settings) or "env.normalize_obs" in config.unset
        self._is_float64 = is_float64
        self._kept: VectorEnv[Any, Any, Any] | None = None
        self._simulator: RslRlEnv | None = None
        self.spare = SpareEnv(self._make_one)
        self.compilation = Compilation()

    @property
    def fixed_copies(self) -> int | None:
        """How many copies there are, if one env has to serve for everything."""
        kept = self._kept
        return kept.num_envs if kept is not None and kept.metadata.get("one_per_process") else None

    @property
    def ingredients(self) -> list[Any]:
        """All that goes into a copy, as far as it names or holds code."""
        players = [policy.get("player") for policy in self._multi_agent.policies.values()]
        return [self._target, self.config.kwargs, self.config.wrappers, players]

    def describe(self, copies: int, seed: int) -> EnvInfo:
        """Make one env and read it.

        A simulator may not be made twice. So a tensor env gets all its `copies` now, and is kept
        for `make_batched` to hand out.
        """
        if self.own_copies is not None:
            return self._describe_own_copies()
        if self.config.vectorize == "tensor":
            return self._describe_one_agent(self._keep(copies, seed))
        env = self._make_one()
        try:
            if not isinstance(env, PackedTeam):
                self._has_masks_in_infos = self.config.detect_masks and has_masks_in_infos(env)
                return self._describe_one_agent(env)
            if self.config.observation_space or self.config.action_space:
                raise ConfigError(
                    "env.observation_space and env.action_space are for one agent. Remove them."
                )
            return env.describe(has_joined_state=bool(self._joins_state))
        finally:
            close_env(env)

    @property
    def own_copies(self) -> type[AsyncEnv | NativeEnv] | None:
        """The env's class, if one object of it runs all the copies and their episodes."""
        kind = getattr(self._target, "func", self._target)
        return kind if inspect.isclass(kind) and issubclass(kind, AsyncEnv | NativeEnv) else None

    def make_with_own_copies(self) -> Any:
        kwargs, make = own_copy(self.config.kwargs), cast(EnvFactory, self._target)
        for name in ("observation_space", "action_space"):
            if written := getattr(self.config, name):
                kwargs[name] = read_space(written, f"env.{name}")
        if horizon := self.config.horizon:
            if "max_episode_steps" not in inspect.signature(make).parameters:
                raise ConfigError(
                    f"env.horizon does not work with {self._setting}, which runs its own episodes "
                    "and takes no max_episode_steps. Add that argument, or remove the key."
                )
            kwargs["max_episode_steps"] = horizon
        check_options(make, kwargs, "env.kwargs")
        return make(**as_declared(make, kwargs))

    def take_log(self) -> dict[str, float]:
        """Return the means of what a simulator has logged since the last call."""
        return self._simulator.take_log() if self._simulator else {}

    def close(self) -> None:
        self.spare.close()
        kept, self._kept = self._kept, None
        if kept is not None:
            close_env(kept)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": None, "_simulator": None, "spare": SpareEnv(self._make_one)}

    def make_copy(self, copy: int = 0) -> gym.Env[Any, Any]:
        """`copy` is its number in the run."""
        with self._blamed_on_the_config():
            if isinstance(self._target, EnvSpec):
                env = self._make_registered(self._target, copy)
            else:
                env = self._make_own(self._target, copy)
        if _has_agents(env):
            return self._pack(self._adapted(self._wrapped_for_agents(env)))
        env = apply_wrappers(env, self.config.wrappers, gym.wrappers)
        if self._has_a_tuple_of_agents is None:
            self._has_a_tuple_of_agents = has_a_tuple_of_agents(env)
        env = self._adapted(env)
        if self._has_a_tuple_of_agents:
            return self._pack(TupleAgents(env, self._horizon(env)))
        return InfoMasks(env) if self._has_masks_in_infos else env

    def make_batched(self, copies: int, first_copy: int = 0) -> VectorEnv[Any, Any, Any]:
        if (kept := self._kept) is not None and self.fixed_copies:
            return Lent(kept)
        if kept is not None and kept.num_envs == copies:
            self._kept = None
            return kept
        creator, kwargs = self._batched_creator(), own_copy(self.config.kwargs)
        if creator is None:
            makers = [partial(self.make_copy, first_copy + copy) for copy in range(copies)]
            return SyncVectorEnv(makers, autoreset_mode=AutoresetMode.SAME_STEP)
        is_tensor = self.config.vectorize == "tensor"
        if is_tensor and "device" in inspect.signature(creator).parameters:
            kwargs["device"] = self._device
        elif is_tensor and isinstance(self._target, EnvSpec):
            raise ConfigError(
                f"env.vectorize=tensor: {self.config.id} takes no device argument. For an env "
                "on NumPy arrays, set env.vectorize=native."
            )
        if self.config.horizon is not None:
            if "max_episode_steps" not in inspect.signature(creator).parameters:
                raise ConfigError(
                    f"env.horizon={self.config.horizon}: the batched {self.config.id} takes no "
                    "max_episode_steps, and cannot reset one copy. Set env.vectorize=copies."
                )
            kwargs["max_episode_steps"] = self.config.horizon
        registered = self._target.kwargs if isinstance(self._target, EnvSpec) else {}
        check_options(creator, {"num_envs": copies, **registered, **kwargs}, "env.kwargs")
        if hasattr(creator, "recv") and kwargs.get("batch_size"):
            raise ConfigError(ASYNCHRONOUS_POOL)
        kwargs = as_declared(creator, kwargs)
        with self._blamed_on_the_config():
            if isinstance(self._target, EnvSpec):
                envs = gym.make_vec(self._target, copies, "vector_entry_point", **kwargs)
            else:
                envs = creator(num_envs=copies, **kwargs)
        if is_tensor and speaks_rsl_rl(envs):
            envs = RslRlEnv(envs, self._device)
            self._simulator = self._simulator or envs
        if not isinstance(envs, VectorEnv):
            fix = "tensor" if speaks_rsl_rl(envs) else "copies"
            raise ConfigError(
                f"{self._setting} made a {type(envs).__name__}, not a gymnasium.vector.VectorEnv. "
                f"Set env.vectorize={fix}."
            )
        if is_tensor:
            _check_tensor_env(envs, copies, self._setting)
        envs = apply_wrappers(envs, self.config.wrappers, gym.wrappers.vector)
        return VectorInfoMasks(envs) if self._has_masks_in_infos else envs

    def _describe_one_agent(self, env: Any) -> EnvInfo:
        is_batched = isinstance(env, VectorEnv)
        about, single = (env.metadata, "single_") if is_batched else ({}, "")
        options = self._batched_options() if is_batched else self.config.kwargs
        info = EnvInfo(
            getattr(env, f"{single}observation_space"),
            getattr(env, f"{single}action_space"),
            about.get("horizon") or self._horizon(env),
            self._has_masks_in_infos or has_mask_method(env, self.config.detect_masks),
            traits=Traits(
                has_batched_version=is_batched,
                capturable=bool(about.get("cuda_graph")),
                one_per_process=bool(self.fixed_copies),
                can_reset=about.get("can_reset", True),
                gives_final_obs=about.get("gives_final_obs", True),
                expects_no_mask=self.config.detect_masks,
                cautions=tuple(cautions(env, options)),
            ),
            options=self._options[ANY_OTHER],
            info_keys=self.config.info_keys,
        )
        if self.config.observation_space:
            wanted = read_space(
                self.config.observation_space, "env.observation_space", info.observations.features
            )
            if space_differences(info, replace(info, observation_space=wanted)):
                raise ConfigError(
                    f"env.observation_space is {wanted}, and {self.config.id} has "
                    f"{info.observation_space}. Remove the key."
                )
        if self.config.action_space:
            wanted = read_space(self.config.action_space, "env.action_space", info.actions.width)
            info = replace(info, action_space=narrowed(info.action_space, wanted))
        if self.config.is_batched and info.observations.is_ragged:
            raise ConfigError(
                f"env.vectorize={self.config.vectorize} stacks observations and masks, so it does "
                "not work with a Sequence, a Graph, text or dependent actions. Set it to copies."
            )
        if self._is_float64 is None:
            self._is_float64 = self._normalizes and info.observations.outgrows_float32(
                lambda: on_host(env.reset(seed=0)[0])
            )
        return replace(info, is_float64=self._is_float64)

    def _describe_own_copies(self) -> EnvInfo:
        for name in ("wrappers", "vectorize"):
            if getattr(self.config, name) != getattr(EnvConfig(), name):
                raise ConfigError(
                    f"env.{name} does not work with {self._setting}, which runs its own episodes. "
                    "Remove it."
                )
        close_env(env := self.make_with_own_copies())
        is_native = isinstance(env, NativeEnv)
        info = EnvInfo(
            env.observation_space,
            env.action_space,
            horizon=self.config.horizon or (env.horizon if is_native else None),
            has_mask_method=env.has_action_masks,
            info_keys=self.config.info_keys,
            traits=Traits(
                is_asynchronous=not is_native,
                is_native=is_native,
                has_fixed_copies=is_native or env.has_fixed_copies,
            ),
            options=self._options[ANY_OTHER],
        )
        if is_native and info.observations.is_ragged:
            raise ConfigError(
                f"{self._setting} has fixed buffers, so it does not work with a Sequence, a Graph, "
                "text or dependent actions. Write it as a Gymnasium env."
            )
        is_wide = self._normalizes and any(x.is_wider_than_float32 for x in info.observations.parts)
        return replace(info, is_float64=is_wide)

    def _make_one(self) -> Any:
        if self.own_copies is not None:
            raise ConfigError(f"{self._setting} runs its own copies, so none is spare.")
        if self.fixed_copies:
            raise ConfigError(f"{self._setting}: a process can have only one, so none is spare.")
        is_batched = self.config.is_batched and self._batched_creator() is not None
        return self.make_batched(1) if is_batched else self.make_copy()

    def _keep(self, copies: int, seed: int) -> VectorEnv[Any, Any, Any]:
        if self._batched_creator() is None:
            raise ConfigError(
                "env.vectorize=tensor needs a class or a function that takes num_envs and device, "
                f"and {self.config.id} is not one. Set env.vectorize=copies."
            )
        import_module("torch", self._setting)  # so that there is a generator to seed
        with OwnGenerators(self._device).active():
            seed_globals(seed, self._device)
            self._kept = self.make_batched(copies)
        return self._kept

    def _horizon(self, env: Any) -> int | None:
        return self.config.horizon or (env.spec and env.spec.max_episode_steps)

    def _adapted(self, env: Any) -> Any:
        return with_basic_spaces(env, self._adapters, self._options[ANY_OTHER].read_keys)

    def _wrapped_for_agents(self, env: Any) -> Any:
        if any(":" not in wrapper["id"] for wrapper in self.config.wrappers):
            raise ConfigError(
                "env.wrappers: Gymnasium's wrappers are for one agent. Name a PettingZoo wrapper "
                "as module:Class."
            )
        return apply_wrappers(env, self.config.wrappers, gym.wrappers)

    def _pack(self, env: Any) -> PackedTeam:
        if self.config.is_batched:
            raise ConfigError(f"{self._setting} has several agents. Set env.vectorize=copies.")
        keys, keeps_last = self.config.info_keys, self.keeps_terminal_obs
        env = Turns(env, keeps_last) if hasattr(env, "agent_iter") else env
        if needed_by := next(filter(None, self._state_needs.values()), None):
            if self._joins_state is None:
                self._joins_state = not has_state(env)
            env = with_joined_state(env, needed_by) if self._joins_state else env
        if self._is_float64 is None:
            self._is_float64 = self._normalizes and outgrows_float32(env, self._options[ANY_OTHER])
        roles = cast_agents(
            env,
            self._multi_agent,
            self._state_needs,
            self._options,
            keys,
            self._opponent,
            self._is_float64,
        )
        return PackedTeam(env, roles, self.config.horizon, keys, keeps_last)

    def _batched_options(self) -> dict[str, Any]:
        """Return what the batched env is made with, defaults included."""
        parameters = inspect.signature(self._batched_creator() or dict).parameters.values()
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        return defaults | getattr(self._target, "kwargs", {}) | self.config.kwargs

    @contextmanager
    def _blamed_on_the_config(self) -> Iterator[None]:
        try:
            yield
        except gym.error.DependencyNotInstalled as error:
            raise ConfigError(f"{self._setting}: {error}") from None
        except TypeError as error:
            for name in self.config.kwargs:  # **kwargs passes it on to a function that refuses
                if f"unexpected keyword argument '{name}'" in str(error):
                    raise ConfigError(
                        f"env.kwargs.{name}: {self.config.id} has no such option."
                    ) from None
            raise

    def _make_registered(self, spec: EnvSpec, copy: int) -> gym.Env[Any, Any]:
        options = {"max_episode_steps": self.config.horizon, **own_copy(self.config.kwargs)}
        make = _load(spec.entry_point)
        options = _numbered(make, copy) | as_declared(make, options)
        try:
            # rlkit checks shapes and values itself, on every step.
            env = gym.make(spec, disable_env_checker=True, **options)
        except TypeError:
            del options["max_episode_steps"]
            check_options(make, {**spec.kwargs, **options}, "env.kwargs")
            raise
        return _without_inner_limits(env) if self.config.horizon else env

    def _make_own(self, factory: Any, copy: int) -> gym.Env[Any, Any]:
        kwargs, horizon = own_copy(self.config.kwargs), self.config.horizon
        if VectorEnv in getattr(factory, "__mro__", ()):
            raise ConfigError(f"{self._setting} is a vector env: set env.vectorize=native.")
        if takes_config_dict(factory, kwargs):
            env = factory(EnvContext(kwargs, copy, self.sampler))
        else:
            kwargs = _numbered(factory, copy) | kwargs
            check_options(factory, kwargs, "env.kwargs")
            env = factory(**as_declared(factory, kwargs))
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
        return env if horizon is None else _without_inner_limits(TimeLimit(env, horizon))

    def _batched_creator(self) -> EnvFactory | None:
        target = self._target
        if isinstance(target, EnvSpec):
            return _load(target.vector_entry_point) if target.vector_entry_point else None
        if inspect.isclass(target):
            return target if issubclass(target, VectorEnv) or speaks_rsl_rl(target) else None
        return target if "num_envs" in inspect.signature(target).parameters else None


def _check_tensor_env(envs: VectorEnv[Any, Any, Any], copies: int, setting: str) -> None:
    if envs.num_envs != copies:
        raise ConfigError(
            f"{setting} was given num_envs={copies}, and made {envs.num_envs} copies."
        )
    if (
        AutoresetMode(envs.metadata.get("autoreset_mode", "NextStep"))
        is not AutoresetMode.SAME_STEP
    ):
        raise ConfigError(
            f"{setting}: with env.vectorize=tensor the env must restart its copies within the "
            "step, and have metadata['autoreset_mode'] = AutoresetMode.SAME_STEP."
        )


def _without_inner_limits(env: Any) -> Any:
    """Lift the time limits inside the outermost, such as one from a `gym.make` in a function."""
    _, *inner = (layer for layer in layers(env) if isinstance(layer, TimeLimit))
    for limit in inner:
        limit._max_episode_steps = sys.maxsize
    return env


def _numbered(factory: EnvFactory, copy: int) -> dict[str, int]:
    return {"copy_index": copy} if "copy_index" in inspect.signature(factory).parameters else {}


def _has_agents(env: Any) -> bool:
    """Return whether it has PettingZoo's API, where the spaces are methods."""
    return hasattr(env, "possible_agents") and callable(getattr(env, "observation_space", None))


def _load(entry_point: Any) -> EnvFactory:
    return entry_point if callable(entry_point) else load_env_creator(entry_point)

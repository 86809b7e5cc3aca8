"""The job: a checked config, with its env, its plugins and its plan."""

import pickle
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle

from rlkit.config.schema import Config
from rlkit.envs.info import EnvInfo
from rlkit.envs.source import EnvFactory, EnvSource, find_env, is_gymnasium_id
from rlkit.errors import ConfigError
from rlkit.importing import require_extra
from rlkit.planning.algorithm import (
    CLIPPING_KEYS,
    EPOCH_KEYS,
    WEIGHT_KEYS,
    AlgorithmSpec,
    refuse_unread_keys,
    state_needed_by,
)
from rlkit.planning.machine import probe_machine
from rlkit.planning.model import PluginTraits, encoder_name
from rlkit.planning.plan import Plan
from rlkit.planning.planner import make_plan
from rlkit.plugins.callbacks import CallbackClass, find_callbacks
from rlkit.plugins.registry import Registry


@dataclass(frozen=True)
class Job:
    config: Config
    registry: Registry
    algorithm: AlgorithmSpec
    callbacks: tuple[CallbackClass, ...]
    source: EnvSource
    env: EnvInfo
    plan: Plan

    def pickled(self, setting: str) -> bytes:
        """For another process, with only what it uses of the plugins."""
        models = {encoder_name(self.config.model, spec.env) for spec in self.env.policies}
        used = {
            "models": models,
            "advantage_estimators": {self.config.algorithm.advantage_estimator},
        }
        try:
            return cloudpickle.dumps(replace(self, registry=self.registry.limited_to(used)))
        except (TypeError, pickle.PicklingError) as error:
            raise ConfigError(
                f"{setting}: the run cannot be sent to another process ({error}). Put the env, "
                "model and callbacks in modules, and give them plain options."
            ) from None


def prepare_job(
    config: Config, env_factory: EnvFactory | None = None, named: Collection[str] = ()
) -> Job:
    """`named` has the keys that the user gave. This imports torch only if a plugin does."""
    registry = Registry(config.plugins)
    if config.sampler.on_ray:
        require_extra("ray", "sampler=ray")
    algorithm = _find_algorithm(config, registry, named)
    estimator = config.algorithm.advantage_estimator
    registry.find("advantage_estimators", estimator, "algorithm.advantage_estimator")
    callbacks = find_callbacks(config, registry)
    custom = config.model.custom_model
    model: Any = custom and registry.load("models", custom, "model.custom_model")
    is_whole = getattr(model, "is_whole_model", False)
    traits = PluginTraits(
        algorithm=algorithm,
        whole_model=is_whole,
        recurrent_model=is_whole and model.is_recurrent,
        model_has_loss=is_whole and model._has_loss,
        adds_loss=tuple(callback.label for callback in callbacks if callback.adds_loss),
    )
    machine, needs_state = (
        probe_machine(config.device, config.num_learners),
        state_needed_by(config, algorithm),
    )
    source = find_source(config, registry, needs_state, machine.device, env_factory)
    env = source.describe()
    plan = make_plan(config, env, machine, traits)
    return Job(config, registry, algorithm, callbacks, source, env, plan)


def _find_algorithm(config: Config, registry: Registry, named: Collection[str]) -> AlgorithmSpec:
    found: Any = registry.load("algorithms", config.algorithm.name, "algorithm.name")
    if isinstance(found, AlgorithmSpec):
        refuse_unread_keys(config, found, named, tolerated=())
        return found
    # A bare class does not say which keys it reads, so PPO's earn it only a notice.
    spec = AlgorithmSpec(found, keys=EPOCH_KEYS)
    refuse_unread_keys(config, spec, named, tolerated=(*CLIPPING_KEYS, *WEIGHT_KEYS))
    return spec


def find_source(
    config: Config,
    registry: Registry,
    needs_state: str | None,
    device: str,
    factory: EnvFactory | None = None,
) -> EnvSource:
    env_id, registered = config.env.id, registry.entries["envs"]
    if factory is None and env_id in registered and not is_gymnasium_id(env_id):
        factory = registry.load("envs", env_id, "env.id")
    target = factory or find_env(env_id, list(registered), registry.failures())
    return EnvSource(config.env, target, config.multi_agent, needs_state, device)

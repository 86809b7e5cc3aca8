"""A config that has passed every check that can be made before anything is built."""

from dataclasses import dataclass
from typing import Any

from rlkit.config.schema import Config, EnvConfig
from rlkit.envs.info import EnvInfo
from rlkit.envs.source import EnvFactory, EnvSource, find_env, is_gymnasium_id
from rlkit.planning.machine import probe_machine
from rlkit.planning.model import PluginTraits
from rlkit.planning.plan import Plan, make_plan
from rlkit.plugins.callbacks import CallbackClass, find_callbacks
from rlkit.plugins.registry import Registry


@dataclass(frozen=True)
class Job:
    config: Config
    registry: Registry
    callbacks: tuple[CallbackClass, ...]
    source: EnvSource
    env: EnvInfo
    plan: Plan


def prepare_job(config: Config, env_factory: EnvFactory | None = None) -> Job:
    """This imports torch only if one of the config's plugins does."""
    registry, algorithm = Registry(config.plugins), config.algorithm
    registry.find("algorithms", algorithm.name, "algorithm.name")
    registry.find(
        "advantage_estimators", algorithm.advantage_estimator, "algorithm.advantage_estimator"
    )
    callbacks = find_callbacks(config, registry)
    custom = config.model.custom_model
    model: Any = custom and registry.load("models", custom, "model.custom_model")
    is_whole = getattr(model, "is_whole_model", False)
    traits = PluginTraits(
        whole_model=is_whole,
        recurrent_model=is_whole and model.is_recurrent,
        adds_loss=tuple(callback.label for callback in callbacks if callback.adds_loss),
    )
    source = find_source(config.env, registry, env_factory)
    env = source.describe()
    plan = make_plan(config, env, probe_machine(config.device), traits)
    return Job(config, registry, callbacks, source, env, plan)


def find_source(
    config: EnvConfig, registry: Registry, factory: EnvFactory | None = None
) -> EnvSource:
    registered = registry.entries["envs"]
    if factory is None and config.id in registered and not is_gymnasium_id(config.id):
        factory = registry.load("envs", config.id, "env.id")
    return EnvSource(config, factory or find_env(config.id, list(registered), registry.failures()))

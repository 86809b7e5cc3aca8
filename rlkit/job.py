"""A config that has passed every check that can be made without torch."""

from dataclasses import dataclass

from rlkit.config.schema import Config
from rlkit.envs.info import EnvInfo
from rlkit.envs.source import EnvFactory, EnvSource
from rlkit.planning.machine import probe_machine
from rlkit.planning.plan import Plan, make_plan
from rlkit.registry import Registry


@dataclass(frozen=True)
class Job:
    config: Config
    registry: Registry
    source: EnvSource
    env: EnvInfo
    plan: Plan


def prepare_job(config: Config, env_factory: EnvFactory | None = None) -> Job:
    registry = Registry()
    registry.find("models", config.model.custom_model or "mlp", "model.custom_model")
    estimator = config.algorithm.advantage_estimator
    registry.find("advantage_estimators", estimator, "algorithm.advantage_estimator")
    source = EnvSource(config.env, env_factory)
    env = source.describe()
    return Job(config, registry, source, env, make_plan(config, env, probe_machine(config.device)))

"""Loads the algorithm, model and callbacks of each policy, for what they declare to the plan."""

import inspect
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from rlkit.config.policies import blamed_on_policy, own_values, policy_config
from rlkit.config.schema import Config, OptimizerConfig
from rlkit.envs.info import EnvInfo
from rlkit.envs.multi_agent.policies import ANY_OTHER, StateNeeds
from rlkit.errors import ConfigError
from rlkit.importing import check_options, import_object
from rlkit.planning.algorithm import AlgorithmSpec, check_algorithm, state_needed_by
from rlkit.planning.model import PolicySetup
from rlkit.plugins.callbacks import find_callbacks
from rlkit.plugins.parts import ModelParts
from rlkit.plugins.registry import BUILT_IN, Entry, Registry
from rlkit.references import short_name


class Setups:
    """The run's own setup, and those of the policies that have keys of their own.

    What the parts declare depends on no key that rlkit chooses, so they are loaded only once.
    """

    def __init__(self, config: Config, named: Collection[str], registry: Registry) -> None:
        """`named` has the keys that the user gave."""
        self._registry, self.callbacks = registry, find_callbacks(config, registry)
        self.shared = self._load(config, named)
        self._own: dict[str, PolicySetup] = {}
        for name in config.multi_agent.policies:
            if (its_config := policy_config(config, name)) is not config:
                with blamed_on_policy(name):
                    self._own[name] = self._load(its_config, own_values(config, name))

    @property
    def state_needs(self) -> StateNeeds:
        setups = {ANY_OTHER: self.shared} | self._own
        return {name: state_needed_by(x.config, x.algorithm) for name, x in setups.items()}

    def under(self, config: Config) -> tuple[PolicySetup, dict[str, PolicySetup]]:
        """Return them all for a config that has been resolved further."""
        own = {}
        for name, setup in self._own.items():
            its = policy_config(config, name)
            algorithm = replace(its.algorithm, declared=setup.config.algorithm.declared)
            own[name] = replace(setup, config=replace(its, algorithm=algorithm))
        return replace(self.shared, config=config), own

    def fitted(self, setup: PolicySetup, env: EnvInfo) -> tuple[PolicySetup, ModelParts]:
        """Return a policy's setup, with the algorithm and the parts that its spaces call for."""
        registry = self._registry
        if (other := setup.algorithm.for_discrete_actions) and not env.actions.shape:
            found = registry.load("algorithms", other, "for_discrete_actions")
            algorithm = check_algorithm(setup.config, found, (), registry.heads)[1]
            setup = replace(setup, algorithm=algorithm)
        parts = ModelParts.find(setup.config.model, setup.algorithm.policy, env, registry)
        if custom := parts.custom_distribution(env):
            setup = replace(setup, samples_on_device=hasattr(custom[0], "sample_on_device"))
        keys = "model.custom_model", "model.memory", "model.distribution", "policy"
        declared = {
            short_name(part.name): getattr(_class_of(part.load(key)), "capturable", None)
            for part, key in zip(parts, keys, strict=True)
            if part and part.plugin != BUILT_IN  # which would bring in torch
        }
        return replace(setup, parts=declared), parts

    def estimator_and_optimizer(self, config: Config) -> tuple[Entry, Entry]:
        estimator, find = config.algorithm.advantage_estimator, self._registry.find
        return (
            find("advantage_estimators", estimator, "algorithm.advantage_estimator"),
            find("optimizers", config.optimizer.name, "optimizer.name"),
        )

    def _load(self, config: Config, named: Collection[str]) -> PolicySetup:
        registry, callbacks = self._registry, self.callbacks
        found = registry.load("algorithms", config.algorithm.name, "algorithm.name")
        config, algorithm = check_algorithm(config, found, named, registry.heads)
        _, optimizer = self.estimator_and_optimizer(config)
        if not config.optimizer.is_built_in:
            _check_optimizer(optimizer.load("optimizer.name"), config.optimizer)
        custom = config.model.custom_model
        model = _class_of(custom and registry.load("models", custom, "model.custom_model"))
        is_whole = getattr(model, "is_whole_model", False)
        return PolicySetup(
            config,
            algorithm,
            whole_model=is_whole,
            recurrent_model=is_whole and model.is_recurrent,
            algorithm_methods=_methods_for_batches(algorithm),
            losses={each.label: each.capturable for each in callbacks if each.adds_loss},
            needs_arrays=tuple(each.label for each in callbacks if each.needs_arrays),
            transforms=tuple(each.label for each in callbacks if each.transforms_draws),
            edits_batches=tuple(each.label for each in callbacks if each.edits_batches),
        )


def _class_of(make: Any) -> Any:
    return getattr(make, "func", make)  # it may be a functools.partial


def _methods_for_batches(algorithm: AlgorithmSpec) -> tuple[str, ...]:
    if algorithm.capturable or algorithm.replay:
        return ()
    make = algorithm.make
    kind = _class_of(import_object(make, "algorithm.name") if isinstance(make, str) else make)
    if not isinstance(kind, type):
        return ("any",)  # nothing is known until it has been called
    return tuple(name for name in ("update", "estimate_advantages") if hasattr(kind, name))


def _check_optimizer(make: Any, config: OptimizerConfig) -> None:
    if name := min({"lr", "weight_decay"} & config.custom_config.keys(), default=None):
        raise ConfigError(f"optimizer.custom_config.{name}: set optimizer.{name} instead.")
    check_options(make, config.options, "optimizer.custom_config", positional=1)
    step = getattr(_class_of(make), "step", lambda self: None)
    closure = inspect.signature(step).parameters.get("closure")
    if closure is not None and closure.default is closure.empty:
        raise ConfigError(
            f"optimizer.name={config.name} needs a closure, and an update has one gradient. "
            "Choose another."
        )

"""The job: a checked config, with its env, its plugins and its plan."""

import inspect
import pickle
from collections.abc import Collection, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NoReturn

import cloudpickle
import numpy as np
from gymnasium import spaces

from rlkit.config.keys import merged
from rlkit.config.parse import with_settled
from rlkit.config.policies import blamed_on_policy, own_values, policy_config
from rlkit.config.schema import NO_ENV, Config, OptimizerConfig
from rlkit.envs.differences import stored_differences
from rlkit.envs.info import EnvInfo, PolicySpec
from rlkit.envs.lookup import find_env, is_gymnasium_id
from rlkit.envs.multi_agent.policies import ANY_OTHER, StateNeeds
from rlkit.envs.source import EnvSource
from rlkit.envs.timing import timed
from rlkit.errors import ConfigError, quiet_exit_as_failure
from rlkit.importing import check_options, import_object, require_extra
from rlkit.logs.logs import Logs
from rlkit.logs.reading import read_logs
from rlkit.logs.summary import summarize_logs, with_logs_noted
from rlkit.logs.writer import check_recordable
from rlkit.planning.algorithm import AlgorithmSpec, check_algorithm, state_needed_by
from rlkit.planning.compiling import plan_compilation
from rlkit.planning.default_workers import KeptHere, weigh_workers
from rlkit.planning.defaults import with_defaults_chosen
from rlkit.planning.logs import with_score_settled, with_share_settled
from rlkit.planning.machine import Machine, probe_machine
from rlkit.planning.memory import fit_in_memory
from rlkit.planning.model import PolicySetup
from rlkit.planning.paths import for_its_size
from rlkit.planning.plan import NetworkPlan, Plan, PolicyPlan
from rlkit.planning.planner import make_plan
from rlkit.planning.sampling import env_copies
from rlkit.plugins.callbacks import CallbackFactory, find_callbacks
from rlkit.plugins.parts import ModelParts
from rlkit.plugins.registry import BUILT_IN, Entry, Registry
from rlkit.references import short_name
from rlkit.seeding import Stream, derive_seed, generator

GraphMode = Literal["fall_back", "strict", "off"]
"""What a step that cannot be recorded leads to. With `off` none is, but all else is the same."""


@dataclass(frozen=True)
class PolicyJob:
    """One policy's part of a job. Its model, actor and learner are built from this alone."""

    spec: PolicySpec
    config: Config
    algorithm: AlgorithmSpec
    plan: PolicyPlan
    parts: ModelParts
    estimator: Entry
    optimizer: Entry
    place: tuple[int, ...]
    """What tells its random streams from the other policies'."""
    graphs: GraphMode

    @property
    def name(self) -> str:
        return self.spec.name

    def generator(self, stream: Stream, *place: int) -> np.random.Generator:
        return generator(self.config.seed, stream, *self.place, *place)


@dataclass(frozen=True)
class Job:
    """Everything that a run needs and that does not change while it trains."""

    config: Config
    policies: dict[str, PolicyJob]
    callbacks: tuple[CallbackFactory, ...]
    source: EnvSource
    env: EnvInfo
    plan: Plan
    machine: Machine
    warnings: tuple[str, ...]
    """About the installed plugins."""
    evaluation_env: tuple[EnvSource, EnvInfo]
    logs: Logs | None = None
    named: tuple[str, ...] = ()
    """The keys that the user gave."""
    kept_here: KeptHere | None = None

    def close(self) -> None:
        with closing(self.source):
            self.evaluation_env[0].close()

    @property
    def trained_policies(self) -> list[PolicyJob]:
        return [policy for policy in self.policies.values() if not policy.spec.frozen]

    def with_networks(self, networks: Mapping[str, NetworkPlan]) -> "Job":
        """Complete the plan with the sizes of these policies' networks, or refuse them."""
        plans = {name: policy.plan for name, policy in self.policies.items()}
        for name, network in networks.items():
            config, spec = self.policies[name].config, self.policies[name].spec
            size = network.parameters - network.critics, self.plan.sampling.env_copies * spec.seats
            paths = for_its_size(plans[name].paths, config, spec.env, self.machine, *size)
            plans[name] = replace(plans[name], paths=paths, network=network)
        configs = {name: policy.config for name, policy in self.policies.items()}
        plan = fit_in_memory(replace(self.plan, policies=plans), configs, self.env, self.machine)
        policies = {n: replace(each, plan=plan.policies[n]) for n, each in self.policies.items()}
        return replace(self, plan=plan, policies=policies)

    def pickled(self, setting: str, with_losses: bool) -> bytes:
        """Pickle the job for another process, which gets only the callbacks that add a loss."""

        def plain(config: Config) -> Config:
            names = {key: tuple(map(str, getattr(config, key))) for key in ("callbacks", "plugins")}
            return replace(config, **names, callback_config={})  # type: ignore[arg-type]

        lean = replace(
            self,
            config=plain(self.config),
            logs=None,
            policies={n: replace(p, config=plain(p.config)) for n, p in self.policies.items()},
            callbacks=tuple(c for c in self.callbacks if with_losses and c.adds_loss),
        )
        try:
            return cloudpickle.dumps(lean)
        except (TypeError, pickle.PicklingError) as error:
            raise ConfigError(
                f"{setting}: the run cannot be sent to another process ({error}). Put the env, "
                "model and callbacks in modules, and give them plain options."
            ) from None


@quiet_exit_as_failure()
def prepare_job(
    config: Config,
    named: Collection[str] = (),
    *,
    evaluates_on_request: bool = False,
    machine: Machine | None = None,
) -> Job:
    """Make every check that needs nothing built. Only a plugin or a tensor env imports torch.

    `named` has the keys that the user gave. The caller closes the job.
    """
    registry = Registry(config.plugins)
    if config.init_from and not (config.resume or Path(config.init_from).exists()):
        raise ConfigError(f"init_from={config.init_from}: there is no such run or file.")
    if config.sampler.on_ray:
        require_extra("ray", "sampler=ray")
    callbacks = find_callbacks(config, registry)
    shared, own = _set_up_all(config, named, registry, callbacks)
    config = with_share_settled(config, shared.algorithm)
    machine = machine or probe_machine(config.device, config.num_learners)
    needs_state = {
        name: state_needed_by(setup.config, setup.algorithm)
        for name, setup in ({ANY_OTHER: shared} | own).items()
    }
    source = find_source(config, registry, needs_state, machine.device)
    with ExitStack() as on_failure:
        on_failure.callback(source.close)
        if (usual_copies := getattr(source.own_copies, "usual_copies", None)) is not None:
            config = with_settled(config, {"sampler.num_envs_per_worker": usual_copies})
            shared, own = _set_up_all(config, named, registry, callbacks)
        env, logs = _describe(config, source, shared.algorithm, machine)
        of_logs = None if logs is None else summarize_logs(config, logs)
        if logs is not None and of_logs is not None:
            config = with_score_settled(with_logs_noted(config, logs), of_logs)
            shared, own = _set_up_all(config, named, registry, callbacks)
        if config.data.record:
            check_recordable(env)
        if shared.transforms:
            env, source.keeps_terminal_obs = env.with_terminal_obs(), True
        has_copies = not (config.env.is_batched or config.data.is_only_source or source.own_copies)
        load = partial(registry.load, "env_compilers", config.env.compiler, "env.compiler")
        source.compilation = compilation = plan_compilation(shared, source, env, load)
        has_copies &= not compilation.is_on
        if config.sampler.num_workers == "auto" and has_copies:
            env = timed(source, env)
        if config.unset:
            config = with_defaults_chosen(shared, own, env, evaluates_on_request)
            shared, own = _set_up_all(config, named, registry, callbacks)
        setups = {spec.name: own.get(spec.name, shared) for spec in env.policies}
        setups = {s.name: _for_its_actions(setups[s.name], s.env, registry) for s in env.policies}
        env = _with_flat_boards(env, setups)
        parts = {
            s.name: ModelParts.find(
                setups[s.name].config.model, setups[s.name].algorithm.policy, s.env, registry
            )
            for s in env.policies
        }
        setups = {s.name: _with_parts(setups[s.name], parts[s.name], s.env) for s in env.policies}
        plan = make_plan(shared.config, env, machine, setups, evaluates_on_request, of_logs)
        verdict = None
        if config.sampler.num_workers is None and has_copies and not config.sampler.on_ray:
            makers = {callback.label: callback.make for callback in callbacks}
            verdict = weigh_workers(
                config, source, env, plan, machine, makers, evaluates_on_request
            )
        if isinstance(verdict, EnvInfo):
            env, verdict = verdict, None
            plan = make_plan(shared.config, env, machine, setups, evaluates_on_request, of_logs)
        plan = plan.with_env(env.is_native or compilation.is_on, compilation.obstacle)
        evaluation_env = source, env
        is_another = config.evaluation.env or config.multi_agent.league.enabled
        if is_another and (config.evaluation.every_iterations or evaluates_on_request):
            evaluation_env = _other_env(config, env, registry, needs_state, machine.device)
        on_failure.pop_all()
    per_worker = plan.sampling.env_copies // max(1, config.sampler.asked_workers)
    source.sampler = replace(config.sampler, num_envs_per_worker=per_worker)
    policies = {}
    for index, spec in enumerate(env.policies):
        setup = setups[spec.name]
        policies[spec.name] = PolicyJob(
            spec,
            replace(setup.config, sampler=source.sampler),
            setup.algorithm,
            plan.policies[spec.name],
            parts[spec.name],
            _estimator(setup.config, registry),
            _optimizer(setup.config.optimizer, registry),
            place=(index,) if spec.agents else (),
            graphs="strict" if config.strict else "fall_back",
        )
    warnings = tuple(registry.warnings())
    more = warnings, evaluation_env, logs
    return Job(
        shared.config, policies, callbacks, source, env, plan, machine, *more, kept_here=verdict
    )


def _describe(
    config: Config, source: EnvSource, algorithm: AlgorithmSpec, machine: Machine
) -> tuple[EnvInfo, Logs | None]:
    """Return what the env is like, and any logs. Without an env, the logs say what it is like."""
    env = None
    if config.env.id != NO_ENV:
        env = source.describe(env_copies(config), derive_seed(config.seed, Stream.ENV))
    elif config.evaluation.every_iterations and not config.evaluation.env:
        raise ConfigError("evaluation.every_iterations needs an env to play in. Set env.id.")
    if config.data.path is None:
        assert env is not None
        return env, None
    needs = {"bounded": spaces.Box, "discrete": spaces.Discrete}
    logs = read_logs(config, env, machine.memory_bytes, needs.get(algorithm.heads.actions))
    return logs.env, logs


def _no_env() -> NoReturn:
    raise ConfigError("That needs an env, and the run learned from logs alone. Set env.id.")


def for_evaluation(config: Config) -> Config:
    """Return the config with `evaluation.env` laid over `env`."""
    changes = config.evaluation.env
    is_a_stand_in = (
        config.env.observation_space and "id" in changes
    )  # whose options are not its own
    kwargs = merged({} if is_a_stand_in else config.env.kwargs, changes.get("kwargs", {}))
    return replace(config, env=replace(config.env, **changes | {"kwargs": kwargs}))


def find_source(
    config: Config,
    registry: Registry,
    needs_state: StateNeeds,
    device: str,
    evaluates: bool = False,
    is_float64: bool | None = None,
) -> EnvSource:
    env_id, registered = config.env.id, registry.entries["envs"]
    if env_id == NO_ENV:
        target: Any = _no_env
    elif env_id in registered and not is_gymnasium_id(env_id):
        target = registry.load("envs", env_id, "env.id")
    else:
        target = find_env(env_id, list(registered), registry.failures())
    opponent = config.evaluation.opponent if evaluates else None
    return EnvSource(
        config, target, needs_state, device, opponent, is_float64, registry.space_adapters()
    )


def _other_env(
    config: Config, env: EnvInfo, registry: Registry, needs_state: StateNeeds, device: str
) -> tuple[EnvSource, EnvInfo]:
    if env.one_per_process:
        raise ConfigError(
            f"evaluation.env needs a second {config.env.id}, and a process can have only one. "
            "Use it with command=evaluate."
        )
    with ExitStack() as on_failure:
        try:
            wide = env.policies[0].env.is_float64
            source = find_source(for_evaluation(config), registry, needs_state, device, True, wide)
            on_failure.callback(source.close)
            copies = min(config.evaluation.num_envs, config.evaluation.episodes)
            other = source.describe(copies, derive_seed(config.seed, Stream.EVALUATION))
        except ConfigError as error:
            where = "With evaluation.env laid over env: " if config.evaluation.env else ""
            raise ConfigError(f"{where}{error}") from None
        if found := stored_differences(env, other):
            raise ConfigError(
                f"evaluation.env has other spaces than the training env: {'; '.join(found)}."
            )
        on_failure.pop_all()
    return source, other


def _for_its_actions(setup: PolicySetup, env: EnvInfo, registry: Registry) -> PolicySetup:
    if env.actions.shape or (name := setup.algorithm.for_discrete_actions) is None:
        return setup
    found = registry.load("algorithms", name, "for_discrete_actions")
    return replace(setup, algorithm=check_algorithm(setup.config, found, (), registry.heads)[1])


def _with_flat_boards(env: EnvInfo, setups: Mapping[str, PolicySetup]) -> EnvInfo:
    """Send a small board to the MLP, which is much faster than convolutions."""
    if not (env.takes_turns and env.cast):
        return env

    def fitted(spec: PolicySpec) -> PolicySpec:
        model = setups[spec.name].config.model
        is_flat = model.encoder != "cnn" and model.custom_model is None
        return replace(spec, env=replace(spec.env, flat_boards=is_flat))

    return replace(env, cast=replace(env.cast, policies=tuple(map(fitted, env.team))))


def _with_parts(setup: PolicySetup, parts: ModelParts, env: EnvInfo) -> PolicySetup:
    if custom := parts.custom_distribution(env):
        setup = replace(setup, samples_on_device=hasattr(custom[0], "sample_on_device"))
    keys = "model.custom_model", "model.memory", "model.distribution", "policy"
    # The built-in ones would bring in torch.
    kinds = {
        short_name(part.name): part.load(key)
        for part, key in zip(parts, keys, strict=True)
        if part and part.plugin != BUILT_IN
    }
    declared = {n: getattr(getattr(x, "func", x), "capturable", None) for n, x in kinds.items()}
    return replace(setup, parts=declared)


def _methods_for_batches(algorithm: AlgorithmSpec, key: str) -> tuple[str, ...]:
    if algorithm.capturable or algorithm.replay:
        return ()
    make = import_object(algorithm.make, key) if isinstance(algorithm.make, str) else algorithm.make
    if not isinstance(kind := getattr(make, "func", make), type):
        return ("any",)  # nothing is known until it has been called
    return tuple(name for name in ("update", "estimate_advantages") if hasattr(kind, name))


def _optimizer(config: OptimizerConfig, registry: Registry) -> Entry:
    entry = registry.find("optimizers", config.name, "optimizer.name")
    if not config.is_built_in:
        make = entry.load("optimizer.name")
        name = min({"lr", "weight_decay"} & config.custom_config.keys(), default=None)
        if name is not None:
            raise ConfigError(f"optimizer.custom_config.{name}: set optimizer.{name} instead.")
        check_options(make, config.options, "optimizer.custom_config", positional=1)
        step = getattr(getattr(make, "func", make), "step", lambda self: None)
        closure = inspect.signature(step).parameters.get("closure")
        if closure is not None and closure.default is closure.empty:
            raise ConfigError(
                f"optimizer.name={config.name} needs a closure, and an update has one gradient. "
                "Choose another."
            )
    return entry


def _set_up_all(
    config: Config,
    named: Collection[str],
    registry: Registry,
    callbacks: Collection[CallbackFactory],
) -> tuple[PolicySetup, dict[str, PolicySetup]]:
    """Return the run's own setup, and those of the policies that have keys of their own."""
    shared, own = _set_up(config, named, registry, callbacks), {}
    for name in config.multi_agent.policies:
        if (its_config := policy_config(config, name)) is not config:
            with blamed_on_policy(name):
                own[name] = _set_up(its_config, own_values(config, name), registry, callbacks)
    return shared, own


def _set_up(
    config: Config,
    named: Collection[str],
    registry: Registry,
    callbacks: Collection[CallbackFactory],
) -> PolicySetup:
    found = registry.load("algorithms", config.algorithm.name, "algorithm.name")
    config, algorithm = check_algorithm(config, found, named, registry.heads)
    _estimator(config, registry)
    _optimizer(config.optimizer, registry)
    custom = config.model.custom_model
    model: Any = custom and registry.load("models", custom, "model.custom_model")
    model = getattr(model, "func", model)  # functools.partial
    is_whole = getattr(model, "is_whole_model", False)
    losses = [callback for callback in callbacks if callback.adds_loss]
    return PolicySetup(
        config,
        algorithm,
        whole_model=is_whole,
        recurrent_model=is_whole and model.is_recurrent,
        model_has_loss=is_whole and model._has_loss,
        algorithm_methods=_methods_for_batches(algorithm, "algorithm.name"),
        losses={callback.label: callback.capturable for callback in losses},
        needs_arrays=tuple(callback.label for callback in callbacks if callback.needs_arrays),
        transforms=tuple(callback.label for callback in callbacks if callback.transforms_draws),
        edits_batches=tuple(callback.label for callback in callbacks if callback.edits_batches),
    )


def _estimator(config: Config, registry: Registry) -> Entry:
    name = config.algorithm.advantage_estimator
    return registry.find("advantage_estimators", name, "algorithm.advantage_estimator")

"""The job: a checked config, with its env, its plugins and its plan."""

import pickle
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NoReturn

import cloudpickle
import numpy as np
from gymnasium import spaces

from rlkit.config.keys import merged
from rlkit.config.parse import with_chosen, with_settled
from rlkit.config.schema import NO_ENV, USUAL_COPIES, Config
from rlkit.envs.differences import stored_differences
from rlkit.envs.info import EnvInfo, PolicySpec
from rlkit.envs.lookup import find_env, is_gymnasium_id
from rlkit.envs.multi_agent.policies import StateNeeds
from rlkit.envs.source import EnvSource
from rlkit.envs.timing import Timing, timed
from rlkit.errors import ConfigError, quiet_exit_as_failure
from rlkit.importing import require_extra
from rlkit.logs.logs import Logs
from rlkit.logs.reading import read_logs
from rlkit.logs.summary import summarize_logs, with_logs_noted
from rlkit.logs.writer import check_recordable
from rlkit.planning.algorithm import AlgorithmSpec
from rlkit.planning.compiling import plan_compilation
from rlkit.planning.defaults import with_defaults_chosen
from rlkit.planning.logs import LogsPlan, with_score_settled, with_share_settled
from rlkit.planning.machine import Machine, probe_machine
from rlkit.planning.memory import fit_in_memory
from rlkit.planning.model import PolicySetup
from rlkit.planning.paths import for_its_size
from rlkit.planning.plan import NetworkPlan, Plan, PolicyPlan
from rlkit.planning.planner import make_plan
from rlkit.planning.sampling import env_copies
from rlkit.planning.workers import KeptHere, weigh_workers
from rlkit.plugins.callbacks import CallbackFactory
from rlkit.plugins.parts import ModelParts
from rlkit.plugins.registry import Entry, Registry
from rlkit.plugins.setups import Setups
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
    logs: Logs | None
    named: tuple[str, ...]
    """The keys that the user gave."""
    kept_here: KeptHere | None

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
    """Describe the env, resolve the config, and plan. Only a plugin or a tensor env imports torch.

    `named` has the keys that the user gave. The caller closes the job.
    """
    registry = Registry(config.plugins)
    if config.init_from and not (config.resume or Path(config.init_from).exists()):
        raise ConfigError(f"init_from={config.init_from}: there is no such run or file.")
    if config.sampler.on_ray:
        require_extra("ray", "sampler=ray")
    setups = Setups(config, named, registry)
    config = with_share_settled(setups.shared.config, setups.shared.algorithm)
    machine = machine or probe_machine(config.device, config.num_learners)
    source = find_source(config, registry, setups.state_needs, machine.device)
    with ExitStack() as on_failure:
        on_failure.callback(source.close)
        env, logs = _describe(config, source, setups.shared.algorithm, machine)
        of_logs = None if logs is None else summarize_logs(config, logs)
        config = _resolved(config, setups, source, env, logs, of_logs, evaluates_on_request)
        shared, own = setups.under(config)
        env = _as_the_learners_want(env, shared, own)
        source.keeps_terminal_obs = env.keeps_terminal_obs
        fitted = [setups.fitted(own.get(spec.name, shared), spec.env) for spec in env.policies]
        by_policy = {spec.name: each for spec, (each, _) in zip(env.policies, fitted, strict=True)}

        compiler = partial(registry.load, "env_compilers", config.env.compiler, "env.compiler")
        source.compilation = plan_compilation(shared, source, env, compiler)
        planner = partial(make_plan, config, env, machine, by_policy, evaluates_on_request, of_logs)
        makers = {callback.label: callback.make for callback in setups.callbacks}
        plan, kept_here = _with_workers(
            planner, config, source, env, machine, makers, evaluates_on_request
        )
        evaluation_env = source, env
        is_another = config.evaluation.env or config.multi_agent.league.enabled
        if is_another and (config.evaluation.every_iterations or evaluates_on_request):
            evaluation_env = _other_env(config, env, registry, setups.state_needs, machine.device)
        on_failure.pop_all()

    per_worker = plan.sampling.env_copies // max(1, config.sampler.asked_workers)
    source.sampler = replace(config.sampler, num_envs_per_worker=per_worker)
    policies = {
        spec.name: PolicyJob(
            spec,
            replace(setup.config, sampler=source.sampler),
            setup.algorithm,
            plan.policies[spec.name],
            parts,
            *setups.estimator_and_optimizer(setup.config),
            place=(index,) if spec.agents else (),
            graphs="strict" if config.strict else "fall_back",
        )
        for index, (spec, (setup, parts)) in enumerate(zip(env.policies, fitted, strict=True))
    }
    rest = tuple(registry.warnings()), evaluation_env, logs, tuple(named), kept_here
    return Job(config, policies, setups.callbacks, source, env, plan, machine, *rest)


def _describe(
    config: Config, source: EnvSource, algorithm: AlgorithmSpec, machine: Machine
) -> tuple[EnvInfo, Logs | None]:
    """Return what the env is like, and any logs. Without an env, the logs say what it is like."""
    env = logs = None
    if config.env.id != NO_ENV:
        env = source.describe(env_copies(config), derive_seed(config.seed, Stream.ENV))
    elif config.evaluation.every_iterations and not config.evaluation.env:
        raise ConfigError("evaluation.every_iterations needs an env to play in. Set env.id.")
    if config.data.path is not None:
        needs = {"bounded": spaces.Box, "discrete": spaces.Discrete}.get(algorithm.heads.actions)
        logs = read_logs(config, env, machine.memory_bytes, needs)
        env = logs.env
    assert env is not None
    if config.data.record:
        check_recordable(env)
    return env, logs


def _resolved(
    config: Config,
    setups: Setups,
    source: EnvSource,
    env: EnvInfo,
    logs: Logs | None,
    of_logs: LogsPlan | None,
    may_outrun_budget: bool,
) -> Config:
    """Choose every key that was left to rlkit, and that depends on the env or on the logs."""
    if usual_copies := getattr(source.own_copies, "usual_copies", None):
        config = with_settled(config, {"sampler.num_envs_per_worker": usual_copies})
    elif source.fixed_copies:  # it was made to be described, and cannot be made again
        config = with_chosen(config, {"sampler.num_envs_per_worker": USUAL_COPIES})
    if logs is not None and of_logs is not None:
        config = with_score_settled(with_logs_noted(config, logs), of_logs)
    if config.unset:
        config = with_defaults_chosen(*setups.under(config), env, may_outrun_budget)
    return config


def _as_the_learners_want(
    env: EnvInfo, shared: PolicySetup, own: Mapping[str, PolicySetup]
) -> EnvInfo:
    """Note who wants terminal observations, and send a small board to the much faster MLP."""
    keeps = bool(shared.transforms)

    def wanted(spec: PolicySpec) -> PolicySpec:
        model = own.get(spec.name, shared).config.model
        is_flat = env.takes_turns and model.encoder != "cnn" and model.custom_model is None
        return replace(spec, env=replace(spec.env, keeps_terminal_obs=keeps, flat_boards=is_flat))

    cast = env.cast and replace(env.cast, policies=tuple(map(wanted, env.team)))
    return replace(env, keeps_terminal_obs=keeps, cast=cast)


def _with_workers(
    planner: Callable[[Timing | None], Plan],
    config: Config,
    source: EnvSource,
    env: EnvInfo,
    machine: Machine,
    callbacks: Mapping[str, Any],
    is_steered: bool,
) -> tuple[Plan, KeptHere | None]:
    """Make the plan, and time the env for it if the number of workers is rlkit's to choose."""
    asked, compilation, kept_here = config.sampler.num_workers, source.compilation, None
    has_copies = not (config.env.is_batched or config.data.is_only_source or source.own_copies)
    has_copies &= not compilation.is_on
    plan = planner(timed(source, env) if has_copies and asked == "auto" else None)
    if has_copies and asked is None and not config.sampler.on_ray:
        verdict = weigh_workers(config, source, env, plan.workload(machine), callbacks, is_steered)
        if isinstance(verdict, Timing):
            plan = planner(verdict)
        else:
            kept_here = verdict
    return plan.with_env(env.traits.is_native or compilation.is_on, compilation.obstacle), kept_here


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
    if env.traits.one_per_process:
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

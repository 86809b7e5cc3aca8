"""The planner: one pure function that makes a config's plan."""

import math
from collections.abc import Iterator, Mapping
from itertools import product

from rlkit.config.keys import DEFAULTS, left_to_rlkit, value_of
from rlkit.config.schema import AUTO_KEYS, NO_ENV, Config
from rlkit.envs.info import EnvInfo, PolicySpec
from rlkit.envs.spaces.ragged import PLANNED_ITEMS
from rlkit.envs.timing import Timing
from rlkit.errors import ConfigError
from rlkit.planning.budget import Budget
from rlkit.planning.fit import check_adaptive_rate, check_fit, choose_best_by, pace_setter
from rlkit.planning.learning import LearningPlan, plan_learning
from rlkit.planning.logs import LogsPlan
from rlkit.planning.machine import Machine
from rlkit.planning.memory import fit_in_memory
from rlkit.planning.model import PolicySetup, sequence_length
from rlkit.planning.notices import Caution, Notice, idle_keys
from rlkit.planning.paths import choose_paths
from rlkit.planning.plan import Plan, PolicyPlan
from rlkit.planning.replay import ReplayPlan, plan_replay
from rlkit.planning.sampling import SamplingPlan, plan_sampling


def make_plan(
    config: Config,
    env: EnvInfo,
    machine: Machine,
    setups: Mapping[str, PolicySetup],
    evaluates_on_request: bool,
    logs: LogsPlan | None,
    timing: Timing | None,
) -> Plan:
    """`setups` has an entry for each of the env's policies, in their order."""
    for spec in env.policies:
        check_fit(setups[spec.name], env, spec)
    trained = [setups[spec.name] for spec in env.trained_policies]
    pace = pace_setter(trained)
    best_by = choose_best_by(config, env)
    sampling = plan_sampling(pace.config, env, bool(pace.algorithm.replay), machine.cores, timing)

    policies = {s.name: _plan_policy(setups[s.name], s, sampling, machine) for s in env.policies}
    budget = Budget.of(config.stop)
    for setup, key in product(trained, ("optimizer.schedule", "algorithm.entropy_schedule")):
        budget.check_schedule(key, value_of(setup.config, key))
    adjustments = dict.fromkeys(_adjustments(config, env, sampling, setups, policies))
    cautions = (Caution(key, value, None, why) for key, value, why in env.traits.cautions)
    notices = (
        *adjustments,
        *cautions,
        *idle_keys(config, env, setups, sampling, evaluates_on_request),
    )
    if config.strict and notices:
        lines = [*map(str, notices), "With strict=true that is an error: change or remove the key."]
        raise ConfigError("\n".join(lines))
    chosen = {key: value_of(config, key) for key in AUTO_KEYS if key in left_to_rlkit(config)}
    plan = Plan(
        sampling,
        policies,
        budget,
        notices,
        why_this_device=machine.why_this_device,
        remarks=tuple(_remarks(config, env, evaluates_on_request)),
        opponents=tuple(_opponents(config, env)),
        best_by=best_by,
        defaults={key: x for key, x in chosen.items() if x != value_of(DEFAULTS, key)},
        logs=logs,
    )
    return fit_in_memory(plan, {name: each.config for name, each in setups.items()}, env, machine)


def _plan_policy(
    setup: PolicySetup, spec: PolicySpec, sampling: SamplingPlan, machine: Machine
) -> PolicyPlan:
    config, length = setup.config, sequence_length(setup)
    learning: LearningPlan | ReplayPlan
    if setup.algorithm.replay:
        learning = plan_replay(config, setup.algorithm, sampling.env_copies, spec, length)
    else:
        agents = len(spec.agents)
        learning = plan_learning(config.algorithm, setup.algorithm, sampling, length, agents)
    paths = choose_paths(setup, spec.env, machine)
    if config.optimizer.schedule == "adaptive_kl" and not spec.frozen:
        check_adaptive_rate(setup, learning)
    keys = tuple(key if isinstance(key, str) else key.name for key in setup.algorithm.keys)
    return PolicyPlan(tuple(map(str, spec.agents)), spec.frozen, learning, paths, keys)


def _remarks(config: Config, env: EnvInfo, evaluates_on_request: bool) -> Iterator[str]:
    if config.env.action_space and config.env.id != NO_ENV:
        yield f"actions are kept to {env.action_space}"
    if env.policies[0].env.is_float64:
        yield "observations are stored as float64, since float32 would blur their large values"
    if any(spec.env.observations.collections for spec in env.policies):
        items = min(PLANNED_ITEMS, config.env.max_items)
        yield f"sizes vary: the memory below is for {items} items, and grows with their number"
    if env.traits.has_joined_state:
        yield "it has no state(), so the global state is all the agents' observations"
    if not env.traits.gives_final_obs:
        yield "a time-out bootstraps from the last value, unless its step has extras['final_obs']"
    may_evaluate = config.evaluation.every_iterations or (
        evaluates_on_request and env.traits.can_reset
    )
    if env.traits.one_per_process and may_evaluate:
        yield "evaluation borrows the training copies, whose episodes then start again"
    if (
        env.traits.is_asynchronous
        and config.evaluation.every_iterations
        and not config.evaluation.env
    ):
        yield "evaluation borrows the training copies, and cuts short the episodes under way there"
    if env.takes_turns and env.cast and len(env.trained_policies) == len(env.cast.sides):
        yield "every seat is trained, so episode/return_mean is their sum: 0 in a zero-sum game"


def _opponents(config: Config, env: EnvInfo) -> Iterator[str]:
    for player in env.cast.players if env.cast else ():
        yield f"{player.name} ({player.code}): {', '.join(map(str, player.agents))}"
    if (league := config.multi_agent.league).enabled:
        past = (league.uniform + league.prioritized) * bool(league.pool_size)
        share = past and past / (past + league.current)
        pool = (
            f"one of up to {league.pool_size} snapshots, taken every {league.snapshot_every} steps"
        )
        yield "itself" + (f"; in {share:.0%} of the games {pool}" if share else "")


def _adjustments(
    config: Config,
    env: EnvInfo,
    sampling: SamplingPlan,
    setups: Mapping[str, PolicySetup],
    policies: dict[str, PolicyPlan],
) -> Iterator[Notice]:
    yield from _adjustments_for_logs(config, policies)
    if config.data.is_only_source:
        return
    asked = config.sampler.rollout_fragment_length
    if (used := sampling.fragment_length) is not None and asked not in ("auto", used):
        reason = f"that is one copy's share of a batch of {sampling.batch_size}"
        yield Notice("sampler.rollout_fragment_length", asked, used, reason)
    for name in (spec.name for spec in env.trained_policies):
        asked, learning = setups[name].config.algorithm.sgd_minibatch_size, policies[name].learning
        if isinstance(learning, LearningPlan) and asked not in ("auto", learning.minibatch_size):
            reason = "that is the whole batch"
            if length := learning.sequence_length:
                reason = f"it is whole chunks of model.max_seq_len={length}, from one batch"
            yield Notice("algorithm.sgd_minibatch_size", asked, learning.minibatch_size, reason)
    if config.batch_mode.name == "first_ready" and sampling.mode != "first_ready":
        reason = "without workers, the copies answer in turn"
        yield Notice("batch_mode", "first_ready", "truncate_episodes", reason)
    if (workers := config.sampler.asked_workers) > sampling.workers:
        reason = f"one batched env holds all {sampling.env_copies} copies"
        yield Notice("sampler.num_workers", workers, 0, reason)
    for paths in (policy.paths for policy in policies.values() if not policy.frozen):
        if config.compile and not paths.is_recorded:
            yield Notice("compile", True, None, paths.reason)
        elif config.compile and paths.learner == "cuda_graph" and not paths.fused:
            yield Notice("compile", True, None, "several learners' graphs are not fused")
    if sampling.mode == "lockstep" and not env.traits.has_batched_version:
        reason = f"{config.env.id} has no batched version, so env.vectorize=copies is no slower"
        yield Notice("env.vectorize", "native", "Gymnasium's SyncVectorEnv", reason)


def _adjustments_for_logs(config: Config, policies: dict[str, PolicyPlan]) -> Iterator[Notice]:
    if config.data.is_only_source and isinstance(steps := config.stop.timesteps_total, int):
        used = None if config.stop.updates else f"stop.updates={steps}"
        yield Notice("stop.timesteps_total", steps, used, "logs alone are counted in updates")
    if config.data.record and config.sampler.noise_steps != 1:
        why = "a draw that lasts over steps has no propensity of its own, so none is recorded"
        yield Caution("sampler.noise_steps", config.sampler.noise_steps, None, why)
    replay = next(iter(policies.values())).learning
    if isinstance(replay, ReplayPlan) and config.data.path and "data.share" not in config.chosen:
        share = replay.logged_rows / replay.draw_size
        if not math.isclose(share, float(config.data.share)):
            reason = f"that is {replay.logged_rows} whole rows of {replay.draw_size}"
            yield Notice("data.share", config.data.share, share, reason)

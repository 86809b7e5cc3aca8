"""The planner: one pure function that makes a config's plan."""

from collections.abc import Iterator

from rlkit.config.keys import value_of
from rlkit.config.schema import Config
from rlkit.envs.info import EnvInfo, PolicySpec
from rlkit.errors import ConfigError
from rlkit.planning import memory
from rlkit.planning.budget import Budget
from rlkit.planning.fit import check_fit
from rlkit.planning.learning import LearningPlan, plan_learning
from rlkit.planning.machine import Machine
from rlkit.planning.model import PluginTraits, sequence_length
from rlkit.planning.notices import Notice, idle_keys
from rlkit.planning.paths import choose_paths
from rlkit.planning.plan import Plan, PolicyPlan
from rlkit.planning.replay import ReplayPlan, plan_replay
from rlkit.planning.sampling import SamplingPlan, plan_sampling


def make_plan(config: Config, env: EnvInfo, machine: Machine, traits: PluginTraits) -> Plan:
    check_fit(config, traits.algorithm, env, traits.whole_model)
    sampling = plan_sampling(config, env, traits.algorithm.replay)
    policies = {r.name: _plan_policy(config, r, sampling, machine, traits) for r in env.policies}
    budget = Budget.of(config.stop)
    _check_schedules(config, budget)
    needed = _check_memory(config, env, machine, sampling, policies)
    adjustments = dict.fromkeys(_adjustments(config, env, sampling, policies))
    notices = (*adjustments, *idle_keys(config, env, traits))
    if config.strict and notices:
        lines = [*map(str, notices), "With strict=true that is an error: change or remove the key."]
        raise ConfigError("\n".join(lines))
    return Plan(sampling, policies, budget, needed, notices)


def _plan_policy(
    config: Config, spec: PolicySpec, sampling: SamplingPlan, machine: Machine, traits: PluginTraits
) -> PolicyPlan:
    length = sequence_length(config.model, traits)
    learning: LearningPlan | ReplayPlan
    if traits.algorithm.replay:
        learning = plan_replay(config, sampling.env_copies, spec.seats)
    else:
        agents = len(spec.agents)
        learning = plan_learning(config.algorithm, traits.algorithm, sampling, length, agents)
    acting_work = sampling.env_copies * spec.seats * memory.tower_weights(config.model, spec.env)
    paths = choose_paths(config, spec.env, traits, machine.device, acting_work)
    return PolicyPlan(tuple(map(str, spec.agents)), spec.frozen, learning, paths)


def _check_schedules(config: Config, budget: Budget) -> None:
    for key in ("optimizer.schedule", "algorithm.entropy_schedule"):
        shape = value_of(config, key)
        if shape in ("linear", "cosine") and not (budget.timesteps or budget.iterations):
            raise ConfigError(
                f"{key}={shape} decays over the run, whose length is unknown. Set "
                "stop.timesteps_total or stop.iterations, or give [[step, value], ...]."
            )


def _check_memory(
    config: Config,
    env: EnvInfo,
    machine: Machine,
    sampling: SamplingPlan,
    policies: dict[str, PolicyPlan],
) -> int:
    by_fix: dict[str, int] = {}
    for spec in env.policies:
        policy = policies[spec.name]
        keeps_graph = policy.paths.learner not in ("kernel", "cuda_graph")
        for fix, size in memory.needs(config, spec, sampling, policy.learning, keeps_graph):
            by_fix[fix] = by_fix.get(fix, 0) + size
    needed = sum(by_fix.values())
    if needed > machine.memory_bytes:
        raise ConfigError(
            f"This run can need {memory.format_bytes(needed)} of memory, and the machine has "
            f"{memory.format_bytes(machine.memory_bytes)}. "
            f"Lower {max(by_fix, key=by_fix.__getitem__)}."
        )
    return needed


def _adjustments(
    config: Config, env: EnvInfo, sampling: SamplingPlan, policies: dict[str, PolicyPlan]
) -> Iterator[Notice]:
    asked = config.sampler.rollout_fragment_length
    if (used := sampling.fragment_length) is not None and asked not in ("auto", used):
        reason = f"that is one copy's share of a batch of {sampling.batch_size}"
        yield Notice("sampler.rollout_fragment_length", asked, used, reason)
    asked = config.algorithm.sgd_minibatch_size
    for learning in (policy.learning for policy in policies.values() if not policy.frozen):
        if isinstance(learning, LearningPlan) and asked not in ("auto", learning.minibatch_size):
            reason = "that is the whole batch"
            if length := learning.sequence_length:
                reason = f"it is whole chunks of model.max_seq_len={length}, from one batch"
            yield Notice("algorithm.sgd_minibatch_size", asked, learning.minibatch_size, reason)
    if (workers := config.sampler.num_workers) > sampling.workers:
        reason = f"one batched env holds all {sampling.env_copies} copies"
        yield Notice("sampler.num_workers", workers, 0, reason)
    for paths in (policy.paths for policy in policies.values() if not policy.frozen):
        if config.compile and not paths.compiled:
            is_kernel = paths.learner == "kernel"
            yield Notice(
                "compile", True, None, "the kernel is faster" if is_kernel else paths.reason
            )
    if sampling.mode == "lockstep" and not env.has_batched_version:
        reason = f"{config.env.id} has no batched version, so env.vectorize=copies is no slower"
        yield Notice("env.vectorize", "native", "Gymnasium's SyncVectorEnv", reason)

"""One pure function from a config to every number that the sampler and the learner use."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from rlkit.config.keys import value_of
from rlkit.config.schema import Config
from rlkit.envs.info import EnvInfo, Role
from rlkit.errors import ConfigError
from rlkit.planning import memory
from rlkit.planning.budget import Budget
from rlkit.planning.fit import check_fit
from rlkit.planning.learning import LearningPlan, plan_learning
from rlkit.planning.machine import Machine
from rlkit.planning.model import PluginTraits, sequence_length
from rlkit.planning.notices import Notice, idle_keys
from rlkit.planning.paths import Paths, choose_paths
from rlkit.planning.replay import ReplayPlan, plan_replay
from rlkit.planning.sampling import SamplingPlan, plan_sampling


@dataclass(frozen=True)
class PolicyPlan:
    agents: tuple[str, ...]
    """Empty in an env for one agent."""
    frozen: bool
    learning: LearningPlan | ReplayPlan
    paths: Paths

    def as_plain_data(self) -> dict[str, Any]:
        """The fields, and what follows from them for the smallest possible batch."""
        plain, learning = asdict(self), self.learning
        if isinstance(learning, LearningPlan) and not self.agents:
            groups = learning.minibatches(learning.fewest_units)
            plain["learning"] |= {
                "minibatches": [group._asdict() for group in groups],
                "updates": learning.updates(learning.fewest_units),
            }
        return plain


@dataclass(frozen=True)
class Plan:
    sampling: SamplingPlan
    policies: dict[str, PolicyPlan]
    budget: Budget
    memory_bytes: int
    notices: tuple[Notice, ...]

    @property
    def first_trained(self) -> PolicyPlan:
        return next(policy for policy in self.policies.values() if not policy.frozen)

    @property
    def learning(self) -> LearningPlan | ReplayPlan:
        return self.first_trained.learning

    @property
    def paths(self) -> Paths:
        return self.first_trained.paths

    @property
    def replays(self) -> bool:
        return isinstance(self.learning, ReplayPlan)

    def for_policy(self, name: str) -> "Plan":
        return replace(self, policies={name: self.policies[name]})

    @property
    def steps_per_iteration(self) -> int:
        """An iteration goes on until it has this many env steps. Any batch has enough for 1."""
        return self.learning.steps_per_iteration if isinstance(self.learning, ReplayPlan) else 1

    @property
    def end(self) -> tuple[int | None, int | None]:
        """The last iteration if all batches are the smallest, and the last step if it is known."""
        sampling, budget = self.sampling, self.budget
        if sampling.counts_agent_steps:
            return budget.iterations, None
        each = _rounded_up(self.steps_per_iteration, sampling.smallest_batch)
        last = budget.most_iterations(each)
        if last is None or sampling.smallest_batch != sampling.largest_batch:
            return last, None
        return last, _rounded_up(
            min(last * each, budget.timesteps or last * each), sampling.batch_size
        )

    def as_plain_data(self) -> dict[str, Any]:
        plain, first = asdict(self), self.first_trained.as_plain_data()
        plain["budget"] |= zip(("last_iteration", "last_timestep"), self.end, strict=True)
        if not self.first_trained.agents:
            del plain["policies"]
        return plain | {"learning": first["learning"], "paths": first["paths"]}


def _rounded_up(count: int, step: int) -> int:
    return -(-count // step) * step


def make_plan(config: Config, env: EnvInfo, machine: Machine, traits: PluginTraits) -> Plan:
    check_fit(config, traits.algorithm, env, traits.whole_model)
    sampling = plan_sampling(config, env, traits.algorithm.replay)
    policies = {r.policy: _plan_policy(config, r, sampling, machine, traits) for r in env.roles}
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
    config: Config, role: Role, sampling: SamplingPlan, machine: Machine, traits: PluginTraits
) -> PolicyPlan:
    length = sequence_length(config.model, traits)
    learning: LearningPlan | ReplayPlan
    if traits.algorithm.replay:
        learning = plan_replay(config, sampling.env_copies, role.seats)
    else:
        agents = len(role.agents)
        learning = plan_learning(config.algorithm, traits.algorithm, sampling, length, agents)
    acting_work = sampling.env_copies * role.seats * memory.tower_weights(config.model, role.env)
    paths = choose_paths(config, role.env, traits, machine.device, acting_work)
    return PolicyPlan(tuple(map(str, role.agents)), role.frozen, learning, paths)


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
    for role in env.roles:
        policy = policies[role.policy]
        keeps_graph = policy.paths.learner not in ("kernel", "cuda_graph")
        for fix, size in memory.needs(config, role, sampling, policy.learning, keeps_graph):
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

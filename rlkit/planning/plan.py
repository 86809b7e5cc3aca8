"""One pure function from a config to every number that the sampler and the learner use."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Literal

from rlkit.config.keys import value_of
from rlkit.config.schema import Config
from rlkit.envs.info import EnvInfo
from rlkit.errors import ConfigError
from rlkit.planning import memory
from rlkit.planning.budget import Budget
from rlkit.planning.machine import Machine
from rlkit.planning.minibatches import Group, split
from rlkit.planning.model import PluginTraits, sequence_length
from rlkit.planning.notices import Notice, idle_keys
from rlkit.planning.paths import Paths, choose_paths

MAX_ENV_COPIES = 1_000_000
_AUTO_MINIBATCH_SIZE = 128


@dataclass(frozen=True)
class SamplingPlan:
    mode: Literal["exact_shares", "lockstep", "whole_episodes"]
    workers: int
    env_copies: int
    batch_size: int
    smallest_batch: int
    largest_batch: int
    share: int
    """One copy's share of the batch, rounded up."""
    fragment_length: int | None
    """None where episodes are never cut."""
    tape_rows: int
    """The most rows that one lane of the tape can need."""


@dataclass(frozen=True)
class LearningPlan:
    """A unit is what gets shuffled: a row, or for a model with memory a chunk."""

    minibatch_size: int
    """In rows."""
    sequence_length: int | None
    fewest_units: int
    most_units: int
    last_minibatch: str
    epochs: int
    shuffle: bool

    def minibatches(self, units: int) -> tuple[Group, ...]:
        return split(units, self.minibatch_size // (self.sequence_length or 1), self.last_minibatch)

    def updates(self, units: int) -> int:
        return self.epochs * sum(group.minibatches for group in self.minibatches(units))

    def units_trained(self, units: int) -> int:
        return sum(group.minibatches * group.size for group in self.minibatches(units))


@dataclass(frozen=True)
class Plan:
    sampling: SamplingPlan
    learning: LearningPlan
    budget: Budget
    paths: Paths
    memory_bytes: int
    notices: tuple[Notice, ...]

    def as_plain_data(self) -> dict[str, Any]:
        """The fields, and what follows from them for the smallest possible batch."""
        plain, rows, units = asdict(self), self.sampling.smallest_batch, self.learning.fewest_units
        plain["learning"] |= {
            "minibatches": [group._asdict() for group in self.learning.minibatches(units)],
            "updates": self.learning.updates(units),
        }
        iterations = self.budget.most_iterations(rows)
        exact = iterations and rows == self.sampling.largest_batch
        plain["budget"] |= {
            "last_iteration": iterations,
            "last_timestep": iterations * rows if iterations and exact else None,
        }
        return plain


def make_plan(config: Config, env: EnvInfo, machine: Machine, traits: PluginTraits) -> Plan:
    sampling = _plan_sampling(config, env)
    learning = _plan_learning(config, sampling, sequence_length(config.model, traits))
    budget = Budget.of(config.stop)
    _check_schedules(config, budget)
    acting_work = sampling.env_copies * memory.tower_weights(config.model, env)
    paths = choose_paths(config, env, traits, machine.device, acting_work)
    needed = _check_memory(config, env, machine, sampling, learning, paths)
    notices = (*_adjustments(config, env, sampling, learning), *idle_keys(config, env, traits))
    if config.strict and notices:
        lines = [*map(str, notices), "With strict=true that is an error: change or remove the key."]
        raise ConfigError("\n".join(lines))
    return Plan(sampling, learning, budget, paths, needed, notices)


def _plan_sampling(config: Config, env: EnvInfo) -> SamplingPlan:
    size, native = config.algorithm.train_batch_size, config.env.vectorize == "native"
    copies = max(1, config.sampler.num_workers) * config.sampler.num_envs_per_worker
    if copies > MAX_ENV_COPIES:
        raise ConfigError(
            f"sampler.num_workers x sampler.num_envs_per_worker is {copies:,} env copies. "
            f"Lower them: the limit is {MAX_ENV_COPIES:,}."
        )
    workers, share = config.sampler.num_workers, -(-size // copies)
    # Each lane of the tape also holds the observation that follows its last step.
    if config.batch_mode.name == "truncate_episodes":
        asked = config.sampler.rollout_fragment_length
        fragment = share if asked == "auto" else min(asked, share)
        if native:  # at worst every other step of a copy is a restart, and others make up for it
            return SamplingPlan(
                "lockstep", 0, copies, size, size, size, share, fragment, 2 * share + 1
            )
        return SamplingPlan(
            "exact_shares", workers, copies, size, size, size, share, fragment, share + 1
        )

    if native:
        raise ConfigError(
            "batch_mode=complete_episodes needs copies that can wait for each other, and those "
            "of env.vectorize=native cannot. Set env.vectorize=copies."
        )
    cap = config.batch_mode.max_batch_size
    if cap == "auto":
        cap = size + copies * env.horizon if env.horizon else max(20 * size, 100_000)
    smallest = copies * share
    if cap < smallest:
        raise ConfigError(
            f"batch_mode.max_batch_size={cap} is below the smallest possible batch: {copies} "
            f"copies x {share} steps. Set it to {smallest} or more."
        )
    longest_lane = min(cap, share - 1 + env.horizon) if env.horizon else cap
    return SamplingPlan(
        "whole_episodes", workers, copies, size, smallest, cap, share, None, longest_lane + 1
    )


def _plan_learning(config: Config, sampling: SamplingPlan, length: int | None) -> LearningPlan:
    algorithm, unit, copies = config.algorithm, length or 1, sampling.env_copies
    asked = algorithm.sgd_minibatch_size
    size = min(_AUTO_MINIBATCH_SIZE if asked == "auto" else asked, sampling.batch_size)
    # Only the end of each copy's steps is padded to a whole chunk.
    most = (sampling.largest_batch + min(copies, sampling.largest_batch) * (unit - 1)) // unit
    if sampling.mode == "exact_shares":
        steps, with_extra = divmod(sampling.batch_size, copies)
        fewest = most = copies * -(-steps // unit) + with_extra * (steps % unit == 0)
    elif sampling.mode == "lockstep":
        fewest = -(-sampling.batch_size // unit)
    else:
        fewest = copies * -(-sampling.share // unit)
    return LearningPlan(
        minibatch_size=max(1, size // unit) * unit,
        sequence_length=length,
        fewest_units=fewest,
        most_units=most,
        last_minibatch=algorithm.last_minibatch,
        epochs=algorithm.num_sgd_iter,
        shuffle=algorithm.shuffle_sequences,
    )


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
    learning: LearningPlan,
    paths: Paths,
) -> int:
    if sampling.mode == "whole_episodes":
        batch_fix = "algorithm.train_batch_size, batch_mode.max_batch_size or env.horizon"
    else:
        batch_fix = f"algorithm.train_batch_size={sampling.batch_size}"
    tape_rows = sampling.env_copies * (sampling.tape_rows + memory.history_rows(config.model))
    by_fix = {
        batch_fix: memory.batch_bytes(config.model, env, tape_rows, sampling.largest_batch),
        "model.fcnet_hiddens, or the model's other widths": memory.model_bytes(config.model, env),
    }
    if paths.learner == "torch":
        held = memory.autograd_bytes(config.model, env, learning.minibatch_size)
        by_fix[f"algorithm.sgd_minibatch_size={learning.minibatch_size}"] = held
    needed = sum(by_fix.values())
    if needed > machine.memory_bytes:
        raise ConfigError(
            f"This run can need {memory.format_bytes(needed)} of memory, and the machine has "
            f"{memory.format_bytes(machine.memory_bytes)}. "
            f"Lower {max(by_fix, key=by_fix.__getitem__)}."
        )
    return needed


def _adjustments(
    config: Config, env: EnvInfo, sampling: SamplingPlan, learning: LearningPlan
) -> Iterator[Notice]:
    whole = "that is the whole batch"
    if learning.sequence_length:
        whole = (
            f"it is whole chunks of model.max_seq_len={learning.sequence_length}, from one batch"
        )
    for key, used, reason in (
        (
            "sampler.rollout_fragment_length",
            sampling.fragment_length,
            f"that is one copy's share of a batch of {sampling.batch_size}",
        ),
        ("algorithm.sgd_minibatch_size", learning.minibatch_size, whole),
    ):
        if used is not None and (asked := value_of(config, key)) not in ("auto", used):
            yield Notice(key, asked, used, reason)
    if (workers := config.sampler.num_workers) != sampling.workers:
        reason = (
            f"with env.vectorize=native, one batched env holds all {sampling.env_copies} copies"
        )
        yield Notice("sampler.num_workers", workers, 0, reason)
    if sampling.mode == "lockstep" and not env.has_batched_version:
        reason = f"{config.env.id} has no batched version, so env.vectorize=copies is no slower"
        yield Notice("env.vectorize", "native", "Gymnasium's SyncVectorEnv", reason)

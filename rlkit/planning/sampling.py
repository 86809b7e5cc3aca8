"""The plan's numbers for the sampler."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

from rlkit.config.schema import Config
from rlkit.envs.info import EnvInfo
from rlkit.envs.timing import Timing
from rlkit.errors import ConfigError
from rlkit.planning.workers import Workload

MAX_ENV_COPIES = 1_000_000
# Copies that finish their episodes may add this share to a batch before their number is lowered.
_TOLERATED_EXCESS = 0.25
_ASSUMED_HORIZON = 200
FEW_STEPS = 16
"""Up to this many, each of a lane's steps in a batch has room for a last observation."""


@dataclass(frozen=True)
class SamplingPlan:
    """Of one batch, or with replay of one round."""

    mode: Literal[
        "exact_shares", "first_ready", "lockstep", "exact_agent_steps", "whole_episodes", "none"
    ]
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
    counts_agent_steps: bool = False
    """Whether the sizes above count the steps of trained agents, and not env steps."""
    on_ray: bool = False
    overlap: bool = False
    takes_turns: bool = False
    """Whether a step is one decision of a trained policy, in the budget too."""
    own_copies: int = 0
    """Those that the training process steps beside its workers."""
    why_fewer_copies: str | None = None
    """Where `sampler.num_envs_per_worker=auto` came to fewer than usual."""
    why_in_step: str | None = None
    """Why copies in separate processes wait for each other after every step, if they do."""
    is_asynchronous: bool = False
    has_fixed_copies: bool = True
    has_quick_copies: bool = False
    """Whether copies step together because that is faster. The result is as if they did not."""

    @property
    def is_paced(self) -> bool:
        """Whether each copy goes at its own pace."""
        is_apart = self.is_asynchronous or (self.workers > 0 and not self.on_ray)
        return is_apart and self.why_in_step is None and not self.has_quick_copies

    @property
    def worker_copies(self) -> list[range]:
        count, first = self.env_copies - self.own_copies, self.own_copies
        bounds = (first + count * worker // self.workers for worker in range(self.workers + 1))
        return [range(*pair) for pair in pairwise(bounds)]


def env_copies(config: Config) -> int:
    copies = max(1, config.sampler.asked_workers) * config.sampler.most_envs_per_worker
    if copies > MAX_ENV_COPIES:
        raise ConfigError(
            f"sampler.num_workers x sampler.num_envs_per_worker is {copies:,} env copies. "
            f"Lower them: the limit is {MAX_ENV_COPIES:,}."
        )
    return copies


def final_rows(steps: int, horizon: int | None) -> int:
    """Return the room that a lane starts with for the last observations among so many steps."""
    return (
        steps if steps <= FEW_STEPS else min(steps, 2 + 2 * steps // (horizon or _ASSUMED_HORIZON))
    )


def plan_sampling(
    config: Config, env: EnvInfo, replay: bool, cores: int, timing: Timing | None
) -> SamplingPlan:
    """`cores` is how many may step envs. With a `timing`, that chooses the workers."""
    if config.data.is_only_source:
        return SamplingPlan("none", 0, 1, 1, 1, 1, 1, None, 1)
    plan = _plan_locally(config, env, replay)
    plan = replace(plan, overlap=config.sampler.overlap, takes_turns=env.takes_turns)
    if config.sampler.num_workers == "auto" and config.sampler.on_ray:
        raise ConfigError("sampler.num_workers=auto does not work with sampler=ray. Give a number.")
    if timing is not None:
        plan = _shared_out(plan, config, timing, cores)
    elif config.sampler.on_ray:  # where each worker can have a batched env of its own
        plan = replace(plan, on_ray=True, workers=max(1, config.sampler.asked_workers))
    return _paced(plan, config, env, is_quick=bool(timing and timing.is_quick))


def _paced(plan: SamplingPlan, config: Config, env: EnvInfo, is_quick: bool) -> SamplingPlan:
    """Decide whether copies wait for each other, and whether their shares are fixed."""
    if env.is_asynchronous and (plan.workers or plan.on_ray):
        raise ConfigError(f"env.id={config.env.id} runs its own copies. Set sampler=local.")
    if env.is_native and plan.workers and not plan.on_ray:
        raise ConfigError(
            f"env.id={config.env.id} is native code, whose copies step on num_threads threads. "
            "Remove sampler.num_workers, and set sampler.num_envs_per_worker."
        )
    why = None
    if config.multi_agent.league.enabled:
        why = "self-play draws their opponents in turn"
    elif plan.counts_agent_steps:
        why = "each one's share depends on how many agents act in the others"
    elif config.sampler.num_workers is None and plan.workers and not plan.on_ray:
        why = "the results are then those of one process, on any backend"
    plan = replace(plan, has_fixed_copies=env.has_fixed_copies)
    plan = replace(plan, why_in_step=why, is_asynchronous=env.is_asynchronous)
    if config.batch_mode.name != "first_ready" and env.has_fixed_copies:
        return replace(plan, has_quick_copies=is_quick and plan.workers > 0)
    if plan.mode == "whole_episodes":
        return plan
    if plan.on_ray:
        raise ConfigError("batch_mode=first_ready does not work with sampler=ray. Remove it.")
    plan = replace(plan, why_in_step=None)  # it does not promise a result that timing leaves alone
    if not plan.is_paced:  # the plan has a notice of that
        return plan
    asked, size = config.sampler.rollout_fragment_length, plan.batch_size
    fragment = size if asked == "auto" else min(asked, size)
    rows = _most_rows(env, size)
    return replace(plan, mode="first_ready", fragment_length=fragment, tape_rows=rows)


def _most_rows(env: EnvInfo, steps: int) -> int:
    """Return a lane's rows, where its copy gives so many steps. In a game others take turns too."""
    return 1 + steps * (2 * len(env.cast.agents) if env.takes_turns and env.cast else 1)


def _shared_out(plan: SamplingPlan, config: Config, timing: Timing, cores: int) -> SamplingPlan:
    """Choose the workers for `sampler.num_workers=auto`."""
    workers = Workload(plan.env_copies, cores).workers(timing)
    if timing.mostly_waits:
        return replace(plan, workers=workers)
    if workers and config.sampler.on_env_error == "replace":  # which it does worker by worker
        return replace(plan, workers=workers + 1)
    return replace(plan, workers=workers, own_copies=workers and plan.env_copies // (workers + 1))


def _plan_locally(config: Config, env: EnvInfo, replay: bool) -> SamplingPlan:
    workers, asked = config.sampler.asked_workers, config.sampler.rollout_fragment_length
    copies = env_copies(config)
    size = config.algorithm.train_batch_size
    if replay:
        size = copies * (1 if asked == "auto" else asked)
    by_agent = bool(env.team) and config.count_steps_by == "agent_steps" and not replay
    by_agent |= env.takes_turns
    if config.batch_mode.name == "complete_episodes":
        fewer = copies if replay else _copies_for_whole_episodes(config, env, by_agent)
        why = f"more could inflate a batch of {size}" if fewer < copies else None
        return replace(_whole_episodes(config, env, fewer, size, by_agent), why_fewer_copies=why)

    share = -(-size // copies)
    fragment = share if asked == "auto" else min(asked, share)
    # Each lane of the tape also holds the observation that follows its last step.
    if config.env.is_batched:
        largest = size + copies - 1 if replay else size  # a buffer has room for the surplus
        rows = 2 * share + 1  # at worst every other step is a restart, and others make up for it
        return SamplingPlan("lockstep", 0, copies, size, size, largest, share, fragment, rows)
    if by_agent:
        may_idle = any(spec.frozen for spec in env.policies) and not env.takes_turns
        rows = _most_rows(env, size if may_idle else share)
        return SamplingPlan(
            "exact_agent_steps", workers, copies, size, size, size, share, fragment, rows, True
        )
    return SamplingPlan(
        "exact_shares", workers, copies, size, size, size, share, fragment, share + 1
    )


def _copies_for_whole_episodes(config: Config, env: EnvInfo, by_agent: bool) -> int:
    """Choose few copies for a small batch, since each can overshoot its share by an episode."""
    sampler, workers = config.sampler, max(1, config.sampler.asked_workers)
    if sampler.num_envs_per_worker != "auto":
        return env_copies(config)
    episode = (env.horizon or _ASSUMED_HORIZON) * _counted_per_step(env, by_agent)
    affordable = int(_TOLERATED_EXCESS * config.algorithm.train_batch_size / episode)
    return workers * min(max(1, affordable // workers), sampler.most_envs_per_worker)


def _counted_per_step(env: EnvInfo, by_agent: bool) -> int:
    return sum(spec.seats for spec in env.trained_policies) if by_agent else 1


def _whole_episodes(
    config: Config, env: EnvInfo, copies: int, size: int, by_agent: bool
) -> SamplingPlan:
    if config.env.is_batched:
        raise ConfigError(
            "batch_mode=complete_episodes needs copies that can wait for each other, and those "
            f"of env.vectorize={config.env.vectorize} cannot. Set env.vectorize=copies."
        )
    cap, share = config.batch_mode.max_batch_size, -(-size // copies)
    per_step = _counted_per_step(env, by_agent)
    if cap == "auto":
        cap = size + copies * env.horizon * per_step if env.horizon else max(20 * size, 100_000)
    smallest = copies * share if env.has_fixed_copies else size
    if cap < smallest:
        raise ConfigError(
            f"batch_mode.max_batch_size={cap} is below the smallest possible batch: {copies} "
            f"copies x {share} steps. Set it to {smallest} or more."
        )
    most = share if env.has_fixed_copies else size
    rows = 1 + (min(cap, most - 1 + env.horizon) if env.horizon else cap)
    workers = config.sampler.asked_workers
    return SamplingPlan(
        "whole_episodes", workers, copies, size, smallest, cap, share, None, rows, by_agent
    )

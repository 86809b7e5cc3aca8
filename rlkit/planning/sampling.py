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
    sampler, copies = config.sampler, env_copies(config)
    size, asked = config.algorithm.train_batch_size, sampler.rollout_fragment_length
    if replay:
        size = copies * (1 if asked == "auto" else asked)
    by_agent = bool(env.team) and config.count_steps_by == "agent_steps" and not replay
    share = -(-size // copies)
    plan = SamplingPlan(
        "exact_shares",
        workers=sampler.asked_workers,
        env_copies=copies,
        batch_size=size,
        smallest_batch=size,
        largest_batch=size,
        share=share,
        fragment_length=share if asked == "auto" else min(asked, share),
        tape_rows=share + 1,  # with the observation that follows its last step
        counts_agent_steps=by_agent or env.takes_turns,
        on_ray=sampler.on_ray,
        overlap=sampler.overlap,
        takes_turns=env.takes_turns,
        is_asynchronous=env.traits.is_asynchronous,
        has_fixed_copies=env.traits.has_fixed_copies,
    )
    if config.batch_mode.name == "complete_episodes":
        plan = _in_whole_episodes(plan, config, env, may_drop_copies=not replay)
    elif config.env.is_batched:
        largest = size + copies - 1 if replay else size  # a buffer has room for the surplus
        rows = 2 * share + 1  # at worst every other step is a restart, and others make up for it
        plan = replace(plan, mode="lockstep", workers=0, largest_batch=largest, tape_rows=rows)
    elif plan.counts_agent_steps:
        may_idle = any(spec.frozen for spec in env.policies) and not env.takes_turns
        rows = _most_rows(env, size if may_idle else share)
        plan = replace(plan, mode="exact_agent_steps", tape_rows=rows)
    plan = _with_workers(plan, config, env, cores, timing)
    return _paced(plan, config, env, is_quick=bool(timing and timing.is_quick))


def _most_rows(env: EnvInfo, steps: int) -> int:
    """Return a lane's rows, where its copy gives so many steps. In a game others take turns too."""
    return 1 + steps * (2 * len(env.cast.agents) if env.takes_turns and env.cast else 1)


def _in_whole_episodes(
    plan: SamplingPlan, config: Config, env: EnvInfo, may_drop_copies: bool
) -> SamplingPlan:
    if config.env.is_batched:
        raise ConfigError(
            "batch_mode=complete_episodes needs copies that can wait for each other, and those "
            f"of env.vectorize={config.env.vectorize} cannot. Set env.vectorize=copies."
        )
    size, copies, workers = plan.batch_size, plan.env_copies, max(1, plan.workers)
    per_step = sum(spec.seats for spec in env.trained_policies) if plan.counts_agent_steps else 1
    if may_drop_copies and config.sampler.num_envs_per_worker == "auto":
        # Each copy can overshoot its share by an episode, so a small batch gets few of them.
        affordable = int(_TOLERATED_EXCESS * size / ((env.horizon or _ASSUMED_HORIZON) * per_step))
        copies = min(copies, workers * max(1, affordable // workers))
    cap, share = config.batch_mode.max_batch_size, -(-size // copies)
    if cap == "auto":
        cap = size + copies * env.horizon * per_step if env.horizon else max(20 * size, 100_000)
    smallest, most = (copies * share, share) if plan.has_fixed_copies else (size, size)
    if cap < smallest:
        raise ConfigError(
            f"batch_mode.max_batch_size={cap} is below the smallest possible batch: {copies} "
            f"copies x {share} steps. Set it to {smallest} or more."
        )
    why = f"more could inflate a batch of {size}" if copies < plan.env_copies else None
    return replace(
        plan,
        mode="whole_episodes",
        env_copies=copies,
        smallest_batch=smallest,
        largest_batch=cap,
        share=share,
        fragment_length=None,
        tape_rows=1 + (min(cap, most - 1 + env.horizon) if env.horizon else cap),
        why_fewer_copies=why,
    )


def _with_workers(
    plan: SamplingPlan, config: Config, env: EnvInfo, cores: int, timing: Timing | None
) -> SamplingPlan:
    sampler = config.sampler
    if sampler.num_workers == "auto" and plan.on_ray:
        raise ConfigError("sampler.num_workers=auto does not work with sampler=ray. Give a number.")
    if plan.is_asynchronous and (plan.workers or plan.on_ray):
        raise ConfigError(f"env.id={config.env.id} runs its own copies. Set sampler=local.")
    if plan.on_ray:  # where each worker can have a batched env of its own
        return replace(plan, workers=max(1, sampler.asked_workers))
    if env.traits.is_native and plan.workers:
        raise ConfigError(
            f"env.id={config.env.id} is native code, whose copies step on num_threads threads. "
            "Remove sampler.num_workers, and set sampler.num_envs_per_worker."
        )
    if timing is None:
        return plan
    workers = Workload(plan.env_copies, cores).workers(timing)
    if timing.mostly_waits or not workers:
        return replace(plan, workers=workers)
    if sampler.on_env_error == "replace":  # which it does worker by worker
        return replace(plan, workers=workers + 1)
    return replace(plan, workers=workers, own_copies=plan.env_copies // (workers + 1))


def _paced(plan: SamplingPlan, config: Config, env: EnvInfo, is_quick: bool) -> SamplingPlan:
    """Decide whether copies wait for each other, and whether their shares are fixed."""
    if config.batch_mode.name != "first_ready" and plan.has_fixed_copies:
        why = None
        if config.multi_agent.league.enabled:
            why = "self-play draws their opponents in turn"
        elif plan.counts_agent_steps:
            why = "each one's share depends on how many agents act in the others"
        elif config.sampler.num_workers is None and plan.workers and not plan.on_ray:
            why = "the results are then those of one process, on any backend"
        return replace(plan, why_in_step=why, has_quick_copies=is_quick and plan.workers > 0)
    if plan.on_ray:
        raise ConfigError("batch_mode=first_ready does not work with sampler=ray. Remove it.")
    if plan.mode == "whole_episodes" or not plan.is_paced:  # the latter gets a notice
        return plan
    asked, size = config.sampler.rollout_fragment_length, plan.batch_size
    fragment = size if asked == "auto" else min(asked, size)
    rows = _most_rows(env, size)
    return replace(plan, mode="first_ready", fragment_length=fragment, tape_rows=rows)

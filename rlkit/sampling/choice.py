"""Puts together the envs, the stepper and the rollout that a plan asks for."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

from rlkit.envs.info import EnvInfo
from rlkit.envs.local import local_vec_env
from rlkit.envs.vector.base import VecEnv
from rlkit.envs.vector.calls import CallLog
from rlkit.envs.vector.subproc import SubprocVecEnv
from rlkit.envs.vector.worker_failures import Recovery
from rlkit.job import Job
from rlkit.messages import log_once
from rlkit.sampling.collector import Collector
from rlkit.sampling.episodes import Episodes
from rlkit.sampling.paced_rollout import PacedRollout
from rlkit.sampling.rollout import Rollout
from rlkit.sampling.stepper import EnvStepper, SingleAgentStepper
from rlkit.sampling.team_stepper import TeamStepper
from rlkit.seeding import env_seed


def episodes_of(
    env: EnvInfo,
    collectors: Sequence[Collector],
    copies: int,
    on_end: Callable[..., None] | None = None,
) -> Episodes:
    """Return the env's own episodes: those of its only agent, or of all its agents together."""
    return Episodes(copies, on_end, env) if env.cast else collectors[0].episodes


def make_stepper(
    env: EnvInfo,
    envs: VecEnv,
    collectors: Sequence[Collector],
    episodes: Episodes,
    whole_episodes: bool = False,
) -> EnvStepper:
    parts = envs, collectors, episodes, whole_episodes
    stepper = TeamStepper(env, *parts) if env.cast else SingleAgentStepper(*parts)
    with stepper.bad_steps_explained():
        stepper.observe()
    return stepper


def open_local_rollout(
    job: Job,
    collectors: Sequence[Collector],
    episodes: Episodes,
    first_iteration: int,
    calls: CallLog,
) -> Rollout:
    """Open a rollout whose policies act in this process, and whose envs step here or in workers."""
    plan, seed_of = job.plan.sampling, partial(env_seed, job.config.seed, first_iteration)
    keep_infos = any(collector.episodes.has_listener for collector in collectors)
    if plan.workers:
        making = job.source.make_copy, seed_of, job.env, keep_infos
        envs: VecEnv = SubprocVecEnv(*making, job.config.sampler, plan.worker_copies, calls)
    else:
        seeds = [seed_of(copy, 0) for copy in range(plan.env_copies)]
        recovery = Recovery.if_asked(job.config.sampler, seed_of, calls.to_repeat)
        envs = local_vec_env(
            job.source, seeds, job.env, keep_infos, calls=calls.to_repeat(), recovery=recovery
        )
    with ExitStack() as on_failure:
        on_failure.callback(envs.close)
        stepper = make_stepper(job.env, envs, collectors, episodes, plan.mode == "whole_episodes")
        on_failure.pop_all()
    return (PacedRollout if _is_paced(job, collectors) else Rollout)(plan, stepper)


def _is_paced(job: Job, collectors: Sequence[Collector]) -> bool:
    plan = job.plan.sampling
    if not plan.is_paced or all(collector.actor.takes_noise for collector in collectors):
        return plan.is_paced
    if plan.mode == "first_ready":
        return True
    why = "the policy's distribution draws its own random numbers"
    if plan.is_asynchronous:
        log_once(
            logging.INFO, f"{why}, so the run depends on the order in which the copies answer."
        )
    else:
        log_once(
            logging.INFO, f"{why}, so the env copies step together to keep the run repeatable."
        )
    return plan.is_asynchronous

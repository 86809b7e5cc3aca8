"""Puts together the port, the tick and the rollout that a plan asks for."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from rlkit.envs.info import EnvInfo
from rlkit.envs.source import EnvSource
from rlkit.envs.timing import time_the_first_steps
from rlkit.envs.vector.asynchronous import AsyncPort
from rlkit.envs.vector.buffers import Buffers
from rlkit.envs.vector.calls import Call, CallLog
from rlkit.envs.vector.copies import CopiesPort
from rlkit.envs.vector.gym import BatchedPort
from rlkit.envs.vector.port import Port
from rlkit.envs.vector.subproc import WorkersPort
from rlkit.envs.vector.tensors import OnHost
from rlkit.envs.vector.worker_failures import Recovery
from rlkit.job import Job
from rlkit.messages import log_once
from rlkit.planning.sampling import SamplingPlan
from rlkit.sampling.collector import Collector
from rlkit.sampling.compiled_port import CompiledPort
from rlkit.sampling.driver import Driver
from rlkit.sampling.episodes import Episodes
from rlkit.sampling.native_port import NativeEnvPort
from rlkit.sampling.opponents import opponents_among
from rlkit.sampling.outcomes import Games
from rlkit.sampling.rollout import Rollout
from rlkit.sampling.teams import TeamTick
from rlkit.sampling.tick import Tick
from rlkit.seeding import env_seed


def episodes_of(
    env: EnvInfo,
    collectors: Sequence[Collector],
    copies: int,
    on_end: Callable[..., None] | None = None,
) -> Episodes:
    """Return the env's own episodes: those of its only agent, or of all its agents together."""
    if not env.cast:
        return collectors[0].episodes
    if env.takes_turns or len(env.cast.sides) > 1:
        return Games(copies, on_end, env, opponents_among(collectors))
    return Episodes(copies, on_end, env)


def make_tick(
    env: EnvInfo, collectors: Sequence[Collector], episodes: Episodes, explore: bool, is_fast: bool
) -> Tick:
    return (TeamTick if env.cast else Tick)(env, collectors, episodes, explore, is_fast)


def open_port(
    source: EnvSource,
    env: EnvInfo,
    buffers: Buffers,
    keeps_infos: bool,
    seeds: list[int],
    wrap: Callable[[Any], Any] = lambda env: env,
    first_copy: int = 0,
    calls: Sequence[Call] = (),
    recovery: Recovery | None = None,
    is_training: bool = True,
) -> Port:
    """Make the envs that the config asks for, in this process."""
    parts = env, buffers, keeps_infos
    if env.traits.is_asynchronous:
        return AsyncPort(*parts, source.make_with_own_copies(), seeds[0], calls)
    if env.traits.is_native:
        return NativeEnvPort(*parts, source.make_with_own_copies(), seeds, calls)
    if source.config.is_batched:
        envs = source.make_batched(len(seeds), first_copy)
        envs = OnHost(envs, env) if source.config.vectorize == "tensor" else envs
        return BatchedPort(*parts, wrap(envs), seeds, calls)

    def make(copy: int) -> Any:
        return wrap(source.make_copy(copy))

    arguments = *parts, make, seeds, first_copy, calls, recovery
    if source.compilation.is_on:
        return CompiledPort(source.compilation, is_training, *arguments)
    return CopiesPort(*arguments)


def rollout_of(plan: SamplingPlan, tick: Tick, port: Port, scores_at_once: bool) -> Rollout:
    with ExitStack() as on_failure:
        on_failure.callback(port.close)
        driver = Driver(
            tick, port, plan.tape_rows - 1, scores_at_once, plan.mode == "whole_episodes"
        )
        on_failure.pop_all()
    return Rollout(plan, driver)


def open_local_rollout(
    job: Job,
    collectors: Sequence[Collector],
    episodes: Episodes,
    first_iteration: int,
    calls: CallLog,
) -> Rollout:
    """Open a rollout whose policies act in this process, and whose envs step here or in workers."""
    plan, seed_of = job.plan.sampling, partial(env_seed, job.config.seed, first_iteration)
    keeps_infos = any(collector.episodes.has_listener for collector in collectors)
    tick = make_tick(job.env, collectors, episodes, True, job.config.fast_path)
    parts = job.env, tick.buffers, keeps_infos
    if plan.workers:
        make, spans = job.source.make_copy, plan.worker_copies
        port: Port = WorkersPort(*parts, make, seed_of, job.config.sampler, spans, calls)
    else:
        seeds = [seed_of(copy, 0) for copy in range(plan.env_copies)]
        recovery = Recovery.if_asked(job.config.sampler, seed_of, calls.to_repeat)
        port = open_port(job.source, *parts, seeds, calls=calls.to_repeat(), recovery=recovery)
        if job.kept_here and isinstance(port, CopiesPort):
            time_the_first_steps(port, job.kept_here.advise)
    port.is_paced = _is_paced(plan, collectors)
    return rollout_of(plan, tick, port, keeps_infos and not (port.is_paced or plan.overlap))


def _is_paced(plan: SamplingPlan, collectors: Sequence[Collector]) -> bool:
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

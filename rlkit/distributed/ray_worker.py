"""What runs in a Ray actor: the same rollout as anywhere else, over some of the env copies."""

import pickle
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from rlkit.envs.compiled import EnvMismatchError
from rlkit.envs.vector.worker_failures import Recovery
from rlkit.execution.python_state import apply_settings, settings_of
from rlkit.job import Job
from rlkit.models.factory import build_network
from rlkit.sampling.actors import make_actor
from rlkit.sampling.choice import episodes_of, make_tick, open_port, rollout_of
from rlkit.sampling.collector import Collector
from rlkit.sampling.episodes import Finished
from rlkit.sampling.opponents import opponents_among, with_opponents
from rlkit.sampling.rollout import Filled, Rollout
from rlkit.sampling.shards import Shard, cut_shard
from rlkit.seeding import Stream, derive_seed, env_seed, seed_globals

Weights = list[tuple[dict[str, np.ndarray], dict[str, dict[str, Any]]]]
"""For each policy, its state dict and its modules' settings."""
Noise = tuple[np.ndarray, np.ndarray]
"""A collector's `noise_places` and `noise_steps`."""


class Share(NamedTuple):
    """What a Ray worker sends back for one batch."""

    filled: Filled
    shards: list[Shard]
    finished: list[list[Finished]]
    """For each of `all_episodes`."""
    info_names: set[str]


class RayWorker:
    """A Ray actor that steps its own env copies with its own copy of the policies."""

    def start(
        self,
        pickled_job: bytes,
        copies: range,
        first_iteration: int,
        restarts: int,
        infos: bool,
        pickled_calls: list[bytes],
    ) -> None:
        """Set the worker up.

        In `__init__`, Ray would report a user's error as the actor's death.
        """
        job: Job = pickle.loads(pickled_job)
        seed, place = job.config.seed, (copies.start, first_iteration, restarts)
        seed_globals(derive_seed(seed, Stream.GLOBALS, *place), "cpu")
        torch.set_num_threads(1)
        threadpool_limits(1)
        collectors = [
            Collector(p.spec, len(copies), make_actor(p, build_network(p, "cpu"), *place), None)
            for p in job.policies.values()
        ]
        self._collectors = with_opponents(job.env, job.config.multi_agent.league, collectors)
        seeds = [env_seed(seed, first_iteration, copy, restarts) for copy in copies]
        calls = self._calls = list(map(pickle.loads, pickled_calls))
        seed_of = partial(env_seed, seed, first_iteration)
        recovery = Recovery.if_asked(job.config.sampler, seed_of, calls.copy)
        episodes = episodes_of(job.env, self._collectors, len(copies))
        tick = self._tick = make_tick(
            job.env, self._collectors, episodes, True, job.config.fast_path
        )
        making = job.source, job.env, tick.buffers, infos, seeds

        def open_rollout() -> Rollout:
            port = open_port(*making, first_copy=copies.start, calls=calls, recovery=recovery)
            return rollout_of(job.plan.sampling, tick, port, scores_at_once=False)

        self._open_rollout, self._rollout = open_rollout, open_rollout()

    def sample(
        self, weights: Weights, size: int, pool: dict[int, Any], noise: Sequence[Noise]
    ) -> Share:
        if opponents := opponents_among(self._collectors):
            opponents.pool.load_state_dict(pool)
        for collector, (own, settings) in zip(self._collectors, weights, strict=False):
            model = collector.actor.model
            if settings != settings_of(model):
                apply_settings(model, settings)
                model.note_change()
            model.load_state_dict({name: torch.tensor(x, device="cpu") for name, x in own.items()})
        for collector, (places, steps) in zip(self._collectors, noise, strict=True):
            collector.noise_places[:], collector.noise_steps[:] = places, steps
            collector.open_batch()
        filled, finished = self._fill(size), []
        for episodes in self._tick.all_episodes:
            finished.append(episodes.taken)
            episodes.taken = []
        shards = list(map(cut_shard, self._collectors))
        return Share(filled, shards, finished, self._tick.episodes.info_names)

    def call(self, pickled_call: bytes) -> list[Any]:
        answers = self._rollout.call(call := pickle.loads(pickled_call))
        self._calls.append(call._replace(is_a_repeat=True))
        return answers

    def close(self) -> None:
        self._rollout.close()

    def _fill(self, size: int) -> Filled:
        """If a compiled env proves wrong, take the whole share again, from new envs in Python."""
        with suppress(EnvMismatchError):
            return self._rollout.fill(size)
        self._rollout.close()
        for episodes in self._tick.all_episodes:
            episodes.restart(slice(None))
            episodes.taken = []
        for collector in self._collectors:
            collector.held = None
        self._rollout = self._open_rollout()
        for collector in self._collectors:
            collector.open_batch()
        return self._rollout.fill(size)

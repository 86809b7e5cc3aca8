"""What runs in a Ray actor: the same rollout as anywhere else, over some of the env copies."""

import pickle
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from rlkit.envs.local import local_vec_env
from rlkit.envs.vector.worker_failures import Recovery
from rlkit.execution.python_state import apply_settings, settings_of
from rlkit.job import Job
from rlkit.models.factory import build_network
from rlkit.sampling.actors import make_actor
from rlkit.sampling.choice import episodes_of, make_stepper
from rlkit.sampling.collector import Collector
from rlkit.sampling.episodes import Episode
from rlkit.sampling.opponents import opponents_among, with_opponents
from rlkit.sampling.rollout import Filled, Rollout
from rlkit.sampling.shards import Shard, cut_shard
from rlkit.seeding import Stream, derive_seed, env_seed, seed_globals

Weights = list[tuple[dict[str, np.ndarray], dict[str, dict[str, Any]]]]
"""For each policy, its state dict and its modules' settings."""


class Share(NamedTuple):
    """What a Ray worker sends back for one batch."""

    filled: Filled
    shards: list[Shard]
    team_episodes: list[Episode]
    info_names: set[str]
    results: list[tuple[int, float]]
    """Of self-play's games."""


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
        # For each policy, for self-play's opponents, and for the whole team.
        self._ended: list[list[Episode]] = [[] for _ in range(len(job.env.policies) + 2)]
        collectors = []
        for policy, ended in zip(job.policies.values(), self._ended, strict=False):
            actor = make_actor(policy, build_network(policy, "cpu"), *place)
            collectors.append(Collector(policy.spec, len(copies), actor, ended.append))
        self._collectors = with_opponents(job, collectors)
        seeds = [env_seed(seed, first_iteration, copy, restarts) for copy in copies]
        calls = self._calls = list(map(pickle.loads, pickled_calls))
        seed_of = partial(env_seed, seed, first_iteration)
        recovery = Recovery.if_asked(job.config.sampler, seed_of, calls.copy)
        envs = local_vec_env(
            job.source,
            seeds,
            job.env,
            infos,
            first_copy=copies.start,
            calls=calls,
            recovery=recovery,
        )
        self._episodes = episodes_of(job.env, self._collectors, len(copies), self._ended[-1].append)
        stepper = make_stepper(job.env, envs, self._collectors, self._episodes)
        self._rollout, self._envs = Rollout(job.plan.sampling, stepper), envs

    def sample(self, weights: Weights, size: int, pool: dict[int, Any], noise_steps: int) -> Share:
        results: list[tuple[int, float]] = []
        if opponents := opponents_among(self._collectors):
            opponents.pool.load_state_dict(pool)
            opponents.results = results
        for collector, (own, settings) in zip(self._collectors, weights, strict=False):
            model = collector.actor.model
            if settings != settings_of(model):
                apply_settings(model, settings)
                model.note_change()
            model.load_state_dict({name: torch.tensor(x, device="cpu") for name, x in own.items()})
        for collector in self._collectors:
            collector.noise_steps = noise_steps
            collector.open_batch()
        for ended in self._ended:
            ended.clear()
        filled = self._rollout.fill(size)
        shards = list(map(cut_shard, self._collectors, self._ended))
        return Share(filled, shards, self._ended[-1], self._episodes.info_names, results)

    def call(self, pickled_call: bytes) -> list[Any]:
        answers = self._envs.call(call := pickle.loads(pickled_call))
        self._calls.append(call._replace(is_a_repeat=True))
        return answers

    def close(self) -> None:
        self._envs.close()

"""From a job to the objects that train."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import torch

from rlkit.assembly import build_actor, build_model, build_trainee
from rlkit.cluster.learners import leading
from rlkit.cluster.ray_session import ray_session
from rlkit.envs.info import Role
from rlkit.envs.lanes import local_lanes
from rlkit.envs.vector import Lanes
from rlkit.envs.workers import Workers
from rlkit.job import Job
from rlkit.models.agent import Agent
from rlkit.models.flat import FlatParameters
from rlkit.planning.budget import Progress
from rlkit.runtime.checkpoint_file import choose_policy, policies_of
from rlkit.runtime.checkpoints import open_checkpoint
from rlkit.runtime.storable import from_storable
from rlkit.sampling.episodes import Episodes
from rlkit.sampling.evaluation import Evaluator
from rlkit.sampling.rollout import Rollout, Rollouts
from rlkit.sampling.sampler import Sampler
from rlkit.sampling.stage import episodes_of, make_stage
from rlkit.sampling.tensor_sampler import TensorSampler
from rlkit.sampling.track import Track
from rlkit.seeding import Stream, derive_seed, env_seed, seed_globals
from rlkit.threads import limited_threads
from rlkit.trainee import Trainee
from rlkit.trainer import Trainer


@contextmanager
def build_trainer(job: Job, run_dir: Path, first_iteration: int = 0) -> Iterator[Trainer]:
    config, sampling = job.config, job.plan.sampling
    seed_globals(derive_seed(config.seed, Stream.GLOBALS, first_iteration))
    torch.manual_seed(config.seed)
    progress, trainees, tracks, evaluated = Progress(), {}, [], []
    models = {r.policy: build_model(job, r, job.plan.paths.device) for r in job.env.roles}
    with limited_threads(job, models), leading(job) as group:
        for role in job.env.roles:
            model = models[role.policy]
            flat, views, on_end = FlatParameters(model), model.body.views, None
            if not role.frozen:
                trainee = build_trainee(job, role, model, flat, progress, run_dir, group)
                trainees[role.policy], views = trainee, trainee.views
                on_end = trainee.callback_metrics.on_episode_end
            if role.checkpoint and not first_iteration:
                _start_from_checkpoint(role, model, trainees.get(role.policy))
            actor = build_actor(job, role, model, flat)
            tracks.append(Track(role, sampling.env_copies, actor, views, on_end))
            evaluated.append(build_actor(job, role, model, flat))

        keep_infos = any(t.callback_metrics.on_episode_end for t in trainees.values())
        with _sampler(job, tracks, first_iteration, keep_infos) as sampler:
            evaluator = Evaluator(config, job.source, job.env, evaluated)
            yield Trainer(job.plan, progress, sampler, trainees, evaluator)


@contextmanager
def _sampler(
    job: Job, tracks: list[Track], first_iteration: int, keep_infos: bool
) -> Iterator[Sampler | TensorSampler]:
    sampling, paths = job.plan.sampling, job.plan.paths
    if paths.on_device:
        seed = env_seed(job.config.seed, first_iteration, 0, 0)
        with closing(job.source.make_batched(sampling.env_copies)) as envs:
            yield TensorSampler(sampling, tracks[0], envs, seed, paths.actor == "cuda_graph")
    else:
        episodes = episodes_of(tracks)
        with _rollouts(job, tracks, episodes, first_iteration, keep_infos) as rollouts:
            yield Sampler(sampling, tracks, episodes, rollouts)


@contextmanager
def _rollouts(
    job: Job, tracks: list[Track], episodes: Episodes, first_iteration: int, keep_infos: bool
) -> Iterator[Rollouts]:
    config, sampling = job.config, job.plan.sampling
    if sampling.on_ray:
        with ray_session(config.sampler.address, sampling.workers):
            from rlkit.cluster.ray_rollouts import RayRollouts

            with closing(RayRollouts(job, tracks, episodes, first_iteration, keep_infos)) as remote:
                yield remote
        return
    seed_of = partial(env_seed, config.seed, first_iteration)
    if sampling.workers:
        envs: Lanes = Workers(job.source, seed_of, job.env, keep_infos, config.sampler)
    else:
        seeds = [seed_of(copy, 0) for copy in range(sampling.env_copies)]
        envs = local_lanes(job.source, seeds, job.env, keep_infos)
    with closing(envs):
        whole_episodes = sampling.mode == "whole_episodes"
        yield Rollout(sampling, make_stage(envs, tracks, episodes, whole_episodes))


def _start_from_checkpoint(role: Role, model: Agent, trainee: Trainee | None) -> None:
    key = f"multi_agent.policies.{role.policy}.checkpoint"
    content = open_checkpoint(Path(role.checkpoint or ""), key)[0]
    saved = policies_of(content)
    name = role.policy if role.policy in saved else choose_policy(content, str(role.agents[0]), key)
    model.load_weights(saved[name]["model"])
    if trainee and trainee.obs_moments and "obs_moments" in saved[name]:
        trainee.obs_moments.load_state_dict(from_storable(saved[name]["obs_moments"]))

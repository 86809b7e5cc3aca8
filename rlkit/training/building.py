"""From a job to the objects that train."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import torch

from rlkit.checkpoints.format import choose_policy, policies_of
from rlkit.checkpoints.manager import open_checkpoint
from rlkit.checkpoints.storable import from_storable
from rlkit.distributed.learners import leading
from rlkit.distributed.ray_session import ray_session
from rlkit.envs.info import PolicySpec
from rlkit.envs.vector.base import VecEnv
from rlkit.envs.vector.local import local_vec_env
from rlkit.envs.vector.subproc import SubprocVecEnv
from rlkit.job import Job
from rlkit.learning.building import build_actor, build_learner, build_model
from rlkit.learning.learner import Learner
from rlkit.models.flat import FlatParameters
from rlkit.models.network import PolicyNetwork
from rlkit.models.threads import limited_threads
from rlkit.planning.budget import Progress
from rlkit.sampling.collector import Collector
from rlkit.sampling.episodes import Episodes
from rlkit.sampling.evaluation import Evaluator
from rlkit.sampling.rollout import Rollout, Rollouts
from rlkit.sampling.sampler import Sampler
from rlkit.sampling.stepper import episodes_of, make_stepper
from rlkit.sampling.tensor_sampler import TensorSampler
from rlkit.seeding import Stream, derive_seed, env_seed, seed_globals
from rlkit.training.trainer import Trainer


@contextmanager
def build_trainer(job: Job, run_dir: Path, first_iteration: int = 0) -> Iterator[Trainer]:
    config, sampling = job.config, job.plan.sampling
    seed_globals(derive_seed(config.seed, Stream.GLOBALS, first_iteration))
    torch.manual_seed(config.seed)
    progress, learners, collectors, evaluated = Progress(), {}, [], []
    models = {r.name: build_model(job, r, job.plan.paths.device) for r in job.env.policies}
    with limited_threads(job, models), leading(job) as group:
        for spec in job.env.policies:
            model = models[spec.name]
            flat, views, on_end = FlatParameters(model), model.body.views, None
            if not spec.frozen:
                learner = build_learner(job, spec, model, flat, progress, run_dir, group)
                learners[spec.name], views = learner, learner.views
                on_end = learner.callback_metrics.on_episode_end
            if spec.checkpoint and not first_iteration:
                _start_from_checkpoint(spec, model, learners.get(spec.name))
            actor = build_actor(job, spec, model, flat)
            collectors.append(Collector(spec, sampling.env_copies, actor, views, on_end))
            evaluated.append(build_actor(job, spec, model, flat))

        keep_infos = any(t.callback_metrics.on_episode_end for t in learners.values())
        with _sampler(job, collectors, first_iteration, keep_infos) as sampler:
            evaluator = Evaluator(config, job.source, job.env, evaluated)
            yield Trainer(job.plan, progress, sampler, learners, evaluator)


@contextmanager
def _sampler(
    job: Job, collectors: list[Collector], first_iteration: int, keep_infos: bool
) -> Iterator[Sampler | TensorSampler]:
    sampling, paths = job.plan.sampling, job.plan.paths
    if paths.on_device:
        seed = env_seed(job.config.seed, first_iteration, 0, 0)
        with closing(job.source.make_batched(sampling.env_copies)) as envs:
            yield TensorSampler(sampling, collectors[0], envs, seed, paths.actor == "cuda_graph")
    else:
        episodes = episodes_of(collectors)
        with _rollouts(job, collectors, episodes, first_iteration, keep_infos) as rollouts:
            yield Sampler(sampling, collectors, episodes, rollouts)


@contextmanager
def _rollouts(
    job: Job,
    collectors: list[Collector],
    episodes: Episodes,
    first_iteration: int,
    keep_infos: bool,
) -> Iterator[Rollouts]:
    config, sampling = job.config, job.plan.sampling
    if sampling.on_ray:
        with ray_session(config.sampler.address, sampling.workers):
            from rlkit.distributed.ray_rollouts import RayRollouts

            with closing(
                RayRollouts(job, collectors, episodes, first_iteration, keep_infos)
            ) as remote:
                yield remote
        return
    seed_of = partial(env_seed, config.seed, first_iteration)
    if sampling.workers:
        envs: VecEnv = SubprocVecEnv(job.source, seed_of, job.env, keep_infos, config.sampler)
    else:
        seeds = [seed_of(copy, 0) for copy in range(sampling.env_copies)]
        envs = local_vec_env(job.source, seeds, job.env, keep_infos)
    with closing(envs):
        whole_episodes = sampling.mode == "whole_episodes"
        yield Rollout(sampling, make_stepper(envs, collectors, episodes, whole_episodes))


def _start_from_checkpoint(spec: PolicySpec, model: PolicyNetwork, learner: Learner | None) -> None:
    key = f"multi_agent.policies.{spec.name}.checkpoint"
    content = open_checkpoint(Path(spec.checkpoint or ""), key)[0]
    saved = policies_of(content)
    name = spec.name if spec.name in saved else choose_policy(content, str(spec.agents[0]), key)
    model.load_weights(saved[name]["model"])
    if learner and learner.obs_moments and "obs_moments" in saved[name]:
        learner.obs_moments.load_state_dict(from_storable(saved[name]["obs_moments"]))

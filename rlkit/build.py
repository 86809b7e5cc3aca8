"""From a job to the objects that train."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from rlkit.algorithms.normalizers import RunningMoments
from rlkit.algorithms.optimizer import FlatOptimizer
from rlkit.algorithms.postprocess import Postprocessor
from rlkit.algorithms.run import Run, learning_of
from rlkit.data.views import View
from rlkit.envs.lanes import local_lanes
from rlkit.envs.vector import Lanes
from rlkit.envs.workers import Workers
from rlkit.errors import ConfigError
from rlkit.importing import check_options
from rlkit.job import Job
from rlkit.models.actor import Actor, KernelActor, TorchActor
from rlkit.models.agent import Agent, check_views
from rlkit.models.compiled import CompiledNetwork
from rlkit.models.factory import make_agent
from rlkit.models.flat import FlatParameters
from rlkit.planning.model import encoder_name
from rlkit.plugins.callbacks import Callback
from rlkit.plugins.metrics import CallbackMetrics
from rlkit.sampling.episodes import WINDOW
from rlkit.sampling.evaluation import Evaluator
from rlkit.sampling.sampler import Sampler
from rlkit.seeding import Stream, derive_seed, generator, seed_globals
from rlkit.trainer import Trainer


@contextmanager
def build_trainer(job: Job, run_dir: Path, first_iteration: int = 0) -> Iterator[Trainer]:
    """`first_iteration` goes into the envs' seeds, so that a resumed run plays new episodes."""
    config, plan, env, load = job.config, job.plan, job.env, job.registry.load
    seed_globals(derive_seed(config.seed, Stream.GLOBALS, first_iteration))
    torch.manual_seed(config.seed)
    with _threads(job):
        model = build_model(job)
        flat = FlatParameters(model)
        callbacks = [Callback(found) for found in job.callbacks]
        run = Run(
            config, plan, env, model, FlatOptimizer(flat, config.optimizer), callbacks, run_dir
        )

        name = config.algorithm.advantage_estimator
        estimator = load("advantage_estimators", name, "algorithm.advantage_estimator")
        postprocessor = Postprocessor(run, callbacks, estimator, plan.sampling.env_copies)
        make_algorithm = load("algorithms", config.algorithm.name, "algorithm.name")
        options = {} if config.algorithm.name == "ppo" else config.algorithm.custom_config
        check_options(make_algorithm, options, "algorithm.custom_config", positional=1)
        algorithm = make_algorithm(run, **options)

        actor, views = _build_actor(job, model, flat), _all_views(model, callbacks)
        metrics = CallbackMetrics(callbacks, run, WINDOW)
        on_episode_end = metrics.episode_ended if metrics.episode_listeners else None
        moments = RunningMoments((env.observations.features,)) if config.env.normalize_obs else None
        with closing(_build_envs(job, first_iteration, on_episode_end is not None)) as envs:
            sampler = Sampler(plan.sampling, env, envs, actor, views, on_episode_end)
            yield Trainer(
                run,
                learning_of(run),
                actor,
                sampler,
                postprocessor,
                algorithm,
                callbacks,
                metrics,
                moments,
                Evaluator(config, job.source, env, _build_actor(job, model, flat)),
            )


def build_model(job: Job) -> Agent:
    name = encoder_name(job.config.model, job.env)
    registered = job.registry.load("models", name, "model.custom_model")
    return make_agent(job.config, job.env, registered).to(job.plan.paths.device)


def _build_actor(job: Job, model: Agent, flat: FlatParameters) -> Actor:
    rng = generator(job.config.seed, Stream.ACTIONS)
    if job.plan.paths.actor == "kernel":
        return KernelActor(
            model, rng, CompiledNetwork(model, flat, job.config.model.fcnet_activation)
        )
    return TorchActor(model, rng)


def _all_views(model: Agent, callbacks: Sequence[Callback]) -> dict[str, View]:
    views = dict(model.body.views)
    for callback in callbacks:
        check_views(callback.views, callback.who)
        for name, view in callback.views.items():
            if views.setdefault(name, view) != view:
                raise ConfigError(f"{callback.who}: '{name}' is already {views[name]}. Rename it.")
    return views


def _build_envs(job: Job, first_iteration: int, keep_infos: bool) -> Lanes:
    def seed_of(lane: int, restarts: int = 0) -> int:
        return derive_seed(job.config.seed, Stream.ENV, lane, first_iteration, restarts)

    sampling = job.plan.sampling
    if sampling.workers:
        return Workers(job.source, seed_of, job.env, keep_infos, job.config.sampler)
    seeds = [seed_of(lane) for lane in range(sampling.env_copies)]
    return local_lanes(job.source, seeds, job.env, keep_infos)


@contextmanager
def _threads(job: Job) -> Iterator[None]:
    before, count = torch.get_num_threads(), job.config.num_threads
    if count == "auto":
        # An MLP's products are too small to share: handing them out costs more than it saves.
        count = 1 if encoder_name(job.config.model, job.env) == "mlp" else before
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count, "blas"):
            yield
    finally:
        torch.set_num_threads(before)

"""From a job to the objects that train."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from rlkit.algorithms.extra_losses import ExtraLosses
from rlkit.algorithms.learning import Learning
from rlkit.algorithms.normalizers import RunningMoments
from rlkit.algorithms.on_policy import OnPolicy
from rlkit.algorithms.optimizer import FlatOptimizer
from rlkit.algorithms.postprocess import Postprocessor
from rlkit.algorithms.replaying import Replaying
from rlkit.algorithms.run import Run
from rlkit.data.views import View
from rlkit.envs.info import Role
from rlkit.envs.lanes import local_lanes
from rlkit.envs.vector import Lanes
from rlkit.envs.workers import Workers
from rlkit.errors import ConfigError
from rlkit.importing import check_options, import_object
from rlkit.job import Job
from rlkit.models.actor import Actor, KernelActor, TorchActor
from rlkit.models.agent import Agent
from rlkit.models.compiled import CompiledNetwork
from rlkit.models.factory import ModelFactory
from rlkit.models.flat import FlatParameters
from rlkit.planning.budget import Progress
from rlkit.planning.model import encoder_name
from rlkit.plugins.callbacks import Callback
from rlkit.plugins.metrics import CallbackMetrics
from rlkit.runtime.checkpoint_file import choose_policy, policies_of
from rlkit.runtime.checkpoints import open_checkpoint
from rlkit.runtime.storable import from_storable
from rlkit.sampling.episodes import WINDOW
from rlkit.sampling.evaluation import Evaluator
from rlkit.sampling.rollout import Rollout
from rlkit.sampling.sampler import Sampler
from rlkit.sampling.stage import episodes_of, make_stage
from rlkit.sampling.track import Track
from rlkit.seeding import Stream, derive_seed, generator, seed_globals
from rlkit.trainee import Trainee
from rlkit.trainer import Trainer


@contextmanager
def build_trainer(job: Job, run_dir: Path, first_iteration: int = 0) -> Iterator[Trainer]:
    """`first_iteration` goes into the envs' seeds, so that a resumed run plays new episodes."""
    config, sampling = job.config, job.plan.sampling
    seed_globals(derive_seed(config.seed, Stream.GLOBALS, first_iteration))
    torch.manual_seed(config.seed)
    progress, trainees, tracks, evaluated = Progress(), {}, [], []
    with _threads(job):
        for role in job.env.roles:
            model = build_model(job, role)
            flat, views, on_end = FlatParameters(model), dict(model.body.views), None
            if not role.frozen:
                trainee = build_trainee(job, role, model, flat, progress, run_dir)
                trainees[role.policy], views = trainee, _all_views(model, trainee.callbacks)
                on_end = trainee.callback_metrics.on_episode_end
            if role.checkpoint and not first_iteration:
                _start_from_checkpoint(role, model, trainees.get(role.policy))
            actor = build_actor(job, role, model, flat)
            tracks.append(Track(role, sampling.env_copies, actor, views, on_end))
            evaluated.append(build_actor(job, role, model, flat))

        keep_infos = any(t.callback_metrics.on_episode_end for t in trainees.values())
        episodes = episodes_of(tracks)
        with closing(_build_envs(job, first_iteration, keep_infos)) as envs:
            stage = make_stage(envs, tracks, episodes, sampling.mode == "whole_episodes")
            sampler = Sampler(sampling, tracks, episodes, Rollout(sampling, stage))
            evaluator = Evaluator(config, job.source, job.env, evaluated)
            yield Trainer(job.plan, progress, sampler, trainees, evaluator)


def build_model(job: Job, role: Role) -> Agent:
    return _factory(job, role).agent(job.algorithm.policy).to(job.plan.paths.device)


def build_trainee(
    job: Job, role: Role, model: Agent, flat: FlatParameters, progress: Progress, run_dir: Path
) -> Trainee:
    config, spec, name = job.config, job.algorithm, job.config.algorithm.name
    callbacks = [Callback(found) for found in job.callbacks]
    learning = Learning(
        job.plan.for_policy(role.policy),
        model,
        FlatOptimizer(flat, config.optimizer, config.fast_path),
        ExtraLosses(model, callbacks),
        progress,
        _generator(job, role, Stream.SHUFFLE),
    )
    run = Run(config, role, learning, _factory(job, role).critic, run_dir)
    key = "algorithm.advantage_estimator"
    estimator = job.registry.load("advantage_estimators", config.algorithm.advantage_estimator, key)
    gae_lambda = config.algorithm.gae_lambda if spec.reads("gae_lambda") else 1.0
    lanes = job.plan.sampling.env_copies * role.seats
    postprocessor = Postprocessor(run, callbacks, estimator, gae_lambda, lanes)

    make = spec.make
    make = import_object(make, f"algorithm.name={name}") if isinstance(make, str) else make
    check_options(make, config.algorithm.custom_config, "algorithm.custom_config", positional=1)
    algorithm = make(run, **config.algorithm.custom_config)
    parts = learning, postprocessor, algorithm, f"Algorithm {name}"
    views = _all_views(model, callbacks)
    explorations = {"q": config.algorithm.epsilon, "deterministic": config.algorithm.action_noise}
    return Trainee(
        run,
        learning,
        postprocessor,
        algorithm,
        Replaying(*parts, config.algorithm, views) if spec.replay else OnPolicy(*parts),
        callbacks,
        CallbackMetrics(callbacks, run, WINDOW),
        RunningMoments((role.env.observations.features,)) if config.env.normalize_obs else None,
        explorations.get(spec.policy),
    )


def build_actor(job: Job, role: Role, model: Agent, flat: FlatParameters) -> Actor:
    rng = _generator(job, role, Stream.ACTIONS)
    if job.plan.policies[role.policy].paths.actor == "kernel":
        return KernelActor(
            model, rng, CompiledNetwork(model, flat, job.config.model.fcnet_activation)
        )
    return TorchActor(model, rng)


def _factory(job: Job, role: Role) -> ModelFactory:
    name = encoder_name(job.config.model, role.env)
    registered = job.registry.load("models", name, "model.custom_model")
    return ModelFactory(job.config, role.env, registered)


def _generator(job: Job, role: Role, stream: Stream) -> np.random.Generator:
    place = [job.env.roles.index(role)] if role.agents else []
    return generator(job.config.seed, stream, *place)


def _start_from_checkpoint(role: Role, model: Agent, trainee: Trainee | None) -> None:
    key = f"multi_agent.policies.{role.policy}.checkpoint"
    content = open_checkpoint(Path(role.checkpoint or ""), key)[0]
    saved = policies_of(content)
    name = role.policy if role.policy in saved else choose_policy(content, str(role.agents[0]), key)
    model.load_weights(saved[name]["model"])
    if trainee and trainee.obs_moments and "obs_moments" in saved[name]:
        trainee.obs_moments.load_state_dict(from_storable(saved[name]["obs_moments"]))


def _all_views(model: Agent, callbacks: Sequence[Callback]) -> dict[str, View]:
    views = dict(model.body.views)
    for callback in callbacks:
        model.check_views(callback.views, callback.who)
        for name, view in callback.views.items():
            if views.setdefault(name, view) != view:
                raise ConfigError(f"{callback.who}: '{name}' is already {views[name]}. Rename it.")
    return views


def _build_envs(job: Job, first_iteration: int, keep_infos: bool) -> Lanes:
    seed_of = partial(_env_seed, job.config.seed, first_iteration)
    sampling = job.plan.sampling
    if sampling.workers:
        return Workers(job.source, seed_of, job.env, keep_infos, job.config.sampler)
    seeds = [seed_of(copy, 0) for copy in range(sampling.env_copies)]
    return local_lanes(job.source, seeds, job.env, keep_infos)


def _env_seed(seed: int, first_iteration: int, copy: int, restarts: int) -> int:
    return derive_seed(seed, Stream.ENV, copy, first_iteration, restarts)


@contextmanager
def _threads(job: Job) -> Iterator[None]:
    before, count = torch.get_num_threads(), job.config.num_threads
    if count == "auto":
        # An MLP's products are too small to share: handing them out costs more than it saves.
        encoders = {encoder_name(job.config.model, role.env) for role in job.env.roles}
        count = 1 if encoders == {"mlp"} else before
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count, "blas"):
            yield
    finally:
        torch.set_num_threads(before)

"""From a job to one policy's parts, in whichever process needs them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rlkit.algorithms.extra_losses import ExtraLosses
from rlkit.algorithms.group import Group
from rlkit.algorithms.learning import Learning
from rlkit.algorithms.normalizers import RunningMoments
from rlkit.algorithms.on_policy import OnPolicy
from rlkit.algorithms.optimizer import FlatOptimizer
from rlkit.algorithms.postprocess import Postprocessor
from rlkit.algorithms.replaying import Replaying
from rlkit.algorithms.run import Run
from rlkit.algorithms.tensor_postprocess import TensorPostprocessor
from rlkit.data.views import View
from rlkit.envs.info import Role
from rlkit.errors import ConfigError
from rlkit.importing import check_options, import_object
from rlkit.job import Job
from rlkit.models.actor import Actor, KernelActor, ReplayKernelActor, TorchActor
from rlkit.models.agent import Agent
from rlkit.models.factory import ModelFactory
from rlkit.models.flat import FlatParameters
from rlkit.planning.budget import Progress
from rlkit.planning.model import encoder_name
from rlkit.plugins.callbacks import Callback
from rlkit.plugins.metrics import CallbackMetrics
from rlkit.sampling.episodes import WINDOW
from rlkit.seeding import Stream, generator
from rlkit.threads import torch_threads
from rlkit.trainee import Trainee


def build_model(job: Job, role: Role, device: str) -> Agent:
    with torch_threads(1):  # the initial weights would otherwise depend on how many there are
        return _factory(job, role).agent(job.algorithm.policy).to(device)


def build_trainee(
    job: Job,
    role: Role,
    model: Agent,
    flat: FlatParameters,
    progress: Progress,
    run_dir: Path,
    group: Group,
) -> Trainee:
    config, spec, name = job.config, job.algorithm, job.config.algorithm.name
    callbacks = [Callback(found) for found in job.callbacks]
    learning = Learning(
        job.plan.for_policy(role.policy),
        model,
        FlatOptimizer(flat, config.optimizer, config.fast_path, group.sum),
        ExtraLosses(model, callbacks),
        progress,
        _generator(job, role, Stream.SHUFFLE),
        group,
    )
    run = Run(config, role, learning, _factory(job, role).critic, run_dir)
    key = "algorithm.advantage_estimator"
    estimator = job.registry.load("advantage_estimators", config.algorithm.advantage_estimator, key)
    gae_lambda = config.algorithm.gae_lambda if spec.reads("gae_lambda") else 1.0
    lanes = job.plan.sampling.env_copies * role.seats
    kind = TensorPostprocessor if job.plan.paths.on_device else Postprocessor
    postprocessor = kind(run, callbacks, estimator, gae_lambda, lanes)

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
        views,
        CallbackMetrics(callbacks, run, WINDOW),
        RunningMoments((role.env.observations.features,)) if config.env.normalize_obs else None,
        explorations.get(spec.policy),
    )


def build_actor(job: Job, role: Role, model: Agent, flat: FlatParameters, *place: int) -> Actor:
    """`place` tells apart the actors of one policy."""
    rng = _generator(job, role, Stream.ACTIONS, *place)
    if job.plan.policies[role.policy].paths.actor == "kernel":
        return (ReplayKernelActor if job.algorithm.replay else KernelActor)(model, rng, flat)
    return TorchActor(model, rng)


def _factory(job: Job, role: Role) -> ModelFactory:
    name = encoder_name(job.config.model, role.env)
    registered = job.registry.load("models", name, "model.custom_model")
    return ModelFactory(job.config, role.env, registered)


def _generator(job: Job, role: Role, stream: Stream, *place: int) -> np.random.Generator:
    policy = [job.env.roles.index(role)] if role.agents else []
    return generator(job.config.seed, stream, *policy, *place)


def _all_views(model: Agent, callbacks: Sequence[Callback]) -> dict[str, View]:
    views = dict(model.body.views)
    for callback in callbacks:
        model.check_views(callback.views, callback.who)
        for name, view in callback.views.items():
            if views.setdefault(name, view) != view:
                raise ConfigError(f"{callback.who}: '{name}' is already {views[name]}. Rename it.")
    return views

"""From a job to one policy's parts, in whichever process needs them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rlkit.data.views import View
from rlkit.envs.info import PolicySpec
from rlkit.errors import ConfigError
from rlkit.importing import check_options, import_object
from rlkit.job import Job
from rlkit.learning.extra_losses import ExtraLosses
from rlkit.learning.group import LearnerGroup
from rlkit.learning.learner import Learner
from rlkit.learning.normalizers import RunningMoments
from rlkit.learning.off_policy import OffPolicyLearner
from rlkit.learning.on_policy import OnPolicyLearner
from rlkit.learning.optimizer import FlatOptimizer
from rlkit.learning.postprocess import Postprocessor
from rlkit.learning.run import Run
from rlkit.learning.state import LearnerState
from rlkit.learning.tensor_postprocess import TensorPostprocessor
from rlkit.models.factory import ModelFactory
from rlkit.models.flat import FlatParameters
from rlkit.models.network import PolicyNetwork
from rlkit.models.threads import torch_threads
from rlkit.planning.budget import Progress
from rlkit.planning.model import encoder_name
from rlkit.plugins.callbacks import Callback
from rlkit.plugins.metrics import CallbackMetrics
from rlkit.sampling.actors import Actor, KernelActor, ReplayKernelActor, TorchActor
from rlkit.sampling.episodes import WINDOW
from rlkit.seeding import Stream, generator


def build_model(job: Job, spec: PolicySpec, device: str) -> PolicyNetwork:
    with torch_threads(1):  # the initial weights would otherwise depend on how many there are
        return _factory(job, spec).network(job.algorithm.policy).to(device)


def build_learner(
    job: Job,
    spec: PolicySpec,
    model: PolicyNetwork,
    flat: FlatParameters,
    progress: Progress,
    run_dir: Path,
    group: LearnerGroup,
) -> Learner:
    config, declared, name = job.config, job.algorithm, job.config.algorithm.name
    callbacks = [Callback(found) for found in job.callbacks]
    learning = LearnerState(
        job.plan.for_policy(spec.name),
        model,
        FlatOptimizer(flat, config.optimizer, config.fast_path, group.sum),
        ExtraLosses(model, callbacks),
        progress,
        _generator(job, spec, Stream.SHUFFLE),
        group,
    )
    run = Run(config, spec, learning, _factory(job, spec).critic, run_dir)
    key = "algorithm.advantage_estimator"
    estimator = job.registry.load("advantage_estimators", config.algorithm.advantage_estimator, key)
    gae_lambda = config.algorithm.gae_lambda if declared.reads("gae_lambda") else 1.0
    lanes = job.plan.sampling.env_copies * spec.seats
    kind = TensorPostprocessor if job.plan.paths.on_device else Postprocessor
    postprocessor = kind(run, callbacks, estimator, gae_lambda, lanes)

    make = declared.make
    make = import_object(make, f"algorithm.name={name}") if isinstance(make, str) else make
    check_options(make, config.algorithm.custom_config, "algorithm.custom_config", positional=1)
    algorithm = make(run, **config.algorithm.custom_config)
    parts = learning, postprocessor, algorithm, f"Algorithm {name}"
    views = _all_views(model, callbacks)
    explorations = {"q": config.algorithm.epsilon, "deterministic": config.algorithm.action_noise}
    return Learner(
        run,
        learning,
        postprocessor,
        algorithm,
        OffPolicyLearner(*parts, config.algorithm, views)
        if declared.replay
        else OnPolicyLearner(*parts),
        callbacks,
        views,
        CallbackMetrics(callbacks, run, WINDOW),
        RunningMoments((spec.env.observations.features,)) if config.env.normalize_obs else None,
        explorations.get(declared.policy),
    )


def build_actor(
    job: Job, spec: PolicySpec, model: PolicyNetwork, flat: FlatParameters, *place: int
) -> Actor:
    """`place` tells apart the actors of one policy."""
    rng = _generator(job, spec, Stream.ACTIONS, *place)
    if job.plan.policies[spec.name].paths.actor == "kernel":
        return (ReplayKernelActor if job.algorithm.replay else KernelActor)(model, rng, flat)
    return TorchActor(model, rng)


def _factory(job: Job, spec: PolicySpec) -> ModelFactory:
    name = encoder_name(job.config.model, spec.env)
    registered = job.registry.load("models", name, "model.custom_model")
    return ModelFactory(job.config, spec.env, registered)


def _generator(job: Job, spec: PolicySpec, stream: Stream, *place: int) -> np.random.Generator:
    policy = [job.env.policies.index(spec)] if spec.agents else []
    return generator(job.config.seed, stream, *policy, *place)


def _all_views(model: PolicyNetwork, callbacks: Sequence[Callback]) -> dict[str, View]:
    views = dict(model.body.views)
    for callback in callbacks:
        model.check_views(callback.views, callback.who)
        for name, view in callback.views.items():
            if views.setdefault(name, view) != view:
                raise ConfigError(f"{callback.who}: '{name}' is already {views[name]}. Rename it.")
    return views

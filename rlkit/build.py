"""From a job to the objects that train."""

import random
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from rlkit.algorithms.normalizers import RewardScaler, RunningMoments
from rlkit.algorithms.optimizer import FlatOptimizer
from rlkit.algorithms.ppo.algorithm import PPO
from rlkit.algorithms.ppo.graph_learner import GraphLearner
from rlkit.algorithms.ppo.kernel_learner import KernelLearner
from rlkit.algorithms.ppo.learner import Learner
from rlkit.algorithms.ppo.torch_learner import TorchLearner
from rlkit.config.schema import Config
from rlkit.envs.copies import Copies
from rlkit.envs.native import Native
from rlkit.envs.vector import Lanes
from rlkit.importing import check_options
from rlkit.job import Job
from rlkit.models.actor import Actor, KernelActor, TorchActor
from rlkit.models.actor_critic import ActorCritic
from rlkit.models.compiled import CompiledNetwork
from rlkit.models.flat import FlatParameters
from rlkit.models.spec import ModelSpec
from rlkit.sampling.sampler import Sampler
from rlkit.seeding import Stream, env_seed, generator
from rlkit.trainer import Trainer


@contextmanager
def build_trainer(job: Job) -> Iterator[Trainer]:
    config, env, sampling = job.config, job.env, job.plan.sampling
    # For envs and models that draw from the global generators. rlkit's own streams are separate.
    random.seed(config.seed)
    np.random.seed(config.seed)
    torch.manual_seed(config.seed)
    with _threads(config):
        model = build_model(job)
        flat = FlatParameters(model)
        actor, algorithm = build_actor(job, model, flat), _build_ppo(job, model, flat)
        moments = RunningMoments(env.observations.shape) if config.env.normalize_obs else None
        scaler = None
        if config.env.normalize_reward:
            scaler = RewardScaler(sampling.env_copies, config.algorithm.gamma)
        with closing(_build_envs(job)) as envs:
            sampler = Sampler(sampling, env, envs, actor)
            yield Trainer(job.plan, model, actor, sampler, algorithm, moments, scaler)


def build_model(job: Job) -> ActorCritic:
    config, env = job.config.model, job.env
    encoder = job.registry.load("models", config.custom_model or "mlp", "model.custom_model")
    options = config.custom_model_config
    if config.custom_model is None:
        options = {"hiddens": config.fcnet_hiddens, "activation": config.fcnet_activation}
    check_options(encoder, options, "model.custom_model_config", positional=1)
    spec = ModelSpec(env.observations.shape, env.observation_space, env.action_space)
    model = ActorCritic(
        partial(encoder, spec, **options), env, config, job.config.env.normalize_obs
    )
    return model.to(job.plan.paths.device)


def build_actor(job: Job, model: ActorCritic, flat: FlatParameters) -> Actor:
    rng = generator(job.config.seed, Stream.ACTIONS)
    if job.plan.paths.actor == "kernel":
        compiled = CompiledNetwork(model, flat, job.config.model.fcnet_activation)
        return KernelActor(model, job.env.actions, rng, compiled)
    return TorchActor(model, job.env.actions, rng)


def build_learner(job: Job, model: ActorCritic, optimizer: FlatOptimizer) -> Learner:
    config, plan = job.config, job.plan
    if plan.paths.learner == "kernel":
        compiled = CompiledNetwork(model, optimizer.parameters, config.model.fcnet_activation)
        return KernelLearner(compiled, optimizer, config.algorithm)
    if plan.paths.learner == "cuda_graph":
        return GraphLearner(model, optimizer, config.algorithm, plan.learning.minibatch_size)
    return TorchLearner(model, optimizer, config.algorithm)


def _build_ppo(job: Job, model: ActorCritic, flat: FlatParameters) -> PPO:
    name = job.config.algorithm.advantage_estimator
    estimator = job.registry.load("advantage_estimators", name, "algorithm.advantage_estimator")
    optimizer = FlatOptimizer(flat, job.config.optimizer)
    return PPO(job.config, job.plan, estimator, optimizer, build_learner(job, model, optimizer))


def _build_envs(job: Job) -> Lanes:
    copies, codec = job.plan.sampling.env_copies, job.env.observations
    seeds = [env_seed(job.config.seed, lane) for lane in range(copies)]
    if job.plan.sampling.mode == "lockstep":
        return Native(job.source.make_batched(copies), seeds, codec)
    return Copies(job.source.make_copy, seeds, codec)


@contextmanager
def _threads(config: Config) -> Iterator[None]:
    before, count = torch.get_num_threads(), config.num_threads
    if count == "auto":
        # An MLP's products are too small to share: handing them out costs more than it saves.
        count = 1 if config.model.custom_model is None else before
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count, "blas"):
            yield
    finally:
        torch.set_num_threads(before)

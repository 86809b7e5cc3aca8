"""Learners of every kind, started from the same weights on the same made-up batch."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import torch

from rlkit.data.epochs import Epoch, TrainingData
from rlkit.learning.choice import make_learner as build_learner
from rlkit.learning.group import LearnerGroup
from rlkit.learning.run import NoControls
from rlkit.planning.budget import Progress
from tests.helpers import fresh_model, make_job, on_backend
from tests.toys import Sampled


def make_learner(kind, settings=None, spaces=(), device="cpu", **sizes):
    job = make_job(partial(Sampled, *spaces), settings, **sizes)
    torch.manual_seed(0)
    model = fresh_model(job)
    with torch.no_grad():  # away from the start, where biases are 0 and the policy is uniform
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    if job.config.env.normalize_obs:
        features = job.env.observations.features
        model.filter.standardize(np.full(features, 0.2), np.full(features, 0.08))
    (policy,) = on_backend(job, learner=kind).policies.values()
    learner = build_learner(job, policy, model.to(device), Progress(), LearnerGroup(), NoControls())
    optimizer, backend = learner.networks.optimizer, learner.backend

    def load(columns, lr, entropy=0.0, kl=0.0):
        optimizer.lr.fill_(lr)
        learner.algorithm.entropy_coeff.fill_(entropy)
        learner.algorithm.kl_coeff.fill_(kl)
        backend.load(TrainingData(columns))

    parts = {"optimizer": optimizer, "backend": backend, "recorder": learner.recorder}
    return SimpleNamespace(job=job, model=model, load=load, **parts)


def in_order(*sizes):
    return Epoch(np.arange(sum(sizes)), np.cumsum([0, *sizes]), np.array(sizes))


@torch.no_grad()
def stale_batch(parts, rows, seed=0):
    """Rows from a policy a little unlike the model's, so that the clipping has work to do."""
    env, model, rng = parts.job.env, parts.model, np.random.default_rng(seed)
    env.observation_space.seed(seed)
    obs = np.stack([env.observations.encode(env.observation_space.sample()) for _ in range(rows)])
    obs = obs.astype(env.observations.dtype)
    if env.observations.mask_size:
        obs[np.arange(rows), rng.integers(env.observations.mask_size, size=rows)] = 1
    age = np.zeros(rows, np.int32)
    now, value, _ = model({"obs": torch.from_numpy(obs), "age": torch.from_numpy(age)})

    def noise(*shape):
        return torch.from_numpy(rng.standard_normal(shape, np.float32))

    old = model.body.distribution(now.params + 0.2 * noise(*now.params.shape))
    action = old.sample(rng)
    tensors = {
        "action": action,
        "logp": old.log_prob(action),
        "dist_params": old.params,
        "value": value + 0.3 * noise(rows),
        "advantage": noise(rows),
        "value_target": value + noise(rows),
    }
    return {"obs": obs, "age": age} | {name: tensor.numpy() for name, tensor in tensors.items()}

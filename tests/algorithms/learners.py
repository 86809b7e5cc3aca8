"""Learners of every kind, started from the same weights on the same made-up batch."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch

from rlkit.algorithms.optimizer import FlatOptimizer
from rlkit.algorithms.ppo.graph_learner import GraphLearner
from rlkit.build import build_learner, build_model
from rlkit.models.flat import FlatParameters
from tests.helpers import make_job
from tests.toys import Sampled


def make_learner(kind, settings=None, spaces=(), device="cpu", capture=None, **sizes):
    job = make_job(partial(Sampled, *spaces), settings, **sizes)
    torch.manual_seed(0)
    model = build_model(job)
    with torch.no_grad():  # away from the start, where biases are 0 and the policy is uniform
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    if job.config.env.normalize_obs:
        shape = job.env.observations.shape
        model.filter.standardize(np.full(shape, 0.2), np.full(shape, 0.08))
    optimizer = FlatOptimizer(FlatParameters(model.to(device)), job.config.optimizer)
    if capture is not None:
        size = job.plan.learning.minibatch_size
        learner = GraphLearner(model, optimizer, job.config.algorithm, size, capture)
    else:
        plan = replace(job.plan, paths=replace(job.plan.paths, learner=kind))
        learner = build_learner(replace(job, plan=plan), model, optimizer)
    return SimpleNamespace(job=job, model=model, optimizer=optimizer, learner=learner)


@torch.no_grad()
def stale_batch(parts, rows, seed=0):
    """Rows from a policy a little unlike the model's, so that the clipping has work to do."""
    env, model, rng = parts.job.env, parts.model, np.random.default_rng(seed)
    env.observation_space.seed(seed)
    obs = np.stack([env.observations.encode(env.observation_space.sample()) for _ in range(rows)])
    obs = obs.astype(env.observations.dtype)
    now, value = model(torch.from_numpy(obs))

    def noise(*shape):
        return torch.from_numpy(rng.standard_normal(shape, np.float32))

    old = model.distribution(now.params + 0.2 * noise(*now.params.shape))
    action = old.sample(torch.from_numpy(old.noise(rng, *old.params.shape)))
    tensors = {
        "action": action,
        "logp": old.log_prob(action),
        "dist_params": old.params,
        "value": value + 0.3 * noise(rows),
        "advantage": noise(rows),
        "value_target": value + noise(rows),
    }
    return {"obs": obs} | {name: tensor.numpy() for name, tensor in tensors.items()}

"""Exploration noise that lasts over steps."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlkit
from tests.helpers import collect, learn, loop_for, make_job, model_of
from tests.toys import Counter, Sampled


class Steered(Counter):
    def __init__(self):
        super().__init__(10)
        self.action_space = spaces.Box(-1, 1, (2,))


def standard_noise(batch):
    mean, log_std = np.split(batch["dist_params"][:, :4], 2, axis=1)
    return (batch["action"] - mean) / np.exp(log_std)


@pytest.mark.parametrize("how", [{}, {"fast_path": False}, {"sampler.overlap": True}], ids=str)
def test_a_draw_is_kept_for_so_many_steps_of_one_episode_and_follows_its_schedule(how):
    options = {"sampler.noise_steps": [[0, 4], [60, 1]]} | how
    with loop_for(Steered, options, B=60, N=3) as loop:
        first = collect(loop)
        noise, age = standard_noise(first), first["age"]
        assert learn(loop, first)["batch/logp_error"] < 1e-4
        later = standard_noise(collect(loop))
    is_new = np.abs(np.diff(noise, axis=0)).max(1) > 1e-4
    assert is_new.tolist() == np.isin(age[1:], [0, 4, 8]).tolist()
    assert np.abs(np.diff(later, axis=0)).max(1).min() > 1e-4


def test_gsde_is_a_linear_function_of_the_features_with_the_deviation_that_it_states():
    with loop_for(Steered, {"model.use_sde": True, "model.fcnet_hiddens": [3]}, B=20) as loop:
        model, rng = model_of(loop), np.random.default_rng(0)
    rows = {"obs": torch.arange(1.0, 7)[:, None] / 4, "age": torch.zeros(6, dtype=torch.int32)}
    with torch.no_grad():
        model.body.noise.log_std.normal_()
        distribution, features = model(rows).distribution, model.body.trunk(rows)[0]
        matrix = torch.randn(3, 2)
        sample = distribution.sample_with(matrix.flatten().expand(6, -1))
        expected = features @ (matrix * model.body.noise.log_std.exp())
        torch.testing.assert_close(sample - distribution.mean, expected)
        samples = torch.stack([distribution.sample(rng) for _ in range(4000)])
        torch.testing.assert_close(samples.std(0), distribution.log_std.exp(), rtol=0.05, atol=0)


@pytest.mark.parametrize(
    ("actions", "algorithm"), [(spaces.Discrete(2), "ppo"), (spaces.Box(-1, 1, (1,)), "td3")]
)
def test_gsde_is_refused_where_there_is_no_gaussian_to_learn(actions, algorithm):
    with pytest.raises(rlkit.ConfigError, match=r"model\.use_sde=true"):
        make_job(
            partial(Sampled, None, actions), {"model.use_sde": True, "algorithm.name": algorithm}
        )

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlkit
from rlkit.envs.spaces import BoxActions
from tests.helpers import iterate, keys, make_job, trainer_for
from tests.toys import Sampled

LOW, HIGH = np.float32([-np.inf, 0, -np.inf, 300]), np.float32([np.inf, np.inf, -5, 500])


@pytest.mark.parametrize("vectorize", ["copies", "native"])
@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (spaces.Discrete(3, start=-1), spaces.Discrete(3, start=-1)),
        (spaces.MultiDiscrete([2, 3], start=[5, -2]), spaces.Box(LOW, HIGH)),
        (spaces.MultiBinary(4), spaces.Box(-0.1, 0.3, (2, 3), np.float64)),
        (spaces.Box(-1, 1, (), np.float64), spaces.Box(-1, 1, ())),
        (spaces.Box(0, 255, (4, 4, 3), np.uint8), spaces.Discrete(2)),
        (spaces.Box(-5, 5, (2,), np.int64), spaces.Discrete(2)),
    ],
    ids=str,
)
def test_spaces_train_and_only_legal_actions_reach_the_env(observations, actions, vectorize):
    settings = {"stop.iterations": 2, "env.vectorize": vectorize, "env.normalize_obs": True}
    result = rlkit.train(partial(Sampled, observations, actions), keys(settings, B=100, epochs=2))
    assert result.metrics["batch/logp_error"] < 1e-4
    for deterministic in (True, False):
        assert result.policy.act(observations.sample(), deterministic=deterministic) in actions


def test_box_actions_are_scaled_where_bounded_and_clipped_per_dimension():
    decoded = BoxActions(spaces.Box(LOW, HIGH)).decode(np.float32([[0] * 4, [-7] * 4, [0.5] * 4]))
    assert decoded.tolist() == [[0, 0, -5, 400], [-7, 0, -7, 300], [0.5, 0.5, -5, 450]]


def test_the_learner_keeps_the_unclipped_sample():
    with trainer_for(partial(Sampled, None, spaces.Box(-1, 1, (1,))), B=200) as trainer:
        assert np.abs(trainer.sampler.collect()["action"]).max() > 1.5


def test_bytes_stay_bytes_until_the_model_scales_them():
    with trainer_for(partial(Sampled, spaces.Box(0, 255, (2, 2), np.uint8)), B=16) as trainer:
        assert trainer.sampler.collect()["obs"].dtype == np.uint8
        iterate(trainer)
    assert trainer.model.filter(torch.full((1, 2, 2), 255, dtype=torch.uint8)).eq(1).all()


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (spaces.Text(5), None, "Text observations"),
        (None, spaces.Text(5), "Text actions"),
    ],
)
def test_an_unsupported_space_is_refused_by_name(observations, actions, message):
    with pytest.raises(rlkit.ConfigError, match=message):
        make_job(partial(Sampled, observations, actions))

"""Observations of awkward types, scales and shapes."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlkit
from tests.helpers import collect, fresh_model, keys, loop_for, make_job
from tests.toys import Counter, stacked_frames

ONCE = {"stop.iterations": 1}


class Named(gym.Env):
    """One step, whose observation is one of two numbers, and names the action that pays."""

    action_space = spaces.Discrete(2)

    def __init__(self, values, dtype, beside_bytes=False):
        self.values, self.beside_bytes = np.array(values, dtype), beside_bytes
        box = spaces.Box(-np.inf, np.inf, (1,), dtype)
        pixels = spaces.Box(0, 255, (3,), np.uint8)
        self.observation_space = spaces.Dict(x=box, y=pixels) if beside_bytes else box

    def observe(self, index):
        value = self.values[index : index + 1]
        return {"x": value, "y": np.ones(3, np.uint8)} if self.beside_bytes else value

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.right = int(self.np_random.integers(2))
        return self.observe(self.right), {}

    def step(self, action):
        return self.observe(0), float(action == self.right), True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ([1.7e9, 1.7e9 + 30], np.float64),
        ([1.7e9, 1.7e9 + 30], np.int64, True),
        ([0, 1e-7], np.float32),
    ],
)
def test_a_feature_is_learned_whatever_its_offset_and_scale(arguments):
    options = {"env.normalize_obs": True, "stop.iterations": 6, "evaluation.every_iterations": 6}
    result, env = rlkit.train(partial(Named, *arguments), keys(options, B=512)), Named(*arguments)
    assert result.metrics["evaluation/return_mean"] == 1
    policy = rlkit.load_policy(result.run_dir)
    assert [policy.act(env.observe(index)) for index in (0, 1)] == [0, 1]


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_finite_number_that_float32_cannot_hold_is_not_called_infinite():
    with pytest.raises(rlkit.TrainingError, match="outside float32's range"):
        rlkit.train(partial(Named, [1e40, 1e40], np.float64), keys(B=8))


def test_stacked_colour_frames_are_convolved_as_channels():
    job = make_job(stacked_frames)
    model, frames = fresh_model(job), torch.rand(5, 2, 8, 8, 3)
    reader = model.body.trunk.encoder.readers[0]
    channels = torch.cat([frames[:, frame].permute(0, 3, 1, 2) for frame in (0, 1)], 1)
    assert torch.equal(reader(frames), reader[0](channels).relu().flatten(1))


class Shows(Counter):
    def __init__(self, value):
        super().__init__(3)
        self.value, self.observation_space = value, spaces.Box(0, 255, (1,), np.uint8)

    def observe(self):
        return np.array([self.value])


@pytest.mark.parametrize("value", [0.7, -1, 256, np.nan])
def test_a_value_that_is_no_byte_is_an_error(value):
    with pytest.raises(rlkit.TrainingError, match=f"holds {value}, which is not a uint8"):
        rlkit.train(partial(Shows, value), keys(ONCE, B=8))


def test_a_byte_may_come_as_a_float():
    with loop_for(partial(Shows, 200.0), B=8) as loop:
        assert (collect(loop)["obs"] == 200).all()

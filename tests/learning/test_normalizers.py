from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlkit
from rlkit.learning.normalizers import RewardScaler, RunningMoments
from tests.helpers import collect, iterate, keys, learn, loop_for, model_of
from tests.toys import Counter, Ledger, Sampled


def test_running_moments_equal_those_of_all_rows():
    rows = np.random.default_rng(0).normal(1000, 3, (700, 40, 50)).astype(np.float32)
    moments = RunningMoments((40, 50))
    for part in np.split(rows, [1, 30]):
        moments.update(part)
    np.testing.assert_allclose(moments.mean, rows.mean(0, np.float64))
    np.testing.assert_allclose(moments.variance, rows.var(0, np.float64))


def test_observations_are_standardised_and_statistics_wait_for_the_update():
    env = partial(Sampled, spaces.Box(999, 1001, (2,)))
    with loop_for(env, {"env.normalize_obs": True}, B=500) as loop:
        assert iterate(loop)["batch/logp_error"] < 1e-4
        batch = collect(loop)
        inputs = model_of(loop).filter(torch.from_numpy(batch["obs"]))
        assert learn(loop, batch)["batch/logp_error"] < 1e-4
    assert abs(inputs.mean()) < 0.2
    assert inputs.std() == pytest.approx(1, abs=0.1)


def test_a_constant_feature_normalises_to_zero():
    with loop_for(partial(Counter, constant=True), {"env.normalize_obs": True}, B=64) as loop:
        iterate(loop)
    assert model_of(loop).filter(torch.ones(1, 1)).item() == 0


@pytest.mark.parametrize("size", [2, 50])
def test_rewards_are_scaled_by_the_deviation_of_the_discounted_return(size):
    ledger, running, returns = Ledger([3, 40, 7]), {}, []
    settings = {"env.normalize_reward": True, "algorithm.gamma": 0.9}
    with loop_for(ledger.make, settings, N=3, B=size, epochs=1) as loop:
        for _ in range(6):
            ledger.steps.clear()
            batch = collect(loop)
            learn(loop, batch)
            for step in ledger.steps:
                returns.append(0.9 * running.get(step[0], 0) + Ledger.reward(*step))
                running[step[0]] = 0 if step in ledger.ends else returns[-1]
            raw = np.array([Ledger.reward(*step) for step in sorted(ledger.steps)])
            np.testing.assert_allclose(batch["reward"], np.minimum(raw / np.std(returns), 10), 1e-5)
    assert loop.sampler.episodes.state_dict()["returns"][0] == 0 + 11 + 22


class Bandit(Counter):
    def __init__(self):
        super().__init__(1)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, 100.0 + action, *rest


@pytest.mark.slow
def test_large_rewards_that_differ_a_little_are_told_apart_with_the_defaults():
    settings = keys({"stop.iterations": 15, "env.normalize_reward": True})
    assert rlkit.train(Bandit, settings).history[-1]["episode/return_mean"] > 100.9


def test_rare_rewards_keep_their_ratio():
    with loop_for(partial(Counter, 500), B=1000, N=1) as loop:
        batch = collect(loop)
    batch["reward"] = np.where(batch["terminated"], np.cumsum(batch["terminated"]), 0.0)
    scaler = RewardScaler(1, 0.99)
    scaler.update(batch)
    assert scaler.scale(batch["reward"])[batch["terminated"]].tolist() == [5, 10]

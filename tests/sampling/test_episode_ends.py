from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode

import rlkit
from tests.helpers import collect, keys, learn, loop_for, model_of
from tests.toys import Counter, batched

LINEAR = {"model.fcnet_hiddens": [], "algorithm.gamma": 0.9, "algorithm.gae_lambda": 1.0}
vectorizations = pytest.mark.parametrize("mode", [None, *AutoresetMode], ids=str)
paths = pytest.mark.parametrize("fast_path", [True, False])


def targets(make, mode, settings, **sizes):
    """The value targets of one batch, from a critic that says twice the observation."""
    env = make if mode is None else batched(make, mode)
    settings = LINEAR | settings | ({"env.vectorize": "native"} if mode else {})
    with loop_for(env, settings, **sizes) as loop:
        torch.nn.init.constant_(model_of(loop).body.value_head.weight, 2.0)
        batch = collect(loop)
        learn(loop, batch)
        return batch["value_target"]


@paths
@vectorizations
@pytest.mark.parametrize(("end", "target"), [("truncated", 10), ("terminated", 1), ("both", 1)])
def test_only_truncation_bootstraps_from_the_final_observation(end, target, mode, fast_path):
    got = targets(partial(Counter, 5, end), mode, {"fast_path": fast_path}, N=1, B=10)
    assert got[[4, 9]] == pytest.approx([target, target])
    assert got[3] == pytest.approx(1 + 0.9 * target)


def test_the_horizon_truncates():
    assert targets(Counter, None, {"env.horizon": 5}, N=1, B=10)[[4, 9]] == pytest.approx([10, 10])


@paths
@vectorizations
def test_a_cut_bootstraps_from_the_next_observation(mode, fast_path):
    got = targets(Counter, mode, {"fast_path": fast_path}, N=1, B=5, F=2)
    assert got == pytest.approx([1 + 0.9 * 4.6, 4.6, 1 + 0.9 * 8.2, 8.2, 10])


def test_a_row_before_a_surplus_step_bootstraps_from_that_steps_observation():
    got = targets(Counter, AutoresetMode.NEXT_STEP, {}, N=2, B=3)
    assert got == pytest.approx([2.8, 1 + 0.9 * 4.6, 4.6])


@pytest.mark.slow
@pytest.mark.parametrize(("end", "value"), [("truncated", 10), ("terminated", 2.6289)])
def test_the_critic_converges_to_the_true_value(end, value):
    """Reward 1 for ever is worth 10. Five rewards, seen from a random step, average 2.6289."""
    settings = LINEAR | {"optimizer.lr": 0.05, "optimizer.schedule": "linear"}
    settings |= {"stop.iterations": 100}
    result = rlkit.train(partial(Counter, 5, end, constant=True), keys(settings, N=2, B=100))
    assert result.policy.value(np.ones(1)) == pytest.approx(value, abs=0.02)

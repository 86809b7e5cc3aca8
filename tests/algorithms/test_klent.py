"""KLENT, and the head that gives it a value for each action."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlkit
from tests.games import TIC_TAC_TOE, HigherWins, league
from tests.helpers import collect, keys, learn, learner_of, loop_for, make_job, model_of
from tests.toys import Counter, Sampled

KLENT = {"algorithm.name": "klent", "algorithm.entropy_coeff": 0.3, "algorithm.kl_weight": 0.2}


class LastIsIllegal(Counter):
    def __init__(self):
        super().__init__(3, "terminated")
        self.action_space = spaces.Discrete(3)

    def action_masks(self):
        return np.array([1, 1, 0])


@pytest.mark.parametrize("fast_path", [False, True])
def test_the_losses_and_the_gradients_by_hand(fast_path):
    """Everywhere p = (1/4, 3/4), V = 2 and A = (1, 0), beside an illegal action that looks best.

    So Q = (2.75, 1.75), and the target is in proportion to exp(2 A) p^0.4. With rewards of 1,
    G = 1 + (0.5 * 2 + 0.5 * G') / 2. Plain SGD at a rate of 1 subtracts the gradient itself.
    """
    options = KLENT | {"algorithm.gamma": 0.5, "algorithm.gae_lambda": 0.5, "fast_path": fast_path}
    options |= {"optimizer.name": "sgd", "optimizer.lr": 1.0, "optimizer.grad_clip": None}
    with loop_for(LastIsIllegal, options, B=3, N=1, epochs=1) as loop:
        body, networks = model_of(loop).body, learner_of(loop).networks
        heads = body.policy_head, body.value_head, networks.modules["advantages"]
        before = [0, math.log(3), 5], [2.0], [1.0, 0, 9]
        for head, bias in zip(heads, before, strict=True):
            head.weight.data[:], head.bias.data[:] = 0, torch.tensor(bias)
        row = learn(loop, batch := collect(loop))
        gradients = [np.subtract(x, h.bias.tolist()) for x, h in zip(before, heads, strict=True)]

    first = 1 / (1 + 3**0.4 / math.e**2)
    errors = np.where(batch["action"] == 0, 2.75, 1.75) - [1.9375, 1.75, 1]
    kl = first * math.log(first / 0.25) + (1 - first) * math.log((1 - first) / 0.75)
    assert (row["loss/policy"], row["loss/value"]) == pytest.approx((kl, (errors**2).mean()), 1e-5)
    of_first = (errors * ((batch["action"] == 0) - 0.25)).mean()
    expected = [0.25 - first, first - 0.25, 0], [errors.mean()], [of_first, -of_first, 0]
    np.testing.assert_allclose(np.hstack(gradients), np.hstack(expected), atol=1e-5)


@pytest.mark.slow
def test_self_play_reaches_the_equilibrium_with_entropy():
    """That is the policy p = softmax(Q / c_h), where Q(a) = P(other < a) - P(other > a)."""
    expected, lead = np.full(5, 0.2), np.sign(np.arange(5)[:, None] - np.arange(5))
    for _ in range(200):
        odds = np.exp(lead @ expected / 0.5)
        expected += 0.2 * (odds / odds.sum() - expected)
    options = KLENT | league(pool_size=0) | {"algorithm.entropy_coeff": 0.5, "stop.iterations": 30}
    options |= {"model.fcnet_hiddens": [], "optimizer.lr": 0.05, "optimizer.schedule": "linear"}
    run = rlkit.train(HigherWins, keys(options, B=128, M=64, N=32, epochs=1))
    policy = rlkit.load_policy(run.checkpoint)
    for seat in ([1, 0, 1], [0, 1, 1]):
        learned = policy.distribution(np.array(seat, np.float32)).params.exp()[0]
        np.testing.assert_allclose(learned, expected, atol=0.06)


@pytest.mark.slow
def test_it_resumes_with_its_action_values_and_its_pool():
    options = keys(KLENT | league(), B=32, M=16, N=4, epochs=1, workers=0)
    rlkit.testing.check_checkpoint_round_trip(TIC_TAC_TOE, options)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("Pendulum-v1", {}, "klent needs Discrete actions"),
        (partial(Sampled, None, spaces.MultiDiscrete([2, 2])), {}, "klent needs Discrete actions"),
        (None, {"model.distribution": "categorical"}, "does not work with algorithm.name=klent"),
        (None, {"model.custom_model": "tests.combinations:Gru"}, "is a whole model, and .*klent"),
        (None, {"algorithm.normalize_advantages": False}, "does not use algorithm.normalize_adv"),
        (None, {"algorithm.kl_weight": 0}, "algorithm.kl_weight"),
    ],
)
def test_the_plan_refuses(env, options, message):
    with pytest.raises(rlkit.ConfigError, match=message):
        make_job(env, KLENT | options)


def test_a_head_with_several_outputs_estimates_no_advantages():
    with loop_for("CartPole-v1", KLENT, B=8, N=1) as loop:
        batch = collect(loop)
        with pytest.raises(rlkit.TrainingError, match="one value for each row"):
            learner_of(loop).algorithm.advantages.estimate(batch, batch["reward"])

import numpy as np
import pytest

from rlkit.learning.returns import explained_variance, gae, standardize, variances


def columns(reward, value, next_value, last):
    floats = {"reward": reward, "value": value, "next_value": next_value}
    return {"last": np.array(last, bool)} | {k: np.array(v, np.float32) for k, v in floats.items()}


def test_gae_by_hand():
    # gamma = lambda = 0.5. The deltas are 1 + 1 - 1 = 1, 2 + 2 - 2 = 2 and 3 + 4 - 4 = 3.
    advantage, target = gae(columns([1, 2, 3], [1, 2, 4], [2, 4, 8], [0, 0, 1]), 0.5, 0.5)
    assert advantage.tolist() == [1 + 2.75 / 4, 2 + 3 / 4, 3]
    assert target.tolist() == [2.6875, 4.75, 7]


def test_a_later_episode_moves_none_of_an_earlier_ones_advantages():
    def advantages(later):
        return gae(columns([1, 1, later, later], [1] * 4, [1, 5, 1, 0], [0, 1, 0, 1]), 0.9, 0.9)[0]

    assert advantages(0)[:2].tolist() == advantages(100)[:2].tolist()
    assert advantages(0)[1] == pytest.approx(4.5)


@pytest.mark.parametrize("gae_lambda", [0, 0.7, 1])
def test_gae_is_the_weighted_mean_of_n_step_returns(gae_lambda):
    rng, length, gamma = np.random.default_rng(0), 12, 0.9
    reward, value = rng.normal(size=length), rng.normal(size=length + 1)
    _, target = gae(columns(reward, value[:-1], value[1:], [0] * 11 + [1]), gamma, gae_lambda)
    for t in range(length):
        n_step = [
            sum(gamma**k * reward[t + k] for k in range(n)) + gamma**n * value[t + n]
            for n in range(1, length - t + 1)
        ]
        weights = [(1 - gae_lambda) * gae_lambda**k for k in range(len(n_step) - 1)]
        assert target[t] == pytest.approx(np.dot([*weights, 1 - sum(weights)], n_step), abs=1e-5)


def test_standardize():
    assert standardize(np.array([1.0, 3, 5])) == pytest.approx([-1, 0, 1])
    assert standardize(np.array([2.0, 2])).tolist() == [0, 0]
    assert standardize(np.array([7.0])).tolist() == [7]


def test_explained_variance():
    assert explained_variance(*variances(np.array([0.5, 1.5]), np.array([0.0, 2]))) == 0.75
    assert explained_variance(*variances(np.array([0.5, 1.5]), np.array([1.0, 1]))) is None

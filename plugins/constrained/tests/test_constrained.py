import numpy as np
import pytest

import rlkit

QUIET = {"quiet": True, "tracking.enabled": False, "device": "cpu"}
LIMIT = 8


def train(tmp_path, settings):
    return rlkit.train(None, QUIET | settings, experiment="rough_road", run_dir=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_cost_ends_at_the_limit_where_plain_ppo_doubles_it(seed, tmp_path):
    held = train(tmp_path / "held", {"seed": seed, "strict": True}).metrics
    free = train(tmp_path / "free", {"seed": seed, "callbacks": [], "stop.iterations": 20}).metrics
    assert held["episode/cost"] == pytest.approx(LIMIT, rel=0.1)
    assert free["episode/cost"] > 2 * LIMIT
    # At this cost one steady speed earns 50 * sqrt(cost / 25). To beat that is to read the road.
    assert held["episode/return_mean"] > 1.05 * 50 * np.sqrt(held["episode/cost"] / 25)


def test_a_limit_that_is_never_reached_leaves_the_multiplier_at_zero(tmp_path):
    history = train(
        tmp_path, {"callback_config.lagrangian.limit": 99, "stop.iterations": 3}
    ).history
    assert [row["lagrangian/multiplier"] for row in history] == [0, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "check", [rlkit.testing.check_checkpoint_round_trip, rlkit.testing.check_capturable]
)
def test_it_resumes_and_can_be_captured(check):
    settings = {"algorithm.sgd_minibatch_size": 300, "callback_config.lagrangian.limit": 2}
    check(None, settings, experiment="rough_road")


def test_without_the_info_key_it_says_so(tmp_path):
    with pytest.raises(rlkit.ConfigError, match=r"needs env.info_keys=\[cost\]"):
        train(tmp_path, {"env.info_keys": []})

import gymnasium as gym
import numpy as np
import pytest

import rlkit

QUIET = {"quiet": True, "tracking.enabled": False, "device": "cpu"}


class Room(gym.Env):
    """Stays in one corner, but for a rare glimpse of another. It pays nothing."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (2,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        place = self.np_random.normal(5 * (self.np_random.random() < 0.01), 0.1, 2)
        return place, 0.0, False, False, {}


class Keep:
    def __init__(self, batches):
        self.batches = batches

    @rlkit.hookimpl
    def postprocess_batch(self, batch):
        self.batches.append({name: batch[name].copy() for name in ("next_obs", "reward")})


def test_rare_places_earn_more_and_the_policy_is_still_trained_natively(tmp_path):
    batches = []
    settings = {
        "callbacks": ["curiosity", f"{__name__}:Keep"],
        "callback_config": {"curiosity": {"scale": 2}, "Keep": {"batches": batches}},
        "stop.iterations": 2,
    }
    result = rlkit.train(Room, QUIET | settings, run_dir=tmp_path)
    rare, reward = batches[-1]["next_obs"][:, 0] > 2, batches[-1]["reward"]
    assert reward[rare].min() > 10 * np.median(reward[~rare])
    assert reward.mean() == pytest.approx(2, rel=1e-3)
    assert result.plan["paths"]["learner"] == "native"


def test_what_the_predictor_learned_survives_a_resume(tmp_path):
    settings = QUIET | {"stop.iterations": 5}
    rlkit.train(None, settings, experiment="mountaincar_curiosity", run_dir=tmp_path)
    history = rlkit.train(None, {"resume": tmp_path, "stop.iterations": 6}).history
    errors = [row["curiosity/prediction_error"] for row in history]
    assert errors[5] < errors[0] / 5


def test_installing_it_changes_no_run(tmp_path):
    result = rlkit.train(Room, QUIET | {"stop.iterations": 1}, run_dir=tmp_path)
    assert not [name for name in result.metrics if "curiosity" in name]


def test_bad_settings_are_refused(tmp_path):
    settings = {"callbacks": ["curiosity"], "callback_config.curiosity.lr": 0}
    with pytest.raises(rlkit.ConfigError, match="lr must be above 0"):
        rlkit.train(Room, QUIET | settings, run_dir=tmp_path)

import gymnasium as gym
import numpy as np
import pytest

import rlkit

QUIET = {"quiet": True, "tracking.enabled": False, "device": "cpu", "model": "resnet"}
SMALL = {"channels": [4, 4], "blocks": 1, "features": 16}


class WhichSide(gym.Env):
    """One step: say whether the bright pixel is on the left or on the right."""

    observation_space = gym.spaces.Box(0, 255, (7, 10, 3), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.image = np.zeros((7, 10, 3), np.uint8)
        self.side = self.np_random.integers(2)
        self.image[self.np_random.integers(7), 9 * self.side] = 255
        return self.image, {}

    def step(self, action):
        return self.image, float(action == self.side), True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize("lstm", [False, True])
def test_it_learns_from_pixels_alone_and_under_an_lstm(lstm, tmp_path):
    settings = {
        "model.custom_model_config": SMALL,
        "model.use_lstm": lstm,
        "optimizer.lr": 3e-3,
        "algorithm.train_batch_size": 320,
        "stop": {"episode_return_mean": 0.95, "iterations": 40},
    }
    result = rlkit.train(WhichSide, QUIET | settings, run_dir=tmp_path)
    assert result.stop_reason == "stop.episode_return_mean"


def test_its_experiment_runs(tmp_path):
    pytest.importorskip("minatar")
    settings = QUIET | {"stop.iterations": 1, "strict": True}
    result = rlkit.train(None, settings, experiment="minatar_breakout_resnet", run_dir=tmp_path)
    assert result.metrics["batch/logp_error"] < 1e-4


def test_an_env_without_an_image_is_refused(tmp_path):
    with pytest.raises(rlkit.ConfigError, match="needs one image"):
        rlkit.train("CartPole-v1", QUIET, run_dir=tmp_path)

"""Wrappers, from the config and inside an env."""

import gymnasium as gym
import numpy as np
import pytest

import rlkit
from rlkit.config.parse import parse_config
from rlkit.job import prepare_job
from tests.helpers import collect, loop_for, make_job
from tests.toys import Sampled, batched

NATIVE = {"env.vectorize": "native"}


def test_a_wrapper_whose_statistics_would_be_lost_is_refused():
    with pytest.raises(rlkit.ConfigError, match=r"NormalizeObservation.*env\.normalize_obs"):
        prepare_job(parse_config({"env.wrappers": ["NormalizeObservation"]}))


def notices(env, settings=None):
    return "\n".join(map(str, make_job(env, settings).plan.notices))


def test_statistics_in_a_wrapper_are_refused_or_get_a_notice():
    own = lambda: gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))  # noqa: E731
    for arguments in ((own,), (batched(own), NATIVE)):
        with pytest.raises(rlkit.ConfigError, match=r"env\.normalize_obs"):
            notices(*arguments)
    assert "scaled rewards" in notices("CartPole-v1", {"env.wrappers": ["NormalizeReward"]})


def screen():
    return Sampled(gym.spaces.Box(0, 255, (20, 30, 3), np.uint8), gym.spaces.Box(-1, 1, (2,)))


@pytest.mark.parametrize(
    ("wrapper", "space", "expected"),
    [
        ({"id": "ResizeObservation", "shape": [8, 9]}, "observation", "(8, 9, 3), uint8"),
        ({"id": "ReshapeObservation", "shape": [60, 30]}, "observation", "(60, 30), uint8"),
        ({"id": "DiscretizeAction", "bins": [2, 3]}, "action", "Discrete(6)"),
        ({"id": "RescaleAction", "min_action": [0, 1], "max_action": 5}, "action", "[0. 1.], 5.0"),
        ({"id": "DtypeObservation", "dtype": "float32"}, "observation", "float32"),
    ],
)
def test_a_wrapper_gets_the_tuples_and_arrays_that_yaml_lacks(wrapper, space, expected):
    if wrapper["id"] == "ResizeObservation":
        pytest.importorskip("cv2")
    env = make_job(screen, {"env.wrappers": [wrapper]}).source.make_copy()
    assert expected in str(getattr(env, f"{space}_space"))
    env.reset(seed=0)
    assert env.step(env.action_space.sample())[0] in env.observation_space


def test_vector_wrappers_apply_to_a_batched_env():
    wrappers = [{"id": "ClipReward", "max_reward": 0.25}]
    with loop_for("CartPole-v1", {"env.vectorize": "native", "env.wrappers": wrappers}) as t:
        assert set(collect(t)["reward"]) == {0.25}


class StartsAnywhere(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(9), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return (options or {}).get("start", 0), {}

    def step(self, action):
        return 0, 0.0, True, False, {}


class StartsAtSeven(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed, options={"start": 7})


def test_a_wrappers_reset_options_reach_an_env_class():
    job = make_job(StartsAnywhere, {"env.wrappers": [f"{__name__}:StartsAtSeven"]})
    assert job.source.make_copy().reset(seed=0)[0] == 7

"""What is said to an env has its effect, or gets a message."""

from pathlib import Path

import gymnasium as gym
import pytest
import yaml

import rlkit
from tests.envs.for_workers import Placed
from tests.helpers import keys, make_job
from tests.toys import Counter

ONCE = {"stop.iterations": 1}
NATIVE = {"env.vectorize": "native"}


def test_each_copy_gets_options_of_its_own():
    def make(rules):
        return Counter(rules.pop("length", 99))

    settings = keys(ONCE | {"env.kwargs": {"rules": {"length": 3}}}, B=60, N=4)
    with rlkit.Trainer(make, settings, run_dir="run") as trainer:
        assert trainer.call("length") == [3] * 4
    saved = yaml.safe_load(Path("run/config.yaml").read_text())
    assert saved["env"]["kwargs"] == {"rules": {"length": 3}}


def test_the_horizon_replaces_a_limit_inside_a_function():
    settings = keys(ONCE | {"env.horizon": 300}, B=600, N=1)
    result = rlkit.train(lambda: gym.make("MountainCar-v0"), settings)
    assert result.history[0]["episode/length_mean"] == 300


@pytest.mark.slow
def test_an_rllib_env_learns_its_place():
    with rlkit.Trainer(Placed, keys(B=8, N=2, workers=2)) as trainer:
        assert trainer.call("place") == [(1, 0, 2), (1, 1, 2), (2, 0, 2), (2, 1, 2)]
    with rlkit.Trainer(Placed, keys(B=8, N=2)) as trainer:
        assert trainer.call("place") == [(0, 0, 0), (0, 1, 0)]


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        ("mpe2:mpe/simple_spread-v4", {"max_cycle": 3}, "env.kwargs.max_cycle"),
        ("envpool", {"task": "CartPole-v1", "stak": 3}, "env.kwargs.stak"),
        ("envpool", {"task": "CartPole-v1", "batch_size": 3}, "env.kwargs.batch_size"),
        ("ALE/Nothing-v5", {}, "Write env.id=ale_py:ALE/Nothing-v5"),
    ],
)
def test_advice_in_place_of_raw_errors(env, kwargs, message):
    pytest.importorskip("envpool" if env == "envpool" else "mpe2")
    with pytest.raises(rlkit.ConfigError, match=message):
        make_job(env, {"env.kwargs": kwargs} | (NATIVE if env == "envpool" else {}))

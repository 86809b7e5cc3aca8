from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import rlkit
from tests.helpers import iterate, make_job, trainer_for
from tests.toys import Counter, batched

gym.register("TestCounter-v0", "tests.toys:Counter", max_episode_steps=4)


class Faulty(Counter):
    def __init__(self, observation=None, reward=1.0, length=None):
        super().__init__(length, "truncated")
        self.faults = observation, reward

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if self.t == 3:
            observation = observation if self.faults[0] is None else np.array(self.faults[0])
            reward = self.faults[1]
        return observation, reward, *rest


class Reusing(Counter):
    """Writes every observation into the same float64 array."""

    def observe(self):
        self.array = getattr(self, "array", np.zeros(1))
        self.array[0] = self.t
        return self.array


@pytest.mark.parametrize(
    ("env", "settings", "length"),
    [
        ("TestCounter-v0", {}, 4),
        (f"{__name__}:TestCounter-v0", {"env.kwargs": {"length": 2}}, 2),
        ("TestCounter-v0", {"env.horizon": 6}, 6),
        ("TestCounter-v0", {"env.horizon": 6, "env.vectorize": "native"}, 6),
        ("tests.toys:Counter", {"env.kwargs": {"length": 3}}, 3),
        (lambda: gym.make("TestCounter-v0"), {}, 4),
    ],
)
def test_ways_to_name_an_env(env, settings, length):
    with trainer_for(env, settings, N=1, B=24) as trainer:
        assert iterate(trainer)["episode/length_mean"] == length


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("Cartpole-v1", {}, r"env\.id=Cartpole-v1: .*Did you mean CartPole-v1\?"),
        ("LunarLander-v2", {}, r"Did you mean LunarLander-v3\?"),
        ("no_such_module:Env", {}, "there is no module 'no_such_module'"),
        ("envs/maze.py:Maze", {}, r"write envs\.maze"),
        ("tests.toys:Countr", {}, r"Did you mean Counter\?"),
        ("Pendulum-v1", {"env.kwargs": {"gg": 1}}, r"env\.kwargs\.gg: .*Did you mean g\?"),
        (Counter, {"env.kwargs": {"lenght": 1}}, r"Did you mean length\?"),
        (lambda: 3, {}, "made a int"),
        (batched(Counter), {"env.vectorize": "native", "env.horizon": 5}, "vectorize=copies"),
    ],
)
def test_mistakes_in_naming_an_env(env, settings, message):
    with pytest.raises(rlkit.ConfigError, match=message):
        make_job(env, settings)


def test_an_import_error_inside_the_users_module_is_not_hidden(tmp_path, monkeypatch):
    (tmp_path / "needy.py").write_text("import no_such_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ModuleNotFoundError, match="no_such_dependency"):
        make_job("needy:Env")


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ({"observation": [np.inf]}, "copy 0 gave inf in its observation, with 2 of its steps"),
        ({"observation": [np.nan], "length": 3}, "copy 0 gave nan in its observation"),
        ({"reward": np.nan}, "copy 0 gave nan in its reward"),
        ({"observation": 3.0}, r"copy 0, an observation has shape \(\), but the space has \(1,\)"),
    ],
)
def test_bad_values_stop_the_run_before_they_reach_the_statistics(faults, message):
    with trainer_for(partial(Faulty, **faults), {"env.normalize_obs": True}, N=2) as trainer:
        with pytest.raises(rlkit.TrainingError, match=message):
            iterate(trainer)
        assert trainer.obs_moments.count == 0


def test_an_env_may_reuse_its_observation_array():
    with trainer_for(partial(Reusing, 3, "truncated"), N=1, B=6) as trainer:
        batch = trainer.sampler.collect()
    assert batch["obs"][:, 0].tolist() == [0, 1, 2, 0, 1, 2]
    assert batch.loose_ends()[1][:, 0].tolist() == [3, 3]


@pytest.mark.parametrize("vectorize", ["copies", "native"])
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_copies_and_seeds_all_get_different_streams(env, vectorize):
    starts = set()
    for seed in (0, 1):
        with trainer_for(env, {"env.vectorize": vectorize}, seed=seed, N=4, B=4) as trainer:
            starts |= set(map(bytes, trainer.sampler.collect()["obs"]))
    assert len(starts) == 8

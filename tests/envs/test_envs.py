from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import rlkit
from tests.envs.for_workers import Faulty
from tests.helpers import collect, iterate, keys, learner_of, loop_for, make_job
from tests.toys import Counter, batched

gym.register("TestCounter-v0", "tests.toys:Counter", max_episode_steps=4)
gym.register("TestPassingOn-v0", lambda **kwargs: Counter(**kwargs))


class ForRllib(Counter):
    def __init__(self, config=None):
        super().__init__(config.get("length", 2))


class OldStyle:
    """No base class, no seed in reset, and four values from step."""

    observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2)

    def __init__(self, time_limit=False):
        self.time_limit = time_limit

    def seed(self, seed):
        self.offset = seed % 1000 / 1000

    def reset(self):
        self.t = 0
        return [self.offset]

    def step(self, action):
        self.t += 1
        return [self.t], np.ones(1), self.t == 3, {"TimeLimit.truncated": self.time_limit}


def after_three(env):
    return gym.wrappers.TimeLimit(env, 3)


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
        (Counter, {"env.wrappers": [{"id": "TimeLimit", "max_episode_steps": 2}]}, 2),
        (Counter, {"env.wrappers": ["Autoreset", f"{__name__}:after_three"]}, 3),
        (ForRllib, {}, 2),
        (ForRllib, {"env.kwargs": {"length": 6}}, 6),
        (OldStyle, {}, 3),
    ],
)
def test_ways_to_name_an_env(env, settings, length):
    with rlkit.Trainer(env, keys(settings, N=1, B=24)) as trainer:
        assert trainer.step()["episode/length_mean"] == length


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("Cartpole-v1", {}, r"env\.id=Cartpole-v1: .*Did you mean CartPole-v1\?"),
        ("LunarLander-v2", {}, r"Did you mean LunarLander-v3\?"),
        ("no_such_module:Env", {}, "there is no module 'no_such_module'"),
        ("envs/maze.py:Maze", {}, r"write envs\.maze"),
        ("tests.toys:Countr", {}, r"Did you mean Counter\?"),
        ("Pendulum-v1", {"env.kwargs": {"gg": 1}}, r"env\.kwargs\.gg: .*Did you mean g\?"),
        ("TestPassingOn-v0", {"env.kwargs": {"size": 1}}, r"env\.kwargs\.size: .*no such option"),
        (Counter, {"env.kwargs": {"lenght": 1}}, r"Did you mean length\?"),
        (Counter, {"env.wrappers": ["TimeLimt"]}, r"wrappers\[0\]=TimeLimt: .*mean TimeLimit\?"),
        (Counter, {"env.wrappers": ["TimeLimit"]}, "missing .*max_episode_steps"),
        (
            Counter,
            {"env.wrappers": [{"id": "ReshapeObservation", "shape": [2, 2]}]},
            r"wrappers\[0\]=ReshapeObservation: .+",
        ),
        (
            Counter,
            {"env.wrappers": [{"id": "TransformReward", "func": "math:tanh"}]},
            r"wrappers\[0\]\.func=math:tanh: .*takes a function",
        ),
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("faults", "message"),
    [
        (
            {"observation": [np.inf]},
            r"copy 0, .* holds inf, in observation\[0\]. It had finished 2",
        ),
        ({"observation": [np.nan], "length": 3}, "copy 0, the observation holds nan"),
        ({"reward": np.nan}, "copy 0, the reward is nan"),
        ({"reward": [1, 2]}, r"copy 0, the reward \[1, 2\] is not a number"),
        ({"observation": 3.0}, r"copy 0, the observation has shape \(\), but the space has \(1,\)"),
    ],
)
@pytest.mark.parametrize("workers", [0, 1])
def test_bad_values_stop_the_run_before_they_reach_the_statistics(faults, message, workers):
    settings = {"env.normalize_obs": True}
    with loop_for(partial(Faulty, **faults), settings, N=2, workers=workers) as loop:
        with pytest.raises(rlkit.TrainingError, match=message):
            iterate(loop)
        assert learner_of(loop).obs_moments.count == 0


def test_an_env_may_reuse_its_observation_array():
    with loop_for(partial(Reusing, 3, "truncated"), N=1, B=6) as loop:
        batch = collect(loop)
    assert batch["obs"][:, 0].tolist() == [0, 1, 2, 0, 1, 2]
    assert batch.bootstrap_rows()[1][:, 0].tolist() == [3, 3]


@pytest.mark.parametrize("vectorize", ["copies", "native"])
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_copies_and_seeds_all_get_different_streams(env, vectorize):
    starts = set()
    for seed in (0, 1):
        with loop_for(env, {"env.vectorize": vectorize}, seed=seed, N=4, B=4) as loop:
            starts |= set(map(bytes, collect(loop)["obs"]))
    assert len(starts) == 8


@pytest.mark.parametrize("time_limit", [False, True])
def test_an_old_env_is_seeded_and_its_time_limit_is_a_truncation(time_limit):
    with loop_for(partial(OldStyle, time_limit), N=2, B=6) as loop:
        batch = collect(loop)
    assert batch["truncated"].tolist() == [False, False, time_limit] * 2
    assert batch["terminated"].tolist() == [False, False, not time_limit] * 2
    assert batch["obs"][0] != batch["obs"][3]


def test_an_env_gets_lists_as_the_types_that_it_declares():
    got = []

    def make(a: tuple[list, ...] | None, b: "np.ndarray", c: list[tuple], d: tuple | list, e):
        got[:] = map(type, (a, b, c, d, e))
        return Counter()

    make_job(make, {"env.kwargs": {name: [[1, 2]] for name in "abcde"}})
    assert got == [tuple, np.ndarray, list, list, list]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "experiment"),
    [
        ("mujoco", "halfcheetah"),
        ("Box2D", "lunar_lander"),
        ("ale_py", "atari_pong"),
        ("envpool", "envpool_acrobot"),
        ("minatar", "minatar_breakout"),
        ("popgym", "popgym_repeat_previous"),
    ],
)
def test_each_extras_experiment_runs_and_repeats(package, experiment):
    pytest.importorskip(package)
    small = keys({"stop.iterations": 2}, N=3, B=100, M=40, epochs=1)
    (first_row, first), (_, second) = (
        rlkit.train(None, small, experiment=experiment).history for _ in range(2)
    )
    assert (first["batch/realized"], first["timesteps_total"]) == (100, 200)
    assert first_row["batch/logp_error"] < 1e-4
    assert first["loss/value"] == second["loss/value"]


@pytest.mark.parametrize("base", [Counter, OldStyle])
def test_a_users_class_keeps_its_rendering_and_is_seeded_for_its_wrappers(base):
    class Drawn(base):
        def render(self):
            return "a picture"

    first, second = (make_job(Drawn).source.make_copy() for _ in range(2))
    for env in (first, second):
        env.reset(seed=1)
    assert first.render() == "a picture"
    assert first.np_random.random() == second.np_random.random()


def test_a_package_that_registers_its_envs_by_an_entry_point_is_found():
    assert make_job("minatar:MinAtar/Breakout-v1").env.action_space.n == 3
    with pytest.raises(rlkit.ConfigError, match=r"importing minatar registered no such env\. Did"):
        make_job("minatar:MinAtar/Brekout-v1")

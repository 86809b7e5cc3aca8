"""What an env says, and what is said to it, has its effect or gets a message."""

import sys
from functools import partial
from inspect import signature
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

import rlkit
from tests.envs.for_workers import TAXI, Placed, Policed
from tests.helpers import collect, keys, loop_for, make_job
from tests.toys import Counter, batched

ONCE = {"stop.iterations": 1}
NATIVE = {"env.vectorize": "native"}


def notices(env, settings=None):
    return "\n".join(map(str, make_job(env, settings).plan.notices))


def test_each_copy_gets_options_of_its_own():
    def make(rules):
        return Counter(rules.pop("length", 99))

    settings = keys(ONCE | {"env.kwargs": {"rules": {"length": 3}}}, B=60, N=4)
    with rlkit.Trainer(make, settings, run_dir="run") as trainer:
        assert trainer.call("length") == [3] * 4
    saved = yaml.safe_load(Path("run/config.yaml").read_text())
    assert saved["env"]["kwargs"] == {"rules": {"length": 3}}


class Shows(Counter):
    def __init__(self, value):
        super().__init__(3)
        self.value, self.observation_space = value, spaces.Box(0, 255, (1,), np.uint8)

    def observe(self):
        return np.array([self.value])


@pytest.mark.parametrize("value", [0.7, -1, 256, np.nan])
def test_a_value_that_is_no_byte_is_an_error(value):
    with pytest.raises(rlkit.TrainingError, match=f"holds {value}, which is not a uint8"):
        rlkit.train(partial(Shows, value), keys(ONCE, B=8))


def test_a_byte_may_come_as_a_float():
    with loop_for(partial(Shows, 200.0), B=8) as loop:
        assert (collect(loop)["obs"] == 200).all()


def test_statistics_in_a_wrapper_are_refused_or_get_a_notice():
    own = lambda: gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))  # noqa: E731
    for arguments in ((own,), (batched(own), NATIVE)):
        with pytest.raises(rlkit.ConfigError, match=r"env\.normalize_obs"):
            notices(*arguments)
    assert "scaled rewards" in notices("CartPole-v1", {"env.wrappers": ["NormalizeReward"]})


def test_the_horizon_replaces_a_limit_inside_a_function():
    settings = keys(ONCE | {"env.horizon": 300}, B=600, N=1)
    result = rlkit.train(lambda: gym.make("MountainCar-v0"), settings)
    assert result.history[0]["episode/length_mean"] == 300


class OnlyOne(Counter):
    illegal = 0

    def action_masks(self):
        return [0, 1]

    def step(self, action):
        self.illegal += action != 1
        return super().step(action)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Policed, {}),
        (Policed, {"sampler.num_workers": 1}),
        *((batched(Policed, mode), NATIVE) for mode in AutoresetMode),
        (batched(OnlyOne), NATIVE),
    ],
)
@pytest.mark.parametrize("detect", [True, False])
def test_masks_in_infos_and_in_a_vector_envs_copies(env, settings, detect):
    with rlkit.Trainer(env, keys(settings | {"env.detect_masks": detect}, B=200, N=2)) as trainer:
        trainer.step()
        assert (sum(trainer.call("illegal")) == 0) == detect


def test_a_mask_is_found_though_the_envs_class_never_mentions_one():
    def make():
        env = Counter()
        env.reset = lambda **options: (Counter.reset(env)[0], {"action_mask": [0, 1]})
        return env

    with loop_for(make, B=8, N=8) as loop:
        assert collect(loop)["action"].tolist() == [1] * 8


def test_a_run_from_before_masks_were_detected_goes_on_without_them():
    rlkit.train(TAXI, keys(ONCE | {"env.detect_masks": False}, B=50), run_dir="run")
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("  detect_masks: false\n", ""))
    assert rlkit.train(overrides={"resume": "run", "stop.iterations": 2}).policy.act(0) in range(6)


def test_a_masked_dqns_value_is_that_of_a_legal_action():
    policy = rlkit.train(OnlyOne, keys(ONCE | {"algorithm.name": "dqn"})).policy
    q = policy.distribution(np.ones(1), action_mask=[1, 1]).params[0]
    assert policy.value(np.ones(1), action_mask=[0, 1]) == pytest.approx(q[1].item())
    assert policy.value(np.ones(1), action_mask=[1, 0]) == pytest.approx(q[0].item())
    with pytest.raises(ValueError, match="pass action_mask"):
        policy.value(np.ones(1))


def test_atari():
    pytest.importorskip("ale_py")
    game = "ale_py:ALE/SpaceInvaders-v5"
    assert "not the env's score" in notices(game, NATIVE)
    assert "whole games" in notices(game, NATIVE | {"env.kwargs": {"episodic_life": True}})
    with pytest.raises(rlkit.ConfigError, match="batch_size makes the pool"):
        make_job(game, NATIVE | {"env.kwargs": {"batch_size": 2}})

    kwargs = {"autoreset_mode": "SameStep", "max_num_frames_per_episode": 1000}
    settings = NATIVE | {"env.kwargs": kwargs | {"reward_clipping": False}}
    assert not notices(game, settings)
    episodes = []

    def on_episode_end(episode):
        episodes.append(episode.total_reward)

    with loop_for(game, settings | {"callbacks": [on_episode_end]}, B=300, N=1) as loop:
        collect(loop)
    assert episodes[0] >= 5
    assert episodes[0] % 5 == 0  # as all of its scores are


def test_ataris_preprocessing_wrapper_has_what_it_needs():
    pytest.importorskip("ale_py")
    settings = {"env.kwargs": {"frameskip": 1}, "env.wrappers": ["AtariPreprocessing"]}
    assert make_job("ale_py:ALE/Pong-v5", settings).env.observation_space.shape == (84, 84)


@pytest.mark.skipif("dtype" not in signature(spaces.Discrete).parameters, reason="old Gymnasium")
def test_actions_have_their_spaces_type():
    class Narrow(Counter):
        def __init__(self):
            super().__init__()
            self.action_space = spaces.Discrete(3, dtype=np.int32)

        def step(self, action):
            assert self.action_space.contains(action)
            return super().step(action)

    policy = rlkit.train(Narrow, keys(ONCE, B=8)).policy
    assert policy.act(np.ones(1)).dtype == np.int32


def test_an_env_that_exits_quietly_fails_the_run():
    class Leaves(Counter):
        def step(self, action):
            return sys.exit(0) if self.t == 10 else super().step(action)

    with pytest.raises(rlkit.TrainingError, match=r"sys.exit\(\) was called at .*ignored.py"):
        rlkit.train(Leaves, keys({"stop.iterations": 5}, B=8, N=1), run_dir="run")
    assert Path("run/checkpoints/iteration_000001.pt").exists()
    assert "FAILED" in Path("run/run.json").read_text()


@pytest.mark.parametrize("native", [False, True])
def test_an_env_that_cannot_close_fails_nothing(native, capsys):
    class Stuck(Counter):
        def close(self):
            raise OSError(f"stuck {native}")

    settings = ONCE | {"evaluation.every_iterations": 1} | (NATIVE if native else {})
    make = partial(Stuck, 3)
    rlkit.train(batched(make) if native else make, keys(settings, B=8), run_dir="run")
    assert "FINISHED" in Path("run/run.json").read_text()
    assert capsys.readouterr().err.count("close() raised") == 1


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

import itertools
import json
import random
import re
import shutil
import sys
from ctypes.util import find_library
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import rlkit
from rlkit.checkpoints.format import read_checkpoint
from rlkit.seeding import Stream, derive_seed
from tests.helpers import cli, keys, loop_for, trainer_for
from tests.toys import Counter, Levelled, batched

SMALL = keys(B=8, N=2, epochs=1)


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize(("episodes", "mean"), [(10, 50.5), (3, 34), (1, 1)])
def test_short_episodes_are_not_favoured(episodes, mean, native):
    lengths = []
    make = lambda: Counter(lengths.pop() if lengths else 5)  # noqa: E731
    settings = {"evaluation": {"episodes": episodes, "num_envs": 2}}
    settings |= {"env.vectorize": "native"} if native else {}
    with loop_for(batched(make) if native else make, settings) as loop:
        lengths += [100, 1]
        played = loop.evaluator.play().episodes
    assert (len(played), np.mean([episode.length for episode in played])) == (episodes, mean)


class Careless(Counter):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, random.random() + np.random.rand() + torch.rand(()).item(), *rest


@pytest.mark.slow
@pytest.mark.parametrize("lstm", [False, True])
def test_evaluating_does_not_change_training(lstm):
    common = {
        "stop.iterations": 5,
        "env.normalize_obs": True,
        "env.horizon": 9,
        "model.use_lstm": lstm,
    }
    periodic = {"evaluation": {"every_iterations": 2, "deterministic": False}}
    plain, evaluated = (rlkit.train(Careless, keys(common | x, B=60)) for x in ({}, periodic))
    for name in ("model", "obs_moments", "episodes"):
        states = [
            read_checkpoint(result.checkpoint)["policies"]["default"][name]
            for result in (plain, evaluated)
        ]
        torch.testing.assert_close(*states, rtol=0, atol=0)
    counts = [row.get("evaluation/episodes") for row in evaluated.history]
    assert counts == [None, 10, None, 10, 10]


def test_an_endless_evaluation_is_an_error():
    with (
        loop_for(Counter, {"evaluation.max_steps": 50}) as loop,
        pytest.raises(rlkit.TrainingError, match=r"max_steps=50.*env\.horizon"),
    ):
        loop.evaluator.play()


@pytest.mark.slow
def test_the_command_plays_what_the_loaded_policy_plays_and_films_it():
    imageio = pytest.importorskip("imageio.v2")
    model = {"model.use_lstm": True, "model.lstm_use_prev_reward": True, "env.normalize_obs": True}
    rlkit.train(
        "Pendulum-v1", keys(model | {"stop.iterations": 2, "env.horizon": 15}, B=200), run_dir="run"
    )
    asked = "command=evaluate", "checkpoint=run", "evaluation.episodes=3", "hydra.run.dir=out"
    cli(*asked, "evaluation.video=film.mp4", env={"SDL_VIDEODRIVER": "dummy"})
    policy, env, returns = rlkit.load_policy("run"), gym.make("Pendulum-v1"), []
    for lane in range(3):
        policy.reset()
        observation, rewards = env.reset(seed=derive_seed(0, Stream.EVALUATION, lane))[0], [None]
        for _ in range(15):
            observation, reward, *_ = env.step(policy.act(observation, reward=rewards[-1]))
            rewards.append(reward)
        returns.append(sum(rewards[1:]))
    assert json.loads(Path("out/evaluation.json").read_text())["returns"] == pytest.approx(
        returns, 1e-4
    )
    with imageio.get_reader("film.mp4") as film:
        assert film.count_frames() == 15
    assert "was trained for" in cli(*asked, "env.id=Acrobot-v1", expect=2).stderr


class PaidByTheThread(Counter):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, torch.get_num_threads(), *rest


@pytest.mark.slow
def test_the_command_plays_on_the_threads_that_it_is_given():
    settings = SMALL | {"stop.iterations": 1, "env.horizon": 5, "fast_path": False}
    rlkit.train(PaidByTheThread, settings, run_dir="run")
    asked = "command=evaluate", "checkpoint=run", "strict=true", "num_threads=3"
    assert "return 15 +/- 0" in cli(*asked).stdout


@pytest.mark.slow
def test_a_lone_checkpoint_imports_nothing_on_its_own_word(monkeypatch):
    from tests.models.test_whole_models import Forgetful

    name = "tests.models.test_whole_models:Forgetful"
    settings = keys({"model.custom_model": name, "stop.iterations": 1, "env.horizon": 5}, B=40)
    result = rlkit.train("tests.toys:Counter", settings)
    shutil.copy(result.checkpoint, "lone.pt")
    monkeypatch.delitem(sys.modules, Forgetful.__module__)
    with pytest.raises(rlkit.ConfigError, match=r"model\.custom_model=.*trust_code"):
        rlkit.load_policy("lone.pt")
    for policy in (
        rlkit.load_policy("lone.pt", model=Forgetful),
        rlkit.load_policy(result.checkpoint),
    ):
        assert policy.value([2]) == result.policy.value([2])
    asked = "command=evaluate", "checkpoint=lone.pt", f"model.custom_model={name}"
    assert "env.id=tests.toys:Counter. If you trust" in cli(*asked, expect=2).stderr
    assert "10 deterministic episodes of 5 steps" in cli(*asked, "env.id=tests.toys:Counter").stdout


def test_an_evaluation_that_goes_on_says_so_and_how_to_end_it(monkeypatch, capsys):
    monkeypatch.setattr("rlkit.sampling.evaluation.monotonic", itertools.count().__next__)
    with (
        loop_for(Counter, {"evaluation.max_steps": 30}) as loop,
        pytest.raises(rlkit.TrainingError),
    ):
        loop.evaluate()
    said = re.findall(r"0 of 10 episodes.* at step (\d+)\..*env.horizon", capsys.readouterr().err)
    assert list(map(int, said)) == pytest.approx([5, 10, 20], abs=2)  # the clock moves when read


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"kwargs": {"length": 7}}, 7),
        ({"id": Levelled, "kwargs": {}}, None),
        ({"wrappers": [{"id": "ClipReward", "max_reward": 0.5}]}, 1.5),
    ],
)
def test_evaluation_has_its_own_env_and_reaches_callbacks_and_the_console(
    changes, expected, capsys
):
    def on_evaluation_end(metrics, episodes):
        return {"twice": metrics["evaluation/return_mean"] + episodes[0].total_reward}

    settings = SMALL | {"env.kwargs": {"length": 3, "end": "truncated"}, "stop.iterations": 1}
    settings |= {"evaluation": {"every_iterations": 1, "env": changes}, "quiet": False}
    train = partial(rlkit.train, Counter, settings | {"callbacks": [on_evaluation_end]})
    if expected is None:
        with pytest.raises(rlkit.ConfigError, match=r"With evaluation\.env laid over env.*length"):
            train()
        return
    metrics = train().metrics
    assert (metrics["episode/return_mean"], metrics["evaluation/return_mean"]) == (3, expected)
    assert metrics["evaluation/on_evaluation_end/twice"] == 2 * expected
    assert f"eval {expected:g}" in capsys.readouterr().out


def test_an_evaluation_env_with_other_spaces_is_refused():
    settings = {"evaluation": {"every_iterations": 1, "env": {"id": "Acrobot-v1"}}}
    with pytest.raises(rlkit.ConfigError, match=r"evaluation\.env has other spaces"):
        rlkit.train("CartPole-v1", keys(settings))


@pytest.mark.slow
@pytest.mark.skipif(not find_library("EGL"), reason="MuJoCo draws without a screen by EGL")
def test_mujoco_is_filmed_without_a_screen(monkeypatch):
    imageio = pytest.importorskip("imageio.v2")
    pytest.importorskip("mujoco")
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)
    with trainer_for("InvertedPendulum-v5", keys({"env.horizon": 2}, fast_path=False)) as trainer:
        trainer.save()
    cli("command=evaluate", "checkpoint=run", "evaluation.episodes=1", "evaluation.video=film.gif")
    assert imageio.mimread("film.gif")[0].std() > 0

"""Each verdict, on a run that has the fault."""

from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlkit
from rlkit.algorithms.ppo import PPO
from rlkit.cli.diagnose import diagnose
from rlkit.training import runner
from tests.helpers import cli, invocation, keys, loop_for
from tests.toys import Counter, Exploding, Sampled

BOX = spaces.Box(-1, 1, (1,))
SHORT = {"stop.timesteps_total": 12_000, "model.fcnet_hiddens": [8]}


class Lottery(Sampled):
    """Its rewards are noise, and its episodes have one step."""

    def step(self, action):
        return self.observation_space.sample(), self.np_random.normal(), True, False, {}


class Unlock(Counter):
    """It pays 1 only if its three actions are not all the same, and shows nothing."""

    def __init__(self):
        super().__init__(3, constant=True)

    def step(self, action):
        self.taken = {action} | (self.taken if self.t else set())
        observation, _, over, *rest = super().step(action)
        return observation, float(over and len(self.taken) == 2), over, *rest


class Match(Counter):
    def __init__(self):
        super().__init__(10)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(action), *rest


class Costly(Counter):
    """Each of its 50 steps costs 0.4, and action 0 ends it at a cost of 10."""

    def __init__(self):
        super().__init__(50, constant=True)

    def step(self, action):
        observation, _, over, *_ = super().step(action)
        return observation, -0.4 if action else -10.0, not action, over, {}


class Pushes:
    """A loss that drives the first output up, whatever the env says, from some step on."""

    def __init__(self, after=0):
        self.after = after

    @rlkit.hookimpl
    def loss(self, distribution, run):
        return -10 * distribution.params[:, 0] * (run.timesteps_total >= self.after)


class Inflates:
    @rlkit.hookimpl
    def loss(self, distribution):
        return -10 * distribution.params[:, 0]


FAULTS = {
    "every episode has returned -200 for": ("MountainCar-v0", {}),
    "entropy has fallen from": (Lottery, {"callbacks": [Pushes], "optimizer.lr": 0.01}),
    "the critic explains 0%": (Lottery, {}),
    "by a KL of": ("Pendulum-v1", {"optimizer.lr": 1, "optimizer.grad_clip": None}),
    "at the same bound in": (
        partial(Lottery, None, BOX),
        {"callbacks": [Pushes], "optimizer.lr": 0.01},
    ),
    "the mean return has fallen from": (
        Match,
        {"callbacks": [Pushes(after=8000)], "optimizer.lr": 0.01, "stop.timesteps_total": 28_000},
    ),
    "hardly changed in 10,000 steps. Raise optimizer.lr=1e-08": (
        "CartPole-v1",
        {"optimizer.lr": 1e-8},
    ),
    "episodes last": ("CartPole-v1", {"algorithm.gamma": 0}),
    "ends them to escape running costs": (
        Costly,
        {"env.normalize_reward": True, "optimizer.lr": 0.003},
    ),
    "relies on chance": (Unlock, {"evaluation.every_iterations": 5, "evaluation.episodes": 30}),
}


class LuckyOnce(Lottery):
    steps = 0

    def step(self, action):
        self.steps += 1
        return self.observation_space.sample(), float(self.steps == 200), True, False, {}


@pytest.mark.slow
def test_one_lucky_episode_is_no_height_to_fall_from(capsys):
    run = rlkit.train(LuckyOnce, keys(SHORT, N=1, B=100, epochs=1))
    assert max(row["episode/return_mean"] for row in run.history) == 0.01
    assert "has fallen from 0.01" not in capsys.readouterr().err


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("verdict", FAULTS)
def test_a_fault_is_named_once(verdict, capsys):
    env, options = FAULTS[verdict]
    rlkit.train(env, keys(SHORT | options, B=500, M=250, epochs=4))
    assert capsys.readouterr().err.count(verdict) == 1


class Recall(Sampled):
    """It pays for the observation of `delay` steps ago."""

    def __init__(self, delay):
        super().__init__(spaces.Discrete(3), spaces.Discrete(3))
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = [self.np_random.integers(3)]
        return self.shown[0], {}

    def step(self, action):
        is_right = self.shown[-1 - self.delay :][0] == action and len(self.shown) > self.delay
        self.shown.append(self.np_random.integers(3))
        return self.shown[-1], float(is_right), len(self.shown) > 40, False, {}


def without_velocities():
    env, space = gym.make("CartPole-v1"), spaces.Box(-5, 5, (2,))
    return gym.wrappers.TransformObservation(env, lambda obs: obs[::2], space)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "options", "evidence"),
    [
        (partial(Recall, 7), {}, "7 steps before explains 100%"),
        (without_velocities, {"optimizer.lr": 0.01}, "1 step before explains"),
        (Lottery, {}, None),
    ],
)
def test_a_memory_is_advised_only_where_the_past_is_seen_to_matter(env, options, evidence, capsys):
    rlkit.train(env, keys(SHORT | options, B=1000, M=250, N=2, epochs=4))
    advice = [line for line in capsys.readouterr().err.splitlines() if "model=memory" in line]
    assert [evidence in line for line in advice] == ([True] if evidence else [])


@pytest.mark.parametrize(
    "env",
    [
        "Acrobot-v1",  # whose past would stand in for the dynamics that a line cannot fit
        "FrozenLake-v1",
        partial(Recall, 0),
        partial(Sampled, spaces.Dict(a=BOX, b=spaces.MultiBinary(2)), spaces.MultiDiscrete([2, 3])),
        partial(Sampled, BOX, spaces.Tuple([spaces.Discrete(2), BOX])),
    ],
)
def test_the_past_adds_nothing_to_an_observation_that_is_the_state(env):
    with loop_for(env, B=2000, N=2, fast_path=False) as loop:
        assert loop.test_for_history(loop.collect())["train/history_gain"] < 0.3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "options", "advice"),
    [
        ("CartPole-v1", {"algorithm.num_sgd_iter": 2}, "Try stop.timesteps_total=36000."),
        ("Pendulum-v1", {}, "Try algorithm=sac."),
    ],
)
def test_a_run_that_has_spent_a_small_budget_is_told_what_to_try(env, options, advice, capsys):
    options = options | {"stop.timesteps_total": 12_000, "env.normalize_reward": True}
    rlkit.train(env, keys(options, auto_defaults=True, quiet=False, B=1000), run_dir="run")
    said = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Advice: ")]
    assert [line.endswith(advice) for line in said] == [True]
    assert advice in diagnosis(capsys)


@pytest.mark.slow
def test_q_values_beyond_any_return_are_named(capsys):
    options = {"algorithm.name": "dqn", "algorithm.gamma": 0.5, "optimizer.lr": 0.01}
    options |= {"stop.iterations": 6, "algorithm.steps_per_iteration": 300}
    options |= {"algorithm.num_steps_sampled_before_learning_starts": 0}
    rlkit.train(Match, keys(options, B=16))
    assert "Warning" not in capsys.readouterr().err
    rlkit.train(Match, keys(options | {"callbacks": [Inflates]}, B=16))
    assert capsys.readouterr().err.count("no return can be beyond +/-2,") == 1


def test_a_run_that_learns_and_then_always_scores_the_same_hears_nothing(capsys):
    history = rlkit.train(Match, keys(SHORT | {"optimizer.lr": 0.02}, B=500)).history
    assert (history[-1]["episode/return_std"], capsys.readouterr().err) == (0, "")


class Grid(Sampled):
    def __init__(self):
        super().__init__(spaces.Box(0, 255, (7, 7, 3), np.uint8))


def coded():
    return gym.wrappers.TransformObservation(Grid(), lambda obs: obs % 9, None)


@pytest.mark.slow
def test_an_image_of_small_codes_is_named(capsys):
    rlkit.train(Grid, keys({"stop.iterations": 1}, B=200, epochs=1))
    assert "Warning" not in capsys.readouterr().err
    rlkit.train(coded, keys({"stop.iterations": 3}, B=200, epochs=1))
    assert capsys.readouterr().err.count("holds nothing above 8") == 1


def test_a_long_first_batch_shows_its_progress(monkeypatch, capsys):
    monkeypatch.setattr(runner, "_SECONDS_BETWEEN_WORDS", 0)
    rlkit.train(Counter, keys({"stop.iterations": 2, "quiet": False}, B=6, N=2))
    lines = [line for line in capsys.readouterr().out.splitlines() if "has sampled" in line]
    shown = dict.fromkeys(" ".join(line.split()[5:8]) for line in lines)
    assert list(shown) == ["0 of 6", "2 of 6", "4 of 6"]


@pytest.mark.slow
def test_the_commands_repeat_the_verdicts_and_export_what_samples(capsys):
    options = SHORT | {"evaluation.every_iterations": 5, "evaluation.episodes": 30}
    result = rlkit.train(f"{__name__}:Unlock", keys(options, B=500, epochs=2), run_dir="run")
    (said,) = [line for line in capsys.readouterr().err.splitlines() if "chance" in line]
    assert said.removeprefix("Warning: ") in cli("command=diagnose", "checkpoint=run").stdout
    page = Path("run/diagnosis.html").read_text()
    assert "relies on chance" in page
    assert 'alt="evaluation/return_mean"' in page
    assert "relies on chance" in cli("command=evaluate", "checkpoint=run").stderr

    cli("command=export", "checkpoint=run", "evaluation.deterministic=false", "out=policy.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession("policy.onnx")
    noise = np.random.default_rng(0).gumbel(size=(20_000, 2)).astype(np.float32)
    (actions,) = session.run(["action"], {"obs": np.ones((20_000, 1), np.float32), "noise": noise})
    chance = torch.exp(result.policy.distribution(np.ones(1)).params[0, 1]).item()
    assert actions.mean() == pytest.approx(chance, abs=0.015)


def diagnosis(capsys):
    capsys.readouterr()
    diagnose(invocation({"checkpoint": "run"}))
    return capsys.readouterr().out


class Diverges:
    @rlkit.hookimpl
    def loss(self, distribution, run):
        return distribution.params[:, 0] * (np.inf if run.timesteps_total >= 32 else 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "callbacks", "said"),
    [
        (Counter, [Diverges], "The loss or its gradient is not finite"),
        (Exploding, [], "ZeroDivisionError: the simulator exploded"),
    ],
)
def test_a_run_that_failed_is_told_why(env, callbacks, said, capsys):
    with pytest.raises((rlkit.TrainingError, ZeroDivisionError)):
        rlkit.train(env, keys({"callbacks": callbacks}, B=16), run_dir="run")
    text = diagnosis(capsys)
    assert (text.startswith("The run failed after"), said in text) == (True, True)
    assert "No known fault" not in text


def test_a_clean_verdict_says_what_was_checked_and_what_could_not_be(capsys):
    rlkit.train(Match, keys({"stop.iterations": 2}, B=16), run_dir="run")
    clean, checked, unchecked, _ = diagnosis(capsys).splitlines()
    assert clean == "No known fault shows in its 32 steps."
    assert ("steps that are too large" in checked, "entropy" in checked) == (True, False)
    assert ("collapsed entropy" in unchecked, "Q-values" in checked + unchecked) == (True, False)


class Hurries(Costly):
    """Each step costs 1, and action 0 reaches the goal."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, -1.0, *rest


@pytest.mark.slow
@pytest.mark.parametrize(("env", "gamma"), [(Hurries, 0.99), (Match, 0)])
def test_short_episodes_and_no_discount_are_no_faults_where_they_are_right(env, gamma, capsys):
    options = SHORT | {"optimizer.lr": 0.003, "algorithm.gamma": gamma}
    history = rlkit.train(env, keys(options, B=500, M=250, epochs=4), run_dir="run").history
    assert history[-1]["episode/return_mean"] > history[0]["episode/return_mean"] + 0.5
    assert diagnosis(capsys).startswith("No known fault")


class Heir(PPO):
    """It has PPO's keys under another name."""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("more", "ending"),
    [
        ({"algorithm.name": f"{__name__}:Heir"}, ", or set algorithm.target_kl=0.03."),
        ({"algorithm.target_kl": 1000}, "."),
        ({"algorithm.name": "appo"}, "."),
    ],
)
def test_advice_is_a_key_that_the_algorithm_has_and_that_is_not_in_force(more, ending, capsys):
    options = {"optimizer.lr": 1, "optimizer.grad_clip": None, "stop.iterations": 6}
    rlkit.train("Pendulum-v1", keys(SHORT | options | more, B=500, M=250, epochs=4))
    assert f"is usual. Lower optimizer.lr=1{ending}\n" in capsys.readouterr().err


class Survives:
    @rlkit.hookimpl
    def loss(self, distribution):
        return -100 * distribution.params[:, 1]


@pytest.mark.slow
def test_the_best_checkpoint_is_not_the_one_that_failed_soonest(capsys):
    options = {"callbacks": [Survives], "optimizer.lr": 0.01, "quiet": False}
    rlkit.train(Costly, keys(options | {"stop.iterations": 4}, B=500, epochs=2), run_dir="run")
    resume = {"resume": "run", "stop.iterations": 16, "callbacks": [Survives]}
    first, *_, last = history = rlkit.train(Costly, resume).history
    assert first["episode/return_mean"] > last["episode/return_mean"] + 5
    best = torch.load("run/checkpoints/best.pt")["progress"]["iterations"]
    assert history[best - 1]["episode/length_mean"] > 0.75 * last["episode/length_mean"] > 30
    assert f"length {last['episode/length_mean']:.5g}" in capsys.readouterr().out

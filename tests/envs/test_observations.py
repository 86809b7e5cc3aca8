"""Envs on which the defaults have to learn the right thing, or refuse."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlkit
from rlkit.config.parse import parse_config
from rlkit.job import prepare_job
from tests.helpers import cli, collect, fresh_model, iterate, keys, learner_of, loop_for, make_job
from tests.simulators import Legged
from tests.toys import Counter, Sampled, stacked_frames

STARTS = "algorithm.num_steps_sampled_before_learning_starts"


@pytest.mark.parametrize("horizon", [None, 10])
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(("size", "expected"), [(10, 10), (25, 30), (100, 100)])
def test_default_copies_do_not_inflate_whole_episodes(horizon, workers, size, expected, capsys):
    options = {"env.horizon": horizon, "stop.iterations": 2, "strict": True}
    options = keys(options, B=size, workers=workers, mode="complete_episodes")
    rows = rlkit.train(partial(Counter, 10), options).history
    assert [row["batch/realized"] for row in rows] == [expected] * 2
    assert capsys.readouterr().err.count("Warning") == 0


@pytest.mark.parametrize(("size", "copies", "expected"), [(10, 8, 8), (4000, "auto", 8)])
def test_copies_that_were_asked_for_or_that_fit_are_kept(size, copies, expected):
    job = make_job(
        partial(Counter, 10), {"env.horizon": 10}, B=size, N=copies, mode="complete_episodes"
    )
    assert job.plan.sampling.env_copies == expected
    assert job.trained_policies[0].config.sampler.num_envs_per_worker == expected


class Items(gym.Env):
    """Each of four items can be taken once. Then nothing is legal, and time is up."""

    observation_space, action_space = spaces.MultiBinary(4), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.left = np.ones(4, np.int8)
        return self.left, {}

    def action_masks(self):
        return self.left

    def step(self, action):
        self.left[action] = 0
        return self.left, 1.0, False, not self.left.any(), {}


@pytest.mark.parametrize("algorithm", ["dqn", "pqn"])
def test_a_truncation_with_no_legal_action_bootstraps_from_a_real_value(algorithm):
    options = {"algorithm.name": algorithm, "stop.iterations": 3} | (
        {STARTS: 50} if algorithm == "dqn" else {}
    )
    metrics = rlkit.train(Items, keys(options, B=64)).metrics
    assert metrics["episode/return_mean"] == 4
    assert metrics["loss/value"] < 10


class Line(gym.Env):
    """Pays 1 at the last of its cells, which it may also end at."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Dict(
        dict.fromkeys(("achieved_goal", "desired_goal"), spaces.Box(0, 99, (1,)))
    )

    def __init__(self, goal, ends=False):
        self.goal, self.ends = np.float32([goal]), ends

    def reset(self, *, seed=None, options=None):
        self.place = np.zeros(1, np.float32)
        return {"achieved_goal": self.place, "desired_goal": self.goal}, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1) * 1.0

    def step(self, action):
        self.place = np.maximum(0, self.place + 2 * int(action) - 1)
        reward, seen = self.compute_reward(self.place, self.goal, {}), self.place
        return (
            {"achieved_goal": seen, "desired_goal": self.goal},
            reward,
            self.ends and reward > 0,
            False,
            {},
        )


HINDSIGHT = {
    "algorithm.name": "dqn",
    "algorithm.hindsight": "future",
    "env.horizon": 20,
    STARTS: 100,
}


def test_a_relabelled_reward_is_scaled_like_a_paid_one():
    with loop_for(partial(Line, 99), HINDSIGHT | {"env.normalize_reward": True}, B=256) as loop:
        loop.start()
        for _ in range(30):
            loop.learn(loop.collect())
        assert loop.learners["default"].draw().reward.max() == pytest.approx(10)


def test_a_relabelled_step_ends_at_its_new_goal_if_the_env_ends_at_its_own():
    """Otherwise a step could be valued at many times the one reward that an episode can pay."""
    with loop_for(partial(Line, 3, ends=True), HINDSIGHT, B=512) as loop:
        loop.start()
        iterate(loop)
        draw = learner_of(loop).draw()
    is_paid = draw.reward > 0
    assert set(draw.rows["obs"][is_paid, 1].tolist()) == {0, 1, 2, 3}
    assert is_paid.equal(draw.discount == 0)


class Named(gym.Env):
    """One step, whose observation is one of two numbers, and names the action that pays."""

    action_space = spaces.Discrete(2)

    def __init__(self, values, dtype, beside_bytes=False):
        self.values, self.beside_bytes = np.array(values, dtype), beside_bytes
        box = spaces.Box(-np.inf, np.inf, (1,), dtype)
        pixels = spaces.Box(0, 255, (3,), np.uint8)
        self.observation_space = spaces.Dict(x=box, y=pixels) if beside_bytes else box

    def observe(self, index):
        value = self.values[index : index + 1]
        return {"x": value, "y": np.ones(3, np.uint8)} if self.beside_bytes else value

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.right = int(self.np_random.integers(2))
        return self.observe(self.right), {}

    def step(self, action):
        return self.observe(0), float(action == self.right), True, False, {}


@pytest.mark.parametrize(
    "arguments",
    [
        ([1.7e9, 1.7e9 + 30], np.float64),
        ([1.7e9, 1.7e9 + 30], np.int64, True),
        ([0, 1e-7], np.float32),
    ],
)
def test_a_feature_is_learned_whatever_its_offset_and_scale(arguments):
    options = {"env.normalize_obs": True, "stop.iterations": 6, "evaluation.every_iterations": 6}
    result, env = rlkit.train(partial(Named, *arguments), keys(options, B=512)), Named(*arguments)
    assert result.metrics["evaluation/return_mean"] == 1
    policy = rlkit.load_policy(result.run_dir)
    assert [policy.act(env.observe(index)) for index in (0, 1)] == [0, 1]


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_finite_number_that_float32_cannot_hold_is_not_called_infinite():
    with pytest.raises(rlkit.TrainingError, match="outside float32's range"):
        rlkit.train(partial(Named, [1e40, 1e40], np.float64), keys(B=8))


def test_stacked_colour_frames_are_convolved_as_channels():
    job = make_job(stacked_frames)
    model, frames = fresh_model(job), torch.rand(5, 2, 8, 8, 3)
    reader = model.body.trunk.encoder.readers[0]
    channels = torch.cat([frames[:, frame].permute(0, 3, 1, 2) for frame in (0, 1)], 1)
    assert torch.equal(reader(frames), reader[0](channels).relu().flatten(1))
    assert job.plan.first_trained.network.parameters == sum(p.numel() for p in model.parameters())


def test_a_wrapper_whose_statistics_would_be_lost_is_refused():
    with pytest.raises(rlkit.ConfigError, match=r"NormalizeObservation.*env\.normalize_obs"):
        prepare_job(parse_config({"env.wrappers": ["NormalizeObservation"]}))


def spaced(force=1, name="pos"):
    seen = spaces.Dict({name: spaces.Box(-1, 1, (2,)), "speed": spaces.Box(-1, 1, (2,))})
    return Sampled(seen, spaces.Box(-force, force, (1,)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"force": 4}, r"the action was Box\(-1.*is Box\(-4"),
        ({"name": "xy"}, r"\['pos'\] was Box.*absent"),
    ],
)
def test_a_policy_is_refused_other_bounds_and_other_keys(change, message):
    options = keys({"env.id": f"{__name__}:spaced", "stop.iterations": 1}, B=16)
    rlkit.train(None, options, run_dir="run")
    for use in (
        options | {"init_from": "run", "env.kwargs": change},
        {"resume": "run", "stop.iterations": 2, "env.kwargs": change},
        options | {"evaluation.every_iterations": 1, "evaluation.env": {"kwargs": change}},
    ):
        with pytest.raises(rlkit.ConfigError, match=message):
            rlkit.train(None, use)


@pytest.mark.slow
def test_evaluate_refuses_other_bounds():
    rlkit.train(f"{__name__}:spaced", keys({"stop.iterations": 1}, B=16), run_dir="run")
    refused = cli("command=evaluate", "checkpoint=run", "env.kwargs.force=4", expect=2)
    assert "the action was Box(-1" in refused.stderr


@pytest.mark.parametrize("strict", [True, False])
def test_weights_for_other_heads_are_refused_with_the_reason(strict):
    rlkit.train("Pendulum-v1", keys({"stop.iterations": 1}, B=16), run_dir="run")
    options = keys({"algorithm.name": "sac", "init_from": "run", "init_strict": strict})
    with pytest.raises(rlkit.ConfigError, match=r"holds an actor-critic.*do not fit") as refusal:
        rlkit.train("Pendulum-v1", options)
    assert "init_strict" not in str(refusal.value)


def test_a_critic_keeps_the_units_that_it_learned_in():
    env, scaled = partial(Counter, 5), {"env.normalize_reward": True, "stop.iterations": 1}
    rlkit.train(env, keys({"stop.iterations": 1}, B=16), run_dir="raw")
    with loop_for(env, scaled | {"init_from": "raw"}, B=16) as loop:
        loop.learners["default"].learn(batch := collect(loop), batch.size)
        assert (batch["reward"] == 1).all()
    rlkit.train(env, keys(scaled, B=16), run_dir="scaled")
    with pytest.raises(rlkit.ConfigError, match="scaled units"):
        rlkit.train(env, keys({"init_from": "scaled"}))


class EarlyLegged:
    """rsl_rl's protocol before version 3, with no `device`."""

    def __init__(self, num_envs, device):
        self.inner, self.num_envs = Legged(num_envs, device), num_envs

    def __getattr__(self, name):
        if name == "device":
            raise AttributeError(name)
        return getattr(self.inner, name)

    def get_observations(self):
        groups = self.inner.get_observations()
        return groups["policy"], {"observations": {"critic": groups["critic"]}}

    def step(self, actions):
        _, rewards, dones, extras = self.inner.step(actions)
        seen, more = self.get_observations()
        return seen, rewards, dones, extras | more


def test_an_rsl_rl_env_from_before_version_3_trains_as_a_later_one():
    options = keys({"env.vectorize": "tensor", "stop.iterations": 2}, B=32, N=4)
    early, late = (rlkit.train(env, options).metrics for env in (EarlyLegged, Legged))
    assert early["loss/value"] == late["loss/value"]

"""Hindsight replay and the hook under it, against episodes that the envs wrote down."""

from collections import Counter
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.envs import BitFlippingEnv

import rlkit
from rlkit import testing
from rlkit.envs.info import EnvInfo
from tests import simulators, teams, toys
from tests.helpers import iterate, keys, learner_of, loop_for, make_job, model_of, weights

STARTS = "algorithm.num_steps_sampled_before_learning_starts"
IDLE = {"algorithm.name": "dqn", STARTS: 10**6, "algorithm.steps_per_iteration": 80}
QUICK = {STARTS: 20, "algorithm.steps_per_iteration": 40, "algorithm.hindsight": "future"}
PLACE = spaces.Box(-1, 10**6, (2,), np.float64)
HINDSIGHT = {
    "algorithm.name": "dqn",
    "algorithm.hindsight": "future",
    "env.horizon": 20,
    STARTS: 100,
}


class Walk(gym.Env):
    """It achieves (the episode's number, the step's), and never the goal of (-1, -1)."""

    observation_space = spaces.Dict(observation=PLACE, achieved_goal=PLACE, desired_goal=PLACE)
    action_space = spaces.Discrete(2)

    def __init__(self, lengths=(5,), episodes=None):
        self.lengths, self.episodes = lengths, [] if episodes is None else episodes
        self.bonus = 0

    def reset(self, *, seed=None, options=None):
        self.number = len(self.episodes)
        self.episodes.append(0)
        return self.observe(), {}

    def observe(self):
        place = np.array([self.number, self.episodes[self.number]], float)
        return {"observation": place, "achieved_goal": place, "desired_goal": -np.ones(2)}

    def step(self, action):
        self.episodes[self.number] += 1
        obs, step = self.observe(), self.episodes[self.number]
        is_over, info = step == self.lengths[self.number % len(self.lengths)], {"toll": step}
        reward = self.compute_reward(obs["achieved_goal"], obs["desired_goal"], info)
        return obs, reward, is_over and self.number % 2, is_over and not self.number % 2, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 100.0 * (achieved_goal == desired_goal).all() - info.get("toll", 0) + self.bonus

    def set_bonus(self, bonus):
        self.bonus = bonus


class Arriving(Walk):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return bool((achieved_goal == desired_goal).all())


def drawn(env, options, **sizes):
    options = IDLE | {"env.info_keys": ["toll"], "algorithm.hindsight": "future"} | options
    with loop_for(env, options, **sizes) as loop:
        loop.start()
        iterate(loop)
        return learner_of(loop).draw()


def parts(obs):
    """The goal and the place, which are packed after the achieved goal."""
    return obs[..., 2:4].int().tolist(), obs[..., 4:].int().tolist()


@pytest.mark.slow
@settings(max_examples=40)
@given(
    kind=st.sampled_from([Walk, Arriving]),
    strategy=st.sampled_from(["future", "final", "episode"]),
    lengths=st.lists(st.integers(1, 30), min_size=1, max_size=3),
    n_step=st.integers(1, 3),
    size=st.sampled_from([14, 1000]),
    mode=st.sampled_from([None, AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP]),
)
def test_every_row_is_what_its_episode_would_have_been(kind, strategy, lengths, n_step, size, mode):
    episodes = []
    env = partial(kind, lengths, episodes)
    options = {"algorithm.hindsight": strategy, "algorithm.n_step": n_step, "algorithm.gamma": 0.5}
    options |= {"algorithm.buffer_size": size, "env.vectorize": "native" if mode else "copies"}
    draw = drawn(goal_batch(env, mode) if mode else env, options, B=100, N=2)
    rows = zip(*parts(draw.rows["obs"]), *parts(draw.next_rows["obs"]), strict=True)
    relabelled = 0
    for row, (goal, (episode, step), next_goal, next_place) in enumerate(rows):
        last, is_new = episodes[episode], goal != [-1, -1]
        relabelled += is_new
        assert next_goal == goal
        if is_new:
            assert goal[0] == episode
            assert {"future": step + 1, "final": last, "episode": 1}[strategy] <= goal[1] <= last
        fell = episode % 2 and last == lengths[episode % len(lengths)]
        reward, discount = 0, 1
        for reached in range(step + 1, min(step + n_step, last) + 1):
            reward += discount * (100 * (reached == goal[1]) - reached)
            ends = reached == goal[1] if is_new and kind is Arriving else fell and reached == last
            discount *= 0 if ends else 0.5
        assert (draw.reward[row], draw.discount[row]) == (reward, discount)
        assert not discount or next_place == [episode, reached]
    assert 60 < relabelled < 95


def goal_batch(make, mode):
    def batched(num_envs):
        envs = toys.batched(make, mode)(num_envs)
        envs.compute_reward = envs.envs[0].compute_reward
        envs.compute_terminated = getattr(envs.envs[0], "compute_terminated", None)
        return envs

    return batched


@pytest.mark.parametrize(("strategy", "goals"), [("future", [3, 4]), ("episode", [1, 2, 3, 4])])
def test_goals_are_uniform_and_their_share_is_as_asked(strategy, goals):
    options = {"algorithm.hindsight": strategy, "algorithm.hindsight_goals": 1}
    draw = drawn(partial(Walk, [4]), options, B=8000, N=1)
    rows = zip(*parts(draw.rows["obs"]), strict=True)
    counts = Counter(goal[1] for goal, place in rows if place[1] == 2)
    shares = {goal: count / counts.total() for goal, count in counts.items()}
    assert shares == pytest.approx({-1: 0.5} | dict.fromkeys(goals, 0.5 / len(goals)), abs=0.04)


class AmongItems(Walk):
    observation_space = spaces.Dict({**Walk.observation_space, "items": spaces.Sequence(PLACE)})

    def observe(self):
        seen = super().observe()
        return seen | {"items": (seen["observation"],) * (self.number % 4)}


def test_items_change_no_goal_and_stay_as_they_were():
    options = {"model.frame_stack": 2, "model.item_width": 4}
    plain, among = (drawn(kind, options, B=50, N=2) for kind in (Walk, AmongItems))
    assert torch.equal(plain.reward, among.reward)
    assert torch.equal(plain.rows["frames"], among.rows["frames"][..., :6])
    for row in among.next_rows["obs"].int().tolist():  # the header's four numbers, then the items
        assert row[10 : row[6]] == row[4:6] * (row[4] % 4)


class Witness(rlkit.Memory):
    """Counts the steps that it has read, and adds up the goals that they had."""

    width = state_width = 3

    def __init__(self, features, config):
        super().__init__()

    def step(self, features, state):
        state = state + torch.cat([torch.ones_like(features[:, :1]), features], 1)
        return state, state


class Goal(torch.nn.Module):
    def __init__(self, spec):
        super().__init__()

    def forward(self, obs):
        return obs["desired_goal"]


@pytest.mark.parametrize("burn_in", [0, 3])
def test_a_memory_reads_only_the_new_goal(burn_in):
    options = IDLE | {"algorithm.hindsight": "future", "algorithm.n_step": 2}
    options |= {"model.memory": Witness, "model.custom_model": Goal, "model.burn_in": burn_in}
    with loop_for(partial(Walk, [3, 11]), options, B=400, N=2, L=4) as loop:
        loop.start()
        iterate(loop)
        draw, model, seen = learner_of(loop).draw(), model_of(loop), []
        model.body.head.layers[-1].register_forward_pre_hook(lambda _, x: seen.append(x[0]))
        for rows in (draw.rows, draw.next_rows):
            model(rows)
            goal, place = rows["obs"][:, 2:4], rows["obs"][:, 4:]
            count, goals = seen[-1][rows["sequences/position"]].split([1, 2], 1)
            is_new = goal[:, 0] >= 0
            assert 0.6 < is_new.float().mean() < 0.95
            assert torch.equal(goals, count * goal)
            assert torch.equal(goal[is_new, 0], place[is_new, 0])
            # With its own goal, a row has the stored state of its whole episode.
            assert torch.equal(count[~is_new, 0], place[~is_new, 1] + 1)
            assert (count[:, 0] > place[:, 1].clamp(max=burn_in)).all()


def test_every_frame_gets_the_goal_and_rewards_are_clipped():
    draw = drawn(Walk, {"model.frame_stack": 3, "env.clip_reward": 2}, B=200, N=1)
    for rows in (draw.rows, draw.next_rows):
        expected = rows["obs"][:, None, 2:4] * rows["frames_mask"][..., None]
        assert torch.equal(rows["frames"][..., 2:4], expected)
    assert set(draw.reward.tolist()) == {-2, -1, 2}
    assert torch.equal(draw.rows["reward"], draw.reward)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(4, start=2),
        spaces.MultiDiscrete([2, 3], start=[1, 0]),
        spaces.MultiBinary([2, 2]),
        spaces.Box(0, 255, (8, 8, 1), np.uint8),
        spaces.Box(-1, 1, ()),
    ],
)
def test_a_goal_of_any_space_is_read_and_replaced(space):
    whole = spaces.Dict(a=spaces.Box(0, 9, (3,), np.uint8), goal=space, z=PLACE, seed=0)
    codec = EnvInfo(whole, spaces.Discrete(2), has_mask_method=True).observations
    first, second = whole.sample(), whole.sample()
    stored = codec.encode(first, [1, 0])[None]
    assert np.array_equal(codec.entry(stored, "goal")[0], first["goal"])
    codec.set_entry(stored, "goal", [second["goal"]])
    assert np.array_equal(stored[0], codec.encode(first | {"goal": second["goal"]}, [1, 0]))


def test_rewards_on_other_terms_and_a_slow_method_are_announced(capsys):
    drawn(Walk, {}, B=50)
    assert "Warning" not in (said := capsys.readouterr().err)
    assert "compute_reward takes one step at a time" in said
    drawn(Walk, {"env.info_keys": []}, B=50)
    assert "compute_reward gives 0 for a step that paid -" in capsys.readouterr().err


@pytest.mark.slow
def test_a_call_to_the_envs_changes_relabelled_rewards_too():
    seen = []

    def transform_draw(steps):
        seen.append(steps.rewards[steps.rows["obs"][:, 2] >= 0].min())

    options = keys(QUICK | {"algorithm.name": "dqn", "callbacks": [transform_draw]}, B=20)
    with rlkit.Trainer(Walk, options | {"env.info_keys": ["toll"]}, run_dir="run") as trainer:
        trainer.step()
        trainer.call("set_bonus", 1000)
        before = len(seen)
        trainer.step()
    rlkit.train(overrides={"resume": "run", "stop.iterations": 3, "callbacks": [transform_draw]})
    assert max(seen[:before]) < 0
    assert min(seen[before:]) > 990
    assert len(seen) == before + 10


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dqn", "sac", "td3"])
def test_it_resumes_on_the_goal_env_of_stable_baselines(name):
    env = partial(BitFlippingEnv, 4, continuous=name != "dqn", discrete_obs_space=name == "dqn")
    options = QUICK | {"algorithm.name": name, "algorithm.prioritized_replay": True}
    testing.check_checkpoint_round_trip(env, keys(options, B=16, workers=0))


@pytest.mark.slow
def test_workers_change_nothing():
    options = QUICK | {"algorithm.name": "dqn", "env.kwargs": {"bits": 3}, "stop.iterations": 3}
    alone = rlkit.train("bit_flip", keys(options, B=16, N=4))
    split = rlkit.train("bit_flip", keys(options, B=16, N=2, workers=2))
    models = (result.policy._model for result in (alone, split))
    torch.testing.assert_close(*map(weights, models), rtol=0, atol=0)


class Walkers(teams.Scripted):
    """Each achieves (its number, the step). They terminate after 3 and 5 steps."""

    compute_reward, bonus = Walk.compute_reward, 0

    def __init__(self, lengths=(3, 5)):
        super().__init__({a: [(0, n, "terminated")] for a, n in zip("ab", lengths, strict=True)})

    def observation_space(self, agent):
        return Walk.observation_space

    def advance(self):
        goal, places = -np.ones(2), super().advance().items()
        return {a: {"observation": x, "achieved_goal": x, "desired_goal": goal} for a, x in places}

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, dict.fromkeys(rewards, 0.0), *rest


class WalkingTensors(simulators.Clocks):
    """Copy i achieves (i, the step), and lasts i + 3 steps."""

    single_observation_space, single_action_space = Walk.observation_space, spaces.Discrete(2)

    def __init__(self, num_envs, device, final_key="final_obs"):
        super().__init__(num_envs, device)
        self.final_key = final_key

    def observe(self):
        place = super().observe()
        return {"observation": place, "achieved_goal": place, "desired_goal": 0 * place - 1}

    def step(self, actions):
        observations, reward, *ends, info = super().step(actions)
        return observations, 0 * reward, *ends, {self.final_key: info["final_obs"]}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 100.0 * torch.eq(achieved_goal, desired_goal).all(dim=1)


TENSOR = {"env.vectorize": "tensor"}
THROUGH_THE_HOST = TENSOR | {"sampler.overlap": True}


@pytest.mark.parametrize(
    ("env", "options", "lengths"),
    [
        (Walkers, {"count_steps_by": "agent_steps"}, (3, 5)),
        (partial(Walkers, (4, 4)), {}, (4, 4)),
        (WalkingTensors, TENSOR, (3, 4)),
        (WalkingTensors, THROUGH_THE_HOST, (3, 4)),
    ],
    ids=["agents", "whole steps of a team", "tensors", "tensors through the host"],
)
def test_teams_and_tensor_envs_relabel_with_their_last_observations(env, options, lengths):
    options = options | {"algorithm.hindsight": "final", "env.info_keys": []}
    options |= {"algorithm.steps_per_iteration": 120}  # which cuts no episode short
    draw = drawn(env, options | {"algorithm.n_step": 1}, B=300, N=2)
    found = set()
    for goal, (who, step), reward in zip(*parts(draw.rows["obs"]), draw.reward, strict=True):
        assert goal in ([-1, -1], [who, lengths[who]])
        assert reward == 100 * (goal == [who, step + 1])
        found |= {who} if reward else set()
    assert found == {0, 1}


def test_a_transform_sees_how_a_game_ended():
    last = set()

    def transform_draw(steps):
        last.update(map(tuple, steps.next_rows["obs"][steps.terminated[:, 0], :2].tolist()))

    options = {"algorithm.hindsight": None, "env.info_keys": [], "callbacks": [transform_draw]}
    drawn("tests.games:Script", options, B=100, N=2)
    assert last == {(0, 3), (1, 3)}


@pytest.mark.parametrize("options", [TENSOR, THROUGH_THE_HOST])
def test_a_tensor_env_that_keeps_its_last_observations_to_itself_is_stopped(options):
    with pytest.raises(rlkit.TrainingError, match=r"without info\['final_obs'\]"):
        drawn(partial(WalkingTensors, final_key="other"), options | {"env.info_keys": []}, N=1)


def test_what_cannot_work_is_refused():
    def transform_draw(steps):
        steps.column("action", steps.episode[1])

    def shrinking(steps):
        steps.rewards = steps.rewards[1:]

    shrinking.__name__, hook = "transform_draw", {"callbacks": [transform_draw]}
    dqn = QUICK | {"algorithm.name": "dqn", "algorithm.hindsight": None, "stop.iterations": 1}
    alone = {"agents": ["a"], "algorithm": {"hindsight": "final"}}
    for env, options, message in [
        (toys.Counter, hook, "ppo has no replay"),
        (Walkers, dqn | {"multi_agent.policies": {"a": alone}}, "Set algorithm.hindsight instead"),
    ]:
        with pytest.raises(rlkit.ConfigError, match=message):
            make_job(env, options)
    with pytest.raises(rlkit.ConfigError, match="has no method compute_reward"):
        rlkit.train(partial(toys.Sampled, Walk.observation_space), keys(dqn | QUICK))
    with pytest.raises(IndexError, match="outside what the buffer has"):
        rlkit.train(toys.Counter, keys(dqn | hook, B=8))
    with pytest.raises(rlkit.TrainingError, match="changed the size of a draw"):
        rlkit.train(toys.Counter, keys(dqn | {"callbacks": [shrinking]}, B=8))
    rlkit.train("bit_flip", keys(dqn, B=8), run_dir="run")
    with pytest.raises(rlkit.ConfigError, match="lacks the last observations"):
        rlkit.train(overrides=["resume=run", "stop.iterations=2", "algorithm.hindsight=final"])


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

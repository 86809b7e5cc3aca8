"""The buffer against a plain list of every step."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import rlkit
from rlkit.data.sum_tree import SumTree
from rlkit.execution.twins import seen_by_torch
from rlkit.training.devices import with_sizes
from tests.cases import half_of
from tests.helpers import iterate, learner_of, loop_for, make_job
from tests.toys import Counter, Sampled, batched

GAMMA = 0.5
NEVER_LEARNS = {
    "algorithm.name": "dqn",
    "algorithm.num_steps_sampled_before_learning_starts": 10**9,
}


class Diary(gym.Env):
    """Every observation is a new number, and every step is written down under it."""

    observation_space, action_space = spaces.Box(0, np.inf, (1,)), spaces.Discrete(2)

    def __init__(self, steps, before):
        self.steps, self.before = steps, before

    def observe(self, previous):
        self.now = len(self.before) + 1
        self.before[self.now] = previous
        return np.array([self.now], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(0), {}

    def step(self, action):
        start, (reward, *ends) = self.now, self.np_random.random(3)
        observation, terminated, truncated = self.observe(start), ends[0] < 0.15, ends[1] < 0.2
        self.steps[start] = action, reward, self.now, terminated
        return observation, reward, terminated, truncated, {}


@pytest.mark.slow
@settings(max_examples=half_of(60))
@given(
    copies=st.integers(1, 3),
    fragment=st.integers(1, 9),
    n_step=st.integers(1, 3),
    lane_rows=st.integers(6, 14),
    frames=st.integers(1, 3),
    mode=st.sampled_from(["truncate_episodes", "complete_episodes", "native"]),
)
def test_every_draw_is_what_happened(copies, fragment, n_step, lane_rows, frames, mode):
    steps, before = {}, {}
    env = partial(Diary, steps, before)
    options = NEVER_LEARNS | {"algorithm.n_step": n_step, "algorithm.gamma": GAMMA}
    options |= {"algorithm.buffer_size": lane_rows * copies, "model.frame_stack": frames}
    if mode == "native":
        env, mode, options = batched(env), "truncate_episodes", options | {"env.vectorize": mode}

    def frames_up_to(obs):
        stack = [obs]
        while len(stack) < frames:
            stack.insert(0, before.get(stack[0], 0))
        return stack

    with loop_for(env, options, N=copies, F=fragment, B=40, mode=mode) as loop:
        for _ in range(12):
            loop.learn(loop.collect())
            draw = learner_of(loop).draw()
            for row, start in enumerate(draw.rows["obs"][:, 0].int().tolist()):
                assert draw.rows["action"][row] == steps[start][0]
                total, discount, now = 0, 1, start
                for _ in range(n_step):
                    if now in steps:  # else it is an episode's last observation, or the newest
                        _, reward, now, terminated = steps[now]
                        total, discount = (
                            total + discount * reward,
                            discount * GAMMA * (not terminated),
                        )
                assert (draw.reward[row], draw.discount[row]) == pytest.approx((total, discount))
                assert not discount or draw.next_rows["obs"][row] == now
                if frames > 1:
                    assert draw.rows["frames"][row, :, 0].tolist() == frames_up_to(start)
                    later = draw.next_rows["frames"][row, :, 0].tolist()
                    assert not discount or later == frames_up_to(now)


@pytest.mark.parametrize("frames", [1, 4])
def test_it_holds_the_newest_steps_and_draws_them_evenly(frames):
    options = NEVER_LEARNS | {"algorithm.buffer_size": 20, "model.frame_stack": frames}
    with loop_for(Counter, options, N=2, F=7, B=40_000) as loop:
        for _ in range(5):
            loop.learn(loop.collect())
        drawn = learner_of(loop).draw().rows["obs"][:, 0]
    values, counts = drawn.unique(return_counts=True)
    assert values.tolist() == list(range(25, 35))
    assert counts.tolist() == pytest.approx([4000] * 10, rel=0.07)


def test_priorities_set_the_odds_and_the_weights():
    options = NEVER_LEARNS | {"algorithm.prioritized_replay": True}
    options |= {"algorithm.prioritized_replay_alpha": 0.5, "algorithm.prioritized_replay_beta": 1}
    with loop_for(Counter, options, N=1, F=3, B=60_000) as loop:
        loop.learn(loop.collect())
        learner = learner_of(loop)
        draw = learner.draw()
        draw.prioritize(-((draw.rows["obs"][:, 0] + 1) ** 2))  # priorities 1, 2 and 3
        loop.learn(loop.collect())  # three new steps, which start at the highest
        draw = learner.draw()
    steps, priorities = draw.rows["obs"][:, 0].long(), torch.tensor([1, 2, 3, 3, 3, 3.0])
    torch.testing.assert_close(steps.bincount() / 60_000, priorities / 15, rtol=0.05, atol=0)
    torch.testing.assert_close(draw.weight, 1 / priorities[steps])


@pytest.mark.parametrize("size", [1, 2, 32, 33, 1025])
@pytest.mark.parametrize("xp", [np, torch], ids=["numpy", "torch"])
def test_the_sum_tree_at_any_size(size, xp):
    values, tree = np.arange(size) % 3 * 2.0 + (size == 1), SumTree(size)
    tree = tree if xp is np else seen_by_torch(tree)
    tree.set(xp.arange(size), xp.asarray(values))
    total = int(values.sum())
    found = tree.find(xp.asarray(np.r_[(np.arange(total) + 0.5) / total, 0.0, 1.0])).tolist()
    assert np.bincount(found[:total], minlength=size).tolist() == values.tolist()
    assert values[found].all()


def test_an_image_is_stored_once_as_bytes_and_the_plan_knows_the_size():
    env = partial(Sampled, spaces.Box(0, 255, (36, 36), np.uint8))
    options = NEVER_LEARNS | {"algorithm.buffer_size": 4000, "model.frame_stack": 4}
    with loop_for(env, options | {"algorithm.steps_per_iteration": 80}, B=4) as loop:
        columns = learner_of(loop).buffer.tape.columns
        address = columns["obs"].ctypes.data
        iterate(loop)
    held = sum(column.nbytes for column in columns.values())
    assert held == pytest.approx(4000 * 36 * 36, rel=0.03)
    assert columns["obs"].ctypes.data == address
    small = make_job(env, options | {"algorithm.buffer_size": 100}, B=4)
    for_the_rest = with_sizes(small).plan.memory_bytes
    assert held < loop.plan.memory_bytes
    assert loop.plan.memory_bytes - for_the_rest == pytest.approx(held, rel=0.05)
    with pytest.raises(rlkit.ConfigError, match=r"1\.\d TB .* Lower algorithm.buffer_size"):
        make_job(env, options | {"algorithm.buffer_size": 10**9})


def test_a_resumed_run_keeps_its_buffer_and_bootstraps_where_its_envs_were_cut_off():
    options = NEVER_LEARNS | {"algorithm.n_step": 3, "algorithm.gamma": GAMMA}
    with loop_for(Counter, options, N=1, F=4, B=500) as loop:
        loop.learn(loop.collect())
        state = loop.state_dict()
    with loop_for(Counter, options, N=1, F=2, B=500) as loop:
        loop.load_state_dict(state)
        loop.learn(loop.collect())
        draw = learner_of(loop).draw()
    seen = torch.column_stack([draw.rows["obs"], draw.next_rows["obs"], draw.discount]).unique(
        dim=0
    )
    first, second = (
        [[0, 3, 1 / 8], [1, 4, 1 / 8], [2, 4, 1 / 4], [3, 4, 1 / 2]],
        [[0, 2, 1 / 4], [1, 2, 1 / 2]],
    )
    assert seen.tolist() == sorted(first + second)
    with (
        loop_for(Counter, options, N=2) as loop,
        pytest.raises(rlkit.ConfigError, match="shape"),
    ):
        loop.load_state_dict(state)


def test_a_view_that_looks_ahead_stops_at_the_end_of_the_episode():
    views = {"obs_1": rlkit.View("obs", 1), "reward_1": rlkit.View("reward", 1)}
    with loop_for(partial(Counter, 3, "truncated"), NEVER_LEARNS, N=1, F=5) as loop:
        loop.learn(loop.collect())
        rows = learner_of(loop).buffer.read(np.array([0, 1, 2, 4, 5]), views, whole=True)
    assert rows["obs"][:, 0].tolist() == [0, 1, 2, 0, 1]
    assert rows["obs_1"][:, 0].tolist() == [1, 2, 0, 1, 2]
    assert rows["reward_1"].tolist() == rows["reward_1_mask"].tolist() == [1, 1, 0, 1, 0]

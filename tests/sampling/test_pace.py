"""Copies that go at their own pace, and the corrections for rows that lag."""

import time
from collections import deque
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch

import rlkit
from tests.games import league
from tests.helpers import (
    collect,
    iterate,
    keys,
    learner_of,
    loop_for,
    make_job,
    model_of,
    untimed,
    weights,
)
from tests.sampling.paced import Dawdling, DawdlingPickers, Gated, SlowGame, SlowTeam, Uneven


def trained(env, settings, **short):
    with loop_for(env, settings | {"env.normalize_obs": True}, epochs=1, **short) as loop:
        rows = untimed([iterate(loop) for _ in range(3)])
        return rows, weights(model_of(loop))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Uneven, {"sampler.noise_steps": 3}),
        (
            Uneven,
            {
                "model.use_lstm": True,
                "model.max_seq_len": 4,
                "batch_mode.name": "complete_episodes",
            },
        ),
    ],
)
def test_neither_timing_nor_the_split_changes_a_bit(env, settings):
    rows, ends = trained(env, settings, B=150, N=16)
    slow_rows, slow_ends = trained(partial(env, delay=0.002), settings, B=150, N=4, workers=4)
    assert rows == slow_rows
    torch.testing.assert_close(ends, slow_ends, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "points_at"),
    [(partial(Dawdling, 20), {"job": "jobs", "machine": "machines"}), (DawdlingPickers, "numbers")],
)
def test_timing_changes_no_bit_with_sets_or_several_agents(env, points_at):
    settings = {"model.points_at": points_at, "model.item_width": 8, "model.fcnet_hiddens": [8]}
    rows, ends = trained(env, settings, B=30, N=3)
    slow_rows, slow_ends = trained(env, settings, B=30, N=1, workers=3)
    assert rows == slow_rows
    torch.testing.assert_close(ends, slow_ends, rtol=0, atol=0)


def test_a_copy_goes_on_while_another_is_stuck():
    settings = {"sampler.timeout_s": 20, "sampler.max_restarts": 0, "fast_path": False}
    with loop_for(Gated, settings, B=20, N=1, workers=2) as loop:
        assert collect(loop).counts.tolist() == [10, 10]


def test_first_ready_gives_exact_batches_and_trains_every_step_once():
    settings = {"fast_path": False, "env.normalize_obs": True}
    env, seen, carried = partial(Uneven, delay=0.002), [], 0
    with loop_for(env, settings, B=37, N=2, workers=2, mode="first_ready") as loop:
        for _ in range(5):
            sample = loop.collect()
            batch = sample.batches["default"]
            seen += batch["obs"].tolist()
            assert (batch["reward"].astype(int) == batch["action"]).all()
            loop.learn(sample)
            row = loop.end_iteration()
            assert (row["batch/realized"], row["batch/largest_share"]) == (37, batch.counts.max())
            carried += row["batch/carried"]
            assert len(loop.sampler.call(rlkit.envs.vector.calls.Call("steps", (), {}))) == 4
    for copy in range(4):
        steps = [step for own, step in seen if own == copy]
        assert steps == list(range(len(steps)))
    assert 0 < carried <= 4 * 4


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
def test_an_env_that_raises_is_replaced_if_asked(workers, capfd):
    settings, env = {"fast_path": False, "stop.iterations": 1}, partial(Uneven, fails_at=7)
    settings |= {"sampler.on_env_error": "replace"}
    result = rlkit.train(env, keys(settings, B=20, N=2 - workers // 2, workers=workers))
    assert (result.metrics["batch/realized"], result.metrics["sampler/restarts"]) == (20, 1)
    assert "the licence server is down" in capfd.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, league()], ids=["both seats", "self-play"])
def test_first_ready_trains_each_decision_of_a_game_once_with_its_whole_reward(settings):
    """By hand: x earns 0.25 + 0.5 for its first move and 1 for its last, and o 0.125 - 1."""
    seen, settings = [], settings | {"fast_path": False}
    with loop_for(SlowGame, settings, B=11, N=1, workers=2, mode="first_ready", epochs=1) as loop:
        assert loop.plan.sampling.mode == "first_ready"
        for _ in range(6):
            (batch,) = (sample := loop.collect()).batches.values()
            seen += zip(*batch["obs"].T.tolist(), batch["reward"].tolist(), strict=True)
            loop.learn(sample)
            assert loop.end_iteration()["batch/realized"] == batch.size == 11
    assert len(set(seen)) == 66
    assert {(who, move, paid) for who, move, _, paid in seen} == {
        (0, 0, 0.75),
        (1, 1, -0.875),
        (0, 2, 1),
    }
    for copy in (0, 1):  # no game is passed over
        games = {game for _, _, game, _ in seen if game // 1000 == copy}
        assert games == set(range(1000 * copy, 1000 * copy + len(games)))


@pytest.mark.slow
def test_first_ready_counts_agent_steps_exactly_and_loses_none():
    seen, settings = [], {"fast_path": False, "count_steps_by": "agent_steps"}
    with loop_for(SlowTeam, settings, B=10, N=1, workers=2, mode="first_ready", epochs=1) as loop:
        for _ in range(6):
            (batch,) = (sample := loop.collect()).batches.values()
            seen += batch["obs"].tolist()
            loop.learn(sample)
            assert loop.end_iteration()["batch/realized"] == batch.size == 10
    for lane in range(6):
        steps = [step for own, step in seen if own == lane]
        assert steps == list(range(len(steps)))


class Waiting(Uneven):
    def step(self, action):
        time.sleep(0.01)
        return super().step(action)


def test_auto_gives_an_env_that_waits_a_worker_for_each_copy():
    assert make_job(Waiting, N=40, workers="auto").plan.sampling.workers == 40


class Scripted(rlkit.AsyncEnv):
    """One copy at a time: an episode that is abandoned, a partial one, and then whole ones."""

    observation_space, action_space = gym.spaces.Box(0, 99, (1,)), gym.spaces.Discrete(2)
    has_fixed_copies = False

    def start(self, copies, seed, check):
        self.events, self.episode, self.age = deque([rlkit.Started(1, [0])]), 0, 0

    def send(self, copies, actions):
        self.age += 1
        if (self.episode, self.age) == (0, 3):
            self.events.append(rlkit.Abandoned(1))
        else:
            self.events.append(rlkit.Stepped(1, [self.age], 10**self.episode, self.age == 3))
        if self.age == 3:
            self.episode, self.age = self.episode + 1, 0
            self.events.append(rlkit.Started(1, [0], is_partial=self.episode == 1))

    def receive(self, timeout_s):
        return [self.events.popleft() for _ in list(self.events)]


def test_abandoned_and_partial_episodes_are_trained_on_and_not_scored():
    with loop_for(Scripted, {"fast_path": False}, B=8) as loop:
        batch = collect(loop)
        assert batch["reward"].tolist() == [1, 1, 10, 10, 10, 100, 100, 100]
        assert np.flatnonzero(batch["truncated"]).tolist() == [1]
        assert batch.bootstrap_rows()[1].tolist() == [[2]]
        assert loop.sampler.episodes.state_dict()["returns"] == [300]


def test_vtrace_against_a_hand_worked_trajectory():
    """With gamma 0.5, lambda 1, and ratios of 2, 0.5 and 1.5, which are clipped at 1.2 and 1."""
    settings = {"algorithm.name": "appo", "algorithm.gamma": 0.5, "algorithm.gae_lambda": 1.0}
    with loop_for(Uneven, settings | {"algorithm.vtrace_rho_clip": 1.2}, B=3, N=1) as loop:
        batch, algorithm = collect(loop), learner_of(loop).algorithm
        batch["reward"], batch["logp"], batch["last"] = [1, 2, 3], np.zeros(3), [False, False, True]
        now = np.log([2, 0.5, 1.5]), np.array([1.0, 2, 4]), np.array([2.0, 4, 6])
        algorithm.run.reevaluate = lambda batch: now
        advantage, target = algorithm.estimate_advantages(batch)
    # The deltas are 1, 2 and 2. From the end, v - V is 2.4, 1 + 0.25 * 2.4, and 1.2 + 0.5 * 1.6.
    assert target == pytest.approx([1 + 2.0, 2 + 1.6, 4 + 2.4])
    assert advantage == pytest.approx([1 + 0.5 * 1.6, 2 + 0.5 * 2.4, 2])
    assert batch["importance"] == pytest.approx([1.2, 0.5, 1.2])


def test_appo_is_ppo_until_rows_lag():
    def after_two(name, overlap):
        settings = {"algorithm.name": name, "sampler.overlap": overlap, "optimizer.name": "sgd"}
        with loop_for(
            "CartPole-v1", settings | {"optimizer.lr": 0.1}, B=64, M=32, epochs=2
        ) as loop:
            return [iterate(loop) for _ in range(2)][-1], weights(model_of(loop))

    torch.testing.assert_close(after_two("appo", False)[1], after_two("ppo", False)[1])
    row = after_two("appo", True)[0]
    assert row["batch/policy_lag"] == 1
    assert 0.9 < row["train/importance"] < 0.9999


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Uneven, {"batch_mode.name": "first_ready", "strict": True}, "becomes truncate_episodes"),
        (Uneven, {"batch_mode.name": "first_ready", "sampler.backend": "ray"}, "sampler=ray"),
        (Scripted, {"sampler.num_workers": 2}, "runs its own copies"),
        (Scripted, {"env.horizon": 5}, "env.horizon does not work"),
    ],
)
def test_what_cannot_work_is_refused_by_name(env, settings, message):
    with pytest.raises(rlkit.ConfigError, match=message):
        make_job(env, settings)

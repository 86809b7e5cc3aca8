"""Rewards for an agent that has left, or that did not move."""

from functools import partial

import numpy as np
import pytest

import rlkit
from tests.envs.for_workers import Duel, PaysLate
from tests.helpers import collect, keys, loop_for


@pytest.mark.parametrize(
    ("spans", "expected", "workers"),
    [
        ([(0, 2, "terminated")], [(10, 2)], 0),
        pytest.param(
            [(0, 2, "terminated"), (4, 5, "truncated")],
            [(10, 2), (0, 1)],
            1,
            marks=pytest.mark.slow,
        ),
        ([(0, 1, None), (2, 3, "terminated")], [(0, 1), (10, 1)], 0),
    ],
)
def test_it_counts_in_the_return_of_the_episode_that_earned_it(spans, expected, workers):
    seen = []

    def on_episode_end(episode):
        seen.extend([(episode.total_reward, episode.length)] * (episode.agent == "a"))

    settings = {"multi_agent.sharing": "separate", "callbacks": [on_episode_end]}
    settings |= {"stop.iterations": 2, "evaluation.every_iterations": 2, "fast_path": False}
    metrics = rlkit.train(
        partial(PaysLate, spans), keys(settings, B=9, N=1, workers=workers)
    ).metrics
    assert seen == expected * 3
    mean = 10 / len(expected)
    assert metrics["policy/a/episode/return_mean"] == mean
    assert metrics["policy/a/evaluation/return_mean"] == mean


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_an_agent_that_did_not_move_is_paid_on_its_last_decision(workers):
    with loop_for(Duel, B=20, N=2, workers=workers) as loop:
        batch = collect(loop)
    assert batch["reward"].tolist() == [{0: -1, 1: 1}[agent] for agent in batch["obs"][:, 0]]
    assert batch["terminated"].all()
    assert not batch["next_value"].any()


def test_once_an_env_has_paid_the_absent_their_rows_wait_for_the_next_batch(capsys):
    for by, sizes in {"env_steps": [2, 4] * 2, "agent_steps": [3] * 4}.items():
        with loop_for(Duel, {"count_steps_by": by}, B=3, N=1) as loop:
            rewards = [collect(loop)["reward"].tolist() for _ in range(4)]
        assert sorted(np.concatenate(rewards)) == [-1] * 6 + [1] * 6
        assert list(map(len, rewards)) == sizes
    assert not capsys.readouterr().err


def test_the_very_first_such_pay_is_credited():
    with loop_for(Duel, B=1, N=1) as loop:
        assert not loop.collect().batches
        assert collect(loop)["reward"].tolist() == [-1, 1]

"""A reward for an agent that has left belongs to the episode that it played."""

from functools import partial

import pytest

import rlkit
from tests.helpers import keys
from tests.teams import Scripted


class PaysLate(Scripted):
    """The only reward is 10 for a, at step 4 of 6."""

    def __init__(self, spans):
        super().__init__({"a": spans, "b": [(0, 6, "terminated")]})

    def step(self, actions):
        observations, _, *rest = super().step(actions)
        return observations, {"a": 10 * (self.t == 4), "b": 0}, *rest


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

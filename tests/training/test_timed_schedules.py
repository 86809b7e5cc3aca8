"""Schedules under `stop.seconds`, on a clock at which each step of the env takes a second."""

import pytest
import torch

import rlkit
from rlkit.training import runner
from tests.helpers import keys, make_job, short_run, weights
from tests.toys import Counter

DECAYING = {"optimizer.lr": 0.004, "optimizer.schedule": "linear"}
REPLAY = {"algorithm.name": "dqn", "algorithm.steps_per_iteration": 100}
REPLAY |= {"algorithm.num_steps_sampled_before_learning_starts": 0}


class Slow(Counter):
    seconds = 0

    def step(self, action):
        Slow.seconds += 1
        return super().step(action)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(runner, "clock", lambda: Slow.seconds)


def rates(run):
    return [round(1000 * row["train/lr"], 9) for row in run.history]


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({}, [4, 3, 2, 1]),
        (REPLAY, [4, 3, 2, 1]),
        ({"stop.timesteps_total": 800}, [4, 3.5, 3, 2.5]),
        ({"stop.iterations": 8}, [4, 3.5, 3, 2.5]),
    ],
)
def test_the_clock_counts_only_where_there_is_no_other_budget(more, expected):
    run = short_run(Slow, keys(DECAYING | more | {"stop.seconds": 400}, B=100, N=1))
    assert (rates(run), run.stop_reason) == (expected, "stop.seconds")


def test_a_resumed_run_goes_on_from_the_time_that_it_had_spent():
    short_run(Slow, keys(DECAYING | {"stop.seconds": 200}, B=100, N=1))
    assert rates(rlkit.train(Slow, {"resume": "run", "stop.seconds": 400})) == [4, 2, 2, 1]


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
@pytest.mark.parametrize(("iterations", "chosen"), [(None, "linear"), (5, "constant")])
def test_the_defaults_decay_over_seconds(algorithm, iterations, chosen):
    stop = {"stop.seconds": 60, "stop.iterations": iterations}
    job = make_job(Counter, stop | {"algorithm.name": algorithm}, auto_defaults=True)
    assert job.config.optimizer.schedule == chosen


@pytest.mark.slow
def test_several_learners_have_the_first_ones_clock():
    options = keys(DECAYING | {"stop.seconds": 200}, B=100, N=1, epochs=2)
    alone, shared = (
        weights(short_run(Slow, options | {"num_learners": n}, f"run{n}").policy._model)
        for n in (1, 2)
    )
    torch.testing.assert_close(shared, alone, rtol=1e-4, atol=2e-5)

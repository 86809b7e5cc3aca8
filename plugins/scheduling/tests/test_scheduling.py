from itertools import pairwise

import numpy as np
import pytest
from rlkit_scheduling.flexible import FlexibleJobShop, most_work_then_earliest_end
from rlkit_scheduling.gantt import gantt, solve
from rlkit_scheduling.job_shop import JobShop, most_work_remaining
from rlkit_scheduling.schedule import Instance, makespan, random_instance

import rlkit


def assert_nothing_overlaps(schedule):
    for key in ("job", "machine"):
        ordered = sorted(schedule, key=lambda each: (getattr(each, key), each.start))
        for earlier, later in pairwise(ordered):
            assert getattr(earlier, key) != getattr(later, key) or earlier.end <= later.start


def play(env, rule, **reset):
    env.reset(**reset)
    rewards, is_done = [], False
    while not is_done:
        _, reward, is_done, _, info = env.step(rule(env))
        rewards.append(reward)
    assert info["makespan"] == makespan(env.schedule)
    assert_nothing_overlaps(env.schedule)
    return sum(rewards)


def test_a_hand_worked_job_shop():
    """Both jobs start on machine 0. The longer goes first, and the first bound is its 7 units."""
    env, instance = JobShop(), Instance(np.array([[0, 1], [0, 1]]), np.array([[1, 2], [4, 3]]))
    total = play(env, most_work_remaining, options={"instance": instance})
    assert sorted(env.schedule) == [(0, 0, 4, 5), (0, 1, 7, 9), (1, 0, 0, 4), (1, 1, 4, 7)]
    assert total == pytest.approx((7 - 9) / 7)


@pytest.mark.parametrize("delay", [0, 0.5])
def test_a_schedule_follows_each_jobs_route(delay):
    rng, env = np.random.default_rng(0), JobShop(delay=delay)
    instance = random_instance(rng, 7, 5)
    play(
        env, lambda env: rng.choice(env.action_masks().nonzero()[0]), options={"instance": instance}
    )
    done = np.array(sorted(env.schedule, key=lambda each: (each.job, each.start))).reshape(7, 5, 4)
    np.testing.assert_array_equal(done[..., 1], instance.machines)
    np.testing.assert_array_equal(done[..., 3] - done[..., 2], instance.durations)


def test_a_flexible_schedule_uses_only_machines_that_fit():
    play(env := FlexibleJobShop(6, 4), most_work_then_earliest_end, seed=0)
    done = sorted(env.schedule, key=lambda each: (each.job, each.start))
    assert len(done) == 6 * 5
    for index, (job, machine, start, end) in enumerate(done):
        assert end - start == env.durations[job, index % 5, machine] > 0


@pytest.mark.parametrize(
    ("name", "kind"), [("job_shop", JobShop), ("flexible_job_shop", FlexibleJobShop)]
)
def test_a_policy_from_small_instances_schedules_a_large_one(name, kind):
    keys = {"stop.iterations": 1, "algorithm.train_batch_size": 256, "fast_path": False}
    result = rlkit.train(None, keys | {"tracking.enabled": False, "quiet": True}, experiment=name)
    schedule = solve(result.policy, kind(20, 12), seed=0)
    assert_nothing_overlaps(schedule)
    assert len(gantt(schedule).axes[0].patches) == len(schedule) >= 100

"""How often replay algorithms update, and the configs that an algorithm refuses."""

import pytest

import rlkit
from rlkit.planning.text import describe_plan
from tests.helpers import iterate, keys, learner_of, loop_for, make_job, saved_policy
from tests.toys import Counter

STARTS = "algorithm.num_steps_sampled_before_learning_starts"


class Idle:
    """A replay algorithm that notes when it is called, and costs almost nothing."""

    def __init__(self, run):
        self.run, self.calls = run, []

    def step(self, draw):
        self.calls.append(len(draw.reward))
        if len(self.calls) == 1:
            self.run.step(now := self.run.minibatch(draw.rows), now.value)


IDLE = rlkit.AlgorithmSpec(Idle, policy="q")


@pytest.mark.parametrize("ratio", ["auto", 2.5])
@pytest.mark.parametrize(("name", "env"), [("dqn", "CartPole-v1"), ("sac", "Pendulum-v1")])
def test_the_contracts_example(name, env, ratio):
    options = {"algorithm.name": name, STARTS: 50, "algorithm.replay_ratio": ratio}
    with loop_for(env, options | {"algorithm.steps_per_iteration": 1}, B=50, F=10, N=2) as loop:
        rows = [iterate(loop) for _ in range(6)]
    assert "20 new steps, then 1 update of 50: ratio 2.5" in describe_plan(loop.plan, "")
    assert [row["batch/updates"] for row in rows] == [0, 0, 1, 1, 1, 1]
    assert learner_of(loop).networks.optimizer.steps == 4
    expected = {"new_steps": 20, "realized": 50, "requested": 50, "replay_ratio": 2.5}
    assert {name: rows[-1][f"batch/{name}"] for name in expected} == expected


def updates_after(steps, options, env=Counter, **sizes):
    options = {"algorithm.name": f"{__name__}:IDLE", "stop.timesteps_total": steps} | options
    with loop_for(env, options, **sizes) as loop:
        while not loop.stop_reason():
            iterate(loop)
    return learner_of(loop).algorithm.calls, loop.progress.timesteps


@pytest.mark.slow
@pytest.mark.parametrize("copies", [1, 3, 8])
def test_the_ratio_does_not_depend_on_the_copies(copies):
    options = {STARTS: 1000, "algorithm.replay_ratio": 8}
    calls, _ = updates_after(5000, options, B=32, N=copies, F=1 if copies > 1 else 4)
    assert len(calls) - 1000 == (copies == 3)  # three copies stop at step 5001
    assert set(calls) == {32}


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("ratio", [0.25, 2.5, 32, 0.1])
@pytest.mark.parametrize("mode", ["truncate_episodes", "complete_episodes"])
def test_the_ratio_does_not_drift(ratio, mode):
    options = {STARTS: 0, "algorithm.replay_ratio": ratio}
    calls, steps = updates_after(10_000, options, "CartPole-v1", B=96, N=7, F=3, mode=mode)
    assert 0 <= sum(calls) - ratio * steps < 96


def test_with_whole_episodes_each_update_follows_one():
    calls, steps = updates_after(70, {STARTS: 0}, lambda: Counter(7), N=1, mode="complete_episodes")
    assert (len(calls), steps) == (10, 70)


@pytest.mark.slow
def test_a_run_stops_where_the_plan_says_and_resumes_without_drift():
    options = {"algorithm.name": "dqn", STARTS: 10, "algorithm.replay_ratio": 0.7}
    options |= {"algorithm.steps_per_iteration": 50, "stop.timesteps_total": 131}
    first = rlkit.train(None, keys(options, B=16, N=3), run_dir="run")
    assert [row["timesteps_total"] for row in first.history] == [51, 102, 132]
    assert [first.plan["budget"][f"last_{n}"] for n in ("iteration", "timestep")] == [3, 132]
    second = rlkit.train(None, {"resume": "run", "stop.timesteps_total": 330})
    saved = saved_policy(second.checkpoint)
    assert sum(row["batch/updates"] for row in second.history) == saved["optimizer"]["steps"] == 14
    assert (saved["buffer"]["priorities"]["__ndarray__"] > 0).sum() == 330
    assert "buffer" not in saved_policy("run/checkpoints/best.pt")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("algorithm=dqn algorithm.clip_param=0.2", "dqn does not use algorithm.clip_param=0.2"),
        ("+experiment=cartpole algorithm=dqn", "algorithm.gae_lambda=0.9. .* from the experiment"),
        ("algorithm=a2c algorithm.num_sgd_iter=3", "a2c does not use algorithm.num_sgd_iter"),
        ("algorithm.replay_ratio=2", "ppo does not use algorithm.replay_ratio"),
        (
            "env=pendulum algorithm=sac algorithm.dueling=false",
            "sac does not use algorithm.dueling",
        ),
        ("algorithm.hindsight=future", "ppo does not use algorithm.hindsight"),
        ("algorithm=dqn algorithm.hindsight=final", "needs a Dict observation with an achieved_"),
        (
            "+experiment=bit_flip model=lstm model.lstm_use_prev_reward=true",
            "hindsight=future does not work with a memory that is fed previous rewards",
        ),
        ("+experiment=bit_flip algorithm.hindsight=true", "one of future, final, episode"),
        ("algorithm=tqc", "tqc needs Box actions with finite bounds, and CartPole-v1 has Discrete"),
        ("algorithm=dqn env=pendulum", "dqn needs Discrete actions"),
        ("algorithm=dqn algorithm.buffer_size=10", "Set it to 48 or more"),
        ("algorithm=dqn algorithm.epsilon=[[0,2]]", "algorithm.epsilon=.*values from 0 to 1"),
        ("algorithm=dqn +algorithm.training_intensity=4", "name for algorithm.replay_ratio"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(rlkit.ConfigError, match=message):
        rlkit.train(None, arguments.split())


def test_a_bare_class_is_refused_a_key_of_ppos():
    options = {"algorithm.name": f"{__name__}:Idle", "algorithm.clip_param": 0.3}
    with pytest.raises(rlkit.ConfigError, match=r"does not use algorithm\.clip_param"):
        make_job(None, options)

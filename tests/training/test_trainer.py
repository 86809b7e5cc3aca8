import gc
import json
import os
import random
import signal
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch
from mlflow import MlflowClient
from threadpoolctl import threadpool_info

import rlkit
from rlkit import hookimpl
from rlkit.checkpoints.format import read_checkpoint
from rlkit.seeding import seed_globals
from tests.helpers import keys, python, read_results, untimed, weights
from tests.toys import Counter
from tests.troubled import Alarming

LSTM = {"model.use_lstm": True, "model.max_seq_len": 5}
REPLAY = {
    "algorithm.num_steps_sampled_before_learning_starts": 20,
    "algorithm.steps_per_iteration": 48,
}


class Windy(gym.Wrapper):
    """CartPole, pushed about by all three global generators."""

    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + random.random() + np.random.rand() + torch.rand(()), *rest


SETUPS = {
    "mlp": (Windy, {"env.normalize_obs": True, "env.normalize_reward": True}),
    "lstm on workers": ("CartPole-v1", LSTM | {"sampler.num_workers": 1}),
    "sac": ("Pendulum-v1", REPLAY | {"algorithm.name": "sac"}),
    "tensor": ("tensor_cartpole", {"env.vectorize": "tensor"}),
    "team": ("tests.teams:Unlike", {"algorithm.name": "a2c", "num_threads": 2}),
}


def options(extra=None, **short):
    return keys(extra, **{"B": 48, "N": 4, **short})


def assert_same(trainer, result):
    assert untimed(read_results(trainer.run_dir)) == untimed(result.history)
    for name, policy in result.policies.items():
        pair = weights(trainer.policies[name]._model), weights(policy._model)
        torch.testing.assert_close(*pair, rtol=0, atol=0)


def status_of(run_dir):
    return json.loads(Path(run_dir, "run.json").read_text())["status"]


def numbered(run_dir):
    return [int(path.stem[-6:]) for path in sorted(Path(run_dir).glob("checkpoints/iteration_*"))]


@pytest.mark.slow
@pytest.mark.parametrize("setup", SETUPS)
def test_two_trainers_stepped_in_turn_each_equal_their_run_alone(setup):
    env, extra = SETUPS[setup]
    alone = [rlkit.train(env, options(extra | {"stop.iterations": 3}, seed=s)) for s in (1, 2)]
    with (
        rlkit.Trainer(env, options(extra, seed=1)) as first,
        rlkit.Trainer(env, options(extra, seed=2)) as second,
    ):
        for iteration in range(3):
            for trainer, result in zip((first, second), alone, strict=True):
                assert untimed([trainer.step()]) == untimed([result.history[iteration]])
                random.random(), np.random.rand(), torch.rand(1)
            first.evaluate(), first.save(), first.call("metadata")
    assert_same(first, alone[0])
    assert_same(second, alone[1])


def test_episodes_run_on_across_calls_and_fit_goes_on_to_the_budget():
    with rlkit.Trainer(partial(Counter, 7), options({"stop.iterations": 4}, N=1, B=5)) as trainer:
        assert trainer.plan == json.loads((trainer.run_dir / "plan.json").read_text())
        assert "episode/length_mean" not in trainer.step()
        assert trainer.step()["episode/length_mean"] == 7
        assert trainer.stop_reason is None
        result = trainer.fit()
        assert [row["timesteps_total"] for row in result.history] == [5, 10, 15, 20]
        assert (result.stop_reason, result.plan) == ("stop.iterations", trainer.plan)
        assert trainer.step()["iteration"] == 5
    assert (numbered(trainer.run_dir), status_of(trainer.run_dir)) == ([4, 5], "FINISHED")
    with pytest.raises(rlkit.TrainingError, match=r"closed.*resume"):
        trainer.step()
    assert trainer.policy.act(np.ones(1)) in (0, 1)


def test_stepping_past_the_budget_keeps_whole_iterations_and_says_when_the_rate_is_0(capsys):
    extra = REPLAY | {"algorithm.name": "dqn", "optimizer.schedule": "linear"}
    with rlkit.Trainer(Counter, options(extra | {"stop.timesteps_total": 60})) as trainer:
        rows = [trainer.step() for _ in range(4)]
    assert [row["timesteps_total"] for row in rows] == [48, 60, 108, 156]
    assert rows[-1]["train/lr"] == 0
    assert capsys.readouterr().err.count("past its budget") == 1


@pytest.mark.slow
def test_the_process_is_the_callers_between_calls():
    def process():
        return (
            [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)],
            torch.get_num_threads(),
            [pool["num_threads"] for pool in threadpool_info()],
            random.getstate(),
            np.random.get_state()[1].tolist(),
            np.random.get_state()[2],
            torch.get_rng_state().tolist(),
        )

    seen = []

    def on_iteration_end():
        seen.append(process())

    rlkit.train(Windy, options({"stop.iterations": 1}))  # so that every library is loaded
    seed_globals(99, "cpu")
    before = process()
    extra = {"num_threads": 3, "fast_path": False, "callbacks": [on_iteration_end]}
    trainer = rlkit.Trainer(Windy, options(extra | {"stop.iterations": 2}))
    for call in (trainer.step, trainer.evaluate, trainer.save, trainer.fit, trainer.close):
        assert process() == before
        with torch.no_grad():
            call()
    assert process() == before
    assert all(inside != outside for inside, outside in zip(seen[0][:5], before, strict=False))


@pytest.mark.slow
def test_the_callers_time_is_not_the_runs():
    with rlkit.Trainer(Counter, options()) as trainer:
        first = trainer.step()
        time.sleep(1)
        started, second = time.perf_counter(), trainer.step()
        inside = time.perf_counter() - started
    assert second["time/total_s"] - first["time/total_s"] < inside + 0.5


def test_evaluate_reads_its_keys_without_a_notice():
    extra = {"evaluation.episodes": 3, "strict": True}
    with rlkit.Trainer(partial(Counter, 6), options(extra)) as trainer:
        assert trainer.evaluate() == {
            "evaluation/episodes": 3,
            "evaluation/return_mean": 6,
            "evaluation/return_std": 0,
            "evaluation/return_min": 6,
            "evaluation/return_max": 6,
            "evaluation/length_mean": 6,
        }


@pytest.mark.slow
def test_a_checkpoint_that_was_asked_for_is_never_rotated_out():
    extra = {"checkpoints.every_iterations": 1, "checkpoints.keep": 2}
    with rlkit.Trainer(Counter, options(extra), run_dir="run") as trainer:
        trainer.step()
        path, then = trainer.save(), weights(trainer.policy._model)
        for _ in range(4):
            trainer.step()
    rlkit.train(None, {"resume": "run", "stop.iterations": 8})
    assert numbered("run") == [1, 7, 8]
    torch.testing.assert_close(weights(rlkit.load_policy(path)._model), then, rtol=0, atol=0)


class Steering:
    def __init__(self):
        self.paths = []

    @hookimpl
    def on_run_start(self, run):
        run.call("set_wrapper_attr", "length", 2)

    @hookimpl
    def on_train_batch(self, run):
        if run.iteration == 0:
            self.paths.append(run.save())
            assert not self.paths[0].exists()

    @hookimpl
    def on_iteration_end(self, run):
        if run.iteration == 2:
            self.paths.append(run.save())
            assert read_checkpoint(self.paths[1])["progress"]["iterations"] == 2
        if run.iteration == 6:
            run.stop("good enough")


def test_a_callback_calls_saves_and_stops(capsys):
    steering = Steering()
    extra = {"callbacks": [steering], "quiet": False, "evaluation.every_iterations": 100}
    extra |= {"checkpoints.every_iterations": 1, "checkpoints.keep": 2, "stop.iterations": 7}
    with rlkit.Trainer(partial(Counter, 9), options(extra)) as trainer:
        result = trainer.fit()
        assert (result.stop_reason, len(result.history)) == ("good enough", 6)
        assert "Stopped (good enough) at step 288" in capsys.readouterr().out
        assert result.metrics["episode/length_mean"] == 2
        assert result.metrics["evaluation/length_mean"] == 9
        assert [path.exists() for path in steering.paths] == [True, True]
        assert numbered(result.run_dir) == [1, 2, 5, 6]
        assert trainer.fit().stop_reason == "stop.iterations"


@pytest.mark.slow
def test_a_kill_just_after_a_callbacks_save_loses_no_row():
    program = (
        "import os, rlkit\n"
        "def on_iteration_end(run):\n"
        "    if run.iteration == 2: run.save(); os._exit(9)\n"
        f"rlkit.train(None, {options()} | dict(callbacks=[on_iteration_end]), run_dir='run')"
    )
    python("-c", program, expect=9)
    assert len(read_results("run")) == 1
    resumed = rlkit.train(None, {"resume": "run", "callbacks": [], "stop.iterations": 3})
    assert [row["iteration"] for row in resumed.history] == [1, 2, 3]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_an_interrupt_in_sampling_changes_nothing(workers):
    extra = LSTM | {"stop.iterations": 3, "sampler.num_workers": workers}
    undisturbed = rlkit.train(Alarming, options(extra))
    with rlkit.Trainer(Alarming, options(extra)) as trainer:
        trainer.call("set_wrapper_attr", "is_armed", os.getpid())
        with pytest.raises(KeyboardInterrupt):
            trainer.fit()
        assert (len(read_results(trainer.run_dir)), numbered(trainer.run_dir)) == (1, [1])
        trainer.fit()
    assert_same(trainer, undisturbed)
    assert status_of(trainer.run_dir) == "FINISHED"


@pytest.mark.slow
@pytest.mark.parametrize(("then", "workers"), [("hang", 0), ("hang", 1), ("raise", 0)])
def test_envs_that_were_left_inside_a_step_are_started_again(then, workers, capsys):
    extra = LSTM | {"stop.iterations": 3, "sampler.num_workers": workers}
    with rlkit.Trainer(partial(Alarming, then), options(extra)) as trainer:
        trainer.call("set_wrapper_attr", "is_armed", os.getpid())
        with pytest.raises(KeyboardInterrupt if then == "hang" else ZeroDivisionError):
            trainer.fit()
        history = trainer.fit().history
        assert trainer.call("steps") == [2 * 12] * 4
    assert "started again" in capsys.readouterr().err
    assert [row["batch/realized"] for row in history] == [48] * 3
    assert max(row["batch/logp_error"] for row in history) < 1e-4
    assert psutil.Process().children() == []


def test_after_half_an_update_nothing_more_is_trained_or_saved():
    def loss(run):
        if run.iteration == 1:
            raise ZeroDivisionError

    with rlkit.Trainer(Counter, options({"callbacks": [loss]})) as trainer:
        trainer.step(), trainer.save()
        with pytest.raises(ZeroDivisionError):
            trainer.step()
        for call in (trainer.step, trainer.save):
            with pytest.raises(rlkit.TrainingError, match=r"half done.*resume"):
                call()
    assert (numbered(trainer.run_dir), status_of(trainer.run_dir)) == ([1], "FAILED")


def test_a_hook_may_evaluate_but_not_step():
    def on_iteration_end():
        with pytest.raises(rlkit.TrainingError, match="from one of its own hooks"):
            trainer.step()
        return {"score": trainer.evaluate()["evaluation/return_mean"]}

    with rlkit.Trainer(partial(Counter, 4), options({"callbacks": [on_iteration_end]})) as trainer:
        assert trainer.step()["on_iteration_end/score"] == 4


@pytest.mark.slow
def test_a_trainer_that_is_dropped_or_forgotten_closes_itself():
    gc.disable()
    try:
        rlkit.Trainer(Counter, options(workers=1), run_dir="dropped").step()
        assert psutil.Process().children() == []
    finally:
        gc.enable()
    program = f"import rlkit; t = rlkit.Trainer(None, {options()}, run_dir='left'); t.step()"
    python("-c", program, env={})
    for run_dir in ("dropped", "left"):
        assert (numbered(run_dir), status_of(run_dir)) == ([1], "FINISHED")


@pytest.mark.slow
def test_a_second_trainer_in_a_directory_goes_on_from_the_first_or_is_refused():
    first = rlkit.Trainer(Counter, options(), run_dir="run")
    first.step()
    with pytest.raises(rlkit.ConfigError, match="already holds a run"):
        rlkit.Trainer(Counter, options(), run_dir="run")
    assert first.step()["iteration"] == 2
    with rlkit.Trainer(overrides={"resume": "run"}) as second:
        assert second.step()["iteration"] == 3
    assert "closed" in repr(first)


@pytest.mark.slow
@pytest.mark.usefixtures("default_store")
def test_fit_knows_the_mlflow_run_which_stays_open_until_close():
    extra = {"tracking.enabled": True, "stop.iterations": 1}
    with rlkit.Trainer(Counter, options(extra)) as trainer:
        run_id = trainer.fit().mlflow_run_id
        client = MlflowClient(f"sqlite:///{Path.cwd()}/outputs/mlflow.db")
        assert client.get_run(run_id).info.status == "RUNNING"
        trainer.step()
    run = client.get_run(run_id)
    assert (run.info.status, run.data.metrics["iteration"]) == ("FINISHED", 2)

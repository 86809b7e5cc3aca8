"""Rule 14, and `env.clip_reward`."""

import threading
import time
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch

import rlkit
from tests.helpers import collect, keys, learn, learner_of, loop_for, model_of, untimed, weights
from tests.sampling.paced import Slow
from tests.toys import Counter, Ledger

OVERLAP = {"sampler.overlap": True}


@pytest.mark.parametrize("extra", [{}, {"fast_path": False}], ids=["native", "torch"])
def test_batch_k_is_sampled_by_the_weights_from_before_update_k_minus_1(extra):
    ledger, versions, trained = Ledger([3, 20]), [], []
    with loop_for(ledger.make, OVERLAP | extra, N=3, B=31, epochs=2) as loop:
        for k in range(4):
            versions.append(model_of(loop).copy())
            batch = collect(loop)
            rows = {name: torch.from_numpy(batch[name]) for name in ("obs", "age")}
            gaps = [np.abs(v(rows).value.detach().numpy() - batch["value"]).max() for v in versions]
            assert [gap < 1e-5 for gap in gaps] == [j == max(0, k - 1) for j in range(k + 1)]
            trained += [tuple(row) for row in batch["obs"].astype(int).tolist()]
            row = learn(loop, batch)
            assert (row["batch/realized"], row["batch/policy_lag"]) == (31, min(k, 1))
            assert ("batch/logp_error" in row) == (k == 0)
            assert len(loop.state_dict()["episodes"]["returns"]) == len(ledger.ends & set(trained))
        loop.sampler.settle()
    assert sorted(trained) == sorted(ledger.steps[: 4 * 31])


class Dawdling:
    views = {"next": rlkit.View("action", 1)}  # noqa: RUF012

    def __init__(self, seconds=0.0):
        self.seconds = seconds

    @rlkit.hookimpl
    def postprocess_batch(self, batch):
        time.sleep(self.seconds)
        batch["reward"] += batch["next"]

    @rlkit.hookimpl
    def on_episode_end(self, episode, run):
        assert threading.current_thread() is threading.main_thread()
        return {"when": run.iteration}


def options(callback_seconds=0.0, **short):
    extra = {"model.use_lstm": True, "model.max_seq_len": 4, "model.frame_stack": 2}
    extra |= {"env.normalize_obs": True}
    extra |= {"callbacks": [Dawdling(callback_seconds)], "stop.iterations": 4}
    return keys(OVERLAP | extra | {"evaluation.every_iterations": 2}, **{"B": 64, "N": 2, **short})


def assert_same(first, second):
    for row, expected in zip(untimed(first.history), untimed(second.history), strict=True):
        assert {name: row[name] for name in expected} == expected
    pair = (weights(result.policy._model) for result in (first, second))
    torch.testing.assert_close(*pair, rtol=0, atol=0)


@pytest.mark.slow
def test_neither_timing_nor_workers_change_the_result():
    slow_sampler = rlkit.train(partial(Slow, 0.002), options())
    assert_same(rlkit.train(Slow, options(callback_seconds=0.15)), slow_sampler)
    assert_same(rlkit.train(Slow, options(N=1, workers=2)), slow_sampler)


def test_the_two_really_run_at_once():
    stepped = threading.Event()

    class Signalling(Counter):
        def step(self, action):
            stepped.set() if self.t >= 8 else None
            return super().step(action)

    def on_train_batch():
        assert stepped.wait(60), "the second batch was not begun during the first update"

    rlkit.train(
        Signalling, keys(OVERLAP | {"callbacks": [on_train_batch], "stop.iterations": 2}, B=8, N=1)
    )


@pytest.mark.slow
def test_an_interrupt_changes_nothing_and_nothing_runs_between_calls():
    with rlkit.Trainer(partial(Slow, 0.005), options(N=1)) as trainer:
        trainer.call("set_wrapper_attr", "alarm", 80)
        with pytest.raises(KeyboardInterrupt):
            trainer.fit()
        assert 80 <= trainer.call("steps")[0] <= 128
        assert_same(trainer.fit(), rlkit.train(Slow, options(N=1)))
        assert trainer.call("steps") == [4 * 64]


def test_an_error_in_the_next_batch_comes_after_this_one_is_recorded():
    class Failing(Counter):
        def step(self, action):
            return super().step(action) if self.t < 20 else 1 / 0

    with pytest.raises(ZeroDivisionError):
        rlkit.train(Failing, keys(OVERLAP, B=8, N=1), run_dir="run")
    resumed = rlkit.train(Failing, {"resume": "run", "stop.iterations": 4})
    assert [row["batch/policy_lag"] for row in resumed.history] == [0, 1, 0, 1]


def test_it_works_for_a_team():
    def postprocess_trajectory(trajectory):
        time.sleep(0.01)
        for other in trajectory.others.values():
            assert (other["env_step"] == trajectory["env_step"])[other["present"]].all()

    extra = OVERLAP | {"callbacks": [postprocess_trajectory], "stop.iterations": 3}
    history = rlkit.train("tests.teams:Scripted", keys(extra, B=20, N=1)).history
    assert [row["batch/agent_steps"] for row in history] == [26] * 3


REPLAY = OVERLAP | {"algorithm.name": "dqn", "algorithm.n_step": 1, "optimizer.lr": 0.01}
REPLAY |= {"algorithm.num_steps_sampled_before_learning_starts": 0, "model.fcnet_hiddens": [8]}


def test_with_replay_a_round_lags_by_one_and_the_buffer_holds_what_the_envs_did():
    ledger, versions = Ledger([3, 4]), []
    with loop_for(ledger.make, REPLAY, N=2, F=5, B=300) as loop:
        for k in range(5):
            versions.append(model_of(loop).copy())
            batch = (sample := loop.collect()).batches["default"]
            rows = {name: torch.from_numpy(batch[name]) for name in ("obs", "age")}
            gaps = [np.abs(v(rows).value.detach().numpy() - batch["value"]).max() for v in versions]
            assert [gap < 1e-5 for gap in gaps] == [j == max(0, k - 1) for j in range(k + 1)]
            loop.sampler.settle()  # the tape has been written again before this round is taken in
            loop.learn(sample)
        draw = learner_of(loop).draw()
    steps = [tuple(row) for row in draw.rows["obs"].int().tolist()]
    assert set(steps) == set(ledger.steps[:50])
    assert draw.reward.tolist() == [Ledger.reward(*step) for step in steps]
    goes_on = draw.discount > 0
    assert {step for step, on in zip(steps, goes_on, strict=True) if not on} < ledger.ends
    assert torch.equal(
        draw.next_rows["obs"][goes_on], draw.rows["obs"][goes_on] + torch.tensor([0, 1])
    )


def test_with_replay_every_round_overlaps_but_none_is_sampled_after_the_last():
    begun = []

    def on_train_batch(run):
        begun.append(run.call("steps")[0] - run.timesteps_total)

    own = REPLAY | {"algorithm.steps_per_iteration": 12, "stop.iterations": 2, "fast_path": False}
    rlkit.train(Slow, keys(own | {"callbacks": [on_train_batch]}, N=1, F=4))
    assert begun == [8, 8, 8, 8, 8, 4]


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_clipped_rewards_are_learned_and_raw_ones_are_logged(algorithm):
    seen = set()

    def on_train_batch(batch):
        seen.update(batch["reward"].tolist())

    def env():
        paid = iter(np.resize([30, -5, 0.5], 10**4))
        return gym.wrappers.TransformReward(Counter(3), lambda _: next(paid))

    extra = {"env.clip_reward": 1, "callbacks": [on_train_batch], "algorithm.name": algorithm}
    result = rlkit.train(env, keys(extra | {"stop.iterations": 1}, B=24))
    assert (seen, result.metrics["episode/return_mean"]) == ({1, -1, 0.5}, 25.5)

"""The recorded tick, intake and rounds of replay, against the same in NumPy and one by one."""

import math
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlkit
from rlkit.interrupts import Interrupted
from rlkit.models.noise import uniform_at
from tests.helpers import iterate, keys, learner_of, loop_for, model_of, untimed, weights
from tests.teams import Scripted, Unlike
from tests.toys import Counter, Sampled, batched

MIXED = spaces.Dict(
    image=spaces.Box(0, 255, (5,), np.uint8), kind=spaces.Discrete(3), level=spaces.Box(-1, 1, (2,))
)
BOTH = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(2, 7, (2,), np.float64)])
GAME = "pettingzoo.classic.tictactoe.tictactoe:raw_env"
LEAGUE = {"multi_agent.self_play": {"enabled": True, "snapshot_every": 1}}
REPLAY = {
    "algorithm.num_steps_sampled_before_learning_starts": 30,
    "algorithm.steps_per_iteration": 60,
    "algorithm.buffer_size": 150,
    "model.fcnet_hiddens": [8],
}


def patience(monkeypatch, calls):
    monkeypatch.setattr("rlkit.sampling.tick._TICKS_BEFORE_RECORDING", calls)
    monkeypatch.setattr("rlkit.learning.intake._ROUNDS_BEFORE_RECORDING", calls)
    monkeypatch.setattr("rlkit.inference.lanes._ANSWERS_BEFORE_RECORDING", calls)


def test_the_noise_is_splitmix64():
    published = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]  # from a seed of 0
    drawn = uniform_at(torch.tensor([0, 1]), 2).flatten()[1:]
    assert drawn.tolist() == [((bits >> 41) + 0.5) / 2**23 for bits in published]


@pytest.mark.slow_after(2)
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (partial(Sampled, MIXED, BOTH), {"model.frame_stack": 2, "sampler.noise_steps": 3}),
        (Sampled, {"model.use_lstm": True, "L": 5, "mode": "complete_episodes"}),
        (batched(Sampled), {"env.vectorize": "native"}),
        (Scripted, {"count_steps_by": "agent_steps"}),
        (
            Unlike,
            {"multi_agent.policies": {"a": {"agents": "picker_*"}, "b": {"agents": "pusher"}}},
        ),
        (GAME, LEAGUE),
    ],
    ids=["mixed spaces", "whole episodes", "batched", "leavers", "two policies", "self-play"],
)
def test_recorded_ticks_fill_the_same_batches(env, settings, monkeypatch):
    def batches(calls):
        patience(monkeypatch, calls)
        found, options = [], {"model.fcnet_hiddens": [8], **settings}
        with loop_for(env, keys(B=61, N=3, **options)) as loop:
            for _ in range(3):
                for batch in loop.collect().batches.values():
                    found.append({name: batch[name].copy() for name in batch})
            recorder = loop.sampler._rollouts._tick.recorder
            return found, loop.sampler.take_metrics(), recorder.replays, recorder.why_eager

    *recorded, replays, why_eager = batches(0)
    np.testing.assert_equal(batches(math.inf), (*recorded, 0, None))
    assert (replays > 50, why_eager) == (True, None)


def test_a_recorded_tick_names_a_bad_step_and_keeps_nothing_of_it(monkeypatch):
    class Spoiling(Counter):
        def step(self, action):
            observation, *rest = super().step(action)
            return observation * (math.nan if self.t == 40 else 1), *rest

    patience(monkeypatch, 0)
    with loop_for(Spoiling, B=120, N=2) as loop:
        with pytest.raises(rlkit.TrainingError, match=r"copy 0, .* nan.* finished 39 steps"):
            loop.collect()
        assert loop.sampler._rollouts._tick.recorder.replays > 60
        assert loop.sampler.collectors[0].taken.tolist() == [39, 39]


@pytest.mark.slow
@pytest.mark.parametrize("normalizes", [False, True])
def test_a_recorded_intake_fills_the_same_buffer(normalizes, monkeypatch):
    def buffer(calls):
        patience(monkeypatch, calls)
        options = REPLAY | {"algorithm.name": "dqn", "model.frame_stack": 2, "env.clip_reward": 0.5}
        options |= dict.fromkeys(("env.normalize_obs", "env.normalize_reward"), normalizes)
        options |= {"algorithm.num_steps_sampled_before_learning_starts": 10**6}
        with loop_for(Sampled, options | {"algorithm.epsilon": 1}, N=2, F=3, B=8) as loop:
            for _ in range(4):
                iterate(loop)
            learner = learner_of(loop)
            state = learner.state_dict(with_buffer=True)
            del state["buffer"]["columns"]["value"]  # which follows the normaliser's rounding
            return state, weights(learner.model), learner.intake.recorder.replays

    (state, model, replays), (expected, expected_model, _) = buffer(0), buffer(math.inf)
    assert replays > 20
    torch.testing.assert_close(model, expected_model)
    torch.testing.assert_close(state["buffer"], expected["buffer"], rtol=0, atol=0)
    for name in ("obs_moments", "return_moments") if normalizes else ():
        torch.testing.assert_close(state[name], expected[name])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("actions", "settings"),
    [
        (spaces.Discrete(3), {"algorithm.name": "dqn", "algorithm.epsilon": [[0, 1], [150, 0]]}),
        (spaces.Box(-1, 1, (2,)), {"algorithm.name": "td3", "algorithm.replay_ratio": 2.7}),
    ],
    ids=["dqn", "td3"],
)
def test_rounds_in_one_routine_are_those_taken_one_by_one(actions, settings, monkeypatch):
    def run(step):
        options = REPLAY | settings | {"optimizer.schedule": "linear", "stop.timesteps_total": 190}
        options |= {"sampler.noise_steps": [[0, 4], [100, 1]], "env.normalize_obs": True}
        with loop_for(partial(Sampled, None, actions), options, N=2, F=2, B=8) as loop:
            learner, rows = learner_of(loop), []
            monkeypatch.setattr(learner, "learn", counted(learner.learn, batches := []))
            while not loop.stop_reason():
                rows.append(step(loop))
            return untimed(rows), weights(learner.model), len(batches)

    def counted(function, calls):
        return lambda *arguments: calls.append(function(*arguments))

    patience(monkeypatch, 0)
    monkeypatch.setattr("rlkit.training.rounds._LONGEST_ROUND_S", math.inf)
    rows, model, batches = run(lambda loop: loop.iterate())
    expected_rows, expected_model, every_batch = run(iterate)
    assert rows == expected_rows
    torch.testing.assert_close(model, expected_model, rtol=0, atol=0)
    # The batch that gives the buffer its columns, the ends of three iterations, and a short one.
    assert (every_batch, batches) == (48, 10)


def test_a_pause_ends_the_routine_with_the_round(monkeypatch):
    def poll():
        if loop.progress.timesteps >= 20:
            raise Interrupted(0, is_a_pause=True)

    patience(monkeypatch, 0)
    monkeypatch.setattr("rlkit.training.rounds._LONGEST_ROUND_S", math.inf)
    with loop_for(Counter, REPLAY | {"algorithm.name": "dqn"}, N=1, F=4, B=8) as loop:
        loop.learn(loop.collect())  # which gives the buffer its columns
        loop.learn(sample := loop.collect())
        loop.run_rounds(sample, poll)
        assert loop.progress.timesteps == learner_of(loop).buffer.tape.cursor[0] == 20
        assert loop.iterate()["timesteps_total"] == 60
        assert learner_of(loop).buffer.tape.columns["obs"][:60, 0].tolist() == list(range(60))


@pytest.mark.slow
@pytest.mark.parametrize("deterministic", [True, False])
def test_a_policy_answers_the_same_once_it_is_recorded(deterministic, monkeypatch):
    def answers(calls):
        patience(monkeypatch, calls)
        policy, found = rlkit.Policy(model, info), []
        policy._seed(0)
        MIXED.seed(0)
        for step in range(20):
            if step == 9:
                policy.reset()
            if step == 14:
                policy = pickle.loads(pickle.dumps(policy))
                with pytest.raises(ValueError, match=r"level'\]\[1\] is NaN"):
                    policy.act(MIXED.sample() | {"level": np.float32([0, np.nan])}, reward=0)
            found.append(policy.act(MIXED.sample(), deterministic=deterministic, reward=step))
        return found, bool(policy._lanes._answerers)

    options = {"model.use_lstm": True, "model.lstm_use_prev_reward": True}
    with loop_for(partial(Sampled, MIXED, BOTH), options, B=20, N=1) as loop:
        model, info = model_of(loop).copy(), loop.sampler.collectors[0].spec.env
    recorded, is_recorded = answers(0)
    np.testing.assert_equal(answers(math.inf), (recorded, False))
    assert is_recorded

"""rsl_rl's and ManiSkill's protocols."""

from functools import partial

import numpy as np
import pytest
import torch

import rlkit
from rlkit.cli.evaluate import evaluate
from rlkit.planning.text import describe_plan
from tests.helpers import (
    collect,
    invocation,
    iterate,
    keys,
    learner_of,
    loop_for,
    make_job,
    model_of,
)
from tests.simulators import Legged, Manipulating

TENSOR = {"env.vectorize": "tensor"}


def postprocess_trajectory():
    """Sends a run through the host."""


either_way = pytest.mark.parametrize(
    "route", [TENSOR, TENSOR | {"callbacks": [postprocess_trajectory]}], ids=["device", "host"]
)


@pytest.fixture(autouse=True)
def counted():
    Legged.closes = []


@either_way
@pytest.mark.parametrize("gives", [(), ("time_outs",), ("time_outs", "final_obs")], ids=str)
def test_the_three_ends_by_hand(route, gives, capsys):
    """Copy 0 fails after 3 steps, and copy 1 times out after 4."""
    with loop_for(partial(Legged, gives=gives), route, N=2, B=10) as loop:
        batch = collect(loop)
    policy = rlkit.Policy(model_of(loop), loop._job.env)

    def value(copy, t):
        return policy.value({"policy": np.array([t]), "critic": np.array([copy, t])})

    at_the_time_out = [0, value(1, 3), value(1, 4)][len(gives)]
    expected = [value(0, 1), value(0, 2), 0, value(0, 1), value(0, 2)]
    expected += [value(1, 1), value(1, 2), value(1, 3), at_the_time_out, value(1, 1)]
    assert batch["next_value"].tolist() == pytest.approx(expected, abs=1e-6)
    assert "a time-out bootstraps from the last value" in describe_plan(loop.plan, "")
    assert "Notice" not in capsys.readouterr().err


@pytest.mark.slow
@either_way
def test_one_env_serves_the_plan_training_and_evaluation(route):
    options = route | {"evaluation.every_iterations": 1, "evaluation.episodes": 3}
    with rlkit.Trainer(Legged, keys(options, N=2, B=24), run_dir="run") as trainer:
        assert trainer.call("resets") == [0, 0]
        assert any("borrows" in remark for remark in trainer.plan["remarks"])
        for _ in range(2):
            row = trainer.step()
            assert row["evaluation/length_mean"] == pytest.approx((3 + 3 + 4) / 3)
            assert row["episode/length_mean"] == pytest.approx((4 * 3 + 3 * 4) / 7)
            # Steps 3, 4, 6, 8 and 9 end one copy's episode, and step 12 those of both.
            assert row["env/Episode/length"] == pytest.approx((3 + 4 + 3 + 4 + 3 + 3.5) / 6)
            assert row["env/Curriculum/level _x_"] == 2
    assert Legged.closes == [1]
    assert evaluate(invocation({"checkpoint": "run", "device": "cpu"}, ".")) == (3 + 4 + 5) / 3
    assert Legged.closes == [1, 1]


def test_what_cannot_work_is_refused_and_the_env_is_closed():
    class Unresettable(Legged):
        reset = property()

    for env, options, message in [
        (Unresettable, {"evaluation.every_iterations": 1}, r"has no reset\(\)"),
        (Legged, {"algorithm.name": "sac"}, "finite bounds"),
    ]:
        with pytest.raises(rlkit.ConfigError, match=message):
            make_job(env, TENSOR | options)
    assert Legged.closes == [1, 1]
    with pytest.raises(rlkit.ConfigError, match=r"Set env\.vectorize=tensor"):
        make_job(partial(Legged, device="cpu"), {"env.vectorize": "native"})


@pytest.mark.slow
@either_way
def test_a_missing_final_observation_gets_one_notice(route, capsys):
    class Forgetful(Manipulating):
        final_key = "something else"

    for env, notices in ((Manipulating, 0), (Forgetful, 1)):
        with rlkit.Trainer(env, keys(route, N=2, B=16, epochs=1)) as trainer:
            trainer.step(), trainer.step()
        assert capsys.readouterr().err.count("without info['final_obs']") == notices


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (partial(Legged, action_bounds=(-1, 1)), {"algorithm.name": "sac"}),
        (Manipulating, {"algorithm.name": "dqn", "model.frame_stack": 2}),
    ],
    ids=["sac", "dqn"],
)
def test_the_replay_buffer_is_filled_as_through_the_host(env, options):
    draws = []
    for route in (TENSOR, TENSOR | {"callbacks": [postprocess_trajectory]}):
        more = {"algorithm.steps_per_iteration": 60, "algorithm.buffer_size": 48}
        with loop_for(env, route | options | more, N=4, F=3, B=200) as loop:
            assert loop.plan.paths.on_device == (route is TENSOR)
            assert iterate(loop)["batch/new_steps"] == 60
        drawn, _ = learner_of(loop).sampler.draw_arrays()
        draws.append({name: x for name, x in drawn.items() if name != "rows/action"})
    torch.testing.assert_close(*draws)


@pytest.mark.slow
def test_bad_steps_on_the_device_stop_the_run():
    class Stuck(Manipulating):
        def observe(self):
            return super().observe() | {"action_mask": torch.zeros(self.num_envs, 3)}

        def step(self, actions):
            return super().step(self.t.long() % 3)

    class Odd(Stuck):
        def observe(self):
            seen = Manipulating.observe(self)
            return seen | {"agent": seen["agent"] | {"parity": self.t.long() + 1}}

    class Wide(Manipulating):
        def observe(self):
            return super().observe() | {"rgb": torch.zeros(self.num_envs, 3, 4, 1)}

    for env, message in [
        (Stuck, "no legal action"),
        (Odd, "not in its space"),
        (Wide, r"observation\['rgb'\] is \[2, 3, 4, 1\], and not a tensor \[2, 3, 3, 1\]"),
    ]:
        with pytest.raises(rlkit.TrainingError, match=message):
            rlkit.train(env, keys(TENSOR, N=2, B=6))


class EarlyLegged:
    """rsl_rl's protocol before version 3, with no `device`."""

    def __init__(self, num_envs, device):
        self.inner, self.num_envs = Legged(num_envs, device), num_envs

    def __getattr__(self, name):
        if name == "device":
            raise AttributeError(name)
        return getattr(self.inner, name)

    def get_observations(self):
        groups = self.inner.get_observations()
        return groups["policy"], {"observations": {"critic": groups["critic"]}}

    def step(self, actions):
        _, rewards, dones, extras = self.inner.step(actions)
        seen, more = self.get_observations()
        return seen, rewards, dones, extras | more


@pytest.mark.slow
def test_an_rsl_rl_env_from_before_version_3_trains_as_a_later_one():
    options = keys({"env.vectorize": "tensor", "stop.iterations": 2}, B=32, N=4)
    early, late = (rlkit.train(env, options).metrics for env in (EarlyLegged, Legged))
    assert early["loss/value"] == late["loss/value"]

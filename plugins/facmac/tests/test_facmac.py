import numpy as np
import pytest
import torch
from rlkit_facmac.critic import Mixer

import rlkit

QUIET = {"quiet": True, "tracking.enabled": False, "device": "cpu"}
FACMAC = QUIET | {"algorithm": "facmac"}


@pytest.mark.slow
def test_two_agents_learn_to_split_a_job(tmp_path):
    options = {
        "algorithm.train_batch_size": 64,
        "algorithm.num_steps_sampled_before_learning_starts": 200,
        "algorithm.action_noise": 0.3,
        "optimizer.lr": 2e-3,
        "stop.timesteps_total": 4000,
    }
    rlkit.train("tests.teams:Rendezvous", FACMAC | options, run_dir=tmp_path)
    policy = rlkit.load_policy(tmp_path)
    goals = np.linspace(-0.8, 0.8, 5, dtype=np.float32)[:, None]
    np.testing.assert_allclose([policy.act(goal) for goal in goals], goals / 2, atol=0.15)


@pytest.mark.parametrize(("cadence", "updates"), [("step", 51), ("episode", 3)])
def test_the_cadences(cadence, updates, tmp_path):
    options = {"algorithm.num_steps_sampled_before_learning_starts": 25, "stop.timesteps_total": 75}
    experiment = f"spread_facmac_{cadence}"
    result = rlkit.train(None, QUIET | options, experiment=experiment, run_dir=tmp_path)
    assert result.metrics["policy/agent/batch/updates"] == updates
    assert result.metrics["batch/realized"] == result.metrics["batch/requested"]


@pytest.mark.parametrize("monotonic", [True, False])
def test_a_monotonic_mixer_never_turns_a_gain_into_a_loss(monotonic):
    torch.manual_seed(0)
    utilities = torch.randn(500, 3, requires_grad=True)
    Mixer(3, 5, 16, monotonic)(utilities, torch.randn(500, 5)).sum().backward()
    assert (utilities.grad >= 0).all() == monotonic


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("Pendulum-v1", {}, "facmac is for several agents"),
        ("tests.teams:Scripted", {}, "needs Box actions"),
        ("tests.teams:Rendezvous", {"count_steps_by": "agent_steps"}, "whole env steps"),
        ("tests.teams:Rendezvous", {"algorithm.initial_alpha": 2}, "does not use"),
        ("tests.teams:Rendezvous", {"algorithm.custom_config.mixer_width": 0}, "at least 1"),
    ],
)
def test_refusals(env, options, message, tmp_path):
    with pytest.raises(rlkit.ConfigError, match=message):
        rlkit.train(env, FACMAC | options, run_dir=tmp_path)


def test_its_step_can_be_recorded_as_a_graph():
    options = {"algorithm.train_batch_size": 8, "algorithm.steps_per_iteration": 8}
    options |= {"algorithm.num_steps_sampled_before_learning_starts": 0}
    assert rlkit.testing.check_capturable(None, options, experiment="spread_facmac_step").replays

"""`rlkit.train`, and its result."""

import json
from pathlib import Path

import gymnasium as gym
import pytest
import torch

import rlkit
from tests.helpers import EVERY_CORE, cli, keys, read_results, untimed
from tests.toys import Counter, Levelled

SMALL = keys(B=8, N=2, epochs=1)


@pytest.mark.slow
def test_the_returned_policy_plays_what_was_learned():
    result = rlkit.train(overrides=keys(), experiment="cartpole")
    assert result.stop_reason == "stop.episode_return_mean"
    env = gym.make("CartPole-v1")
    observation, steps, over = env.reset(seed=0)[0], 0, False
    while not over:
        observation, _, terminated, truncated, _ = env.step(result.policy.act(observation))
        steps, over = steps + 1, terminated or truncated
    assert steps > 400


@pytest.mark.slow
def test_python_and_the_command_line_give_the_same_run():
    arguments = ["stop.iterations=2", "seed=7", "tracking.enabled=false", "device=cpu"]
    result = rlkit.train("Acrobot-v1", arguments)
    cli("env.id=Acrobot-v1", *arguments, "hydra.run.dir=cli", env=EVERY_CORE)

    assert untimed(result.history) == untimed(read_results("cli"))
    assert result.plan == json.loads(Path("cli/plan.json").read_text())
    assert result.run_dir.parents[1] == Path("outputs").resolve()


@pytest.mark.parametrize(
    ("stop", "reason", "steps"),
    [
        ({"stop.timesteps_total": 1000}, "stop.timesteps_total", 1200),
        ({"stop.timesteps_total": 1000, "stop.iterations": 2}, "stop.iterations", 600),
        ({"stop.seconds": 1e-6}, "stop.seconds", 300),
        ({"stop.episode_return_mean": 500}, "stop.episode_return_mean", 600),
    ],
)
def test_stop_conditions(stop, reason, steps):
    result = rlkit.train(lambda: Counter(500), keys(stop, N=1, B=300))
    assert (result.stop_reason, result.metrics["timesteps_total"]) == (reason, steps)


def test_training_leaves_the_process_as_it_was(capsys):
    threads = torch.get_num_threads()
    rlkit.train(Counter, keys({"stop.iterations": 1}, B=8, num_threads=threads + 1))
    assert torch.get_num_threads() == threads
    assert capsys.readouterr().out == ""


def test_every_public_name_exists():
    assert all(getattr(rlkit, name) for name in rlkit.__all__)


def test_a_result_as_a_table_and_a_figure():
    result = rlkit.train(Levelled, SMALL | {"stop.iterations": 3})
    assert result.to_dataframe()["timesteps_total"].to_dict() == {1: 8, 2: 16, 3: 24}
    (line,) = result.plot().axes[0].lines
    assert line.get_xydata().tolist() == [[8, 2], [16, 2], [24, 2]]
    with pytest.raises(rlkit.ConfigError, match="loss/value"):
        result.plot("loss/vlaue")

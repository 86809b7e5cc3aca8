"""Envs in torch: on the device against the host's way of doing the same, and CartPole's own."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.profiler import ProfilerActivity, profile

import rlkit
from rlkit.envs.builtin.tensor_cartpole import TensorCartPole
from rlkit.planning.text import describe_plan
from tests.helpers import collect, keys, learn, loop_for, make_job, model_of, weights
from tests.simulators import Clocks, Manipulating

TENSOR = {"env.vectorize": "tensor"}
on_any_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)


def postprocess_trajectory():
    """Sends a run through the host."""


class Peeking:
    capturable = True
    views = {"around": rlkit.View("obs", range(-2, 3)), "paid": rlkit.View("reward", 1)}  # noqa: RUF012

    @rlkit.hookimpl
    def postprocess_batch(self, batch):
        batch["reward"] = batch["reward"] - 0.5 * batch["paid"]


@pytest.mark.slow_after(1)
@on_any_device
@pytest.mark.parametrize(
    ("env", "extra"),
    [
        (Clocks, {}),
        (Clocks, {"model.use_lstm": True, "model.lstm_use_prev_reward": True, "L": 4}),
        (Manipulating, {"model.frame_stack": 3, "env.clip_reward": 7}),
        (Manipulating, {"model.use_attention": True, "model.attention_memory_training": 14}),
    ],
    ids=["box", "lstm", "dict, frames", "dict, attention"],
)
def test_batches_on_the_device_are_those_of_the_host(env, extra, device):
    options = TENSOR | {"env.normalize_reward": True, "env.normalize_obs": True, "device": device}
    options = keys(options | {"optimizer.lr": 1e-30}, B=44, N=4, F=5, epochs=1, **extra)
    runs = []
    for callbacks in ([Peeking], [Peeking, postprocess_trajectory]):
        with loop_for(env, options | {"callbacks": callbacks}) as loop:
            for _ in range(3):
                row = learn(loop, batch := collect(loop))
            names = set(batch) - {"action", "logp", "state"}
            runs.append((loop, row, {name: batch[name] for name in names}))
    (fast, row, columns), (plain, expected_row, expected) = runs
    assert "stay on the device" in describe_plan(fast.plan, "")
    assert "postprocess_trajectory gets NumPy arrays)" in describe_plan(plain.plan, "")
    assert fast.plan.paths.actor == ("native" if device == "cpu" else "cuda_graph")
    assert columns.keys() == expected.keys()
    for name, column in columns.items():
        assert column.device.type == device
        np.testing.assert_allclose(column.cpu(), expected[name], rtol=1e-4, atol=1e-5, err_msg=name)
    same = [name for name in expected_row if name.startswith(("batch/", "episode/", "timesteps"))]
    assert {n: row[n] for n in same} == pytest.approx({n: expected_row[n] for n in same}, abs=1e-5)
    torch.testing.assert_close(weights(model_of(fast)), weights(model_of(plain)))
    assert env is Manipulating or fast.sampler._rollouts.port.envs.farthest == 0.5


def test_the_physics_are_gymnasiums():
    torch.manual_seed(0)
    ours, theirs, ends = (
        TensorCartPole(1, "cpu", 30),
        gym.make("CartPole-v1", max_episode_steps=30),
        [],
    )
    obs = ours.reset()[0]
    theirs.reset()
    for action in np.random.default_rng(0).integers(2, size=500):
        theirs.unwrapped.state = obs[0].double().numpy()
        obs, reward, *flags, info = ours.step(torch.tensor([action]))
        reached, expected_reward, *expected_flags, _ = theirs.step(action)
        np.testing.assert_allclose(info["final_obs"][0], reached, atol=1e-5)
        assert [reward.item(), *map(bool, flags)] == [expected_reward, *expected_flags]
        if any(expected_flags):
            assert obs.abs().max() <= 0.05
            ends.append(tuple(expected_flags))
            theirs.reset()
    assert {(True, False), (False, True)} <= set(ends)


@pytest.mark.slow
@on_any_device
def test_it_learns_evaluates_and_resumes(device):
    options = keys({"device": device, "stop.iterations": 4, "evaluation.every_iterations": 4})
    first = rlkit.train(None, options, experiment="cartpole_tensor", run_dir="run")
    second = rlkit.train(None, {"resume": "run", "stop.iterations": 8})
    assert second.metrics["evaluation/return_mean"] > 5 * first.history[0]["episode/return_mean"]
    assert max(row["batch/logp_error"] for row in second.history) < 1e-4
    assert second.metrics["timesteps_total"] == 8 * 32_768


@pytest.mark.gpu
def test_the_copies_to_the_host_do_not_grow_with_the_steps():
    def copies(steps):
        with rlkit.Trainer(
            "tensor_cartpole", keys(TENSOR | {"device": "cuda"}, B=64 * steps, N=64)
        ) as trainer:
            trainer.step()
            with profile(activities=[ProfilerActivity.CUDA]) as seen:
                trainer.step()
        return sum(e.count for e in seen.key_averages() if "HtoD" in e.key or "DtoH" in e.key)

    assert 0 < copies(16) == copies(64)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("CartPole-v1", {}, "takes no device argument"),
        ("Acrobot-v1", {}, "Acrobot-v1 is not one"),
        ("tensor_cartpole", {"batch_mode.name": "complete_episodes"}, "tensor cannot"),
    ],
)
def test_refusals(env, options, message):
    with pytest.raises(rlkit.ConfigError, match=message):
        make_job(env, TENSOR | options)


def test_a_reward_that_is_not_finite_stops_the_run():
    with pytest.raises(rlkit.TrainingError, match="reward is not finite"):
        rlkit.train(Clocks, keys(TENSOR | {"env.kwargs": {"poison": np.nan}}, B=16))


class Composite(Clocks):
    """It pays a number that spells out all the parts of its action."""

    single_action_space = spaces.Dict(
        move=spaces.Tuple([spaces.Discrete(3, start=5), spaces.Box(10, 12, (2,))]),
        dials=spaces.MultiDiscrete([2, 4]),
        flags=spaces.MultiBinary(2),
    )

    def step(self, actions):
        (gear, speed), dials, flags = actions["move"], actions["dials"], actions["flags"]
        assert (gear.dtype, speed.dtype, flags.dtype) == (torch.long, torch.float32, torch.long)
        over = self.t.add_(1) == 4
        self.t.masked_fill_(over, 0)
        reward = 1000 * gear + 100 * dials[:, 1] + 50 * dials[:, 0] + 20 * flags[:, 1] + speed[:, 1]
        return self.observe(), reward, over, torch.zeros_like(over), {}


@pytest.mark.slow
@pytest.mark.parametrize("size", [24, 23], ids=["on the device", "through the host"])
def test_composite_actions_arrive_as_a_tree_of_tensors(size):
    with loop_for(Composite, {"env.vectorize": "tensor"}, B=size, N=4, epochs=1) as loop:
        assert loop.plan.paths.on_device == (size == 24)
        for _ in range(3):
            batch = collect(loop)
            # A sample has the choices in the order of the sorted keys, and then the Box.
            small, large, _, flag, gear, _, speed = np.asarray(batch["action"]).T
            paid = 1000 * (5 + gear) + 100 * large + 50 * small + 20 * flag + 11 + speed.clip(-1, 1)
            assert np.asarray(batch["reward"]) == pytest.approx(paid, abs=0.01)
            learn(loop, batch)
    assert len(set(gear)) > 1

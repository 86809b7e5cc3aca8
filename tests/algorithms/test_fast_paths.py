"""The kernel and the graph make the updates that plain autograd makes."""

from itertools import product

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx

import rlkit
from rlkit.data.epochs import TrainingData, draw_epoch
from rlkit.planning.paths import KERNEL_ACTIVATIONS
from tests.algorithms.learners import in_order, make_learner, stale_batch
from tests.helpers import iterate, keys, model_of, trainer_for, weights

OBSERVATIONS = [spaces.Box(-1, 1, (5,)), spaces.Box(0, 255, (3, 4), np.uint8), spaces.Discrete(4)]
ACTIONS = [spaces.Discrete(1), spaces.Discrete(5), spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (3,))]
MASKED = spaces.Dict(action_mask=spaces.MultiBinary(5), b=spaces.Discrete(2), a=OBSERVATIONS[0])
OPTIONS = {
    "model.fcnet_hiddens": [[64, 64], [], [7], [130, 3, 17]],
    "model.post_fcnet_hiddens": [[], [9]],
    "model.fcnet_activation": KERNEL_ACTIVATIONS,
    "model.vf_share_layers": [False, True],
    "model.log_std_init": [0, -0.5],
    "env.normalize_obs": [False, True],
    "optimizer.name": ["adam", "adamw", "sgd", "rmsprop"],
    "optimizer.grad_clip": [0.5, None, 0.01],
    "optimizer.weight_decay": [0, 0.1],
    "optimizer.momentum": [0, 0.8],
    "optimizer.beta1": [0.9, 0.5],
    "optimizer.beta2": [0.999, 0.9],
    "optimizer.alpha": [0.99, 0.9],
    "optimizer.eps": [1e-3, 1e-2],  # smaller ones blow rounding up wherever a gradient is near 0
    "algorithm.clip_param": [0.2, 0.05],
    "algorithm.vf_loss_coeff": [0.5, 2],
    "algorithm.vf_clip_range": [None, 0.2],
    "algorithm.entropy_coeff": [0, 0.3],
    "algorithm.kl_coeff": [0, 0.7],
    "algorithm.last_minibatch": ["keep", "balance", "drop"],
}
every_option = given(
    options=st.fixed_dictionaries({key: st.sampled_from(v) for key, v in OPTIONS.items()}),
    env=st.sampled_from([*product(OBSERVATIONS, ACTIONS), *[(MASKED, spaces.Discrete(5))] * 3]),
    minibatch=st.sampled_from([64, 150, 49]),
)


def trace(step, changing):
    """What a CUDA graph does, on the CPU: record the operations once, and replay only those."""
    before = [tensor.clone() for tensor in changing]
    recording = make_fx(lambda: step())()  # raises if the step reads a tensor's value
    for tensor, saved in zip(changing, before, strict=True):
        tensor.copy_(saved)
    return torch.no_grad()(recording)


def assert_learns_as_autograd_does(fast, plain):
    config, plan = plain.job.config.algorithm, plain.job.plan.learning
    start = weights(plain.model)
    # The batch shrinks, then grows, and every coefficient changes in between.
    for turn, rows in enumerate([197, 160, 301], start=1):
        batch = stale_batch(plain, rows, seed=turn)
        epoch = draw_epoch(TrainingData(batch), plan, np.random.default_rng(turn))
        for parts in (fast, plain):
            parts.load(batch, 1e-3 / turn, config.entropy_coeff / turn, config.kl_coeff * turn)
        expected = plain.learner.run_epoch(epoch)
        assert fast.learner.run_epoch(epoch) == pytest.approx(expected, rel=1e-3, abs=1e-3)
    got, expected = weights(fast.model), weights(plain.model)
    moved = max((expected[name] - start[name]).abs().max() for name in start)
    assert moved > 0
    torch.testing.assert_close(got, expected, rtol=3e-7, atol=1e-3 * moved)
    torch.testing.assert_close(
        fast.optimizer.state_dict(),
        plain.optimizer.state_dict(),
        rtol=1e-3,
        atol=1e-4 * plain.optimizer.first_moment.abs().max(),
        check_device=False,
    )


@settings(max_examples=150)
@every_option
def test_the_kernel(options, env, minibatch):
    fast, plain = (make_learner(kind, options, env, M=minibatch) for kind in ("kernel", "torch"))
    assert_learns_as_autograd_does(fast, plain)


@settings(max_examples=12)
@every_option
def test_the_static_update_replayed_from_a_recording(options, env, minibatch):
    fast = make_learner("cuda_graph", options, env, capture=trace, M=minibatch)
    assert_learns_as_autograd_does(fast, make_learner("torch", options, env, M=minibatch))


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["cuda_graph", "torch"])
@settings(max_examples=20)
@every_option
def test_the_gpu(kind, options, env, minibatch):
    fast = make_learner(kind, options, env, device="cuda", M=minibatch)
    assert_learns_as_autograd_does(fast, make_learner("torch", options, env, M=minibatch))


@pytest.mark.gpu
def test_a_replay_never_waits_for_the_gpu():
    parts = make_learner("cuda_graph", device="cuda", M=64)
    parts.load(stale_batch(make_learner("torch"), 200), 1e-3)
    parts.learner.run_epoch(in_order(64, 64, 64, 8))
    torch.cuda.set_sync_debug_mode("error")
    try:
        parts.learner._replay()
        parts.learner._static_update()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert parts.optimizer.steps == 4 + 2


@pytest.mark.gpu
@pytest.mark.parametrize("hiddens", [[64, 64], [1024, 1024]], ids=["cpu actor", "gpu actor"])
def test_auto_trains_on_the_gpu(hiddens):
    settings = {"device": "auto", "model.fcnet_hiddens": hiddens, "env.normalize_obs": True}
    result = rlkit.train("CartPole-v1", keys(settings | {"stop.iterations": 10}))
    assert result.plan["paths"]["learner"] == "cuda_graph"
    assert max(row["batch/logp_error"] for row in result.history) < 1e-4
    assert result.metrics["episode/return_mean"] > 2 * result.history[0]["episode/return_mean"]


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
@pytest.mark.parametrize("shared", [False, True])
def test_a_whole_run_is_the_same_on_both_cpu_paths(env, shared):
    runs = []
    for fast_path in (True, False):
        settings = {"env.normalize_obs": True, "env.normalize_reward": True, "env.horizon": 20}
        settings |= {"model.vf_share_layers": shared, "fast_path": fast_path}
        with trainer_for(env, settings, N=150, B=3100, M=1000, epochs=2) as trainer:
            history = [iterate(trainer) for _ in range(2)]
            assert trainer.plan.paths.actor == ("kernel" if fast_path else "torch")
        for row in history:
            del row["time/learn_s"]
            assert row.pop("batch/logp_error") < 1e-4
        runs.append((history[-1], weights(model_of(trainer))))
    assert runs[0][0] == pytest.approx(runs[1][0], rel=1e-3, abs=1e-5)
    torch.testing.assert_close(runs[0][1], runs[1][1], rtol=1e-4, atol=1e-5)

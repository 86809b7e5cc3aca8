"""Native programs and CUDA graphs make the updates that plain autograd makes."""

import re
from functools import partial
from itertools import product

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import rlkit
from rlkit.data.epochs import TrainingData, draw_epoch
from rlkit.models.layers import ACTIVATIONS
from tests.algorithms.learners import in_order, make_learner, stale_batch
from tests.helpers import iterate, keys, learner_of, loop_for, model_of, weights
from tests.toys import Sampled

OBSERVATIONS = [spaces.Box(-1, 1, (5,)), spaces.Box(0, 255, (3, 4), np.uint8), spaces.Discrete(4)]
ACTIONS = [spaces.Discrete(1), spaces.Discrete(5), spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (3,))]
MASKED = spaces.Dict(action_mask=spaces.MultiBinary(5), b=spaces.Discrete(2), a=OBSERVATIONS[0])
OPTIONS = {
    "model.fcnet_hiddens": [[64, 64], [], [7], [130, 3, 17]],
    "model.post_fcnet_hiddens": [[], [9]],
    "model.fcnet_activation": list(ACTIVATIONS),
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


def assert_learns_as_autograd_does(fast, plain):
    config, plan = plain.job.config.algorithm, plain.job.plan.learning
    start = weights(plain.model)
    # The batch shrinks, then grows, and every coefficient changes in between.
    for turn, rows in enumerate([197, 160, 301], start=1):
        batch = stale_batch(plain, rows, seed=turn)
        epoch = draw_epoch(TrainingData(batch), plan, np.random.default_rng(turn).permutation)
        for parts in (fast, plain):
            parts.load(batch, 1e-3 / turn, config.entropy_coeff / turn, config.kl_coeff * turn)
        got, expected = (parts.backend.run_epoch(epoch)() for parts in (fast, plain))
        assert (got.rows, got.updates) == (expected.rows, expected.updates)
        assert got.means == pytest.approx(expected.means, rel=1e-3, abs=1e-3 / got.rows)
        assert got.logp_error == pytest.approx(expected.logp_error, rel=1e-3, abs=1e-3)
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


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["native", "cuda_graph"])
@settings(max_examples=16)
@every_option
def test_a_recorded_epoch_is_the_eager_one(kind, options, env, minibatch):
    fast = make_learner(kind, options, env, M=minibatch)
    assert_learns_as_autograd_does(fast, make_learner("torch", options, env, M=minibatch))
    assert not fast.recorder.has_fallen_back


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
    for _ in range(3):
        parts.backend.run_epoch(in_order(64, 64, 64, 8))()
    (table,) = parts.backend._tables.values()
    table._cursor.zero_()
    torch.cuda.set_sync_debug_mode("error")
    try:
        (shape,) = table._steps
        table._run(shape, 1)
        table._step(shape, ())
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert parts.optimizer.steps == 12 + 2


@pytest.mark.gpu
@pytest.mark.parametrize("hiddens", [[64, 64], [1024, 1024]], ids=["cpu actor", "gpu actor"])
def test_it_trains_on_the_gpu(hiddens):
    settings = {"device": "cuda", "model.fcnet_hiddens": hiddens, "env.normalize_obs": True}
    result = rlkit.train("CartPole-v1", keys(settings | {"stop.iterations": 10}))
    assert result.plan["paths"]["learner"] == "cuda_graph"
    assert max(row["batch/logp_error"] for row in result.history) < 1e-4
    assert result.metrics["episode/return_mean"] > 2 * result.history[0]["episode/return_mean"]


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
@pytest.mark.parametrize("shared", [False, True])
def test_a_whole_run_is_the_same_on_both_cpu_paths(env, shared):
    runs = []
    for fast_path in (True, False):
        settings = {"env.normalize_obs": True, "env.normalize_reward": True, "env.horizon": 20}
        settings |= {"model.vf_share_layers": shared, "fast_path": fast_path}
        with loop_for(env, settings, N=150, B=3100, M=1000, epochs=2, workers=0) as loop:
            history = [iterate(loop) for _ in range(2)]
            assert loop.plan.paths.actor == ("native" if fast_path else "torch")
        for row in history:
            del row["time/learn_s"], row["time/sample_s"]
            assert row.pop("batch/logp_error") < 1e-4
        runs.append((history[-1], weights(model_of(loop))))
    assert runs[0][0] == pytest.approx(runs[1][0], rel=1e-3, abs=1e-5)
    torch.testing.assert_close(runs[0][1], runs[1][1], rtol=1e-4, atol=1e-5)


class Gated(torch.nn.Module):
    def __init__(self, spec, branches=False):
        super().__init__()
        self.layer, self.branches = torch.nn.Linear(spec.observation_shape[0], 16), branches
        self.unused = torch.nn.Parameter(torch.ones(3))

    def forward(self, obs):
        if self.branches and obs.sum().item() > 0:
            obs = -obs
        return torch.nn.functional.glu(self.layer(obs))


def whole_run(env, options, **sizes):
    with loop_for(env, options, epochs=2, **sizes) as loop:
        loop.start()
        rows = [iterate(loop) for _ in range(3)]
        recorder = learner_of(loop).recorder
    metrics = {name: x for name, x in rows[-1].items() if not name.startswith("time/")}
    return recorder.engine, metrics, weights(model_of(loop))


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_custom_model_is_compiled_with_no_declaration(device):
    options = {"model.custom_model": f"{__name__}:Gated", "model.frame_stack": 2, "device": device}
    plain, fast = (whole_run(None, options | {"fast_path": f}, B=150, M=64) for f in (False, True))
    assert (plain[0], fast[0]) == ("torch", "native" if device == "cpu" else "cuda_graph")
    assert fast[1] == pytest.approx(plain[1], rel=1e-3, abs=1e-5)
    torch.testing.assert_close(fast[2], plain[2], rtol=1e-4, atol=1e-5)


def test_a_step_that_cannot_be_compiled_names_its_line_and_runs_eagerly(capsys):
    options = {
        "model.custom_model": type("Declared", (Gated,), {"capturable": True}),
        "model.custom_model_config": {"branches": True},
    }
    fell_back = whole_run(None, options, B=64)
    notice = capsys.readouterr().err
    assert notice.count("Notice") == 2  # for acting, and for the step
    assert re.search(r"test_fast_paths.py, line \d+: if self.branches and obs.sum\(\).item", notice)
    plain = whole_run(None, options | {"fast_path": False}, B=64)
    torch.testing.assert_close(fell_back[2], plain[2], rtol=1e-4, atol=1e-5)
    with pytest.raises(rlkit.ConfigError, match="strict=true"):
        whole_run(None, options | {"strict": True}, B=64)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("observed", "options"),
    [
        (spaces.Box(0, 255, (8, 8, 2), np.uint8), {"model.frame_stack": 2}),
        (spaces.Dict(a=spaces.Box(0, 255, (8, 8), np.uint8), b=spaces.Discrete(3)), {}),
        (None, {"batch_mode.name": "complete_episodes", "model.fcnet_activation": "silu"}),
    ],
    ids=["frames", "mixed", "whole episodes"],
)
def test_other_built_in_models_as_cuda_graphs(observed, options):
    env = partial(Sampled, observed, spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (2,))]))
    options = options | {"device": "cuda", "optimizer.eps": 1e-3}
    plain, fast = (whole_run(env, options | {"fast_path": f}, B=150, M=64) for f in (False, True))
    assert (plain[0], fast[0]) == ("torch", "cuda_graph")
    torch.testing.assert_close(fast[2], plain[2], rtol=1e-3, atol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("memory", ["use_lstm", "use_attention"])
def test_memory_on_the_gpu(memory):
    options = {f"model.{memory}": True, "optimizer.eps": 1e-3}
    cpu, gpu = (whole_run(None, options | {"device": d}, B=150, M=60) for d in ("cpu", "cuda"))
    assert gpu[1]["batch/logp_error"] < 1e-4
    torch.testing.assert_close(gpu[2], cpu[2], rtol=1e-3, atol=1e-4)


@pytest.mark.slow
@settings(max_examples=6)
@given(
    options=st.fixed_dictionaries(
        {
            "model.fcnet_hiddens": st.sampled_from([[], [9]]),
            "model.post_fcnet_hiddens": st.sampled_from([[], [6, 5]]),
            "model.vf_share_layers": st.booleans(),
            "model.vf_share_memory": st.booleans(),
            "model.lstm_cell_size": st.sampled_from([3, 16]),
            "model.max_seq_len": st.sampled_from([1, 7, 140]),
            "model.fcnet_activation": st.sampled_from(["tanh", "relu", "silu"]),
            "model.lstm_use_prev_action": st.booleans(),
            "model.lstm_use_prev_reward": st.booleans(),
            "model.frame_stack": st.integers(1, 2),
        }
    ),
    actions=st.sampled_from(ACTIONS[1:]),
)
def test_a_run_with_an_lstm_is_the_same_on_both_cpu_paths(options, actions):
    options = options | {"model.use_lstm": True, "optimizer.eps": 1e-3}
    sizes = {"B": 190, "M": 170, "N": 9 if options["model.max_seq_len"] == 1 else 4}
    env = partial(Sampled, None, actions)
    plain, fast = (whole_run(env, options | {"fast_path": f}, **sizes) for f in (False, True))
    assert fast[0] == "native"
    assert fast[1] == pytest.approx(plain[1], rel=1e-3, abs=1e-5)
    torch.testing.assert_close(fast[2], plain[2], rtol=1e-4, atol=1e-5)


class Everything:
    """A loss on all that a loss can reach."""

    capturable = True
    views = {"next": rlkit.View("obs", 1)}  # noqa: RUF012

    @rlkit.hookimpl
    def on_run_start(self, run):
        self.head = run.add_value_head("more")

    @rlkit.hookimpl
    def loss(self, rows, distribution, value, features, run):
        again = run.minibatch(rows).value * rows["next_mask"]
        on_heads = distribution.entropy() + value.square() + (self.head(features) - 1).square()
        return on_heads + again.square() + run.model.body.policy_head.bias.sum()


class MaskedSampled(Sampled):
    def action_masks(self):
        return np.array([1, self.np_random.integers(2), 0, 1, 1])


@pytest.mark.slow
@settings(max_examples=10)
@given(
    options=st.fixed_dictionaries(
        {
            "model.fcnet_hiddens": st.sampled_from([[], [9, 4]]),
            "model.vf_share_layers": st.booleans(),
            "model.frame_stack": st.integers(1, 3),
            "env.normalize_obs": st.booleans(),
            "callbacks": st.sampled_from([[], [Everything], [Everything]]),
        }
    ),
    observed=st.sampled_from([*OBSERVATIONS, spaces.Tuple(OBSERVATIONS[::2])]),
    is_masked=st.booleans(),
)
def test_frames_and_an_added_loss_are_the_same_on_both_cpu_paths(options, observed, is_masked):
    is_masked &= observed is not OBSERVATIONS[1]  # which would mix bytes with floats
    env = partial(MaskedSampled if is_masked else Sampled, observed, ACTIONS[1 if is_masked else 3])
    options = options | {"optimizer.eps": 1e-3}
    plain, fast = (whole_run(env, options | {"fast_path": f}, B=300, M=140) for f in (False, True))
    assert fast[0] == "native"
    assert fast[1] == pytest.approx(plain[1], rel=1e-3, abs=1e-5)
    torch.testing.assert_close(fast[2], plain[2], rtol=1e-4, atol=1e-5)


class Hooked:
    capturable = True

    @rlkit.hookimpl
    def on_run_start(self, run):
        run.model.body.trunk.encoder.register_forward_hook(lambda *x: setattr(self, "seen", x[2]))

    @rlkit.hookimpl
    def loss(self):
        return self.seen.square().mean(1)


class Differentiating:
    capturable = True

    @rlkit.hookimpl
    def loss(self, value, mask, run):
        weight = run.model.body.value_head.weight
        gradient = torch.autograd.grad((value * mask).sum(), weight, create_graph=True)[0]
        return gradient.square().sum() / 1000


@pytest.mark.parametrize("callback", [Hooked, Differentiating])
def test_a_loss_that_reaches_behind_the_heads_trains_as_in_torch(callback):
    options = {"callbacks": [callback], "optimizer.eps": 1e-3}
    plain, fast = (whole_run(None, options | {"fast_path": f}, B=64, M=32) for f in (False, True))
    assert fast[0] == "native"
    torch.testing.assert_close(fast[2], plain[2], rtol=1e-4, atol=1e-5)

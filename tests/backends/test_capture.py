"""Every combination that is recorded, as native code and as a GPU would replay it."""

import itertools
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch

import rlkit
from rlkit.testing import check_capturable
from tests.cases import IS_THOROUGH
from tests.combinations import COMBINATIONS, PPO, Careful, options_of
from tests.helpers import (
    iterate,
    keys,
    loop_for,
    saved_policy,
    weights,
)
from tests.toys import Counter

# All that these have is in a longer combination, or is checked with the parts that plugins add.
COVERED = {
    *("ppo, cnn on frames", "ppo, gru", "ppo, beta", "a2c, lstm", "dqn, cnn on frames"),
    *("tensor", "tensor, pqn", "tensor, dqn", "simulator"),
}


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("name", [x for x in COMBINATIONS if IS_THOROUGH or x not in COVERED])
def test_it_replays_to_the_eager_weights(name):
    assert check_capturable(None, options_of(name)).replays > 0


@pytest.mark.slow
@pytest.mark.parametrize("name", COMBINATIONS)
def test_native_code_gives_the_eager_weights(name):
    """With `strict`, a step that fell back would be an error."""
    ends, options = [], options_of(name) | {"strict": True, "optimizer.eps": 1e-3}
    for fast_path in (True, False):
        with loop_for(None, options | {"fast_path": fast_path}) as loop:
            loop.start()
            assert loop.plan.paths.learner == ("native" if fast_path else "torch")
            for _ in range(2 if "a2c" not in name else 5):
                iterate(loop)
        assert all(each.recorder.replays for each in loop.learners.values()) == fast_path
        ends.append([weights(model) for model in loop.models.values()])
    torch.testing.assert_close(*ends, rtol=1e-3, atol=1e-2 if "bf16" in name else 1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("name", COMBINATIONS)
def test_real_graphs_give_the_eager_weights(name):
    ends = []
    for fast_path in (True, False):
        options = options_of(name) | {"device": "cuda", "fast_path": fast_path, "strict": True}
        with loop_for(None, options | {"optimizer.eps": 1e-3}) as loop:
            assert loop.plan.paths.learner == ("cuda_graph" if fast_path else "torch")
            rows = [iterate(loop) for _ in range(3 if "a2c" not in name else 8)]
        if all(
            policy.algorithm.recomputes_what_it_sampled for policy in loop._job.trained_policies
        ):
            assert rows[0]["batch/logp_error"] < (0.1 if "bf16" in name else 1e-3)
        ends.append([weights(model) for model in loop.models.values()])
    # A graph's random numbers are the eager ones only in distribution, and bf16 rounds coarsely.
    if not any(word in name for word in ("sac", "facmac", "tensor", "simulator", "bf16")):
        torch.testing.assert_close(*ends, rtol=1e-2, atol=1e-3)


def faulty(fault):
    class Faulty:
        spec = rlkit.AlgorithmSpec(keys=["sgd_minibatch_size", "num_sgd_iter"], capturable=True)

        def __init__(self, run):
            self.run, self.count, self.weight = run, itertools.count(), torch.ones(())

        def end_epoch(self, metrics):
            self.weight = -self.weight

        def step(self, minibatch):
            error = minibatch.value - minibatch.rows["value_target"]
            self.run.step(minibatch, fault(self, error).square())

    return Faulty


def bump(algorithm):
    algorithm.calls = getattr(algorithm, "calls", 0) + 1
    return algorithm.calls


def assign_a_number(_, error):
    error = error.clone()
    error[error.argmax()[None]] = 1.0
    return error


ONE, OWN = np.ones(1, np.float32), torch.Generator()
FAULTS = {
    "reads a tensor's value.*error.max\\(\\).item": lambda _, error: error / error.max().item(),
    "reads a tensor's value.*if error": lambda _, error: error if error.sum() > 0 else -error,
    "reads a tensor's value.*tolist": lambda _, error: error + error.tolist()[0],
    "reads a tensor's value.*numpy": lambda _, error: error + float(error.detach().numpy()[0]),
    "reads a tensor's value.*Normal": lambda _, error: torch.distributions.Normal(error, 1).mean,
    "shape depends on the data": lambda _, error: error + error[error > 0].sum(),
    "on which device": lambda _, error: error + torch.zeros(len(error)),
    "numbers to the device": lambda _, error: error + torch.tensor([1.0, 2.0]).sum(),
    r"to the device.*\[\[0, 1": lambda _, error: error + error[[0, 1]].sum(),
    r"to the device.*\[0, 0\]": lambda _, error: error[:, None][:, [0, 0]].mean(1),
    "to the device.*= 1.0": assign_a_number,
    "to the device.*from_numpy": lambda _, error: error + torch.from_numpy(ONE).to(error.device),
    "torch.normal read": lambda _, error: torch.normal(error, error.abs()) + error,
    "generator of its own": lambda _, error: error + error.detach().clone().normal_(generator=OWN),
    "state cannot be seen, at.*next": lambda self, error: error + next(self.count),
    "it changes .*calls": lambda self, error: error + 0 * bump(self),
}


@pytest.mark.slow_after(4)
@pytest.mark.parametrize("message", FAULTS)
def test_the_check_finds_each_kind_of_fault(message):
    with pytest.raises(AssertionError, match=message):
        check_capturable(None, keys({"algorithm.name": faulty(FAULTS[message])}, **PPO))


@pytest.mark.slow
def test_an_env_that_does_not_repeat_is_not_blamed_on_the_step():
    def env():
        return gym.wrappers.TransformReward(Counter(), lambda _: np.random.default_rng().random())

    with pytest.raises(AssertionError, match="two plain runs differ"):
        check_capturable(env, keys(**PPO))


@pytest.mark.slow
def test_the_check_passes_what_is_sound_and_refuses_to_pass_on_nothing():
    def sound(self, error):
        error = error + 9 * self.weight + error.sum()
        chosen = torch.nn.functional.one_hot((error > 0).long(), 2)[:, 0]
        chosen[error > 1] = 0
        return error * torch.tensor(2.0) + chosen + torch.zeros(len(error), device=error.device)

    report = check_capturable(None, keys({"algorithm.name": faulty(sound)}, **PPO))
    assert 0 < report.replays < 4 * 2 * 3
    with pytest.raises(AssertionError, match="too few updates"):
        check_capturable(None, keys({"algorithm.name": "a2c"}, B=8), iterations=2)

    class Unwilling(Careful):
        capturable = False

    with pytest.raises(AssertionError, match="callback Unwilling says capturable=False"):
        check_capturable(None, keys({"callbacks": [Unwilling]}, **PPO))


class Witness(torch.nn.Linear):
    def __init__(self, spec, seen):
        super().__init__(spec.observation_shape[0], 8)
        self.seen = seen

    def forward(self, obs):
        features = super().forward(obs)
        self.seen[torch.is_grad_enabled()] = features.dtype
        return features


@pytest.mark.slow
def test_bf16_is_for_the_products_alone_and_still_learns():
    def on_train_batch(batch):
        seen["logp"] = batch["logp"].dtype

    def loss(value, distribution):
        seen["heads"] = {value.dtype, distribution.params.dtype}

    seen = {}
    options = {"precision": "bf16", "model.custom_model": partial(Witness, seen=seen)}
    options |= {"callbacks": [on_train_batch, loss], "stop.iterations": 1}
    state = saved_policy(rlkit.train(Counter, keys(options, B=16)).checkpoint)
    half, full = torch.bfloat16, torch.float32
    assert seen == {False: half, True: half, "logp": np.float32, "heads": {full}}
    saved = [*state["model"].values(), *state["optimizer"]["first_moment"].values()]
    assert {tensor.dtype for tensor in saved} == {full}

    options = {"precision": "bf16", "stop.iterations": 8, "optimizer.lr": 2e-3}
    history = rlkit.train("CartPole-v1", keys(options, B=1024, M=256, epochs=4)).history
    assert history[-1]["episode/return_mean"] > 2 * history[0]["episode/return_mean"]


def test_running_out_of_memory_is_reported_as_that():
    def loss():
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 GiB.")

    with pytest.raises(rlkit.TrainingError, match=r"out of memory.*sgd_minibatch_size.*20\.00 GiB"):
        rlkit.train(Counter, keys({"callbacks": [loss]}, B=8))


@pytest.mark.gpu
def test_a_capture_that_cuda_refuses_falls_back_and_names_its_line(capsys):
    def waits(_, error):
        torch.cuda.current_stream().synchronize()
        return error + 0.01 * torch.randn_like(error)

    options = {"algorithm.name": faulty(waits), "device": "cuda", "stop.iterations": 3}
    assert rlkit.train(None, keys(options, **PPO)).metrics["batch/updates"] == 6
    assert "current_stream().synchronize()" in capsys.readouterr().err
    assert torch.rand(2, device="cuda").unique().numel() == 2

"""Every combination that is recorded, as native code and as a GPU would replay it."""

import itertools
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlkit
from rlkit.testing import check_capturable
from tests.combinations import COMBINATIONS, PPO, Careful, options_of
from tests.helpers import (
    invocation,
    iterate,
    keys,
    loop_for,
    make_job,
    model_of,
    saved_policy,
    weights,
)
from tests.toys import Counter, Sampled


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("name", COMBINATIONS)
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


class TestTheAdaptiveRate:
    OPTIONS = {"optimizer.schedule": "adaptive_kl", "optimizer.lr": 1e-3}  # noqa: RUF012

    @pytest.mark.slow
    @pytest.mark.parametrize(("target", "factor"), [(1e3, 1.5), (1e-30, 1 / 1.5)])
    def test_it_moves_before_every_update_but_a_batchs_first(self, target, factor):
        options = keys(self.OPTIONS | {"algorithm.kl_target": target}, B=32, M=16, epochs=2)
        rlkit.train("Pendulum-v1", options | {"stop.iterations": 1, "strict": True}, run_dir="run")
        history = rlkit.train(None, {"resume": "run", "stop.iterations": 4}).history
        expected = [np.clip(1e-3 * factor ** (3 * n), 1e-5, 1e-2) for n in (1, 2, 3, 4)]
        assert [row["train/lr"] for row in history] == pytest.approx(expected)

    @pytest.mark.slow
    def test_the_kl_follows_its_target(self):
        def kl(target):
            options = self.OPTIONS | {"algorithm.kl_target": target, "algorithm.clip_param": 9}
            with loop_for("Pendulum-v1", options, B=512, M=128, epochs=4) as loop:
                return np.median([iterate(loop)["train/kl"] for _ in range(12)][4:])

        low, high = kl(0.001), kl(0.02)
        assert 3 * low < high

    @pytest.mark.parametrize("name", ["a2c", "dqn"])
    def test_it_is_refused_where_there_is_no_kl_to_measure(self, name):
        with pytest.raises(rlkit.ConfigError, match=f"adaptive_kl.*{name}"):
            make_job(None, self.OPTIONS | {"algorithm.name": name})


class TestAPrivilegedCritic:
    SPACE = spaces.Dict(seen=spaces.Box(-1, 1, (3,)), secret=spaces.Discrete(4, start=2))

    @pytest.mark.slow
    @pytest.mark.parametrize(
        "extra",
        [
            {},
            {"model.use_lstm": True, "model.max_seq_len": 4, "model.frame_stack": 2},
            {"algorithm.name": "sac"},
        ],
        ids=str,
    )
    def test_the_policy_acts_and_is_exported_without_the_secret(self, extra, capsys):
        from rlkit.cli.export import export

        env = partial(Sampled, self.SPACE, spaces.Box(-1, 1, (2,)))
        options = extra | {"model.policy_inputs": ["seen"], "env.normalize_obs": True}
        rlkit.train(env, keys(options | {"stop.iterations": 1}, B=160), run_dir="run")
        actions, values = [], []
        for hidden in ({"secret": 2}, {"secret": 5}, {}):
            policy, observation = rlkit.load_policy("run"), {"seen": np.ones(3)} | hidden
            if hidden and "algorithm.name" not in extra:
                values.append(policy.value(observation))
            actions.append(policy.act(observation).tolist())
        assert actions[0] == actions[1] == actions[2]
        assert len(set(values)) == len(values)
        export(invocation({"checkpoint": "run", "out": "p.onnx"}, "exported"))
        printed = capsys.readouterr().out
        assert "obs.seen" in printed
        assert "secret" not in printed
        assert "value" not in printed

    def test_the_critic_reads_only_its_own_keys(self):
        options = {"model.policy_inputs": ["seen"], "model.value_inputs": ["secret"]}
        with loop_for(partial(Sampled, self.SPACE), options, B=8) as loop:
            body = model_of(loop).body
        widths = [trunk.encoder.layers[0].in_features for trunk in (body.trunk, body.value_trunk)]
        assert widths == [3, 4]

    @pytest.mark.parametrize(
        ("space", "options", "message"),
        [
            (SPACE, {"model.policy_inputs": ["sean"]}, r"Did you mean seen\?"),
            (
                SPACE,
                {"model.value_inputs": ["seen"], "model.vf_share_layers": True},
                "cannot share",
            ),
            (None, {"model.policy_inputs": ["seen"]}, "needs a Dict"),
        ],
    )
    def test_refusals(self, space, options, message):
        with pytest.raises(rlkit.ConfigError, match=message):
            make_job(partial(Sampled, space), options)

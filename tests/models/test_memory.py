"""LSTM and attention: no leaks, no effect of padding, and the right state at every bootstrap."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import rlkit
from rlkit.config.schema import ModelConfig
from rlkit.data.epochs import Epoch
from rlkit.inference.policy import Policy
from rlkit.learning.device_batch import DeviceBatch
from rlkit.models.attention import Attention
from rlkit.models.memory import GRU, LSTM
from tests.cases import SOMETIMES, sample
from tests.helpers import (
    collect,
    iterate,
    keys,
    learn,
    learner_of,
    loop_for,
    make_job,
    model_of,
    weights,
)
from tests.toys import Counter, Ledger, Sampled, batched
from tests.witness import witnessed

WITH_LSTM = {"use_lstm": True, "lstm_cell_size": 8}
WITH_ATTENTION = {
    "use_attention": True,
    "attention_memory_training": 6,
    "attention_dim": 8,
    "attention_num_heads": 2,
    "attention_num_transformer_units": 2,
    "attention_init_gru_gate_bias": 0.0,
}
MODELS = {
    "lstm": WITH_LSTM,
    "lstm, shared, all inputs": WITH_LSTM
    | {"lstm_use_prev_action": True, "lstm_use_prev_reward": True, "vf_share_memory": True}
    | {"post_fcnet_hiddens": [5], "frame_stack": 2},
    "attention": WITH_ATTENTION,
    "attention, shared, all inputs": WITH_ATTENTION
    | {"attention_use_n_prev_actions": 2, "attention_use_n_prev_rewards": 3}
    | {"vf_share_layers": True},
    "whole model": {"custom_model": "tests.models.test_whole_models:Forgetful"},
}
EXPORTED = {name: model for name, model in MODELS.items() if " " in name} | {
    "hybrid": {"memory": "hybrid", "memory_config": {"window": 6}, "vf_share_layers": True}
}
each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS.keys())


def with_model(model):
    return {f"model.{key}": value for key, value in model.items()}


def sharpen(loop):
    """The policy starts out nearly uniform, which would hide a wrong state."""
    with torch.no_grad():
        for parameter in model_of(loop).parameters():
            parameter += 0.2 * torch.randn_like(parameter)


@pytest.mark.slow_after(2)
@each_model
@pytest.mark.parametrize("mode", ["truncate_episodes", "complete_episodes", "native"])
def test_recomputed_log_probabilities_equal_the_sampled_ones(model, mode):
    ledger = Ledger(list(range(1, 38, 3)))
    extra = with_model(model) | {"env.normalize_obs": True}
    extra |= {"env.vectorize": "native"} if mode == "native" else {"batch_mode.name": mode}
    env = batched(ledger.make) if mode == "native" else ledger.make
    with loop_for(env, extra, N=3, B=173, F=50, L=20, M=400, epochs=1) as loop:
        sharpen(loop)
        for _ in range(3):
            batch = collect(loop)
            data = learner_of(loop)._data(batch, None)
            everything = Epoch(np.arange(data.units), np.array([0, data.units]), None)
            (seen,) = DeviceBatch(model_of(loop), data).epoch(everything)
            assert len(seen.value) == batch.size
            logp = seen.distribution.log_prob(seen.rows["action"])
            torch.testing.assert_close(logp, seen.rows["logp"], rtol=0, atol=1e-4)
            torch.testing.assert_close(seen.value, seen.rows["value"], rtol=0, atol=1e-4)
            assert learn(loop, batch)["batch/logp_error"] < 1e-4


@pytest.mark.slow
@each_model
def test_values_and_bootstraps_equal_those_of_each_episode_played_alone(model):
    """A fresh policy that has seen one episode and nothing else is the reference."""
    env = partial(Sampled, None, spaces.Discrete(3))
    with loop_for(env, with_model(model) | {"env.horizon": 14}, N=3, B=41, F=5, L=4) as loop:
        sharpen(loop)
        policies = [Policy(model_of(loop), make_job(env).env) for _ in range(3)]
        rewards, ends = [None] * 3, set()
        for _ in range(4):
            batch = collect(loop)
            led_to = dict(zip(*batch.bootstrap_rows(), strict=True))
            for row, lane in enumerate(batch["lane"]):
                if batch["age"][row] == 0:
                    policies[lane] = Policy(model_of(loop), make_job(env).env)
                policy, obs = policies[lane], batch["obs"][row]
                value = policy.value(obs, reward=rewards[lane])
                assert batch["value"][row] == pytest.approx(value, abs=1e-4)
                policy.act(obs, reward=rewards[lane])
                tape = policy._lanes.tape  # it must remember the sampled action, not its own
                tape.columns["action"][tape.slots(0, tape.cursor - 1)] = batch["action"][row]
                rewards[lane] = batch["reward"][row]
                if not batch["terminated"][row]:
                    following = led_to[row] if row in led_to else batch["obs"][row + 1]
                    value = policy.value(following, reward=rewards[lane])
                    assert batch["next_value"][row] == pytest.approx(value, abs=1e-4)
                    ends.add((bool(batch["last"][row]), bool(batch["truncated"][row])))
    assert ends == {(False, False), (True, False), (True, True)}


@each_model
def test_equal_first_observations_give_equal_outputs_whatever_came_before(model):
    with loop_for(partial(Counter, 7), with_model(model), N=2, B=60) as loop:
        sharpen(loop)
        batch = collect(loop)
    assert np.ptp(batch["value"][batch["age"] == 0]) < 1e-5 < np.ptp(batch["value"])


@pytest.mark.slow
@pytest.mark.parametrize("model", [WITH_LSTM, WITH_ATTENTION], ids=["lstm", "attention"])
def test_padding_changes_no_loss_and_no_gradient(model):
    def update(length):
        extra = with_model(model) | {"optimizer.name": "sgd", "optimizer.lr": 0.1}
        with loop_for(Sampled, extra, N=1, B=23, M=23, L=length, epochs=2) as loop:
            metrics = iterate(loop)
        return metrics, weights(model_of(loop))

    (exact, exact_weights), (padded, padded_weights) = update(23), update(40)
    assert (exact["batch/padding"], padded["batch/padding"]) == (0, 17)
    for name in ("loss/policy", "loss/value", "train/entropy", "train/grad_norm", "batch/realized"):
        assert padded[name] == pytest.approx(exact[name], rel=1e-4, abs=1e-6)
    torch.testing.assert_close(padded_weights, exact_weights)


@pytest.mark.slow
@settings(max_examples=40)
@given(
    sizes=st.fixed_dictionaries(
        {
            "B": st.integers(1, 90),
            "N": st.integers(1, 5),
            "M": st.integers(1, 60),
            "L": st.integers(1, 12),
            "mode": st.sampled_from(["truncate_episodes", "complete_episodes"]),
        }
    ),
    lengths=st.lists(st.integers(1, 30), min_size=1, max_size=3),
    fast_path=SOMETIMES,
)
def test_each_step_reaches_the_loss_once_and_padding_never(sizes, lengths, fast_path):
    ledger, inputs, losses = Ledger(lengths), [], []
    extra = with_model(WITH_LSTM) | witnessed(inputs) | {"fast_path": fast_path}
    extra |= {"callbacks": [f"{__name__}:Spy"], "callback_config": {"Spy": {"seen": losses}}}
    with loop_for(ledger.make, extra, epochs=1, **sizes) as loop:
        inputs.clear()  # of the blank rows that the model was measured on
        metrics = iterate(loop)
    length, per_lane = sizes["L"], np.bincount([copy for copy, _ in ledger.steps])
    chunks = int(np.ceil(per_lane / length).sum())
    assert sorted(losses) == sorted(ledger.steps)
    assert metrics["batch/realized"] == len(losses)
    assert metrics["batch/sequences"] == chunks
    assert metrics["batch/padding"] == chunks * length - len(losses)
    per_minibatch = max(1, min(sizes["M"], sizes["B"]) // length)
    assert metrics["batch/updates"] == len(inputs) == np.ceil(chunks / per_minibatch)
    assert len(inputs[0]) == min(chunks, per_minibatch) * length


class Spy:
    def __init__(self, seen):
        self.seen = seen

    @rlkit.hookimpl
    def loss(self, rows):
        self.seen += map(tuple, rows["obs"].int().tolist())


def test_short_episodes_change_no_count():
    with rlkit.Trainer(
        partial(Counter, 3), keys(with_model(WITH_LSTM), N=1, B=1000, M=100, epochs=1)
    ) as trainer:
        metrics = trainer.step()
    names = "sequences", "padding", "updates", "minibatch_size"
    assert [metrics[f"batch/{name}"] for name in names] == [50, 0, 10, 100]


def ages(length, batch):
    age = torch.zeros(length, batch, dtype=torch.int32)
    age[0] = torch.randint(0, 9, (batch,))
    for t in range(1, length):
        age[t] = (age[t - 1] + 1) * (torch.rand(batch) > 0.2)
    return age


@pytest.mark.parametrize("size", [5, 64])
def test_the_lstm_and_its_gradients_equal_torchs_cell(size):
    torch.manual_seed(0)
    ours, cell = LSTM(3, ModelConfig(lstm_cell_size=size)), torch.nn.LSTMCell(3, size)
    torch.nn.init.normal_(ours.input.bias)
    cell.weight_ih, cell.bias_ih = ours.input.weight, ours.input.bias
    cell.weight_hh = ours.recurrent.weight
    torch.nn.init.zeros_(cell.bias_hh)
    x, age, start = torch.randn(11, 4, 3, requires_grad=True), ages(11, 4), torch.randn(4, 2 * size)

    expected = torch.zeros(11, 4, 2 * size)
    for lane in range(4):
        state = start[lane].chunk(2)
        for t in range(11):
            state = cell(x[t, lane], state if age[t, lane] else None)
            expected[t, lane] = torch.cat(state)
    output, states = ours(x, age, start)
    torch.testing.assert_close(states, expected.detach())
    direction, inputs = torch.randn_like(output), [x, *ours.parameters()]
    torch.testing.assert_close(
        torch.autograd.grad(output, inputs, direction),
        torch.autograd.grad(expected[..., :size], inputs, direction),
    )


def test_attention_sees_exactly_its_window_within_the_episode():
    torch.manual_seed(0)
    config = replace(ModelConfig(**WITH_ATTENTION), attention_num_transformer_units=1)
    attention, age = Attention(3, config), ages(12, 5)
    x = torch.randn(12, 5, 3, requires_grad=True)
    trail = torch.randn(5, 6, 8, requires_grad=True)
    output, _ = attention(x, age, trail)
    for t in range(12):
        for lane in range(5):
            by_trail, by_x = torch.autograd.grad(
                output[t, lane].sum(), [trail, x], retain_graph=True
            )
            reaches = torch.cat([by_trail.transpose(0, 1).any(2), by_x.any(2)])
            seen = [(step - 6, other) for step, other in reaches.nonzero().tolist()]
            assert seen == [(s, lane) for s in range(t - min(6, age[t, lane]), t + 1)]


def test_attention_knows_the_order_of_what_it_remembers():
    torch.manual_seed(0)
    attention = Attention(3, ModelConfig(**WITH_ATTENTION))
    x, age, trail = torch.randn(1, 1, 3), torch.full((1, 1), 9), torch.randn(1, 6, 16)
    assert (attention(x, age, trail)[0] - attention(x, age, trail.flip(1))[0]).abs().max() > 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("memory", [WITH_LSTM, WITH_ATTENTION], ids=["lstm", "attention"])
def test_memory_wraps_the_cnn_and_the_policy_carries_it(memory):
    space = spaces.Dict(image=spaces.Box(0, 255, (2, 6, 6), np.uint8), mode=spaces.Discrete(2))
    extra = with_model(memory) | {"stop.iterations": 2}
    policy = rlkit.train(partial(Sampled, space, spaces.Box(-9, 9)), keys(extra, B=80)).policy
    assert policy.is_recurrent
    observations = [space.sample() for _ in range(3)]
    first = [policy.act(obs).item() for obs in observations]
    assert policy.act(observations[0]).item() != first[0]
    policy.reset()
    assert [policy.act(obs).item() for obs in observations] == first


@pytest.mark.slow
@pytest.mark.parametrize("seed", sample(range(3), one_in=3))
def test_an_lstm_soon_recalls_a_bit_from_12_steps_back(seed):
    settings = {"model.use_lstm": True, "stop.iterations": 15, "seed": seed}
    result = rlkit.train("recall", keys(settings | {"env.normalize_reward": True}, B=1040, L=26))
    assert result.history[-1]["episode/return_mean"] > 0.9


@pytest.mark.slow
def test_the_gru_and_its_gradients_equal_torchs_cell():
    torch.manual_seed(0)
    ours, cell = GRU(3, ModelConfig(), size=5), torch.nn.GRUCell(3, 5)
    torch.nn.init.normal_(ours.recurrent.bias)
    cell.weight_ih, cell.bias_ih = ours.input.weight, ours.input.bias
    cell.weight_hh, cell.bias_hh = ours.recurrent.weight, ours.recurrent.bias
    features, age, state = torch.randn(6, 4, 3), torch.randint(3, (6, 4)), torch.randn(4, 5)
    output, expected = ours(features, age, state)[0], []
    for now, ages in zip(features, age, strict=True):
        expected.append(state := cell(now, state * (ages > 0)[:, None]))
    both = output, torch.stack(expected)
    torch.testing.assert_close(*both)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), [*ours.parameters()]) for x in both))

"""The memory of `model=memory`, against a reference that takes one step of one copy at a time."""

import math

import pytest
import torch

import rlkit
from rlkit.config.schema import ModelConfig
from rlkit.models.hybrid import HEADS, NOTE, SUMS, Hybrid
from tests.helpers import fresh_model, iterate, learner_of, loop_for, make_job
from tests.toys import Sampled

HYBRID = {"model.memory": "hybrid"}


def one_step(memory, x, age, past):
    """Return the output and the state. `past` has the latest states, oldest first."""
    sums, lookback, window = memory.sums, memory.lookback, len(past)
    total = sums.term(x)
    if age > 0:
        total = sums.keep(x).sigmoid() * past[-1][:SUMS] + sums.write(x).sigmoid() * total
    seen = 4 * (total / sums.limits).tanh() * sums.read(x)
    parts = [x, seen, (sums.phase(seen) * sums.frequencies).sin()]

    lags = range(min(age, window) + 1)
    notes = torch.stack([past[-lag][SUMS:] if lag else lookback.note(x) for lag in lags])
    for head, query in enumerate(lookback.query(x).split(NOTE)):
        bias = lookback.by_difference[head, : len(lags)]
        if head == HEADS - 1:
            bias = bias + lookback.by_sum[[(age + (age - lag)) % (2 * window) for lag in lags]]
        parts.append((notes @ query / math.sqrt(NOTE) + 10 * bias).softmax(0) @ notes)
    return memory.norm(memory.output(torch.cat(parts))).relu(), torch.cat([total, notes[0]])


@pytest.mark.parametrize(("length", "window"), [(1, 4), (7, 1), (33, 50), (64, 5), (70, 9)])
def test_a_chunk_and_its_gradients_equal_those_of_single_steps(length, window):
    torch.manual_seed(0)
    memory = Hybrid(3, ModelConfig(), window).double()
    with torch.no_grad():
        for parameter in memory.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    x = torch.randn(length, 2, 3, dtype=torch.float64, requires_grad=True)
    trail = torch.randn(2, window, memory.state_width, dtype=torch.float64)
    # One copy is far into a long episode, and the other's episodes last 23 steps.
    steps = torch.arange(length, dtype=torch.int32)
    age = torch.stack([steps + 1000, (steps + 20) % 23], 1)

    outputs, states = [], []
    for lane in range(2):
        past = list(trail[lane])
        for t in range(length):
            output, state = one_step(memory, x[t, lane], int(age[t, lane]), past[-window:])
            outputs.append(output)
            past.append(state)
        states += past[window:]
    expected = [torch.stack(y).unflatten(0, (2, -1)).transpose(0, 1) for y in (outputs, states)]
    found = memory(x, age, trail)
    torch.testing.assert_close(found, expected)
    direction, inputs = torch.randn_like(found[0]), [x, *memory.parameters()]
    torch.testing.assert_close(
        *(torch.autograd.grad(y[0], inputs, direction) for y in (found, expected))
    )


@pytest.mark.parametrize("window", [0, 1.5, "long", 10**6])
def test_an_unusable_window_is_refused(window):
    with pytest.raises(rlkit.ConfigError, match=r"model\.memory_config\.window"):
        fresh_model(make_job("CartPole-v1", HYBRID | {"model.memory_config": {"window": window}}))


@pytest.mark.slow
def test_a_long_chunk_trains_in_native_code_alone():
    options = HYBRID | {"model.vf_share_layers": True, "model.memory_config": {"window": 16}}
    with loop_for(Sampled, options, N=1, B=130, M=130, L=130, epochs=4) as loop:
        assert iterate(loop)["batch/logp_error"] < 1e-4
        steps = [step for step in learner_of(loop).recorder.steps if step.replays]
        assert steps
        assert not any(step.replays[1].operations.left_to_torch() for step in steps)


def test_one_head_is_drawn_to_any_step_that_the_other_would_shun():
    torch.manual_seed(0)
    memory = Hybrid(3, ModelConfig(), window=40)
    memory.lookback.query.weight.data.zero_()  # so that both heads look alike
    memory.lookback.query.bias.data.zero_()
    age = torch.arange(40)[:, None].expand(40, 5)
    output, _ = memory(torch.randn(40, 5, 3), age, torch.zeros(5, 40, memory.state_width))
    (output * torch.randn_like(output)).sum().backward()
    first, second = memory.lookback.by_difference.grad[:, :40]
    assert first.abs().min() > 0
    torch.testing.assert_close(first, -second, atol=1e-3, rtol=1e-3)

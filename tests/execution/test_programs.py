"""Whole programs: random networks, threads, and the cache of machine code."""

import json
import os
import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from rlkit.execution.native.runtime import Governor
from tests.execution.compiled import VECTORS, compiled


class Residual(nn.Linear):
    def forward(self, x):
        return x + super().forward(x).sigmoid() * x.flip(1)


class Recurrent(nn.GRUCell):
    def forward(self, x):
        return super().forward(x, super().forward(x))


class Convolution(nn.Conv1d):
    def forward(self, x):
        return super().forward(x[:, None])[:, 0]


LAYERS = [
    *(lambda _, kind=kind: kind() for kind in (nn.Tanh, nn.ELU, nn.SiLU, nn.GELU, nn.Softplus)),
    *(nn.LayerNorm, nn.RMSNorm, lambda _: nn.Softmax(1), lambda _: nn.Dropout(0.3)),
    lambda width: Residual(width, width),
    lambda width: Recurrent(width, width),
    lambda _: Convolution(1, 1, 3, padding=1),
]


def gradient_penalty(outputs, inputs, _):
    (gradient,) = torch.autograd.grad(outputs.square().sum(), inputs, create_graph=True)
    return gradient.square().mean()


LOSSES = [
    lambda outputs, _, labels: functional.cross_entropy(outputs, labels),
    lambda outputs, _, labels: functional.huber_loss(outputs[:, 0], labels.float()),
    lambda outputs, _, labels: outputs.gather(1, labels[:, None]).exp().mean(),
    lambda outputs, *_: (outputs.logsumexp(1) - outputs.amax(1)).sum(),
    lambda outputs, *_: (outputs @ outputs.T).tril().tanh().mean(),
    gradient_penalty,
]


def training(network, loss, inputs, labels):
    def step():
        given = inputs.clone().requires_grad_()
        gradients = torch.autograd.grad(
            loss(network(given), given, labels), [*network.parameters()], materialize_grads=True
        )
        with torch.no_grad():
            for parameter, gradient in zip(network.parameters(), gradients, strict=True):
                parameter -= 0.01 * gradient.clamp(-1, 1)

    return step


@pytest.mark.slow
@settings(max_examples=40)
@given(
    layers=st.lists(st.tuples(st.integers(3, 40), st.sampled_from(LAYERS)), max_size=3),
    loss=st.sampled_from(LOSSES),
    rows=st.integers(1, 50),
    vectors=st.sampled_from(VECTORS),
)
def test_a_random_network_trains_as_it_does_in_torch(layers, loss, rows, vectors):
    torch.manual_seed(0)
    ours, width = nn.Sequential(), 5
    for size, layer in layers:
        ours.extend([nn.Linear(width, size), layer(width := size)])
    theirs = deepcopy(ours.append(nn.Linear(width, 3)))
    inputs, labels = torch.randn(rows, 5), torch.randint(3, (rows,))
    program = compiled(training(ours, loss, inputs, labels), vectors=vectors)
    inputs.normal_()
    for step in (program, training(theirs, loss, inputs, labels)):
        torch.manual_seed(1)
        for _ in range(3):
            step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-4, atol=2e-5)


def test_the_number_of_threads_changes_no_bit(monkeypatch):
    monkeypatch.setattr(Governor, "is_parallel", True)
    torch.manual_seed(0)
    start = nn.Sequential(nn.Linear(5, 200), nn.LayerNorm(200), Residual(200, 200), nn.Dropout())
    start.extend([nn.Unflatten(1, (8, 5, 5)), nn.Conv2d(8, 16, 3, padding=1), nn.MaxPool2d(2)])
    start.extend([nn.Conv2d(16, 9, 2), nn.Flatten()])
    data, ends = (torch.randn(301, 5), torch.randint(3, (301,))), []
    for threads in (1, 2, 5):
        network = deepcopy(start)
        program = compiled(training(network, LOSSES[0], *data), threads=threads)
        assert (program.walker.parallel is not None) == (threads > 1)
        torch.manual_seed(1)
        program(20)
        ends.append(network.state_dict())
    for end in ends[1:]:
        torch.testing.assert_close(end, ends[0], rtol=0, atol=0)


def test_a_bad_index_on_any_thread_raises_and_leaves_none_waiting(monkeypatch):
    monkeypatch.setattr(Governor, "is_parallel", True)
    table, index, result = torch.randn(9, 300), torch.zeros(4000).long(), torch.zeros(4000, 300)
    program = compiled(lambda: result.copy_(table[index].tanh().exp()), threads=2)
    assert program.walker.parallel is not None
    for place in (0, -1):
        index[place] = 9
        with pytest.raises(IndexError, match=r"table\[index\]"):
            program(3)
        index[place] = 8
    program(3)
    torch.testing.assert_close(result, table[index].tanh().exp())


def scaling(x, factor):
    def step():
        x.copy_((x * factor).tanh() + torch.rand(3))
        x.sub_(x.half())

    return step


def test_other_addresses_and_floats_are_bound_to_the_same_code():
    codes = []
    for factor in (0.3, 7, 4.5):
        x, expected = torch.ones(3), torch.ones(3)
        program = compiled(scaling(x, factor))
        codes.append(program.compiled)
        for step in (program, scaling(expected, factor)):
            torch.manual_seed(0)
            step()
        torch.testing.assert_close(x, expected, atol=1e-6, rtol=0)
    assert codes[0] is codes[1] is codes[2]
    assert compiled(scaling(torch.ones(2, 3), 0.3)).compiled is not codes[0]


def test_a_program_says_what_it_leaves_to_torch_and_why():
    program = compiled(scaling(torch.ones(3), 0.3))
    draw, cast, _ = program.left_to_torch()
    assert (draw.operator, draw.reason) == ("aten.rand.default", "a random draw")
    assert cast.reason == "the dtype torch.float16"
    assert str(cast.line).endswith("x.sub_(x.half())")
    assert "aten.rand.default, in torch: a random draw" in str(program)
    assert "loop over [3]" in str(program)


def test_timing_a_program_runs_it_once_and_names_its_lines():
    x, count = torch.ones(50, 50), torch.zeros(())

    def step():
        x.copy_(x @ x)
        count.add_(1)

    seconds = compiled(step).seconds_by_line()
    assert {str(line).rpartition(": ")[2] for line in seconds} == {
        "x.copy_(x @ x)",
        "count.add_(1)",
    }
    assert (count.item(), x[0, 0].item()) == (1, 50)


def test_threads_are_given_up_only_while_they_slow_things_down():
    governor = Governor()

    def mean_seconds(calls, parallel_s):
        times = []
        for _ in range(calls):
            times.append(parallel_s if governor.is_parallel else 0.01)
            governor.note(times[-1], repetitions=100)
        return np.mean(times)

    assert mean_seconds(3000, parallel_s=0.03) < 1.06 * 0.01
    assert mean_seconds(400, parallel_s=0.006) < 0.0065
    mean_seconds(1, parallel_s=0.05)  # one hiccup is no reason to stop
    assert mean_seconds(10, parallel_s=0.006) == pytest.approx(0.006)


SHORT_RUN = """
import json, rlkit
from rlkit.execution.native import jit

compiled, write = [], jit._write
jit._write = lambda name, code: (compiled.append(name), write(name, code))
sizes = "stop.iterations=1 algorithm.train_batch_size=128 model.frame_stack=2"
common = "strict=true device=cpu quiet=true tracking.enabled=false"
loss = rlkit.train(overrides=f"{sizes} {common}".split()).metrics["loss/value"]
print(json.dumps([loss, bool(compiled)]))
"""


@pytest.mark.slow
def test_the_cache_is_reused_and_a_damaged_or_unwritable_one_costs_only_time():
    def run(cache, hash_seed):
        env = os.environ | {"XDG_CACHE_HOME": str(cache), "PYTHONHASHSEED": str(hash_seed)}
        command = sys.executable, "-c", SHORT_RUN
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
        return *json.loads(done.stdout), done.stderr

    cache = Path("cache").resolve()
    loss, *_ = first = run(cache, 1)
    assert (first, run(cache, 2)) == ((loss, True, ""), (loss, False, ""))
    one, two, three, four, *_ = sorted(cache.glob("rlkit/native/*"))
    one.write_bytes(b"")
    two.write_bytes(two.read_bytes()[:-40] + bytes(40))
    three.write_bytes(four.read_bytes())
    assert run(cache, 3) == (loss, True, "")
    *result, said = run(one / "below a file", 4)
    assert result == [loss, True]
    assert said.count("XDG_CACHE_HOME") == 1

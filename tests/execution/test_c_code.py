"""Operations that are printed as C, built, and held to torch."""

import ctypes
import math
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.nn import functional

from rlkit.execution.native.c_code import Printer, Variable
from rlkit.execution.native.c_text import C_TYPES, Lines, literal
from rlkit.execution.native.frozen import FrozenStep
from rlkit.execution.recording import Recording
from tests.c_programs import CC, library, needs
from tests.execution.layers import LAYERS, layer_case
from tests.execution.test_operations import (
    ACTIVATIONS,
    ALL,
    FLOATS,
    INDEXING,
    POINTWISE,
    REDUCTIONS,
    Draws,
)

pytestmark = needs(CC[0])


def as_a_tuple(results):
    return tuple(x.detach() for x in (results if isinstance(results, tuple) else [results]))


def frozen(function, inputs):
    """Return the step, and its outputs, which are blank again."""
    outputs = [torch.zeros(x.shape, dtype=x.dtype) for x in as_a_tuple(function(*inputs))]

    def step():
        for output, result in zip(outputs, as_a_tuple(function(*inputs)), strict=True):
            output.copy_(result)

    recording = Recording(step)
    recording.undo()
    return FrozenStep(recording, inputs, outputs), outputs


def in_c(cases):
    """Build all the cases as one file, and return each one's function and outputs."""
    text, calls = Lines(), []
    text.add("#include <math.h>", "#include <stddef.h>", "#include <stdint.h>")
    for number, (function, inputs) in enumerate(cases):
        step, outputs = frozen(function, inputs)
        tensors, name, body = [*inputs, *outputs], f"case{number}", Lines()
        variables = {
            buffer: Variable(f"(({C_TYPES[x.dtype]} *)tensors[{place}])", is_array=True)
            for place, x in enumerate(tensors)
            for buffer in step.buffers_of([x])
        }
        printer = Printer(name, variables, step.constants, f"{name}_scratch")
        with body.block(f"int {name}(void **tensors)"):
            printer.statements(body, step.program_for(outputs).compiled, step.lines)
            body.add("return 0;")
        printer.definitions(text)
        text.add(f"static union {{ {' '.join(printer.scratch_members())} }} {name}_scratch;")
        text.add(str(body))
        calls.append((name, tensors, outputs))
    Path("cases.c").write_text(f"{text}\n", encoding="utf-8")
    built = library("cases.c", "-pedantic-errors")

    def call(name, tensors):
        addresses = (ctypes.c_void_p * len(tensors))(*(x.data_ptr() for x in tensors))
        return getattr(built, name)(addresses)

    return [(partial(call, name, tensors), outputs) for name, tensors, outputs in calls]


def assert_all_like_torch(cases, tolerance):
    for (name, (function, inputs)), (call, outputs) in zip(
        cases.items(), in_c(cases.values()), strict=True
    ):
        assert call() == 0, name
        torch.testing.assert_close(
            outputs,
            as_a_tuple(function(*inputs)),
            rtol=tolerance,
            atol=tolerance,
            equal_nan=True,
            msg=lambda text, name=name: f"{name}: {text}",
        )


@pytest.mark.slow
def test_pointwise_operations():
    cases = {}
    for name, (function, dtypes) in POINTWISE.items():
        shape = (draw := Draws(name)).shape(least=1)
        shapes = [shape, *(draw.broadcastable(shape) for _ in dtypes[1:])]
        pairs = zip(shapes, dtypes, strict=True)
        cases[name] = function, [draw.tensor(s, draw.choice(t), 0.2) for s, t in pairs]
    for name, function in ACTIVATIONS.items():
        cases[f"activation {name}"] = function, [Draws(name).tensor([3, 19])]
    extremes = torch.tensor([-(2**63), 2**63 - 1, 3])
    cases["overflow"] = (lambda x: (x + x, x * 3, -x, x.int() * 2**30, x.short() * 999)), [extremes]
    assert_all_like_torch(cases, 2e-5)


@pytest.mark.slow
def test_reductions_indexing_and_products():
    cases = {}
    for name, (function, dtypes) in REDUCTIONS.items():
        for special in (0, 0.03):
            draw = Draws(f"{name} {special}")
            x = draw.tensor(draw.shape(least=1), draw.choice(dtypes), special)
            x = x.clamp(max=1e3).where(x != math.inf, x) if special and dtypes is FLOATS else x
            dim = draw.randrange(-x.ndim, x.ndim)
            cases[name, special] = (lambda x, f=function, dim=dim: f(x, dim)), [x]
    for name, function in INDEXING.items():
        dtype = (draw := Draws(name)).choice(ALL)
        x, y = (draw.tensor([rows, 17], dtype, may_repeat=False) for rows in (6, 9))
        cases[name] = function, [x, draw.index([9], 6), y]
    for rows, depth, columns in (1, 70, 5), (1, 3, 64), (5, 12, 70), (3, 1, 1):
        draw, shapes = Draws("product"), ([columns], [rows, depth], [columns, depth])
        inputs = [draw.tensor(shape).contiguous() / 3 for shape in shapes]
        cases[rows, depth, columns] = (lambda c, a, b: c.addmm(a, b.T)), inputs
    assert_all_like_torch(cases, 1e-4)


@pytest.mark.slow
def test_layers_whose_weights_are_constants():
    cases = {}
    for name in LAYERS:
        function, (x, *weights) = layer_case(name, wrap=lambda forward: forward)
        cases[name] = (lambda x, f=function, weights=weights: f(x, *weights)), [x]
    assert_all_like_torch(cases, 1e-4)


def test_operations_that_training_leaves_to_torch():
    x, kernels = torch.randn(1, 24, 40, 40), torch.randn(24, 1, 7, 7) / 7
    functions = {
        "large and depthwise": lambda x: functional.conv2d(x, kernels, groups=24),
        "uneven windows": lambda x: functional.adaptive_avg_pool2d(x[:, :2, :7, :7], 4),
        "bilinear": lambda x: functional.interpolate(x[:, :2, :9, :9], 6, mode="bilinear"),
        "a long cumsum": lambda x: x.flatten()[:70].cumsum(0),
    }
    assert_all_like_torch({name: (f, [x]) for name, f in functions.items()}, 1e-4)


def test_an_index_out_of_range_is_reported():
    table, index = torch.arange(5.0), torch.tensor([1, -1])
    ((call, (picked,)),) = in_c([(lambda index: table[index], [index])])
    assert (call(), picked.tolist()) == (0, [1, 4])
    for index[1] in (5, -6, 2**40):
        assert call() == 1


def test_a_constant_that_changes_between_two_uses_has_both_values():
    def function(x):
        factor = torch.arange(3.0)
        first = x * factor
        return first, x * factor.add_(1)

    ((call, outputs),) = in_c([(function, [torch.ones(3)])])
    assert (call(), [x.tolist() for x in outputs]) == (0, [[0, 1, 2], [1, 2, 3]])


def test_only_the_result_of_work_on_constants_is_kept():
    matrix, ones = torch.randn(4, 4) + 3 * torch.eye(4), torch.ones(1000, 4)
    x = torch.randn(4)
    step, outputs = frozen(lambda x: ones * x * matrix.inverse().sum(0), [x])
    printer = Printer(
        "p", dict.fromkeys(step.buffers_of([x, *outputs]), ("x", True)), step.constants, "s"
    )
    printer.statements(Lines(), step.program_for(outputs).compiled, step.lines)
    assert printer.constant_bytes == 4 * 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_literal_is_exactly_its_number(dtype):
    limits = torch.finfo(dtype)
    numbers = torch.tensor([0.1, 1 / 3, 1e16, -0.0, limits.max, limits.tiny / 8], dtype=dtype)
    read = [float(literal(x, dtype).removesuffix("f")) for x in numbers.tolist()]
    assert torch.tensor(read, dtype=dtype).numpy().tobytes() == numbers.numpy().tobytes()

"""Holds compiled code to torch."""

import torch

from rlkit.execution.native.jit import Vectors
from rlkit.execution.native.program import Program
from rlkit.execution.recording import Recording

VECTORS = [Vectors(4, 32), Vectors(8, 16), Vectors(16, 32)]


def compiled(step, **how):
    """Record a step, take its effects back, and compile it."""
    recording = Recording(step)
    assert recording.obstacle is None
    recording.undo()
    return Program(recording, **how)


def left_to_torch(program):
    return {x.operator for x in program.left_to_torch()}


def results_of(function, inputs, **how):
    """Return what a program makes of inputs that it was not recorded on, and the program."""
    homes = [torch.empty_strided(x.shape, x.stride(), dtype=x.dtype) for x in inputs]
    memories = [torch.empty(0, dtype=torch.uint8).set_(x.untyped_storage()) for x in homes]
    results = []

    def step():
        outputs = function(*homes)
        results[:] = [x.detach() for x in (outputs if isinstance(outputs, tuple) else [outputs])]

    for memory in memories:
        memory.zero_()
    program = compiled(step, **how)
    for home, x in zip(homes, inputs, strict=True):
        once = tuple(slice(0, 1) if stride == 0 else slice(None) for stride in x.stride())
        home[once] = x[once]
    program()
    return results, program


def assert_like_torch(function, inputs, tolerance=2e-5, is_lowered=True, **how):
    actual, program = results_of(function, inputs, **how)
    expected = function(*inputs)
    expected = [x.detach() for x in (expected if isinstance(expected, tuple) else [expected])]
    layouts = [(tuple(x.shape), x.stride(), x.dtype) for x in inputs]
    torch.testing.assert_close(
        actual,
        expected,
        rtol=tolerance,
        atol=tolerance,
        equal_nan=True,
        msg=lambda text: f"{text}\nInputs: {layouts}, {how}",
    )
    if is_lowered:
        assert not left_to_torch(program), layouts


def with_gradient(function):
    """Return the result, and the gradients of a sum of it in which no two weights are equal."""

    def both(*inputs):
        leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
        result = function(*leaves)
        weights = torch.arange(result.numel()).view(result.shape).mul(0.7).sin()
        wanted = [x for x in leaves if x.requires_grad]
        return result, *torch.autograd.grad(result, wanted, weights.to(result.dtype))

    return both

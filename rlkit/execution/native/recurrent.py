"""The rules for `nn.LSTM`, which torch gives to oneDNN a layer at a time.

The forward pass leaves its gates and cells in the operator's workspace, for the backward one.
"""

from typing import Any

import torch
from torch import Tensor

from rlkit.execution.native.expressions import NotLoweredError
from rlkit.execution.native.lowering import Lowering
from rlkit.execution.native.rules import rule
from rlkit.execution.refs import Ref

_LSTM_MODE, _MOST_STEPS = 2, 256


def _saved(code: Lowering, workspace: Ref | None, output: Ref, mode: int) -> Ref:
    """Return the place of the four gates and the cell. Both passes are lowered, or neither is."""
    if mode != _LSTM_MODE or output.dtype != torch.float32 or output.shape[0] > _MOST_STEPS:
        raise NotLoweredError("faster in oneDNN")
    shape = 5, *output.shape
    if workspace is None or not workspace.numel:  # there will be no backward pass
        return code.temporary(shape, output.dtype)
    if workspace.numel < 5 * output.numel * output.dtype.itemsize:
        raise NotLoweredError
    return Ref.dense(workspace.buffer, shape, output.dtype)


@rule("mkldnn_rnn_layer")
def _lstm(code: Lowering, outs: list[Any], *args: Any) -> None:
    *tensors, is_reversed, _, mode, _, _, has_biases, _, _, _ = args
    saved = _saved(code, outs[3], outs[0], mode)
    code.inline(_forward, outs[1:3], [outs[0], saved, *tensors, is_reversed, has_biases])


@rule("mkldnn_rnn_layer_backward")
def _lstm_backward(code: Lowering, outs: list[Any], *args: Any) -> None:
    x, from_input, from_state, _, _, h, c, output, _, _, *grads = args[:13]
    is_reversed, mode, _, _, has_biases, *_, workspace = args[13:]
    tensors = [_saved(code, workspace, output, mode), x, from_input, from_state, h, c, output]
    wanted = outs if has_biases else [*outs[:3], None, None, *outs[5:]]
    code.inline(_backward, wanted, [*tensors, *grads, is_reversed])


def _forward(
    output: Tensor,
    saved: Tensor,
    x: Tensor,
    from_input: Tensor,
    from_state: Tensor,
    input_bias: Tensor,
    state_bias: Tensor,
    h: Tensor,
    c: Tensor,
    is_reversed: bool,
    has_biases: bool,
) -> tuple[Tensor, Tensor]:
    bias = input_bias + state_bias if has_biases else None
    drive = torch.nn.functional.linear(x, from_input, bias)
    weight = from_state.T.contiguous() if len(x) > 1 else from_state.T
    for step in range(len(x))[:: -1 if is_reversed else 1]:
        i, f, g, o = drive[step].addmm(h, weight).chunk(4, 1)
        i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
        c = f * c + i * g
        for place, value in zip(saved[:, step], (i, f, g, o, c), strict=True):
            place.copy_(value)
        h = output[step].copy_(o * c.tanh())
    return h, c


def _backward(
    saved: Tensor,
    x: Tensor,
    from_input: Tensor,
    from_state: Tensor,
    first_h: Tensor,
    first_c: Tensor,
    output: Tensor,
    to_output: Tensor | None,
    to_h: Tensor | None,
    to_c: Tensor | None,
    is_reversed: bool,
) -> tuple[Tensor, ...]:
    steps = range(len(x))[:: -1 if is_reversed else 1]
    to_h, to_c = (torch.zeros_like(first_h) if grad is None else grad for grad in (to_h, to_c))
    to_gates = x.new_empty(*x.shape[:2], len(from_input))
    for step in reversed(steps):
        i, f, g, o, c = saved[:, step]
        earlier_c = first_c if step == steps[0] else saved[4, step - steps.step]
        to_h, squashed = to_h if to_output is None else to_h + to_output[step], c.tanh()
        to_c = to_c + to_h * o * (1 - squashed * squashed)
        parts = (
            to_c * g * i * (1 - i),
            to_c * earlier_c * f * (1 - f),
            to_c * i * (1 - g * g),
            to_h * squashed * o * (1 - o),
        )
        for place, part in zip(to_gates[step].chunk(4, 1), parts, strict=True):
            place.copy_(part)
        to_c, to_h = to_c * f, to_gates[step] @ from_state
    earlier_h = torch.cat(
        [output[1:], first_h[None]] if is_reversed else [first_h[None], output[:-1]]
    )
    rows = to_gates.flatten(0, 1)
    to_weights, to_bias = (rows.T @ each.flatten(0, 1) for each in (x, earlier_h)), rows.sum(0)
    return to_gates @ from_input, *to_weights, to_bias, to_bias, to_h, to_c

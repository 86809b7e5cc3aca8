"""Forward and backward passes through layers of which some may be LSTMs."""

import numpy as np

from rlkit.kernels import lstm
from rlkit.kernels.blas import FIRST, matmul
from rlkit.kernels.jit import kernel, view_kernel
from rlkit.kernels.mlp import Network, backward, dense

RECURRENCE = -1
"""In place of an activation: the layer is an LSTM's loop, from its gates' inputs to its h."""
JOIN = -2
"""Likewise: it has no weights, and puts the previous step's reward and action after its input."""
LSTM_SCRATCH = 8
"""Such a layer's room in the activations, in multiples of its output."""


@kernel
def forward(net: Network, layers: np.ndarray, rows: int, length: int | None) -> None:
    """The rows are `length` steps of some sequences, time-major.

    It is None where there is no LSTM, whose code then costs no time to compile.
    """
    for layer in layers:
        if layer.activation >= 0:
            dense(net, layer, rows)
            continue
        if length is None:
            continue
        if layer.activation == JOIN:
            first, joined, room = layer.fan_in, layer.fan_out, net.activations
            past = room[len(net.tile) * len(net.obs_shift) :]
            _copy_rows(room[layer.input :], first, room[layer.output :], joined, rows, first)
            _copy_rows(
                past, joined - first, room[layer.output + first :], joined, rows, joined - first
            )
            continue
        batch, size, own = rows // length, layer.fan_in, net.activations[layer.output :]
        start, states = _part(own, 6, batch, rows, size, 2)[0], _part(own, 4, batch, rows, size, 2)
        for b in range(batch):
            for j in range(2 * size):
                start[b, j] = net.states[b, layer.state + j]
        lstm.forward(
            net.activations[layer.input : layer.input + 4 * rows * size].reshape((length, -1)),
            net.transposed[layer.weight :],
            net.keep[:rows].reshape((length, batch)),
            start,
            _part(own, 1, batch, rows, size, 1),
            _part(own, 2, batch, rows, size, 1),
            _part(own, 3, batch, rows, size, 1),
            states,
        )
        for r, state in enumerate(states.reshape((rows, -1))):
            h = own[r * size :]
            for j in range(size):
                h[j] = state[j]
        for b in range(batch):
            for j in range(2 * size):
                net.states[b, layer.state + j] = states[-1, b, j]


@kernel
def _copy_rows(
    source: np.ndarray, stride: int, target: np.ndarray, target_stride: int, rows: int, width: int
) -> None:
    for r in range(rows):
        one, other = source[r * stride :], target[r * target_stride :]
        for j in range(width):
            other[j] = one[j]


@view_kernel
def _part(room: np.ndarray, first: int, batch: int, rows: int, size: int, count: int) -> np.ndarray:
    """[L, B, count * size] of an LSTM's room: its h, h and c before, tanh(c), states and start."""
    return room[first * rows * size : (first + count) * rows * size].reshape(
        (-1, batch, count * size)
    )


@kernel
def backward_through_time(
    net: Network,
    layers: np.ndarray,
    rows: int,
    length: int | None,
    deltas: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """As `mlp.backward`, for layers of either kind."""
    for index in range(len(layers) - 1, -1, -1):
        layer = layers[index]
        if layer.activation >= 0:
            backward(net, layers[index : index + 1], rows, deltas, gradient)
            continue
        if length is None:
            continue
        if layer.activation == JOIN:
            first = layer.fan_in
            _copy_rows(
                deltas[layer.output :], layer.fan_out, deltas[layer.input :], first, rows, first
            )
            continue
        batch, size, own = rows // length, layer.fan_in, net.activations[layer.output :]
        gates = slice(layer.input, layer.input + 4 * rows * size)
        carried = deltas[layer.output + rows * size :][: 2 * batch * size]
        for j in range(len(carried)):
            carried[j] = 0
        lstm.backward(
            _part(deltas[layer.output :], 0, batch, rows, size, 1),
            net.activations[gates].reshape((length, -1)),
            net.parameters[layer.weight :],
            net.keep[:rows].reshape((length, batch)),
            _part(own, 2, batch, rows, size, 1),
            _part(own, 3, batch, rows, size, 1),
            carried.reshape((2, batch, size)),
            deltas[gates].reshape((length, -1)),
        )
        matmul(
            gradient[layer.weight :],
            1.0,
            deltas[gates],
            own[rows * size :],
            4 * size,
            rows,
            size,
            FIRST,
        )

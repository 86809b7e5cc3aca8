"""A whole PPO epoch: gather, forward, loss, backward, clip and step for every minibatch."""

import math
from typing import Any, NamedTuple

import numpy as np

from rlkit.kernels.barrier import BOTH, LINE, wait_at_barrier
from rlkit.kernels.jit import kernel, view_kernel
from rlkit.kernels.mlp import Network, backward, load_tile, transpose_weights
from rlkit.kernels.optimizers import Optimizer, step, step_span, sum_of_squares
from rlkit.kernels.ppo_loss import POLICY, VALUE, Objective, Rows, differentiate
from rlkit.kernels.unroll import backward_through_time, forward


class Chunks(NamedTuple):
    """What gets shuffled in place of rows, for a model with memory."""

    rows: np.ndarray
    """[chunks, length], with -1 for padding."""
    state: np.ndarray
    """[chunks, width]: what each starts from."""
    age: np.ndarray
    """Of each row."""


class Shared(NamedTuple):
    """What the two sides have in common. All of it starts as zeros."""

    gradient: np.ndarray
    squares: np.ndarray
    """Of each side's gradient, for even and for odd minibatches, since one side can run ahead."""


@kernel
def run_epoch(
    net: Network,
    optimizer: Optimizer,
    objective: Objective,
    data: Rows,
    chunks: Chunks | None,
    length: int | None,
    order: np.ndarray,
    bounds: np.ndarray,
    work: np.ndarray,
    deltas: np.ndarray,
    shared: Shared,
    totals: Any,
    counts: np.ndarray,
    side: int,
) -> None:
    """Minibatch i is `order[bounds[i]:bounds[i + 1]]`. The caller counts the optimizer's steps.

    `length` is that of a chunk. Without memory, it and `chunks` are None.

    Separate towers have only the gradient's norm in common. So one call can train `BOTH`, or a call
    for the `POLICY` and one for the `VALUE` can run side by side, each with its own activations.
    """
    tile_size = len(net.tile) if length is None else len(net.tile) // length
    gradient, split = shared.gradient, net.policy_head + 1
    layers = net.layers[
        split if side == VALUE else 0 : split if side == POLICY else len(net.layers)
    ]
    free = 0 if side == VALUE or net.log_std < 0 else net.layers[net.policy_head].fan_out
    log_std = max(0, net.log_std)
    for minibatch in range(len(bounds) - 1):
        end = bounds[minibatch + 1]
        for start in range(bounds[minibatch], end, tile_size):
            tile = order[start : min(start + tile_size, end)]
            if chunks is not None:
                tile = _lay_out(net, chunks, tile)
            load_tile(net, data.obs, tile)
            forward(net, layers, len(tile), length)
            differentiate(net, objective, data, tile, work, deltas, gradient, side, totals)
            backward_through_time(net, layers, len(tile), length, deltas, gradient)

        squares = shared.squares[minibatch % 2 :]
        if side != VALUE:
            of_log_std = sum_of_squares(gradient[log_std : log_std + free])
            squares[POLICY * LINE] = of_log_std + _squares(net.layers[:split], gradient)
        if side != POLICY:
            squares[VALUE * LINE] = _squares(net.layers[split:], gradient)
        if not wait_at_barrier(counts, side, minibatch + 1):
            return
        norm = math.sqrt(squares[POLICY * LINE] + squares[VALUE * LINE])
        number = optimizer.steps[0] + minibatch + 1
        step_span(optimizer, net.parameters, gradient, log_std, log_std + free, norm, number)
        for layer in layers:
            step_span(optimizer, net.parameters, gradient, layer.weight, layer.end, norm, number)
        transpose_weights(net, layers)
        totals.grad_norm += norm
        totals.updates += 1


@kernel
def differentiate_heads(
    net: Network,
    objective: Objective,
    data: Rows,
    rows: np.ndarray,
    work: np.ndarray,
    deltas: np.ndarray,
    gradient: np.ndarray,
    totals: Any,
) -> None:
    """For a network of just the two heads, whose inputs are in place. `deltas` gets theirs."""
    forward(net, net.layers, len(rows), None)
    differentiate(net, objective, data, rows, work, deltas, gradient, BOTH, totals)
    backward(net, net.layers, len(rows), deltas, gradient)


@kernel
def forward_minibatch(net: Network, obs: np.ndarray, rows: np.ndarray) -> None:
    """For a network without memory, whose tile has room for them all."""
    load_tile(net, obs, rows)
    forward(net, net.layers, len(rows), None)


@kernel
def finish_minibatch(
    net: Network,
    optimizer: Optimizer,
    objective: Objective,
    data: Rows,
    rows: np.ndarray,
    at_outputs: np.ndarray,
    at_value: np.ndarray,
    at_features: np.ndarray,
    work: np.ndarray,
    deltas: np.ndarray,
    gradient: np.ndarray,
    totals: Any,
) -> None:
    """The rest of its update, with another loss's gradients at the heads, which may be empty."""
    differentiate(net, objective, data, rows, work, deltas, gradient, BOTH, totals)
    _add(at_outputs, deltas[net.layers[net.policy_head].output :])
    _add(at_value, deltas[net.layers[-1].output :])
    backward(net, net.layers[-1:], len(rows), deltas, gradient)
    _add(at_features, deltas[net.layers[-1].input :])
    backward(net, net.layers[:-1], len(rows), deltas, gradient)
    totals.grad_norm += step(optimizer, net.parameters, gradient)
    totals.updates += 1
    transpose_weights(net, net.layers)


@kernel
def _add(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(len(source)):
        target[i] += source[i]


@view_kernel
def _lay_out(net: Network, chunks: Chunks, chosen: np.ndarray) -> np.ndarray:
    """The rows of these chunks, time-major, with the network's memory ready for them."""
    length, width = chunks.rows.shape[1], chunks.state.shape[1]
    for b, chunk in enumerate(chosen):
        for t in range(length):
            row = net.tile[t * len(chosen) + b] = chunks.rows[chunk, t]
            net.keep[t * len(chosen) + b] = chunks.age[row] > 0
        for j in range(width):
            net.states[b, j] = chunks.state[chunk, j]
    return net.tile[: length * len(chosen)]


@kernel
def _squares(layers: np.ndarray, gradient: np.ndarray) -> float:
    total = 0.0
    for layer in layers:
        total += sum_of_squares(gradient[layer.weight : layer.end])
    return total

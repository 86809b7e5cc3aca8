"""A whole PPO epoch: gather, forward, loss, backward, clip and step for every minibatch.

The loss is the one in `algorithms.ppo.loss`, differentiated by hand.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from rlkit.kernels.acting import HALF_LOG_TWO_PI, log_softmax
from rlkit.kernels.jit import kernel, view_kernel
from rlkit.kernels.meeting import LINE, meet
from rlkit.kernels.mlp import (
    Network,
    backward,
    backward_through_time,
    forward,
    load_tile,
    transpose_weights,
)
from rlkit.kernels.optimizers import Optimizer, step_span, sum_of_squares

POLICY, VALUE, BOTH = range(3)

TOTALS = np.dtype(
    [
        (name, np.float64)
        for name in (
            *("rows", "policy_loss", "value_loss", "entropy", "kl", "clipped"),
            *("updates", "grad_norm", "logp_error"),
        )
    ]
)


class Rows(NamedTuple):
    obs: np.ndarray
    action: np.ndarray
    """[B, A] floats, also for discrete actions."""
    logp: np.ndarray
    dist_params: np.ndarray
    value: np.ndarray
    advantage: np.ndarray
    value_target: np.ndarray


class Chunks(NamedTuple):
    """What gets shuffled. Without memory, a chunk is one row."""

    rows: np.ndarray
    """[chunks, length], with -1 for padding."""
    state: np.ndarray
    """[chunks, width]: what each starts from."""
    age: np.ndarray
    """Of each row."""


class Objective(NamedTuple):
    clip_param: float
    vf_clip_range: float
    vf_loss_coeff: float
    entropy_coeff: float
    kl_coeff: float
    row_weight: float


class Shared(NamedTuple):
    """What the two sides have in common. All of it starts as zeros."""

    gradient: np.ndarray
    counts: np.ndarray
    """For `meet`."""
    squares: np.ndarray
    """Of each side's gradient, for even and for odd minibatches, since one side can run ahead."""


@kernel
def run_epoch(
    net: Network,
    optimizer: Optimizer,
    objective: Objective,
    data: Rows,
    chunks: Chunks,
    order: np.ndarray,
    bounds: np.ndarray,
    deltas: np.ndarray,
    shared: Shared,
    side: int,
    totals: Any,
) -> None:
    """Minibatch i is `order[bounds[i]:bounds[i + 1]]`. The caller counts the optimizer's steps.

    Separate towers have only the gradient's norm in common. So one call can train `BOTH`, or a call
    for the `POLICY` and one for the `VALUE` can run side by side, each with its own activations.
    """
    length = chunks.rows.shape[1]
    tile_size, gradient, split = len(net.tile) // length, shared.gradient, net.policy_head + 1
    layers = net.layers[
        split if side == VALUE else 0 : split if side == POLICY else len(net.layers)
    ]
    free = 0 if side == VALUE or net.log_std < 0 else net.layers[net.policy_head].fan_out
    log_std = max(0, net.log_std)
    for minibatch in range(len(bounds) - 1):
        end = bounds[minibatch + 1]
        for start in range(bounds[minibatch], end, tile_size):
            tile = _lay_out(net, chunks, order[start : min(start + tile_size, end)])
            load_tile(net, data.obs, tile)
            forward(net, layers, len(tile), length)
            _losses(net, objective, data, tile, deltas, gradient, side, totals)
            backward_through_time(net, layers, len(tile), length, deltas, gradient)

        squares = shared.squares[minibatch % 2 :]
        if side != VALUE:
            of_log_std = sum_of_squares(gradient[log_std : log_std + free])
            squares[POLICY * LINE] = of_log_std + _squares(net.layers[:split], gradient)
        if side != POLICY:
            squares[VALUE * LINE] = _squares(net.layers[split:], gradient)
        if side != BOTH and not meet(shared.counts, side, minibatch + 1):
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
    deltas: np.ndarray,
    gradient: np.ndarray,
    totals: Any,
) -> None:
    """For a network of just the two heads, whose inputs are in place. `deltas` gets theirs."""
    forward(net, net.layers, len(rows), 1)
    _losses(net, objective, data, rows, deltas, gradient, BOTH, totals)
    backward(net, net.layers, len(rows), deltas, gradient)


@kernel
def _losses(
    net: Network,
    objective: Objective,
    data: Rows,
    tile: np.ndarray,
    deltas: np.ndarray,
    gradient: np.ndarray,
    side: int,
    totals: Any,
) -> None:
    if side != VALUE and net.log_std < 0:
        _categorical_loss(net, objective, data, tile, deltas, totals)
    elif side != VALUE:
        _gaussian_loss(net, objective, data, tile, deltas, gradient, totals)
    if side != POLICY:
        _value_loss(net, objective, data, tile, deltas, totals)
    for row in tile:
        totals.rows += row >= 0


@view_kernel
def _lay_out(net: Network, chunks: Chunks, chosen: np.ndarray) -> np.ndarray:
    """The rows of these chunks, time-major, with the network's memory ready for them."""
    length, width = chunks.rows.shape[1], chunks.state.shape[1]
    for b, chunk in enumerate(chosen):
        for t in range(length):
            row = net.tile[t * len(chosen) + b] = chunks.rows[chunk, t]
            net.keep[t * len(chosen) + b] = width and chunks.age[row] > 0
        for j in range(width):
            net.states[b, j] = chunks.state[chunk, j]
    return net.tile[: length * len(chosen)]


@kernel
def _is_padding(row: int, delta: np.ndarray) -> bool:
    for j in range(len(delta) if row < 0 else 0):
        delta[j] = 0
    return row < 0


@kernel
def _squares(layers: np.ndarray, gradient: np.ndarray) -> float:
    total = 0.0
    for layer in layers:
        total += sum_of_squares(gradient[layer.weight : layer.end])
    return total


@kernel
def _surrogate(log_ratio: float, advantage: float, clip_param: float, totals: Any) -> float:
    """Record one row's clipped objective, and return the loss's slope in its log-probability."""
    if totals.updates == 0:
        totals.logp_error = max(totals.logp_error, abs(log_ratio))
    ratio = np.exp(np.float32(log_ratio))
    plain = advantage * np.float64(ratio)
    clipped = advantage * min(max(ratio, 1 - clip_param), 1 + clip_param)
    totals.policy_loss -= min(plain, clipped)
    totals.clipped += abs(ratio - 1) > clip_param
    return 0.0 if clipped < plain else -float(plain)


@kernel
def _categorical_loss(
    net: Network,
    objective: Objective,
    data: Rows,
    tile: np.ndarray,
    deltas: np.ndarray,
    totals: Any,
) -> None:
    head = net.layers[net.policy_head]
    width = head.fan_out
    for r, row in enumerate(tile):
        at = head.output + r * width
        logp, delta = net.activations[at : at + width], deltas[at : at + width]
        if _is_padding(row, delta):
            continue
        log_softmax(logp, data.obs[row, : net.mask_size], logp)
        old_logp, action = data.dist_params[row], int(data.action[row, 0])
        slope = _surrogate(
            logp[action] - data.logp[row], data.advantage[row], objective.clip_param, totals
        )
        entropy = 0.0
        for j in range(width):
            delta[j] = np.exp(logp[j])
            entropy -= delta[j] * logp[j]
        for j in range(width):
            p, old_p = delta[j], np.exp(old_logp[j])
            totals.kl += old_p * (old_logp[j] - logp[j])
            delta[j] = objective.row_weight * (
                slope * ((j == action) - p)
                + objective.entropy_coeff * p * (logp[j] + entropy)
                + objective.kl_coeff * (p - old_p)
            )
        totals.entropy += entropy


@kernel
def _gaussian_loss(
    net: Network,
    objective: Objective,
    data: Rows,
    tile: np.ndarray,
    deltas: np.ndarray,
    gradient: np.ndarray,
    totals: Any,
) -> None:
    head = net.layers[net.policy_head]
    width = head.fan_out
    log_std = net.parameters[net.log_std :]
    for r, row in enumerate(tile):
        mean, delta = net.activations[head.output + r * width :], deltas[head.output + r * width :]
        if _is_padding(row, delta[:width]):
            continue
        action, old = data.action[row], data.dist_params[row]
        logp = 0.0
        for j in range(width):
            delta[j] = np.exp(-log_std[j])
            z = (action[j] - mean[j]) * delta[j]
            logp -= 0.5 * z * z + log_std[j] + HALF_LOG_TWO_PI
        slope = _surrogate(logp - data.logp[row], data.advantage[row], objective.clip_param, totals)
        for j in range(width):
            inverse_std = delta[j]
            z, moved = (action[j] - mean[j]) * inverse_std, (mean[j] - old[j]) * inverse_std
            log_std_ratio = old[width + j] - log_std[j]
            spread = np.exp(log_std_ratio + log_std_ratio) + moved * moved
            totals.kl += 0.5 * (spread - 1) - log_std_ratio
            totals.entropy += log_std[j] + 0.5 + HALF_LOG_TWO_PI
            delta[j] = objective.row_weight * (slope * z + objective.kl_coeff * moved) * inverse_std
            gradient[net.log_std + j] += objective.row_weight * (
                slope * (z * z - 1) - objective.entropy_coeff + objective.kl_coeff * (1 - spread)
            )


@kernel
def _value_loss(
    net: Network,
    objective: Objective,
    data: Rows,
    tile: np.ndarray,
    deltas: np.ndarray,
    totals: Any,
) -> None:
    at = net.layers[-1].output
    weight = 2 * objective.vf_loss_coeff * objective.row_weight
    for r, row in enumerate(tile):
        if _is_padding(row, deltas[at + r : at + r + 1]):
            continue
        change = np.float64(net.activations[at + r]) - data.value[row]
        allowed = min(max(change, -objective.vf_clip_range), objective.vf_clip_range)
        error = data.value[row] + allowed - data.value_target[row]
        totals.value_loss += error * error
        deltas[at + r] = 0.0 if abs(change) > objective.vf_clip_range else weight * error

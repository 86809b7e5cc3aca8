"""The loss of `algorithms.ppo.loss`, differentiated by hand."""

from typing import Any, NamedTuple

import numpy as np

from rlkit.kernels.acting import HALF_LOG_TWO_PI, log_softmax
from rlkit.kernels.jit import kernel
from rlkit.kernels.mlp import Network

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


class Objective(NamedTuple):
    clip_param: float
    vf_clip_range: float
    vf_loss_coeff: float
    entropy_coeff: float
    kl_coeff: float
    row_weight: float


@kernel
def differentiate(
    net: Network,
    objective: Objective,
    data: Rows,
    tile: np.ndarray,
    deltas: np.ndarray,
    gradient: np.ndarray,
    side: int,
    totals: Any,
) -> None:
    """From the heads' outputs for a `tile` of rows, fill their `deltas` and add to `totals`."""
    if side != VALUE and net.log_std < 0:
        _categorical_loss(net, objective, data, tile, deltas, totals)
    elif side != VALUE:
        _gaussian_loss(net, objective, data, tile, deltas, gradient, totals)
    if side != POLICY:
        _value_loss(net, objective, data, tile, deltas, totals)
    for row in tile:
        totals.rows += row >= 0


@kernel
def _is_padding(row: int, delta: np.ndarray) -> bool:
    for j in range(len(delta) if row < 0 else 0):
        delta[j] = 0
    return row < 0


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

"""The loss of `algorithms.ppo`, differentiated by hand.

A tile's numbers are first gathered into `work`, one line for each quantity. The arithmetic then
runs along those lines, which vectorises however few actions there are.
"""

from typing import Any, NamedTuple

import numpy as np

from rlkit.kernels.acting import HALF_LOG_TWO_PI, ILLEGAL_LOGIT
from rlkit.kernels.activations import HALF, ONE, ZERO, clamp, exp
from rlkit.kernels.jit import kernel, reordering_kernel
from rlkit.kernels.mlp import Network
from rlkit.kernels.optimizers import dot

POLICY, VALUE = 0, 1
"""The two sides."""

TOTALS = np.dtype(
    [
        (name, np.float64)
        for name in (
            *("rows", "policy_loss", "value_loss", "entropy", "kl", "clipped"),
            *("updates", "grad_norm", "logp_error"),
        )
    ]
)

_REAL, _ADVANTAGE, _LOG_RATIO, _SLOPE, _SUM, _TERM, _PER_ACTION = range(7)


def work_shape(net: Network) -> tuple[int, int]:
    return _PER_ACTION + 3 * int(net.layers[net.policy_head]["fan_out"]), len(net.tile)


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
    clip_param: np.float32
    vf_clip_range: np.float32
    vf_loss_coeff: np.float32
    entropy_coeff: np.float32
    kl_coeff: np.float32
    row_weight: np.float32


@kernel
def differentiate(
    net: Network,
    objective: Objective,
    data: Rows,
    tile: np.ndarray,
    work: np.ndarray,
    deltas: np.ndarray,
    gradient: np.ndarray,
    side: int,
    totals: Any,
) -> None:
    """From the heads' outputs for a `tile` of rows, fill their `deltas` and add to `totals`.

    Padding, which is -1, stands in as row 0 with a weight of nothing.
    """
    for r in range(len(tile)):
        work[_REAL, r] = tile[r] >= 0
    totals.rows += dot(work[_REAL, : len(tile)], work[_REAL])
    if side != POLICY:
        _value_loss(net, objective, data, tile, work, deltas, totals)
    if side == VALUE:
        return
    for r in range(len(tile)):
        row = max(0, tile[r])
        work[_ADVANTAGE, r], work[_LOG_RATIO, r] = data.advantage[row], -data.logp[row]
    if net.log_std < 0:
        _categorical_loss(net, objective, data, tile, work, totals)
    else:
        _gaussian_loss(net, objective, data, tile, work, gradient, totals)
    head = net.layers[net.policy_head]
    for j in range(head.fan_out):
        for r in range(len(tile)):
            slope = work[_PER_ACTION + j, r] * work[_REAL, r] * objective.row_weight
            deltas[np.uint64(head.output + r * head.fan_out + j)] = slope


@reordering_kernel
def _surrogate(clip_param: np.float32, work: np.ndarray, rows: int, totals: Any) -> None:
    """Record the clipped objective, and leave the loss's slope in each row's log-probability."""
    real, advantage, log_ratio, slope = (
        work[_REAL],
        work[_ADVANTAGE],
        work[_LOG_RATIO],
        work[_SLOPE],
    )
    for r in range(rows if totals.updates == 0 else 0):
        totals.logp_error = max(totals.logp_error, abs(real[r] * log_ratio[r]))
    objective, outside = ZERO, ZERO
    for r in range(rows):
        ratio = exp(real[r] * log_ratio[r])
        allowed = ONE + clamp(ratio - ONE, clip_param)
        is_outside = abs(ratio - ONE) > clip_param
        plain, clipped = advantage[r] * ratio, advantage[r] * allowed
        is_clipped = is_outside & (clipped < plain)
        slope[r] = ZERO if is_clipped else -plain
        objective += real[r] * (clipped if is_clipped else plain)
        outside += np.float32(is_outside)
    totals.policy_loss -= objective
    totals.clipped += outside


@kernel
def _categorical_loss(
    net: Network, objective: Objective, data: Rows, tile: np.ndarray, work: np.ndarray, totals: Any
) -> None:
    """Leave each logit's slope in the first lines that are per action."""
    head, rows = net.layers[net.policy_head], len(tile)
    width, logits = head.fan_out, net.activations[head.output :]
    real, total, term = work[_REAL, :rows], work[_SUM], work[_TERM]
    logp, p, old_logp = work[_PER_ACTION:], work[_PER_ACTION + width :], work[-width:]
    for r in range(rows):
        term[r], total[r] = -np.inf, 0
    for j in range(width):
        for r in range(rows):
            row = max(0, tile[r])
            is_illegal = net.mask_size and data.obs[row, j] == 0
            logit = np.float32(ILLEGAL_LOGIT) if is_illegal else logits[np.uint64(r * width + j)]
            logp[j, r], old_logp[j, r] = logit, data.dist_params[row, j]
            term[r] = max(term[r], logit)
    for j in range(width):
        for r in range(rows):
            logp[j, r] -= term[r]
            p[j, r] = exp(logp[j, r])
            total[r] += p[j, r]
    for r in range(rows):
        term[r] = np.log(total[r])
        work[_LOG_RATIO, r] += logp[int(data.action[max(0, tile[r]), 0]), r] - term[r]
    _surrogate(objective.clip_param, work, rows, totals)
    for j in range(width):
        for r in range(rows):
            logp[j, r] -= term[r]
            p[j, r] /= total[r]
    entropy, slope = total, work[_SLOPE]
    for r in range(rows):
        entropy[r], term[r] = 0, 0
    for j in range(width):
        for r in range(rows):
            entropy[r] -= p[j, r] * logp[j, r]
    for j in range(width):
        for r in range(rows):
            old_p = exp(old_logp[j, r])
            term[r] += old_p * (old_logp[j, r] - logp[j, r])
            bonus = objective.entropy_coeff * (logp[j, r] + entropy[r])
            logp[j, r] = p[j, r] * (bonus - slope[r]) + objective.kl_coeff * (p[j, r] - old_p)
    for r in range(rows):
        logp[int(data.action[max(0, tile[r]), 0]), r] += slope[r]
    totals.entropy += dot(real, entropy)
    totals.kl += dot(real, term)


@kernel
def _gaussian_loss(
    net: Network,
    objective: Objective,
    data: Rows,
    tile: np.ndarray,
    work: np.ndarray,
    gradient: np.ndarray,
    totals: Any,
) -> None:
    """Leave each mean's slope in the first lines that are per action."""
    head, rows = net.layers[net.policy_head], len(tile)
    width, means = head.fan_out, net.activations[head.output :]
    log_std = net.parameters[net.log_std :]
    real, slope, kl, term = work[_REAL, :rows], work[_SLOPE], work[_SUM], work[_TERM]
    z, moved, log_std_ratio = work[_PER_ACTION:], work[_PER_ACTION + width :], work[-width:]
    for j in range(width):
        inverse_std, offset = exp(-log_std[j]), log_std[j] + np.float32(HALF_LOG_TWO_PI)
        totals.entropy += dot(real, real) * (offset + 0.5)
        for r in range(rows):
            row, mean = max(0, tile[r]), means[np.uint64(r * width + j)]
            z[j, r] = (data.action[row, j] - mean) * inverse_std
            moved[j, r] = (mean - data.dist_params[row, j]) * inverse_std
            log_std_ratio[j, r] = data.dist_params[row, np.uint64(width + j)] - log_std[j]
            work[_LOG_RATIO, r] -= HALF * z[j, r] * z[j, r] + offset
    _surrogate(objective.clip_param, work, rows, totals)
    for j in range(width):
        inverse_std = exp(-log_std[j])
        for r in range(rows):
            spread = exp(log_std_ratio[j, r] / HALF) + moved[j, r] * moved[j, r] - ONE
            kl[r] = HALF * spread - log_std_ratio[j, r]
            regularizers = objective.entropy_coeff + objective.kl_coeff * spread
            term[r] = slope[r] * (z[j, r] * z[j, r] - ONE) - regularizers
            z[j, r] = (slope[r] * z[j, r] + objective.kl_coeff * moved[j, r]) * inverse_std
        totals.kl += dot(real, kl)
        gradient[net.log_std + j] += objective.row_weight * dot(real, term)


@kernel
def _value_loss(
    net: Network,
    objective: Objective,
    data: Rows,
    tile: np.ndarray,
    work: np.ndarray,
    deltas: np.ndarray,
    totals: Any,
) -> None:
    at, rows, reach = net.layers[-1].output, len(tile), objective.vf_clip_range
    values, slopes = net.activations[at:], deltas[at:]
    old, error = work[_TERM], work[_SUM, :rows]
    weight = objective.vf_loss_coeff * objective.row_weight / HALF
    for r in range(rows):
        row = max(0, tile[r])
        old[r], error[r] = data.value[row], -data.value_target[row]
    for r in range(rows):
        is_clipped = abs(values[r] - old[r]) > reach
        value = old[r] + clamp(values[r] - old[r], reach) if is_clipped else values[r]
        error[r] = work[_REAL, r] * (error[r] + value)
        slopes[r] = ZERO if is_clipped else weight * error[r]
    totals.value_loss += dot(error, error)

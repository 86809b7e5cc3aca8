"""Sampling actions and predicting values."""

import math

import numpy as np

from rlkit.kernels.jit import kernel
from rlkit.kernels.mlp import Network, load_tile
from rlkit.kernels.unroll import forward

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
# Finite, so that probability times log-probability is 0 for an illegal action, and not NaN.
ILLEGAL_LOGIT = -1e9


@kernel
def log_softmax(logits: np.ndarray, mask: np.ndarray, out: np.ndarray) -> None:
    """`mask` may be empty. The logits of illegal actions are overwritten."""
    for j in range(len(mask)):
        if mask[j] == 0:
            logits[j] = ILLEGAL_LOGIT
    largest = logits[0]
    for logit in logits:
        largest = max(largest, logit)
    total = np.float32(0)
    for logit in logits:
        total += np.exp(logit - largest)
    log_total = np.log(total)
    for j in range(len(logits)):
        out[j] = logits[j] - largest - log_total


@kernel
def act(
    net: Network,
    obs: np.ndarray,
    state: np.ndarray,
    length: int | None,
    noise: np.ndarray,
    action: np.ndarray,
    logp: np.ndarray,
    dist_params: np.ndarray,
    value: np.ndarray,
) -> None:
    """Fill the last four arrays, as the classes of `models.distributions` would from `noise`.

    `state`, which is zeros where an episode starts, moves on by one step.
    `length` is 1 with an LSTM, and otherwise None. A discrete action is written as a float.
    """
    head = net.layers[net.policy_head]
    width = head.fan_out
    for start in range(0, len(obs), len(net.tile)):
        rows = min(len(net.tile), len(obs) - start)
        load_tile(net, obs[start:], net.tile[:rows])
        for r in range(rows):
            net.keep[r] = 1
            for j in range(state.shape[1]):
                net.states[r, j] = state[start + r, j]
        forward(net, net.layers, rows, length)
        for r in range(rows):
            output = net.activations[head.output + r * width : head.output + (r + 1) * width]
            row = start + r
            for j in range(state.shape[1]):
                state[row, j] = net.states[r, j]
            params = dist_params[row]
            value[row] = net.activations[net.layers[-1].output + r]
            if net.log_std < 0:
                log_softmax(output, obs[row, : net.mask_size], params)
                best = 0
                for j in range(1, width):
                    if params[j] + noise[row, j] > params[best] + noise[row, best]:
                        best = j
                action[row, 0], logp[row] = best, params[best]
            else:
                total = 0.0
                for j in range(width):
                    log_std = net.parameters[net.log_std + j]
                    std = np.exp(log_std)
                    params[j], params[width + j] = output[j], log_std
                    action[row, j] = output[j] + std * noise[row, j]
                    # Not the noise itself: the learner will see the action after rounding.
                    z = (action[row, j] - output[j]) / std
                    total -= 0.5 * z * z + log_std + HALF_LOG_TWO_PI
                logp[row] = total

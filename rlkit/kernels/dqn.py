"""DQN's actor and update, as `models.replay_bodies` and `algorithms.dqn` define them."""

from typing import NamedTuple

import numpy as np

from rlkit.kernels.acting import ILLEGAL_LOGIT
from rlkit.kernels.jit import kernel, view_kernel
from rlkit.kernels.mlp import Network, backward, load_tile, predict
from rlkit.kernels.optimizers import Optimizer, step


class Transitions(NamedTuple):
    obs: np.ndarray
    action: np.ndarray
    next_obs: np.ndarray
    reward: np.ndarray
    discount: np.ndarray
    weight: np.ndarray


@view_kernel
def _q_values(net: Network, obs: np.ndarray, dueling: bool) -> np.ndarray:
    """[rows, actions + dueling], in the head's own place."""
    load_tile(net, obs, net.tile[: len(obs)])
    outputs = predict(net, len(obs))
    actions = outputs.shape[1] - dueling
    for r, q in enumerate(outputs):
        shift = q[actions] - q[:actions].sum() / np.float32(actions) if dueling else np.float32(0)
        for j in range(actions):
            q[j] = ILLEGAL_LOGIT if net.mask_size and obs[r, j] == 0 else q[j] + shift
    return outputs


@kernel
def _first_largest(values: np.ndarray) -> int:
    best = 0
    for j in range(1, len(values)):
        best = j if values[j] > values[best] else best
    return best


@kernel
def act(
    net: Network,
    obs: np.ndarray,
    dueling: bool,
    epsilon: float,
    draws: np.ndarray,
    action: np.ndarray,
    value: np.ndarray,
) -> None:
    """`draws` is uniform, [rows, actions + 1], and is overwritten."""
    actions = draws.shape[1] - 1
    for start in range(0, len(obs), len(net.tile)):
        for r, q in enumerate(_q_values(net, obs[start : start + len(net.tile)], dueling)):
            row, best = start + r, _first_largest(q[:actions])
            action[row], value[row] = best, q[best]
            if draws[row, actions] < epsilon:
                for j in range(actions):
                    draws[row, j] = draws[row, j] if q[j] > ILLEGAL_LOGIT else -1
                action[row] = _first_largest(draws[row, :actions])


@kernel
def update(
    net: Network,
    target: Network,
    optimizer: Optimizer,
    gradient: np.ndarray,
    deltas: np.ndarray,
    data: Transitions,
    dueling: bool,
    double: bool,
    errors: np.ndarray,
) -> tuple[float, float]:
    """Fill `errors`, and return the mean loss and the mean Q-value."""
    rows, head = len(data.obs), net.layers[-1]
    actions = head.fan_out - dueling
    later = _q_values(target, data.next_obs, dueling)
    chooser = _q_values(net, data.next_obs, dueling) if double else later
    for r in range(rows):
        errors[r] = (
            -data.reward[r] - data.discount[r] * later[r, _first_largest(chooser[r, :actions])]
        )
    loss, q_sum = 0.0, 0.0
    for r, q in enumerate(_q_values(net, data.obs, dueling)):
        errors[r] += q[data.action[r]]
        size = abs(errors[r])
        loss += data.weight[r] * (0.5 * size * size if size < 1 else size - 0.5)
        q_sum += q[data.action[r]]
        slope = data.weight[r] * (errors[r] / max(1.0, size)) / rows
        delta = deltas[head.output + r * head.fan_out :]
        for j in range(actions):
            delta[j] = slope * ((j == data.action[r]) - dueling / actions)
        if dueling:
            delta[actions] = slope
    backward(net, net.layers, rows, deltas, gradient)
    step(optimizer, net.parameters, gradient)
    return loss / rows, q_sum / rows

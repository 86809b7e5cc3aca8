"""SAC's actor and update, as `models.replay_bodies` and `algorithms.sac` define them."""

import math
from typing import NamedTuple

import numpy as np

from rlkit.kernels.acting import HALF_LOG_TWO_PI
from rlkit.kernels.dqn import Transitions
from rlkit.kernels.jit import kernel, view_kernel
from rlkit.kernels.mlp import Network, backward, backward_to_input, load_tile, predict
from rlkit.kernels.optimizers import Optimizer, step

LOG_STD_RANGE = -20, 2


class Trained(NamedTuple):
    optimizer: Optimizer
    gradient: np.ndarray
    deltas: np.ndarray


@kernel
def sample(
    net: Network, obs: np.ndarray, noise: np.ndarray, action: np.ndarray, logp: np.ndarray
) -> None:
    """Fill the last two. With one tile, its activations stay in place for a backward pass."""
    width = action.shape[1]
    for start in range(0, len(obs), len(net.tile)):
        rows = min(len(net.tile), len(obs) - start)
        load_tile(net, obs[start:], net.tile[:rows])
        for r, output in enumerate(predict(net, rows)):
            row, total = start + r, 0.0
            for j in range(width):
                log_std = min(max(output[width + j], LOG_STD_RANGE[0]), LOG_STD_RANGE[1])
                before = output[j] + math.exp(log_std) * noise[row, j]
                action[row, j] = math.tanh(before)
                log_slope = 2 * (math.log(2) - abs(before) - math.log1p(math.exp(-2 * abs(before))))
                total -= 0.5 * noise[row, j] ** 2 + HALF_LOG_TWO_PI + log_std + log_slope
            logp[row] = total


@view_kernel
def _values(critic: Network, policy: Network, action: np.ndarray) -> np.ndarray:
    """[rows, 1], for the observations that `policy` was last given."""
    features, (rows, width) = len(policy.obs_shift), action.shape
    for r in range(rows):
        source, joined = (
            policy.activations[r * features :],
            critic.activations[r * (features + width) :],
        )
        for j in range(features):
            joined[j] = source[j]
        for j in range(width):
            joined[features + j] = action[r, j]
    return predict(critic, rows)


@kernel
def update_critics(
    policy: Network,
    critics: tuple[Network, Network],
    targets: tuple[Network, Network],
    trained: Trained,
    data: Transitions,
    alpha: float,
    noise: np.ndarray,
    action: np.ndarray,
    logp: np.ndarray,
    errors: np.ndarray,
) -> tuple[float, float]:
    """Add to `errors`, and return the mean loss and value. `action` and `logp` are scratch."""
    rows, loss, q_sum, goal = len(data.obs), 0.0, 0.0, logp
    sample(policy, data.next_obs, noise, action, logp)
    first, second = _values(targets[0], policy, action), _values(targets[1], policy, action)
    for r in range(rows):
        goal[r] = data.reward[r] + data.discount[r] * (
            min(first[r, 0], second[r, 0]) - alpha * logp[r]
        )
    load_tile(policy, data.obs, policy.tile[:rows])
    for critic in critics:
        for r, value in enumerate(_values(critic, policy, data.action)):
            error = value[0] - goal[r]
            trained.deltas[critic.layers[-1].output + r] = data.weight[r] * error / rows
            errors[r] += abs(error) / 2
            loss += data.weight[r] * error * error
            q_sum += value[0]
        backward(critic, critic.layers, rows, trained.deltas, trained.gradient)
    step(trained.optimizer, critics[0].parameters, trained.gradient)
    return loss / (2 * rows), q_sum / (2 * rows)


@kernel
def update_policy(
    policy: Network,
    critics: tuple[Network, Network],
    trained: Trained,
    critic_deltas: np.ndarray,
    obs: np.ndarray,
    alpha: float,
    noise: np.ndarray,
    action: np.ndarray,
    logp: np.ndarray,
) -> tuple[float, float]:
    """Return the mean loss and the entropy. `action` and `logp` are scratch."""
    (rows, width), features, at = action.shape, len(policy.obs_shift), policy.layers[-1].output
    sample(policy, obs, noise, action, logp)
    first, second = _values(critics[0], policy, action), _values(critics[1], policy, action)
    loss, entropy = 0.0, 0.0
    for r in range(rows):
        loss += alpha * logp[r] - min(first[r, 0], second[r, 0])
        entropy -= logp[r]
    for index, critic in enumerate(critics):
        for r in range(rows):
            is_lesser = index == (second[r, 0] < first[r, 0])
            critic_deltas[critic.layers[-1].output + r] = -1 / rows if is_lesser else 0
        backward_to_input(critic, rows, critic_deltas)
        for r in range(rows):
            if index != (second[r, 0] < first[r, 0]):
                continue
            output, delta = (
                policy.activations[at + 2 * width * r :],
                trained.deltas[at + 2 * width * r :],
            )
            for j in range(width):
                a, log_std = action[r, j], output[width + j]
                slope = critic_deltas[r * (features + width) + features + j]
                delta[j] = slope * (1 - a * a) + 2 * a * alpha / rows
                delta[width + j] = 0
                if LOG_STD_RANGE[0] <= log_std <= LOG_STD_RANGE[1]:
                    delta[width + j] = delta[j] * math.exp(log_std) * noise[r, j] - alpha / rows
    backward(policy, policy.layers, rows, trained.deltas, trained.gradient)
    step(trained.optimizer, policy.parameters, trained.gradient)
    return loss / rows, entropy / rows

"""SAC's actor and update, as `models.replay_bodies` and `algorithms.sac` define them."""

import math
from typing import NamedTuple

import numpy as np

from rlkit.kernels.acting import HALF_LOG_TWO_PI
from rlkit.kernels.activations import clamp
from rlkit.kernels.barrier import BOTH, wait_at_barrier
from rlkit.kernels.dqn import Transitions
from rlkit.kernels.jit import kernel, view_kernel
from rlkit.kernels.mlp import Network, backward, backward_to_input, load_tile, predict
from rlkit.kernels.optimizers import Optimizer, step, step_span, sum_of_squares

LOG_STD_RANGE = -20, 2
_STAGES = 6


class Side(NamedTuple):
    """One critic, and the policy on one half of the rows."""

    policy: Network
    policy_deltas: np.ndarray
    policy_gradient: np.ndarray
    critic: Network
    critic_deltas: np.ndarray
    target: Network
    errors: np.ndarray
    sums: np.ndarray
    """See `SUMS`."""


class Samples(NamedTuple):
    """Each is [2, rows, ...]: for the observations, and for those that they led to."""

    noise: np.ndarray
    action: np.ndarray
    logp: np.ndarray


class Optimizers(NamedTuple):
    policy: Optimizer
    critics: Optimizer
    critic_gradient: np.ndarray
    temperature: Optimizer
    log_alpha: np.ndarray
    alpha_gradient: np.ndarray


SUMS = VALUE_LOSS, Q_MEAN, POLICY_LOSS, ENTROPY, _SQUARES = range(5)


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


@kernel
def update(
    sides: tuple[Side, Side],
    optimizers: Optimizers,
    data: Transitions,
    samples: Samples,
    tau: float,
    target_entropy: float,
    counts: np.ndarray,
    side: int,
) -> None:
    """The whole step, by one call for `BOTH` or by a call for each side, to the same result."""
    alpha, number = math.exp(optimizers.log_alpha[0]), optimizers.critics.steps[0] + 1
    for stage in range(_STAGES):
        for own in range(side % BOTH, BOTH if side == BOTH else side + 1):
            if stage == 0:
                _sample_half(sides[own].policy, own, data, samples)
            elif stage == 1:
                _values(sides[own].target, data.next_obs, samples.action[1])
                _values(sides[own].critic, data.obs, data.action)
            elif stage == 2:
                _critic_gradient(sides, own, optimizers.critic_gradient, data, samples, alpha)
            elif stage == 3:
                _step_critic(sides, own, optimizers, number, np.float32(tau))
                _values(sides[own].critic, data.obs, samples.action[0])
            elif stage == 4:
                _action_gradient(sides, own, len(data.obs))
            else:
                _policy_gradient(sides, own, samples, alpha)
        if not wait_at_barrier(counts, side, stage + 1):
            return
    if side != 1:
        optimizers.critics.steps[0] = number
        first, second = sides[0].policy_gradient, sides[1].policy_gradient
        for i in range(len(first)):
            first[i], second[i] = first[i] + second[i], 0
        step(optimizers.policy, sides[0].policy.parameters, first)
        entropy = sides[0].sums[ENTROPY] + sides[1].sums[ENTROPY]
        optimizers.alpha_gradient[0] = entropy - target_entropy
        step(optimizers.temperature, optimizers.log_alpha, optimizers.alpha_gradient)


@kernel
def _half(own: int, rows: int) -> tuple[int, int]:
    return own * rows // 2, (own + 1) * rows // 2


@kernel
def _sample_half(policy: Network, own: int, data: Transitions, out: Samples) -> None:
    a, b = _half(own, len(data.obs))
    sample(policy, data.next_obs[a:b], out.noise[1, a:b], out.action[1, a:b], out.logp[1, a:b])
    sample(policy, data.obs[a:b], out.noise[0, a:b], out.action[0, a:b], out.logp[0, a:b])


@kernel
def _values(critic: Network, obs: np.ndarray, action: np.ndarray) -> None:
    features, (rows, width) = len(critic.obs_shift), action.shape
    for r in range(rows):
        joined = critic.activations[r * (features + width) :]
        for j in range(features):
            standard = (np.float32(obs[r, j]) - critic.obs_shift[j]) * critic.obs_scale[j]
            joined[j] = clamp(standard, critic.obs_limit)
        for j in range(width):
            joined[features + j] = action[r, j]
    predict(critic, rows)


@view_kernel
def _output(net: Network) -> np.ndarray:
    return net.activations[net.layers[-1].output :]


@kernel
def _critic_gradient(
    sides: tuple[Side, Side],
    own: int,
    gradient: np.ndarray,
    data: Transitions,
    samples: Samples,
    alpha: float,
) -> None:
    side, rows, loss, q_sum = sides[own], len(data.obs), 0.0, 0.0
    critic, first, second = side.critic, _output(sides[0].target), _output(sides[1].target)
    for r, value in enumerate(_output(critic)[:rows]):
        later = min(first[r], second[r]) - alpha * samples.logp[1, r]
        error = value - data.reward[r] - data.discount[r] * later
        side.critic_deltas[critic.layers[-1].output + r] = data.weight[r] * error / rows
        side.errors[r] = abs(error) / 2
        loss += data.weight[r] * error * error
        q_sum += value
    backward(critic, critic.layers, rows, side.critic_deltas, gradient)
    side.sums[VALUE_LOSS], side.sums[Q_MEAN] = loss / (2 * rows), q_sum / (2 * rows)
    side.sums[_SQUARES] = sum_of_squares(gradient[critic.layers[0].weight : critic.layers[-1].end])


@kernel
def _step_critic(
    sides: tuple[Side, Side], own: int, optimizers: Optimizers, number: float, tau: np.float32
) -> None:
    critic, norm = sides[own].critic, math.sqrt(sides[0].sums[_SQUARES] + sides[1].sums[_SQUARES])
    start, end, gradient = (
        critic.layers[0].weight,
        critic.layers[-1].end,
        optimizers.critic_gradient,
    )
    step_span(optimizers.critics, critic.parameters, gradient, start, end, norm, number)
    weights, target = critic.parameters[start:end], sides[own].target.parameters[start:end]
    for i in range(len(target)):
        target[i] += tau * (weights[i] - target[i])


@kernel
def _action_gradient(sides: tuple[Side, Side], own: int, rows: int) -> None:
    """In the rows where this critic is the lesser."""
    side, first, second = sides[own], _output(sides[0].critic), _output(sides[1].critic)
    for r in range(rows):
        is_lesser = own == (second[r] < first[r])
        side.critic_deltas[side.critic.layers[-1].output + r] = -1 / rows if is_lesser else 0
    backward_to_input(side.critic, rows, side.critic_deltas)


@kernel
def _policy_gradient(sides: tuple[Side, Side], own: int, samples: Samples, alpha: float) -> None:
    side, first, second = sides[own], _output(sides[0].critic), _output(sides[1].critic)
    policy, (_, rows, width), loss, entropy = side.policy, samples.action.shape, 0.0, 0.0
    (start, end), features = _half(own, rows), len(policy.obs_shift)
    for r in range(start, end):
        loss += alpha * samples.logp[0, r] - min(first[r], second[r])
        entropy -= samples.logp[0, r]
        slopes = sides[int(second[r] < first[r])].critic_deltas[r * (features + width) + features :]
        at = policy.layers[-1].output + 2 * width * (r - start)
        output, delta = policy.activations[at:], side.policy_deltas[at:]
        for j in range(width):
            a, log_std = samples.action[0, r, j], output[width + j]
            delta[j] = slopes[j] * (1 - a * a) + 2 * a * alpha / rows
            delta[width + j] = 0
            if LOG_STD_RANGE[0] <= log_std <= LOG_STD_RANGE[1]:
                spread = math.exp(log_std) * samples.noise[0, r, j]
                delta[width + j] = delta[j] * spread - alpha / rows
    if end > start:
        backward(policy, policy.layers, end - start, side.policy_deltas, side.policy_gradient)
    side.sums[POLICY_LOSS], side.sums[ENTROPY] = loss / rows, entropy / rows

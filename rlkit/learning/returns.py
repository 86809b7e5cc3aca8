"""Advantages and returns, for arrays on the host and tensors on a device alike.

Rows come trajectory after trajectory, each in time order.
"""

from collections.abc import Mapping

from rlkit.models.arrays import Array, float64, running_sums


def gae(batch: Mapping[str, Array], gamma: float, gae_lambda: float) -> tuple[Array, Array]:
    """Generalised advantage estimates and value targets, both [rows] (arXiv:1506.02438).

        delta[t]     = reward[t] + gamma * next_value[t] - value[t]
        advantage[t] = delta[t] + gamma * lambda * advantage[t + 1], unless last[t]
        target[t]    = advantage[t] + value[t]

    `next_value` is 0 after a termination, so the three kinds of end need no cases here.
    """
    value = float64(batch["value"])
    delta = batch["reward"] + gamma * float64(batch["next_value"]) - value
    decay = gamma * gae_lambda * float64(~batch["last"])
    longest = getattr(batch, "longest_fragment", len(value))
    advantage = running_sums(delta, decay, longest, backwards=True)
    return advantage, advantage + value


def standardize(values: Array) -> Array:
    """Scale to mean 0 and deviation 1. A single value has no deviation and is left alone."""
    if len(values) < 2:
        return values
    centred = values - values.mean()
    return centred / (((centred * centred).sum() / (len(values) - 1)) ** 0.5 + 1e-8)


def variances(predicted: Array, target: Array) -> tuple[Array, Array]:
    """Return those of the error and of the target, for `explained_variance`."""
    error, target = float64(target) - predicted, float64(target)
    return ((error - error.mean()) ** 2).mean(), ((target - target.mean()) ** 2).mean()


def explained_variance(of_error: float, of_target: float) -> float | None:
    """1 - Var(target - predicted) / Var(target), or None if the target does not vary."""
    return 1 - float(of_error / of_target) if of_target else None

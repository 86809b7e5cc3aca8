"""Tests on one batch whether earlier observations tell something that the current one does not.

A regression on the observation and the action predicts the reward, or the observation's next
change. Then it gets one earlier observation too. Each half of the batch tests the other's fit.
"""

import numpy as np

from rlkit.data.batch import Batch
from rlkit.envs.info import EnvInfo

_FEWEST_ROWS, _MOST_ROWS, _MOST_FEATURES, _LONGEST_LAG = 400, 4096, 256, 128
_CURVED_FEATURES, _RIDGE = 192, 1e-3
_LEAST_UNEXPLAINED, _GAIN_WORTH_CHECKING = 0.3, 0.1


def history_metrics(batch: Batch, env: EnvInfo) -> dict[str, float]:
    """Return the share of the unexplained variance that the past explains, and from how far back.

    There are none if the batch is too small to tell, or the observations too large.
    """
    codec, choices = env.observations, env.actions.choices
    if codec.is_ragged or batch.size < _FEWEST_ROWS:
        return {}
    stored = batch["obs"][:_MOST_ROWS]
    if codec.flatten(stored[:1]).size * (1 + sum(choices)) > _MOST_FEATURES:
        return {}
    obs = _standardized(codec.flatten(stored))
    action, reward, last = (batch[name][:_MOST_ROWS] for name in ("action", "reward", "last"))
    action = action.reshape(len(obs), -1)
    chosen = [action[:, i, None] == np.arange(count) for i, count in enumerate(choices)]
    # A choice selects a regression of its own, and a continuous action is one more input.
    cases = np.hstack([np.ones((len(obs), 1)), *chosen])
    inputs = np.hstack([obs, _standardized(action[:, len(choices) :])])
    rows = np.arange(len(obs))
    earlier = rows - np.maximum.accumulate(np.where(np.roll(last, 1), rows, 0))
    """How many of its episode's steps each row has before it."""
    lag = _likeliest_lag(obs, cases, reward, earlier)
    paid, moved = rows[earlier >= lag], rows[:-1][((earlier > 0) & ~last)[:-1]]
    gain, lag = max(
        (_gain(inputs[paid], cases[paid], obs[paid - lag], reward[paid, None]), lag),
        (_gain(inputs[moved], cases[moved], obs[moved - 1], obs[moved + 1] - obs[moved]), 1),
    )
    return {"train/history_gain": gain} | ({"train/history_lag": lag} if gain else {})


def _likeliest_lag(
    obs: np.ndarray, cases: np.ndarray, reward: np.ndarray, earlier: np.ndarray
) -> int:
    """Return how long ago the observation is that goes best with each choice's reward."""
    paid = cases * _standardized(reward[:, None].astype(float)).sum(1, keepdims=True)

    def strength(lag: int) -> float:
        is_known = earlier[lag:, None] >= lag
        return float(np.square((paid[lag:] * is_known).T @ obs[:-lag]).sum() / is_known.sum())

    longest = min(_LONGEST_LAG, np.sort(earlier)[-_FEWEST_ROWS])
    return max(range(1, longest + 1), key=strength, default=1)


def _gain(inputs: np.ndarray, cases: np.ndarray, past: np.ndarray, targets: np.ndarray) -> float:
    if len(targets) < _FEWEST_ROWS or not (targets := _standardized(targets)).size:
        return 0.0
    present = np.hstack([cases, _by_case(inputs, cases)])
    if (left := _unexplained(present, targets)) < _LEAST_UNEXPLAINED:
        return 0.0
    with_the_past = _unexplained(np.hstack([present, _by_case(past, cases)]), targets)
    if with_the_past < (1 - _GAIN_WORTH_CHECKING) * left:
        # The past may only stand in for a function of the present that is not linear.
        rng, both = np.random.default_rng(0), np.hstack([inputs, cases])
        weights = rng.normal(0, both.shape[1] ** -0.5, (both.shape[1], _CURVED_FEATURES))
        curved = np.cos(both @ weights + rng.uniform(0, 2 * np.pi, _CURVED_FEATURES))
        left = min(left, _unexplained(np.hstack([present, curved]), targets))
    return max(0.0, 1 - with_the_past / left) if left >= _LEAST_UNEXPLAINED else 0.0


def _by_case(values: np.ndarray, cases: np.ndarray) -> np.ndarray:
    return (values[:, :, None] * cases[:, None]).reshape(len(values), -1)


def _unexplained(features: np.ndarray, targets: np.ndarray) -> float:
    """Return the held-out error of a ridge regression, or that of none if it is worse."""
    halves = list(zip(np.array_split(features, 2), np.array_split(targets, 2), strict=True))
    errors = []
    for (x, y), (other_x, other_y) in (halves, halves[::-1]):
        gram = x.T @ x + _RIDGE * len(x) * np.eye(x.shape[1])
        errors.append(np.square(other_x @ np.linalg.solve(gram, x.T @ y) - other_y).mean())
    return min(1.0, float(np.mean(errors)))


def _standardized(columns: np.ndarray) -> np.ndarray:
    """Leave out those that are constant."""
    varying = columns[:, np.ptp(columns, axis=0) > 0].astype(float)
    return (varying - varying.mean(0)) / varying.std(0)

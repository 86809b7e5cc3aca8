"""Weighted importance sampling, per decision, and its doubly robust form (arXiv:1604.00923)."""

import numpy as np

from rlkit.logs.logs import Logs

_LARGEST_LOG_RATIO = 300


class ImportanceWeights:
    """The products of the policy's propensities over the logged ones, along each episode."""

    def __init__(self, logs: Logs, logp: np.ndarray, gamma: float) -> None:
        assert logs.propensity is not None
        self._logs, self._discount = logs, gamma ** logs.age.astype(float)
        self._episode = np.arange(len(logs.lengths)).repeat(logs.lengths)
        logged = np.log(np.where(logs.has_action, logs.propensity, 1))
        ratios = np.where(logs.has_action, logp - logged, 0).clip(min=-2 * _LARGEST_LOG_RATIO)
        totals = ratios.cumsum()
        totals -= (totals - ratios)[logs.starts].repeat(logs.lengths)
        is_possible = totals > -_LARGEST_LOG_RATIO
        self._weights = np.exp(totals.clip(max=_LARGEST_LOG_RATIO)) * is_possible
        self._final = self._weights[logs.starts + logs.lengths - 1]

    @property
    def effective_episodes(self) -> float:
        """How many evenly weighted episodes would say as much."""
        total = self._final.sum()
        return float(1 / np.square(self._final / total).sum()) if total else 0.0

    def estimate(self, counts: np.ndarray, q: np.ndarray | float, v: np.ndarray | float) -> float:
        """Return the doubly robust estimate, with each episode counted so many times.

        `q` is a model's value of each logged action, and `v` of the policy's. With both at 0 this
        is weighted importance sampling.
        """
        logs, weights = self._logs, self._weights * counts[self._episode]
        # An episode that has ended keeps its last weight, as if it went on with no reward.
        ended = np.bincount(logs.lengths, self._final * counts).cumsum()
        totals = (np.bincount(logs.age, weights) + ended[:-1])[logs.age]
        now = np.divide(weights, totals, out=np.zeros_like(weights), where=totals > 0)
        before = np.where(logs.age > 0, np.roll(now, 1), counts[self._episode] / counts.sum())
        terms = self._discount * (now * (logs.reward - q) + before * v)
        return float(terms[logs.has_action].sum())

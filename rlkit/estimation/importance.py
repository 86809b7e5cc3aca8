"""Importance weights, per decision and normalised at each step (arXiv:1604.00923).

Where the logs seldom follow a policy for a whole episode, short runs of steps are weighted.
"""

from typing import NamedTuple

import numpy as np

from rlkit.logs.logs import Logs

_LARGEST_LOG_RATIO, _FEWEST_SIGHTINGS = 300, 5
_LONGEST, _FEWEST_EFFECTIVE_ROWS = 8, 30


class ImportanceWeights:
    """The products of the policy's propensities over the logged ones, along each episode."""

    def __init__(self, logs: Logs, logp: np.ndarray, gamma: float) -> None:
        assert logs.propensity is not None
        self._logs, count = logs, len(logs.lengths)
        logged = np.log(np.where(logs.has_action, logs.propensity, 1))
        ratios = np.where(logs.has_action, logp - logged, 0).clip(min=-2 * _LARGEST_LOG_RATIO)
        self.ratios = np.exp(ratios.clip(max=np.log(len(ratios))))
        """Of each row alone. Beyond the number of rows, one would count for all the same."""
        totals = ratios.cumsum()
        totals -= (totals - ratios)[logs.starts].repeat(logs.lengths)
        weights = np.exp(totals.clip(max=_LARGEST_LOG_RATIO)) * (totals > -_LARGEST_LOG_RATIO)
        self._final = weights[logs.starts + logs.lengths - 1]
        # An episode that has ended keeps its last weight, as if it went on with no reward.
        sums = np.bincount(logs.age, weights) + np.bincount(logs.lengths, self._final).cumsum()[:-1]
        discounts = gamma ** np.arange(len(sums), dtype=float)
        self._factors = np.divide(count * discounts, sums, np.zeros(len(sums)), where=sums > 0)
        self._shares = np.divide(weights, sums[logs.age], np.zeros(len(weights)), where=weights > 0)
        self.of_rows = count * discounts[logs.age] * self._shares
        """Discounted, and with a mean of 1 before that."""

    @property
    def effective_episodes(self) -> float:
        """How many evenly weighted episodes would say as much."""
        total = self._final.sum()
        return float(1 / np.square(self._final / total).sum()) if total else 0.0

    @property
    def uncovered_steps(self) -> float:
        """The share of the steps in which the policy does what the logs would hardly ever do."""
        return _shortfall(self.ratios[self._logs.has_action])

    @property
    def uncovered_episodes(self) -> float:
        """The share of the policy's episodes that the logs would hardly ever follow to the end."""
        return _shortfall(self._final)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Return a term for each episode, whose mean is the policy's discounted sum of `values`.

        The terms vary as much as that mean does, the normalisation of the weights included.
        """
        logs = self._logs
        means = np.bincount(logs.age, self._shares * values)
        terms = np.add.reduceat(self.of_rows * (values - means[logs.age]), logs.starts)
        after_the_end = np.r_[(self._factors * means)[::-1].cumsum()[::-1], 0][logs.lengths]
        total = self.of_rows @ values / len(logs.lengths)
        return terms - self._final * after_the_end + total


def _shortfall(ratios: np.ndarray) -> float:
    """Return by how much the ratios' mean is below 1, beyond what chance explains.

    That mean is the policy's probability of doing something that the logs could have done. What
    they could be expected to do only a few times counts only in part.
    """
    capped = ratios.clip(max=max(1, len(ratios) / _FEWEST_SIGHTINGS))
    return max(0.0, float(1 - capped.mean() - 2 * capped.std() / np.sqrt(len(capped))))


class Run(NamedTuple):
    """Weights under which the logs stand for a few steps in a row that the policy took."""

    of_last_step: np.ndarray
    of_next_state: np.ndarray
    effective_share: float
    """How many evenly weighted rows would say as much, as a share of all."""


def runs_of(logs: Logs, ratios: np.ndarray) -> list[Run]:
    """Return runs of one step, of two and so on, while enough rows are left.

    `ratios` says how much likelier the policy is than the logs to take each logged action.
    """
    runs, acted = list[Run](), logs.has_action
    weights = ratios * acted
    while len(runs) < _LONGEST:
        effective = float(weights.sum() ** 2 / (weights @ weights or 1))
        if effective < _FEWEST_EFFECTIVE_ROWS:
            break
        following = np.where(logs.age > 0, np.roll(weights, 1), 1) * acted
        runs.append(Run(weights, following, effective / acted.sum()))
        weights = following * ratios
    return runs

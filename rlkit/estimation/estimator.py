"""Puts the estimators together, with their intervals and the reasons to distrust them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import stdtrit

from rlkit.estimation.choices import choices_of
from rlkit.estimation.fitted_q import FittedQ
from rlkit.estimation.importance import ImportanceWeights
from rlkit.logs.logs import FEWEST_HELD_OUT, Logs
from rlkit.models.network import PolicyNetwork

_MOST_ROWS, _LONGEST_UNDISCOUNTED, _LONG_GAMMA = 50_000, 250, 0.995
_MOST_BACKUPS, _RESAMPLES = 2000, 200
_MOST_UNCOVERED, _FEWEST_EFFECTIVE_EPISODES = 0.1, 10


class Interval(NamedTuple):
    """A value, and the bounds of its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Estimate:
    """A policy's return from the first steps of some logged episodes."""

    episodes: int
    gamma: float
    logged: Interval
    """The return of those episodes themselves, in the same units."""
    fitted_q: Interval
    uncovered: float
    """The share of the steps in which the policy's action is unlike the logged ones."""
    doubt: str | None
    """Why none of it can be trusted, if so."""
    importance: dict[str, Interval]
    """By `weighted` and `doubly_robust`, or empty."""
    about_importance: str

    def metrics(self) -> dict[str, float]:
        intervals = {"return": self.fitted_q, "logged_return": self.logged} | self.importance
        metrics = {"estimate/uncovered": self.uncovered, "estimate/is_trusted": int(not self.doubt)}
        for name, (value, low, high) in intervals.items():
            own = {name: value, f"{name}_low": low, f"{name}_high": high}
            metrics |= {f"estimate/{key}": number for key, number in own.items()}
        return metrics


class Estimator:
    def __init__(self, logs: Logs, episodes: np.ndarray, gamma: float | str) -> None:
        """It uses the `episodes` in this mask, or a random part of them if they are too many."""
        order = np.random.default_rng(0).permutation(np.flatnonzero(episodes))
        fitting = np.count_nonzero(logs.lengths[order].cumsum() <= _MOST_ROWS)
        kept = np.isin(np.arange(len(episodes)), order[: max(FEWEST_HELD_OUT, fitting)])
        longest = logs.env.horizon or int(np.add.reduceat(logs.has_action, logs.starts).max())
        self._logs = logs = logs.only(kept)
        usual = 1.0 if longest <= _LONGEST_UNDISCOUNTED else _LONG_GAMMA
        self._gamma = usual if isinstance(gamma, str) else gamma
        # The policy gets the steps that each logged episode had, or all if that one terminated.
        steps = np.add.reduceat(logs.has_action, logs.starts)
        self._allowed = np.where(logs.terminated[logs.starts + logs.lengths - 1], longest, steps)
        self._horizon = int(self._allowed.max())
        if self._gamma**_MOST_BACKUPS < 1e-3:
            self._horizon = min(self._horizon, _MOST_BACKUPS)
        self._fitted_q = FittedQ(logs, self._gamma, self._horizon)

    def estimate(self, model: PolicyNetwork, deterministic: bool) -> Estimate:
        logs, fitted = self._logs, self._fitted_q
        choices = choices_of(model, logs, deterministic)
        expected = fitted.expected_features(choices)
        weights, uncovered = fitted.solve(expected), fitted.uncovered(choices)
        to_go = torch.from_numpy(
            (self._allowed.repeat(logs.lengths) - logs.age).clip(0, self._horizon)
        )
        of_starts = (weights[:, to_go[logs.starts]] * expected[logs.starts]).sum(2).numpy()
        fold = np.arange(len(logs.lengths)) % fitted.folds
        without_each = np.array([of_starts[1 + k, fold != k].mean() for k in range(fitted.folds)])
        error = without_each.std() * np.sqrt(fitted.folds - 1)  # the jackknife's
        value, (lowest, highest) = of_starts[0].mean(), self._possible_returns()
        doubt = None
        if uncovered > _MOST_UNCOVERED:
            doubt = f"in {uncovered:.0%} of the steps the policy acts unlike anything in the logs"
        elif not lowest - error <= value <= highest + error:
            doubt = "the fitted values went beyond any return that the logged rewards allow"
        fitted_q = np.nan_to_num(_around(value, error, fitted.folds), nan=lowest)
        importance, about = dict[str, Interval](), "it needs a column of propensities"
        if logs.propensity is not None and choices.logp is None:
            about = "a deterministic policy has no density. Set evaluation.deterministic=false"
        elif logs.propensity is not None and choices.logp is not None:
            q, v = ((weights[0, to_go] * x).sum(1).numpy() for x in (fitted.features, expected))
            importance, about = self._by_importance(choices.logp, q, v)
        returns = logs.returns(self._gamma)
        logged = _around(returns.mean(), returns.std(ddof=1) / np.sqrt(len(returns)), len(returns))
        bounded = Interval(*fitted_q.clip(lowest, highest).tolist())
        return Estimate(
            len(returns), self._gamma, logged, bounded, uncovered, doubt, importance, about
        )

    def _possible_returns(self) -> tuple[float, float]:
        logs = self._logs
        rewards = logs.reward[logs.has_action].tolist() + ([0] if logs.terminated.any() else [])
        steps = (self._gamma ** np.arange(self._allowed.max())).cumsum()[self._allowed - 1].mean()
        return min(rewards) * steps, max(rewards) * steps

    def _by_importance(self, logp: np.ndarray, q: Any, v: Any) -> tuple[dict[str, Interval], str]:
        weights, count = ImportanceWeights(self._logs, logp, self._gamma), len(self._logs.lengths)
        about = f"the weights are worth {weights.effective_episodes:.3g} of the {count} episodes"
        if weights.effective_episodes < _FEWEST_EFFECTIVE_EPISODES:
            return {}, f"{about}, which is too few"
        resamples = np.random.default_rng(0).multinomial(count, [1 / count] * count, _RESAMPLES)
        intervals = {}
        for name, model in {"weighted": (0.0, 0.0), "doubly_robust": (q, v)}.items():
            bounds = np.quantile([weights.estimate(x, *model) for x in resamples], [0.025, 0.975])
            intervals[name] = Interval(weights.estimate(np.ones(count), *model), *bounds.tolist())
        return intervals, about


def _around(value: float, error: float, samples: int) -> Interval:
    reach = stdtrit(samples - 1, 0.975) * error
    return Interval(float(value), float(value - reach), float(value + reach))

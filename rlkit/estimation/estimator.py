"""Puts the estimators together, with their intervals and the reasons to distrust them."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlkit.estimation.choices import choices_of
from rlkit.estimation.fitted_q import FittedQ
from rlkit.estimation.importance import ImportanceWeights
from rlkit.estimation.pairs import Pairs
from rlkit.logs.logs import FEWEST_HELD_OUT, Logs
from rlkit.models.network import PolicyNetwork

_MOST_ROWS, _LONGEST_UNDISCOUNTED, _LONG_GAMMA = 50_000, 250, 0.995
_FOLDS, _RESAMPLES = 5, 200
_MOST_UNCOVERED, _MOST_REMOTE, _FEWEST_EFFECTIVE_EPISODES = 0.1, 2, 10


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
    """Estimates policies' returns from logs. It keeps whatever does not depend on the policy."""

    def __init__(
        self, logs: Logs, episodes: np.ndarray, gamma: float | str, fast_path: bool = True
    ) -> None:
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
        self._to_go = self._allowed.repeat(logs.lengths) - logs.age
        self._pairs, horizon = Pairs(logs), int(self._allowed.max())
        engine: Any = "native" if fast_path else "torch"
        self._fitted_q = FittedQ(logs, self._pairs.logged, self._gamma, horizon, engine)

    def estimate(self, model: PolicyNetwork, deterministic: bool) -> Estimate:
        logs, choices = self._logs, choices_of(model, self._logs, deterministic)
        pairs = torch.stack([self._pairs.with_actions(actions) for actions in choices.actions])
        fitted_q, q, v = self._by_fitted_q(pairs)
        uncovered = fmean(map(self._pairs.uncovered, pairs))
        doubt = self._doubt(pairs, uncovered)
        importance, about = dict[str, Interval](), "it needs a column of propensities"
        if logs.propensity is not None and choices.logp is None:
            about = "a deterministic policy has no density. Set evaluation.deterministic=false"
        elif logs.propensity is not None and choices.logp is not None:
            importance, about = self._by_importance(choices.logp, q, v)
        returns = logs.returns(self._gamma)
        logged = _around(returns.mean(), returns.std(ddof=1) / np.sqrt(len(returns)), len(returns))
        return Estimate(
            len(returns), self._gamma, logged, fitted_q, uncovered, doubt, importance, about
        )

    def _doubt(self, pairs: Tensor, uncovered: float) -> str | None:
        if uncovered > _MOST_UNCOVERED:
            return f"in {uncovered:.0%} of the steps the policy acts unlike anything in the logs"
        # Noisy logs may hold each of a policy's actions somewhere, and still never a run of them.
        is_continuous = self._logs.env.actions.continuous > 0
        if is_continuous and fmean(map(self._pairs.remoteness, pairs)) > _MOST_REMOTE:
            return (
                "in most steps the policy acts at the edge of what the logs cover, so it is likely "
                "to reach states that they lack"
            )
        return None

    def _by_fitted_q(self, pairs: Tensor) -> tuple[Interval, np.ndarray, np.ndarray]:
        """Return the estimate, and each row's value of the logged action and of the policy's.

        Each fit leaves out a fold of the episodes. Their spread gives a jackknife interval, and a
        row's values come from the fit that has not seen it.
        """
        logs, fitted, to_go = self._logs, self._fitted_q, self._to_go
        fold, estimates = np.arange(len(logs.lengths)) % _FOLDS, []
        q, v = np.zeros((2, len(to_go)))
        for number in range(_FOLDS):
            steps, starts = logs.steps_of(fold != number), logs.starts[fold != number]
            fitted.fit(pairs, steps if len(steps) else logs.steps_of(fold == number), seed=number)
            estimates.append(fitted.values(pairs[:, starts], to_go[starts]).mean())
            rows = np.flatnonzero((fold == number).repeat(logs.lengths))
            q[rows] = fitted.values(self._pairs.logged[rows], to_go[rows])
            v[rows] = fitted.values(pairs[:, rows], to_go[rows])
        return (
            _around(fmean(estimates), float(np.std(estimates) * np.sqrt(_FOLDS - 1)), _FOLDS),
            q,
            v,
        )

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
    from scipy.special import stdtrit  # which a run without logs has no need to load

    reach = stdtrit(samples - 1, 0.975) * error
    return Interval(float(value), float(value - reach), float(value + reach))

"""Puts the estimators together, with their intervals and the reasons to distrust them.

A policy's gain over the logs is the sum, along each logged episode, of how much more its action is
worth than the logged one. That comes from a fit, so the fit's errors on episodes that it has not
seen are added back, weighted towards what the policy would do. This is the doubly robust estimate.
"""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlkit.estimation.choices import choices_of
from rlkit.estimation.fitted_q import FittedQ, steps_allowed
from rlkit.estimation.importance import ImportanceWeights, Run, runs_of
from rlkit.estimation.intervals import Interval, jackknife_reach, mean_interval
from rlkit.estimation.pairs import Pairs
from rlkit.logs.logs import Logs
from rlkit.models.network import PolicyNetwork

_MOST_ROWS, _LONGEST_UNDISCOUNTED, _LONG_GAMMA, _FOLDS = 50_000, 250, 0.995, 5
_MOST_UNCOVERED, _MOST_REMOTE, _FEWEST_EFFECTIVE_EPISODES = 0.1, 2, 30
_SOUND_SHARE, _ROUNDING = 0.25, 1e-5


@dataclass(frozen=True)
class Estimate:
    """A policy's return from the first steps of some logged episodes."""

    episodes: int
    steps: int
    """Of the longest episode. No return counts more."""
    gamma: float
    logged: Interval
    """The return of those episodes themselves, in the same units."""
    policy: Interval
    gain: Interval
    """The one less the other. What luck did to both cancels, so it has an interval of its own."""
    uncovered: float
    """The share of the steps in which the policy's action is unlike the logged ones."""
    doubt: str | None
    """Why none of it can be trusted, if so."""
    weighted: Interval | None
    """The return by importance sampling alone. If there is one, `policy` uses the same weights."""
    about_importance: str

    def metrics(self) -> dict[str, float]:
        intervals = {"return": self.policy, "gain": self.gain, "logged_return": self.logged}
        if self.weighted:
            intervals |= {"weighted": self.weighted, "doubly_robust": self.policy}
        metrics = {"estimate/uncovered": self.uncovered, "estimate/is_trusted": int(not self.doubt)}
        for name, (value, low, high) in intervals.items():
            own = {name: value, f"{name}_low": low, f"{name}_high": high}
            metrics |= {f"estimate/{key}": number for key, number in own.items()}
        return metrics


class _Fit(NamedTuple):
    """What fitted Q evaluation says of each episode or row, having left that episode out."""

    first_values: np.ndarray
    errors: np.ndarray
    """Each row's reward and next value, less the value of its action."""
    reach: float
    """Half the width of the interval for how the gain varies from fit to fit."""


class Estimator:
    """Estimates policies' returns from logs. It keeps whatever does not depend on the policy."""

    def __init__(
        self, logs: Logs, episodes: np.ndarray, gamma: float | str, fast_path: bool = True
    ) -> None:
        """It uses the `episodes` in this mask, or a random part of them if they are too many."""
        longest = int(np.add.reduceat(logs.has_action, logs.starts).max())
        usual = 1.0 if longest <= _LONGEST_UNDISCOUNTED else _LONG_GAMMA
        self._gamma = usual if isinstance(gamma, str) else gamma
        all_rewards, logs = logs.reward[logs.has_action], logs.at_most(_MOST_ROWS, episodes)
        rewards = logs.reward[logs.has_action]
        self._unseen = all_rewards.min() - rewards.min(), all_rewards.max() - rewards.max()
        self._logs, self._returns = logs, logs.returns(self._gamma)
        self._discounts = logs.has_action * self._gamma ** logs.age.astype(float)
        self._pairs, allowed = Pairs(logs), steps_allowed(logs)
        self._steps = int(allowed.max())
        engine: Any = "native" if fast_path else "torch"
        self._fitted_q = FittedQ(logs, self._pairs.logged, self._gamma, allowed, engine)

    def estimate(self, model: PolicyNetwork, deterministic: bool) -> Estimate:
        logs, returns = self._logs, self._returns
        choices = choices_of(model, logs, deterministic)
        pairs = torch.stack([self._pairs.with_actions(actions) for actions in choices.actions])
        importance = None
        if logs.propensity is not None and choices.logp is not None:
            importance = ImportanceWeights(logs, choices.logp, self._gamma)
        fit, (is_usable, about) = self._fit(pairs), self._judge(importance)
        runs = [] if is_usable or self._steps == 1 else self._runs(pairs, importance)
        uncovered, doubt = self._coverage(pairs, importance, runs)
        if importance and is_usable:
            weights, corrections = importance.of_rows * logs.has_action, importance.sums(fit.errors)
            unknown, rewards = importance.uncovered_episodes, logs.reward[logs.has_action]
            weighted = self._mean(importance.sums(logs.reward), weights, rewards)
        else:
            # A run also allows for what the last few actions did that the observation hides.
            sound = [run for run in runs[1:] if importance and run.effective_share >= _SOUND_SHARE]
            if sound:
                weights = self._discounts * sound[-1].of_last_step
            else:
                weights = self._pairs.balancing_weights(pairs, self._discounts)
            corrections = np.add.reduceat(weights * fit.errors, logs.starts)
            unknown, weighted = uncovered, None
        terms, bias = fit.first_values + corrections, unknown * float(np.ptp(returns))
        gain = self._mean(terms - returns, weights - self._discounts, fit.errors)
        error = 0.0
        if self._steps > 1 and not is_usable:
            # These weights lead to the policy's actions, and not to all that follows from them. The
            # fit may be wrong there by as much as it varies, and as it was found to be here.
            error = math.sqrt(max(0, fit.reach**2 - gain.reach**2) + corrections.mean() ** 2)
        if error > max(np.ptp(returns), abs(gain.value)) + _ROUNDING * abs(returns.mean()):
            doubt = doubt or "the fits differ by more than the best and the worst logged episode do"
        return Estimate(
            episodes=len(returns),
            steps=self._steps,
            gamma=self._gamma,
            logged=self._mean(returns, np.ones(1), returns),
            policy=self._mean(terms, weights, fit.errors).widened(error, bias),
            gain=gain.widened(error, bias),
            uncovered=uncovered,
            doubt=doubt,
            weighted=weighted,
            about_importance=about,
        )

    def _runs(self, pairs: Tensor, importance: ImportanceWeights | None) -> list[Run]:
        if importance:
            return runs_of(self._logs, importance.ratios)
        balanced = self._pairs.balancing_weights(pairs, 1.0 * self._logs.has_action)
        return runs_of(self._logs, balanced.clip(min=0))

    def _coverage(
        self, pairs: Tensor, importance: ImportanceWeights | None, runs: list[Run]
    ) -> tuple[float, str | None]:
        """Return the share of the steps that the logs do not cover, and any reason for doubt."""
        by_likeness = map(self._pairs.uncovered, pairs)
        uncovered = importance.uncovered_steps if importance else fmean(by_likeness)
        if uncovered > _MOST_UNCOVERED:
            doubt = f"in {uncovered:.0%} of the steps the policy acts unlike anything in the logs"
            return uncovered, doubt
        # Noisy logs may hold each of a policy's actions somewhere, and still never a run of them.
        unlike = self._pairs.are_unlike(pairs[0]) if runs else ()
        astray = max((np.average(unlike, weights=run.of_next_state) for run in runs), default=0)
        if astray > _MOST_UNCOVERED:
            return uncovered, (
                f"after a few steps of its own, the policy is in a state that the logs hardly have "
                f"{astray:.0%} of the time"
            )
        may_drift = self._logs.env.actions.continuous > 0 and self._steps > 1
        if may_drift and fmean(map(self._pairs.remoteness, pairs)) > _MOST_REMOTE:
            return uncovered, (
                "in most steps the policy acts at the edge of what the logs cover, so it is likely "
                "to reach states that they lack"
            )
        return uncovered, None

    def _judge(self, importance: ImportanceWeights | None) -> tuple[bool, str]:
        """Return whether the importance weights can be used, and what there is to say of them."""
        if self._logs.propensity is None:
            return False, "it needs a column of propensities"
        if importance is None:
            return False, "a deterministic policy has no density (evaluation.deterministic)"
        worth = importance.effective_episodes
        about = f"the weights are worth {worth:,.0f} of the {len(self._returns):,} episodes"
        if worth < _FEWEST_EFFECTIVE_EPISODES:
            return False, f"{about}, which is too few"
        if (lost := importance.uncovered_episodes) > _MOST_UNCOVERED:
            return False, f"the logs never follow {lost:.0%} of the policy's episodes to the end"
        return True, about

    def _fit(self, pairs: Tensor) -> _Fit:
        logs, gains = self._logs, []
        fold = (np.arange(len(logs.lengths)) % _FOLDS).repeat(logs.lengths)
        values, errors = np.zeros((2, len(fold)))
        for number in range(_FOLDS):
            is_own, seen = fold == number, np.flatnonzero((fold != number) & logs.has_action)
            q, v = self._fitted_q.fit(pairs, seen, seed=number)
            values[is_own] = v[is_own]
            errors[is_own] = (logs.reward + self._fitted_q.discounts * np.roll(v, -1) - q)[is_own]
            gains.append(self._discounts @ (v - q) / len(logs.lengths))
        return _Fit(values[logs.starts], errors * logs.has_action, jackknife_reach(np.array(gains)))

    def _mean(self, terms: np.ndarray, weights: np.ndarray, outcomes: np.ndarray) -> Interval:
        """Allow for the most extreme of the `outcomes` on a row whose weight is typical."""
        extremes = np.array([outcomes.min(), outcomes.max()]) - outcomes.mean() + self._unseen
        sides = weights.clip(max=0), weights.clip(min=0)
        surprises = np.outer([side @ side / (side.sum() or 1) for side in sides], extremes)
        return mean_interval(terms, (float(surprises.min()), float(surprises.max())))

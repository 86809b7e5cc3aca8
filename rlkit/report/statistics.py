"""Aggregates over seeds that one odd seed cannot sway (Agarwal et al., arXiv:2108.13264)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import trim_mean

RESAMPLES, RESAMPLES_OVER_ENVS = 2000, 50_000

_ROUND = 2000
"""Resamples whose statistics are held at once. An interval is the mean of its rounds' intervals."""
_MOST_VALUES = 1_000_000

Scores = Sequence[np.ndarray]
"""For each env, an array whose last axis is over seeds. Envs count equally, whatever its length."""


class Estimate(NamedTuple):
    """A statistic with its 95% percentile interval, which is NaN if no env has a second seed."""

    middle: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(values: ArrayLike) -> Estimate:
    """Return the interquartile mean over the first axis, with its interval."""
    by_seed = np.moveaxis(np.asarray(values, float), 0, -1)
    return _bootstrap(lambda drawn: trim_mean(drawn[0], 0.25, axis=-1), [by_seed], RESAMPLES)


def iqm_over_envs(scores: Scores, resamples: int = RESAMPLES_OVER_ENVS) -> Estimate:
    weights = np.concatenate([np.full(len(env), 1 / len(env) / len(scores)) for env in scores])
    trimmed = (len(weights) // 4) / len(weights)  # whole runs, as scipy's trim_mean cuts

    def iqm(drawn: Scores) -> np.ndarray:
        pooled = np.concatenate(drawn, axis=-1)
        order = pooled.argsort(axis=-1)
        edges = weights[order].cumsum(axis=-1).clip(trimmed, 1 - trimmed)
        kept = np.diff(edges, axis=-1, prepend=trimmed)
        return (np.take_along_axis(pooled, order, -1) * kept).sum(-1) / (1 - 2 * trimmed)

    return _bootstrap(iqm, scores, resamples)


def performance_profile(scores: Scores, thresholds: np.ndarray) -> Estimate:
    """Return the share of runs that score above each threshold."""
    above = [env > thresholds[:, None] for env in scores]
    return _bootstrap(lambda drawn: np.mean([e.mean(-1) for e in drawn], 0), above, RESAMPLES)


def probability_of_improvement(ours: Scores, theirs: Scores) -> Estimate:
    """Estimate the chance that our run beats theirs on a random env. A tie counts half."""

    def probability(drawn: Scores) -> np.ndarray:
        pairs = zip(drawn[: len(ours)], drawn[len(ours) :], strict=True)
        leads = [np.sign(x[..., :, None] - y[..., None, :]).mean((-2, -1)) for x, y in pairs]
        return (1 + np.mean(leads, axis=0)) / 2

    widest = max(len(x) * len(y) for x, y in zip(ours, theirs, strict=True))
    return _bootstrap(probability, [*ours, *theirs], RESAMPLES, widest)


def _bootstrap(
    statistic: Callable[[Scores], np.ndarray], strata: Scores, resamples: int, scratch: int = 0
) -> Estimate:
    """Resample each stratum separately. `scratch` is the statistic's memory for one resample."""
    middle, rng = np.asarray(statistic(strata)), np.random.default_rng(0)
    if all(stratum.shape[-1] == 1 for stratum in strata):
        return Estimate(middle, middle * np.nan, middle * np.nan)
    at_once = max(1, _MOST_VALUES // (scratch + sum(stratum.size for stratum in strata)))

    def resampled(count: int) -> np.ndarray:
        sizes = (stratum.shape[-1] for stratum in strata)
        draws = (rng.integers(size, size=(count, size)) for size in sizes)
        return statistic([s[..., d] for s, d in zip(strata, draws, strict=True)])

    rounds, bounds = -(-resamples // _ROUND), np.zeros((2, *middle.shape))
    for _ in range(rounds):
        blocks = [resampled(min(at_once, _ROUND - done)) for done in range(0, _ROUND, at_once)]
        bounds += np.percentile(np.concatenate(blocks, axis=-1), [2.5, 97.5], axis=-1)
    return Estimate(middle, *(bounds / rounds))

"""Aggregates over seeds that one odd seed cannot sway (Agarwal et al., arXiv:2108.13264)."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.stats import norm, t, trim_mean

RESAMPLES, RESAMPLES_OVER_ENVS = 2000, 50_000
FEWEST_SEEDS = 5
"""Resampling never leaves the seeds' range, and that of four misses the median one time in 8."""

_ROUND = 2000
"""Resamples whose statistics are held at once. An interval is the mean of its rounds' intervals."""
_MOST_VALUES = 1_000_000
_FEWEST_TO_COMPARE, _LEVEL = 3, 0.05

Scores = Sequence[np.ndarray]
"""For each env, an array whose last axis is over seeds. Envs count equally, whatever its length."""


class Estimate(NamedTuple):
    """A statistic with its 95% interval, which is NaN if the seeds are too few for one."""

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
    """Estimate the chance that our run beats theirs on a random env. A tie counts half.

    All of it is NaN if no outcome of so few seeds could have told them apart. The interval is
    Newcombe's fifth (Statistics in Medicine 25, 2006): a bootstrap's shrinks to a point as soon as
    every one of our runs is ahead.
    """
    sizes = [(len(x), len(y)) for x, y in zip(ours, theirs, strict=True)]
    orders = math.prod(math.comb(m + n, m) for m, n in sizes)
    if max(map(min, sizes)) < _FEWEST_TO_COMPARE or 2 / orders > _LEVEL:
        return Estimate(*np.full(3, np.nan))
    leads = [np.sign(x[:, None] - y).mean() for x, y in zip(ours, theirs, strict=True)]
    seen = (1 + np.mean(leads)) / 2

    def excess(p: float) -> float:
        """By how much `p` is too far from what was seen, in squares."""
        shape = (1 - p) / (2 - p) + p / (1 + p)
        variances = [p * (1 - p) * (1 + ((m + n) / 2 - 1) * shape) / (m * n) for m, n in sizes]
        return float((seen - p) ** 2 - norm.isf(_LEVEL / 2) ** 2 * sum(variances) / len(sizes) ** 2)

    inside = np.clip(seen, 1e-9, 1 - 1e-9)
    low, high = (end if seen == end else brentq(excess, end, inside) for end in (0, 1))
    return Estimate(*np.array([seen, low, high]))


def _bootstrap(
    statistic: Callable[[Scores], np.ndarray], strata: Scores, resamples: int
) -> Estimate:
    """Resample each stratum separately.

    The percentiles are moved outwards for the number of seeds (Hesterberg, arXiv:1411.5279).
    """
    middle, rng = np.asarray(statistic(strata)), np.random.default_rng(0)
    seeds = sum(stratum.shape[-1] for stratum in strata)
    if (freedom := seeds - len(strata)) < FEWEST_SEEDS - 1:
        return Estimate(middle, middle * np.nan, middle * np.nan)
    tail = 100 * norm.sf(math.sqrt(seeds / freedom) * t.isf(_LEVEL / 2, freedom))
    at_once = max(1, _MOST_VALUES // sum(stratum.size for stratum in strata))

    def resampled(count: int) -> np.ndarray:
        sizes = (stratum.shape[-1] for stratum in strata)
        draws = (rng.integers(size, size=(count, size)) for size in sizes)
        return statistic([s[..., d] for s, d in zip(strata, draws, strict=True)])

    rounds, bounds = -(-resamples // _ROUND), np.zeros((2, *middle.shape))
    for _ in range(rounds):
        blocks = [resampled(min(at_once, _ROUND - done)) for done in range(0, _ROUND, at_once)]
        bounds += np.percentile(np.concatenate(blocks, axis=-1), [tail, 100 - tail], axis=-1)
    return Estimate(middle, *(bounds / rounds))

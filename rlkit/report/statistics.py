"""Aggregates over seeds that one odd seed cannot sway (Agarwal et al., arXiv:2108.13264)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import trim_mean

RESAMPLES = 2000


class Estimate(NamedTuple):
    middle: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(values: ArrayLike) -> Estimate:
    """Over the first axis, with a 95% percentile bootstrap interval. One seed gives none (NaN)."""
    values = np.asarray(values, float)
    middle = trim_mean(values, 0.25, axis=0)
    if len(values) == 1:
        return Estimate(middle, middle * np.nan, middle * np.nan)
    draws = np.random.default_rng(0).integers(len(values), size=(RESAMPLES, len(values)))
    return Estimate(middle, *np.percentile(trim_mean(values[draws], 0.25, axis=1), [2.5, 97.5], 0))

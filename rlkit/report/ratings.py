"""Bradley-Terry ratings, on Elo's scale: 400 points are odds of ten to one."""

import math
from typing import NamedTuple

import numpy as np

_POINTS, _Z_95 = 400 / math.log(10), 1.959964
_MOST_STEPS, _TOLERANCE = 200, 1e-10


class Ratings(NamedTuple):
    """Their mean is 0. The bounds are of 95% intervals, from the Fisher information."""

    values: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    is_above: np.ndarray
    """`is_above[i, j]` says that the interval of i's lead over j is above 0."""


def rate(points: np.ndarray) -> Ratings:
    """`points[i, j]` is what i won from j: 1 for a win, and a half for a draw.

    Each pair is given one more draw, which keeps the rating of an unbeaten player finite.
    """
    points = points + 0.5 * (1 - np.eye(len(points)))
    games, strengths = points + points.T, np.zeros(len(points))
    for _ in range(_MOST_STEPS):  # Newton's method
        expected = 1 / (1 + np.exp(strengths - strengths[:, None]))
        spread = games * expected * expected.T
        covariance = np.linalg.pinv(np.diag(spread.sum(1)) - spread, 1e-12, hermitian=True)
        step = covariance @ (points - games * expected).sum(1)
        strengths += step / max(1, largest := abs(step).max())
        if largest < _TOLERANCE:
            break
    values, margins = _POINTS * strengths, _POINTS * _Z_95 * np.sqrt(covariance.diagonal())
    variances = covariance.diagonal() + covariance.diagonal()[:, None] - 2 * covariance
    is_above = strengths[:, None] - strengths > _Z_95 * np.sqrt(variances.clip(0))
    return Ratings(values, values - margins, values + margins, is_above)

"""A tournament's results, as tables and as a page.

Its ratings are Bradley-Terry's, on Elo's scale: 400 points are odds of ten to one.
"""

import math
from collections.abc import Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from rlkit.report.figures import Chart, shortened
from rlkit.report.page import page, panels, paragraph, statement, table
from rlkit.report.tables import Row

_POINTS, _Z_95 = 400 / math.log(10), 1.959964
_MOST_STEPS, _TOLERANCE = 200, 1e-10
_KINDS = "wins", "draws", "losses"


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


class Standings:
    """The results and ratings of a tournament."""

    def __init__(self, names: Sequence[str], results: np.ndarray, may_repeat: bool = False) -> None:
        """`results[i, j]` has i's wins, draws and losses from the first seat against j.

        `may_repeat` says that a pair's games may all have been the same one.
        """
        self._may_repeat = may_repeat
        self._names, self._results = names, results
        self._both = results + results.transpose(1, 0, 2)[..., ::-1]
        self._ratings = rate(self._both @ [1, 0.5, 0])
        self._order = np.argsort(-self._ratings.values, kind="stable").tolist()

    def conclusion(self) -> str:
        """Say who won, or why that is not known."""
        best, *others = self._order
        leads = f"{self._names[best]} has the highest rating"
        if self._may_repeat:
            return (
                f"{leads}. With tournament.deterministic=true, two networks repeat one game unless "
                "the env has chance in it, and the intervals are then far too narrow."
            )
        if close := [self._names[i] for i in others if not self._ratings.is_above[best, i]]:
            return f"No player wins clearly. {leads}, and may be no better than {', '.join(close)}."
        return f"{self._names[best]} wins."

    def rating_rows(self) -> list[Row]:
        """Best first."""
        columns = dict(zip(("rating", "low", "high"), self._ratings[:3], strict=True))
        return [
            {"player": self._names[i]}
            | {name: round(column[i]) for name, column in columns.items()}
            | dict(zip(_KINDS, self._both[i].sum(0).tolist(), strict=True))
            for i in self._order
        ]

    def match_rows(self) -> list[Row]:
        return [
            {"first": self._names[i], "second": self._names[j]}
            | dict(zip(_KINDS, self._results[i, j].tolist(), strict=True))
            | {"win_rate": float(self._results[i, j, 0] / self._results[i, j].sum())}
            for i, j in permutations(range(len(self._names)), 2)
        ]

    def page(self, title: str) -> str:
        chart = Chart("ratings", {"Ratings": self._draw}, height=0.8 + 0.2 * len(self._names))
        method = (
            "Bradley-Terry ratings with 95% intervals. Their mean is 0, and 400 points are odds of "
            "ten to one. A draw is half a win, and each pair is given one more."
        )
        cells = (
            "Each cell has the row's wins / draws against the column, in percent of their games."
        )
        sections = {
            "Ratings": [
                statement(self.conclusion()),
                panels(chart),
                table(self.rating_rows()),
                paragraph(method),
            ],
            "Win rates": [table(self._grid(self._both)), paragraph(cells)],
            "Win rates from the first seat": [table(self._grid(self._results))],
        }
        return page(title, sections)

    def _grid(self, results: np.ndarray) -> list[Row]:
        def cell(counts: np.ndarray) -> str:
            shares = 100 * counts / max(1, counts.sum())
            return f"{shares[0]:.0f} / {shares[1]:.0f}" if counts.any() else ""

        return [
            {"": self._names[i]} | {self._names[j]: cell(results[i, j]) for j in self._order}
            for i in self._order
        ]

    def _draw(self, axes: Axes) -> None:
        values, lows, _ = (column[self._order[::-1]] for column in self._ratings[:3])
        axes.errorbar(values, range(len(values)), xerr=values - lows, fmt="o", markersize=3)
        labels = [shortened(self._names[i], 24) for i in self._order[::-1]]
        axes.set_yticks(range(len(values)), labels)
        axes.set_xlabel("rating")

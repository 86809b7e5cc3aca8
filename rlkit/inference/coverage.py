"""Where a policy's training observations lay, and which new ones lie elsewhere."""

import heapq
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from rlkit.checkpoints.storable import from_storable
from rlkit.envs.spaces.nested import is_under
from rlkit.envs.spaces.observations import ObservationCodec

MOST_FEATURES = 512
"""With more, a sample of some thousand rows says little about how they vary together."""
FEWEST_ROWS, _MOST_CELLS, _SMALLEST_CELL = 64, 128, 5
_BLOCKS, _FOLDS, _USUAL_SHARE = 40, 4, 0.995
_MARGIN, _RIDGE, _ROUNDING, _DEVIATIONS = 0.1, 0.01, 1e-6, 4.0

FAMILIAR, LOW, HIGH, APART = range(4)
"""What is found of a row: nothing, a value beyond the others, or values that do not go together."""


def observed_features(codec: ObservationCodec, privileged: Collection[str]) -> np.ndarray:
    """Return the indices of the features that a policy acts on."""
    is_read = np.zeros(codec.features, bool)
    for path, part in codec.leaves:
        is_read[part.span] = not is_under(path, privileged)
    return np.flatnonzero(is_read)


class Coverage(NamedTuple):
    """A range for each feature, and a union of equal balls in which features are uncorrelated.

    Each centre is the mean of several different rows, so it holds no row of the data.
    """

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    whitening: np.ndarray
    centres: np.ndarray
    """Of the standardised rows. There are none where only the ranges are known."""
    radius: float

    @classmethod
    def of_rows(cls, rows: np.ndarray) -> Self:
        """Fit it to rows in the order in which they happened."""
        rows = rows.astype(np.float64)
        low, high = rows.min(0), rows.max(0)
        ranges = cls._of_ranges(low - _MARGIN * (high - low), high + _MARGIN * (high - low))
        if len(rows) < FEWEST_ROWS:
            return ranges
        # A rare category is no further from the others than a common one.
        is_binary = ((rows == 0) | (rows == 1)).all(0)
        varies = high - low > _ROUNDING * abs(high)
        mean, scale = rows.mean(0), np.where(varies, rows.std(0), abs(high).clip(1))
        scale[is_binary] = 0.5
        standard = (rows - mean) / scale
        # Successive steps are alike, so whole stretches are held out to find the radius.
        is_held_out = np.arange(len(rows)) * _BLOCKS // len(rows) % _FOLDS == 1
        fitted = standard[~is_held_out]
        covariance = fitted.T @ fitted / len(fitted) + np.diag(np.where(is_binary, 1, _RIDGE))
        variances, directions = np.linalg.eigh(covariance)
        whitening = directions / np.sqrt(variances)
        # The mean of a row's repeats would be that row.
        different = fitted[list({row.tobytes(): i for i, row in enumerate(fitted)}.values())]
        centres = np.stack([different[cell].mean(0) for cell in _cells(different @ whitening)])
        balls = cls(ranges.low, ranges.high, mean, scale, whitening, centres, 0.0)
        distances = balls._nearest(standard[is_held_out])[1]
        usual = np.quantile(distances, _USUAL_SHARE, method="higher")
        return balls._replace(radius=(1 + _MARGIN) * float(usual) + _RIDGE)

    @classmethod
    def of_moments(cls, moments: Mapping[str, Any], features: np.ndarray) -> Self:
        """Fit it to what a normaliser keeps, which says nothing of how features go together."""
        mean, variance = moments["mean"][features], moments["variance"][features]
        squares, share = variance + mean**2, moments["nonzero"][features].clip(1) / moments["count"]
        # A feature that is mostly 0 is judged by its other values.
        reach = _DEVIATIONS * np.sqrt(np.where(share < 0.5, squares / share, variance))
        is_binary = (mean > 0) & (mean < 1) & np.isclose(squares, mean, atol=0)
        reach = np.where(is_binary, 1, reach)
        return cls._of_ranges(mean - reach, mean + reach)

    @classmethod
    def _of_ranges(cls, low: np.ndarray, high: np.ndarray) -> Self:
        rounding, none = _ROUNDING * np.maximum(abs(low), abs(high)), np.zeros(0)
        return cls(low - rounding, high + rounding, none, none, none, none, np.inf)

    def judge(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return what is found of each row, and the feature that is most to blame for it."""
        findings, blamed = np.zeros((2, len(rows)), np.int32)
        if len(self.centres):
            standard = (rows - self.mean) / self.scale
            nearest, distances = self._nearest(standard)
            far = np.flatnonzero(~(distances <= self.radius))
            offsets = standard[far] - self.centres[nearest[far]]
            shares = offsets * (offsets @ self.whitening @ self.whitening.T)
            findings[far], blamed[far] = APART, shares.argmax(1)
        for finding, is_beyond in {LOW: rows < self.low, HIGH: rows > self.high}.items():
            beyond = np.flatnonzero(is_beyond.any(1))
            findings[beyond], blamed[beyond] = finding, is_beyond[beyond].argmax(1)
        return findings, blamed

    def _nearest(self, standard: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the index of each row's nearest centre, and the distance to it."""
        points, centres = standard @ self.whitening, self.centres @ self.whitening
        closeness = points @ centres.T
        closeness -= (centres**2).sum(1) / 2
        nearest = closeness.argmax(1)
        return nearest, np.linalg.norm(points - centres[nearest], axis=1)


def _cells(points: np.ndarray) -> list[np.ndarray]:
    """Return groups of nearby rows, by splitting the most scattered group again and again."""

    def entry(cell: np.ndarray) -> tuple[float, int, int, np.ndarray]:
        scatter = points[cell].var(0) * len(cell)
        can_split = len(cell) >= 2 * _SMALLEST_CELL
        return -float(scatter.sum()) * can_split, int(cell.min()), int(scatter.argmax()), cell

    heap = [entry(np.arange(len(points)))]
    while len(heap) < _MOST_CELLS and heap[0][0] < 0:
        *_, widest, cell = heapq.heappop(heap)
        values = points[cell, widest]
        below = int(np.count_nonzero(values < values.mean()))
        below = min(max(below, _SMALLEST_CELL), len(cell) - _SMALLEST_CELL)
        for half in np.split(cell[values.argsort(kind="stable")], [below]):
            heapq.heappush(heap, entry(half))
    return [cell for *_, cell in heap]


def stored_coverage(policy: Mapping[str, Any], features: np.ndarray) -> list[Coverage]:
    """Return one for a policy's logs, and one for each stretch of its run in an env."""
    seen = from_storable(policy["seen"])
    found = [Coverage(**seen["logs"])] if "logs" in seen else []
    found += [Coverage(**stretch["coverage"]) for stretch in seen.get("env", ())]
    if not found and policy.get("obs_moments", {}).get("count", 0) > 1:
        found.append(Coverage.of_moments(from_storable(policy["obs_moments"]), features))
    return found


def judge(sources: Sequence[Coverage], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Like `Coverage.judge`, where a row is familiar if any source has its like."""
    findings, blamed = sources[0].judge(rows)
    for source in sources[1:]:
        findings[source.judge(rows)[0] == FAMILIAR] = FAMILIAR
    return findings, blamed

"""The random numbers behind one batch's actions."""

import numpy as np

from rlkit.sampling.actors import Actor


class NoiseTable:
    """The noise for a batch's actions, with a row for each step and a column for each lane.

    A lane's k-th step of the batch uses row k of its own column. So what it draws does not depend
    on which other lanes act beside it, or on how far they have got.
    """

    def __init__(self, lanes: int) -> None:
        self._lanes, self._drawn = lanes, 0
        self._table = np.empty((0, lanes, 0), np.float32)

    def take(self, actor: Actor, lanes: np.ndarray, steps: np.ndarray | int) -> np.ndarray:
        """`steps` has each lane's row. One number for all says that no lane is behind it."""
        if isinstance(steps, int):  # no lane will come back to an earlier row, so none is kept
            for _ in range(steps + 1 - self._drawn):
                row = actor.noise(self._lanes)
            self._drawn = steps + 1
            return row if len(lanes) == self._lanes else row[lanes]
        while self._drawn <= steps.max():
            row = actor.noise(self._lanes)
            if self._drawn >= len(self._table):
                self._table = np.resize(self._table, (max(16, 2 * self._drawn), *row.shape))
            self._table[self._drawn] = row
            self._drawn += 1
        return self._table[steps, lanes]

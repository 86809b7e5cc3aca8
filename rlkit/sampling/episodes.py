"""Returns and lengths of the episodes in flight, and of the latest finished ones."""

from collections import deque
from statistics import fmean

import numpy as np

WINDOW = 100


class Episodes:
    def __init__(self, lanes: int) -> None:
        self.age = np.zeros(lanes, np.int32)
        """Steps that each lane has taken in its current episode."""
        self._return = np.zeros(lanes)
        self.returns: deque[float] = deque(maxlen=WINDOW)
        self.lengths: deque[int] = deque(maxlen=WINDOW)

    def record(self, lanes: np.ndarray, reward: np.ndarray, ended: np.ndarray) -> None:
        self.age[lanes] += 1
        self._return[lanes] += reward
        finished = lanes[ended]
        if len(finished):
            self.returns.extend(self._return[finished].tolist())
            self.lengths.extend(self.age[finished].tolist())
            self.age[finished] = 0
            self._return[finished] = 0

    def metrics(self) -> dict[str, float]:
        if not self.returns:
            return {}
        return {
            "episode/return_mean": fmean(self.returns),
            "episode/length_mean": fmean(self.lengths),
        }

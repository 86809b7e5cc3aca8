"""Running statistics of observations and returns."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlkit.data.batch import Batch
from rlkit.models.arrays import Array, EpisodeSums, float64

REWARD_LIMIT = 10.0
_CHUNK_ELEMENTS = 2**20  # a batch of images would be eight times its size as float64


class RunningMoments:
    """The mean and variance of every row seen so far."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.count = 0
        self.mean = np.zeros(shape)
        self.variance = np.zeros(shape)

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self.variance + 1e-8)

    def update(self, rows: Array, decode: Callable[[Array], Array] = lambda rows: rows) -> None:
        """A tensor stays on its device, and is read back once."""
        is_tensor = isinstance(rows, Tensor)
        step = max(1, _CHUNK_ELEMENTS * (64 if is_tensor else 1) // self.mean.size)
        for start in range(0, len(rows), step):
            chunk = float64(decode(rows[start : start + step]))
            mean = chunk.mean(0)
            moments = [mean, ((chunk - mean) ** 2).mean(0)]
            self._merge(len(chunk), *(torch.stack(moments).cpu().numpy() if is_tensor else moments))

    def _merge(self, count: int, mean: np.ndarray, variance: np.ndarray) -> None:
        self.count += count
        share, gap = count / self.count, mean - self.mean
        self.mean += share * gap
        self.variance += share * (variance - self.variance + (1 - share) * gap**2)

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.count, self.mean, self.variance = state["count"], state["mean"], state["variance"]


class RewardScaler:
    """Divides rewards by the deviation of the discounted sum of each episode's rewards so far.

    Where that would take one past `REWARD_LIMIT`, the divisor is larger. Clipping would instead
    make all the large rewards the same, and those are the ones that matter.
    """

    def __init__(self, lanes: int, gamma: float) -> None:
        self.moments = RunningMoments(())
        self._returns = EpisodeSums(lanes, gamma)
        self._largest = 0.0

    def update(self, batch: Batch) -> None:
        self.moments.update(self._returns.of(batch))
        if batch.size:
            self._largest = max(self._largest, float(abs(batch["reward"]).max()))

    def scale(self, rewards: Array) -> Array:
        """In float64."""
        return float64(rewards) / max(float(self.moments.std), self._largest / REWARD_LIMIT)

    def state_dict(self) -> dict[str, Any]:
        return self.moments.state_dict() | {"largest": self._largest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.moments.load_state_dict(state)
        self._largest = state.get("largest", 0.0)

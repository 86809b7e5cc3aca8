"""Running statistics of observations and returns."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlkit.data.batch import Batch
from rlkit.kernels.scans import accumulate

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

    def update(
        self, rows: np.ndarray | Tensor, decode: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> None:
        """A tensor needs no decoding, and stays on its device."""
        if isinstance(rows, Tensor):
            features = rows.view(len(rows), *self.mean.shape).double()
            variance, mean = torch.stack(torch.var_mean(features, 0, correction=0)).cpu().numpy()
            self._merge(len(rows), mean, variance)
            return
        step = max(1, _CHUNK_ELEMENTS // self.mean.size)
        for start in range(0, len(rows), step):
            chunk = decode(rows[start : start + step]).astype(np.float64)
            self._merge(len(chunk), chunk.mean(0), chunk.var(0))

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
    """Divides rewards by the deviation of the discounted sum of each episode's rewards so far."""

    def __init__(self, lanes: int, gamma: float) -> None:
        self.moments = RunningMoments(())
        self._gamma = gamma
        self._carried = np.zeros(lanes)

    def update(self, batch: Batch) -> None:
        lanes = np.flatnonzero(batch.counts)
        ends = np.cumsum(batch.counts[lanes])
        firsts = ends - batch.counts[lanes]
        decay = self._gamma * (batch["age"] > 0)
        returns = batch["reward"].astype(np.float64)
        returns[firsts] += decay[firsts] * self._carried[lanes]
        decay[firsts] = 0
        accumulate(returns, decay)
        self._carried[lanes] = returns[ends - 1]
        self.moments.update(returns)

    def scale(self, rewards: np.ndarray) -> np.ndarray:
        scaled = np.clip(rewards / self.moments.std, -REWARD_LIMIT, REWARD_LIMIT)
        return scaled.astype(np.float32)

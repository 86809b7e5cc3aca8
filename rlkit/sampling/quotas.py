"""The batch modes: which lanes still owe steps to the batch being collected."""

from abc import ABC, abstractmethod

import numpy as np

from rlkit.errors import TrainingError
from rlkit.planning.plan import SamplingPlan


class BatchLimitError(TrainingError):
    """Whole episodes do not fit into `batch_mode.max_batch_size`."""


class Quota(ABC):
    def __init__(self, plan: SamplingPlan) -> None:
        self.plan = plan

    @abstractmethod
    def owing(self, taken: np.ndarray, age: np.ndarray) -> np.ndarray:
        """A mask of the lanes that must step, given their steps in this batch and episode."""

    def close_batch(self, taken: np.ndarray, last_lanes: np.ndarray) -> np.ndarray:
        """How many of each lane's steps go into the batch. `last_lanes` took the final step."""
        return taken


class ExactShares(Quota):
    """Every lane gives B // N steps, and B % N of them, in rotation, give one more."""

    def __init__(self, plan: SamplingPlan) -> None:
        super().__init__(plan)
        fewer, self._extra = divmod(plan.batch_size, plan.env_copies)
        self._shares = fewer + (np.arange(plan.env_copies) < self._extra)

    def owing(self, taken: np.ndarray, age: np.ndarray) -> np.ndarray:
        return taken < self._shares

    def close_batch(self, taken: np.ndarray, last_lanes: np.ndarray) -> np.ndarray:
        self._shares = np.roll(self._shares, self._extra)
        return taken


class Lockstep(Quota):
    """All lanes step until B steps are in, and the last step's surplus is left out."""

    def __init__(self, plan: SamplingPlan) -> None:
        super().__init__(plan)
        self._left_out = 0

    def owing(self, taken: np.ndarray, age: np.ndarray) -> np.ndarray:
        return np.full(len(taken), taken.sum() < self.plan.batch_size)

    def close_batch(self, taken: np.ndarray, last_lanes: np.ndarray) -> np.ndarray:
        surplus = int(taken.sum()) - self.plan.batch_size
        kept = taken.copy()
        # Rotate, or with B < N some copies would never be trained on.
        kept[np.roll(last_lanes, -self._left_out)[:surplus]] -= 1
        self._left_out += surplus
        return kept


class WholeEpisodes(Quota):
    """Every lane plays its share, finishes that episode, and waits."""

    def owing(self, taken: np.ndarray, age: np.ndarray) -> np.ndarray:
        owing = (taken < self.plan.share) | (age > 0)
        if taken.sum() + owing.sum() > self.plan.largest_batch:
            raise BatchLimitError(
                f"The batch reached batch_mode.max_batch_size={self.plan.largest_batch} with an "
                f"episode still running after {age.max()} steps. End episodes with env.horizon, "
                "use batch_mode=truncate_episodes, or raise the limit."
            )
        return owing


QUOTAS: dict[str, type[Quota]] = {
    "exact_shares": ExactShares,
    "lockstep": Lockstep,
    "whole_episodes": WholeEpisodes,
}

"""The batch modes: which env copies still owe steps to the batch being collected."""

from abc import ABC, abstractmethod
from functools import lru_cache

import numpy as np

from rlkit.errors import TrainingError
from rlkit.planning.sampling import SamplingPlan
from rlkit.sampling.stepper import EnvStepper


class BatchLimitError(TrainingError):
    """Whole episodes do not fit into `batch_mode.max_batch_size`."""

    @classmethod
    def at(cls, limit: int, why: str) -> "BatchLimitError":
        return cls(
            f"The batch reached batch_mode.max_batch_size={limit} {why}. End episodes with "
            "env.horizon, use batch_mode=truncate_episodes, or raise the limit."
        )


class Shares:
    """Splits totals evenly, and gives what is left over to different takers each time."""

    def __init__(self, takers: int) -> None:
        self._takers, self._first = takers, 0

    def split(self, total: int) -> np.ndarray:
        shares = _shares(total, self._takers, self._first)
        self._first = (self._first + total) % self._takers
        return shares


@lru_cache(maxsize=8)
def _shares(total: int, takers: int, first: int) -> np.ndarray:
    fewer, extra = divmod(total, takers)
    return fewer + ((np.arange(takers) - first) % takers < extra)


class BatchMode(ABC):
    """Decides which env copies keep stepping, and when the batch is full."""

    def __init__(self, plan: SamplingPlan, stepper: EnvStepper) -> None:
        self._plan, self._stepper = plan, stepper
        self._splitter = Shares(len(stepper.steps))

    def open_batch(self, size: int) -> None:
        self._size, self._shares = size, self._splitter.split(size)

    @abstractmethod
    def owing(self, taken: np.ndarray) -> np.ndarray:
        """Return a mask of the copies that must step, given each one's steps so far."""


class ExactShares(BatchMode):
    """Every copy gives B // N steps, and B % N of them, in rotation, give one more."""

    def owing(self, taken: np.ndarray) -> np.ndarray:
        return taken < self._shares


class UntilFull(BatchMode):
    """All copies step, together or each at its own pace, until B steps are in."""

    def owing(self, taken: np.ndarray) -> np.ndarray:
        return np.full(len(taken), taken.sum() < self._size)


class ExactAgentSteps(BatchMode):
    """All copies step, but for the last time only as many as it takes to bring B agent steps."""

    def owing(self, taken: np.ndarray) -> np.ndarray:
        order = np.argsort(self._stepper.steps, kind="stable")  # those that have waited go first
        brings = self._stepper.trained_agents()[order]
        owing = np.empty(len(taken), bool)
        owing[order] = np.cumsum(brings) - brings < self._size - taken.sum()
        return owing


class WholeEpisodes(BatchMode):
    """Every copy plays its share, finishes that episode, and waits."""

    def owing(self, taken: np.ndarray) -> np.ndarray:
        plan, age = self._plan, self._stepper.episodes.age
        owing = (taken < plan.share) | (age > 0)
        brings = self._stepper.trained_agents()[owing] if plan.counts_agent_steps else owing
        if taken.sum() + brings.sum() > plan.largest_batch:
            why = f"with an episode still running after {age.max()} steps"
            raise BatchLimitError.at(plan.largest_batch, why)
        return owing


BATCH_MODES: dict[str, type[BatchMode]] = {
    "exact_shares": ExactShares,
    "lockstep": UntilFull,
    "first_ready": UntilFull,
    "exact_agent_steps": ExactAgentSteps,
    "whole_episodes": WholeEpisodes,
}

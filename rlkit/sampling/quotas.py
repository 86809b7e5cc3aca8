"""Quotas: which env copies still owe steps to the batch, and for how long that is sure to hold."""

from abc import ABC, abstractmethod
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np

from rlkit.envs.vector.port import PacedPort, Port
from rlkit.errors import TrainingError
from rlkit.planning.sampling import SamplingPlan
from rlkit.sampling.tick import Tick

_MOST_IDLE_STEPS = 100_000


class BatchLimitError(TrainingError):
    """Whole episodes do not fit into `batch_mode.max_batch_size`."""

    @classmethod
    def at(cls, limit: int, why: str) -> "BatchLimitError":
        return cls(
            f"The batch reached batch_mode.max_batch_size={limit} {why}. End episodes with "
            "env.horizon, use batch_mode=truncate_episodes, or raise the limit."
        )


class Stint(NamedTuple):
    """Some copies, and how many ticks they can take before the quota has to be asked again."""

    copies: np.ndarray | bool
    ticks: int
    until_an_end: bool = False
    """Whether it also has to be asked as soon as an episode ends."""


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


class Quota(ABC):
    """Decides which env copies keep stepping, and when the batch is full."""

    carried = 0
    """Steps in the batch that were under way when it was opened."""

    def __init__(self, plan: SamplingPlan, tick: Tick, port: Port) -> None:
        self._plan, self._tick, self._port = plan, tick, port
        self._copies, self._trained = len(tick.steps), [not c.spec.frozen for c in tick.collectors]
        self._most_in_a_step = 1
        if plan.counts_agent_steps:  # rows that have waited may settle at the same time
            self._most_in_a_step = 2 * sum(
                c.spec.seats for c in tick.collectors if not c.spec.frozen
            )

    def open_batch(self, size: int) -> None:
        self._size = size

    def taken(self) -> np.ndarray:
        """Return each copy's steps so far, as the batch counts them."""
        tick = self._tick
        if not self._plan.counts_agent_steps:
            return tick.taken
        trained = (x for x, counts in zip(tick.settled(), self._trained, strict=True) if counts)
        taken = sum(counts.reshape(self._copies, -1).sum(1) for counts in trained)
        if (ticks := tick.taken.max()) > _MOST_IDLE_STEPS + 100 * np.sum(taken):
            fix = "env.horizon" if self._plan.takes_turns else "count_steps_by=env_steps"
            raise TrainingError(
                f"The trained policies' agents took {np.sum(taken)} steps in {ticks} of the "
                f"env's, so the batch may never fill. Set {fix}."
            )
        return cast(np.ndarray, taken)

    @abstractmethod
    def next_stint(self) -> Stint | None:
        """Return None once the batch is full."""


class ExactShares(Quota):
    """Every copy gives B // N steps, and B % N of them, in rotation, give one more."""

    def __init__(self, plan: SamplingPlan, tick: Tick, port: Port) -> None:
        super().__init__(plan, tick, port)
        self._splitter = Shares(self._copies)

    def open_batch(self, size: int) -> None:
        self._goals = self._tick.steps + self._splitter.split(size)

    def next_stint(self) -> Stint | None:
        owed = self._goals - self._tick.steps
        fewest = min(filter(None, owed.tolist()), default=0)
        return Stint(owed > 0, fewest) if fewest else None


class UntilFull(Quota):
    """All copies step together until B steps are in."""

    def next_stint(self) -> Stint | None:
        lacking = self._size - int(self.taken().sum())
        return Stint(True, -(-lacking // self._copies)) if lacking > 0 else None


class FirstReady(Quota):
    """Each copy goes at its own pace, and the first B steps to arrive are the batch."""

    _port: PacedPort

    def open_batch(self, size: int) -> None:
        by_agent = self._plan.counts_agent_steps
        self._tick.holds_rows |= by_agent  # one step may bring more of them than there is room for
        self._size, self.carried = size, 0
        self._older = self._port.under_way * (self._tick.deciding() if by_agent else 1)
        """For each copy, what its step brings if that began before the batch."""

    def next_stint(self) -> Stint | None:
        self.carried += int(self._older[self._port.buffers.stepped].sum())
        self._older *= self._port.under_way
        lacking = self._port.most_received = self._size - int(self.taken().sum())
        return Stint(True, 1) if lacking > 0 else None


class ExactAgentSteps(Quota):
    """All copies step, but for the last time only as many as it takes to bring B agent steps."""

    def next_stint(self) -> Stint | None:
        if (lacking := self._size - int(self.taken().sum())) <= 0:
            return None
        if ticks := lacking // (self._copies * self._most_in_a_step):
            return Stint(True, ticks)
        order = np.argsort(self._tick.steps, kind="stable")  # those that have waited go first
        brings, owing = self._tick.trained_agents()[order], np.empty(self._copies, bool)
        owing[order] = np.cumsum(brings) - brings < lacking
        return Stint(owing, 1)


class WholeEpisodes(Quota):
    """Every copy plays its share, finishes that episode, and waits.

    Copies that come and go have no shares. They start episodes until the batch has its size.
    """

    def next_stint(self) -> Stint | None:
        plan, age, taken = self._plan, self._tick.episodes.age, self.taken()
        owing = brings = (taken < plan.share) | (age > 0)
        if not self._tick.env.traits.has_fixed_copies:
            brings = (age > 0) | cast(PacedPort, self._port).under_way
            owing = brings | (taken.sum() < self._size)
        if not np.count_nonzero(owing):
            return None
        brings = self._tick.trained_agents()[owing] if plan.counts_agent_steps else brings
        if (room := plan.largest_batch - int(taken.sum())) < brings.sum():
            why = f"with an episode still running after {age.max()} steps"
            raise BatchLimitError.at(plan.largest_batch, why)
        ticks = max(1, room // (int(np.count_nonzero(owing)) * self._most_in_a_step))
        if (until_a_share := (plan.share - int(taken.max())) // self._most_in_a_step) > 0:
            return Stint(owing, min(ticks, until_a_share))
        return Stint(owing, ticks, until_an_end=True)


QUOTAS: dict[str, type[Quota]] = {
    "exact_shares": ExactShares,
    "lockstep": UntilFull,
    "first_ready": FirstReady,
    "exact_agent_steps": ExactAgentSteps,
    "whole_episodes": WholeEpisodes,
}

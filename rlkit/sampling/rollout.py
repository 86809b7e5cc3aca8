"""Rollouts, which drive the envs until the batch's quota is met."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from rlkit.envs.vector.calls import Call
from rlkit.execution.routine import Part
from rlkit.planning.sampling import FEW_STEPS, SamplingPlan, final_rows
from rlkit.sampling.driver import Driver, Poll
from rlkit.sampling.quotas import QUOTAS


class Filled(NamedTuple):
    """What one rollout reports besides the rows that it wrote."""

    kept: list[np.ndarray]
    """For each collector, how many of each lane's new rows go into the batch."""
    env_steps: int
    surplus: int
    played: int
    """All the steps that the envs took."""
    carried: int
    """Trained policies' rows whose actions had been chosen before the batch was opened."""


class Rollouts(Protocol):
    """Anything that can fill the tapes with one batch."""

    def fill(self, size: int, poll: Poll) -> Filled:
        """Add `size` steps to the collectors, or with whole episodes at least that many.

        If `poll` raises, the next call goes on where this one stopped.
        """

    def call(self, call: Call) -> list[Any]: ...

    def metrics(self) -> dict[str, float]: ...

    def close(self) -> None: ...


class Rollout:
    """A rollout on the host."""

    def __init__(self, plan: SamplingPlan, driver: Driver) -> None:
        self._plan, self._driver, self._tick = plan, driver, driver.tick
        self.port = driver.port
        self._quota = QUOTAS[plan.mode](plan, driver.tick, driver.port)
        collectors = driver.tick.collectors
        self._trained = [index for index, c in enumerate(collectors) if not c.spec.frozen]
        self._left_out = self._carried = self._largest_share = 0
        self._is_open = False
        self._is_exact = plan.mode != "whole_episodes" and plan.largest_batch == plan.batch_size
        for collector in collectors:
            collector.reserve(plan.share, final_rows(plan.share, driver.tick.env.horizon))

    def fill(self, size: int, poll: Poll = lambda: None) -> Filled:
        plan, tick, quota = self._plan, self._tick, self._quota
        if not self._is_open:
            self._open_batch(size)
        while stint := quota.next_stint():
            self._driver.run(stint, poll)
        self._is_open, kept, played = False, tick.settled(), sum(tick.taken.tolist())
        counted = int(quota.taken().sum()) if plan.counts_agent_steps else played
        surplus = counted - size if self._is_exact else 0
        if tick.holds_rows:
            self._hold_back(surplus, kept)
            surplus = 0
        elif surplus:
            self._leave_out(surplus, kept, tick.latest_lanes())
        env_steps = played - (0 if plan.counts_agent_steps else surplus)
        if plan.takes_turns:
            env_steps = sum(int(kept[index].sum()) for index in self._trained)
        if plan.mode == "first_ready":
            self._largest_share = max(self._largest_share, int(tick.taken.max()))
            self._driver.send_ahead()
        self._driver.end_batch()
        return Filled(kept, env_steps, surplus, played, self._carried + quota.carried)

    def run_rounds(self, after: Sequence[Part], count: int, poll: Poll) -> None:
        """Fill up to so many batches with no Python between them but these parts, if it can."""
        plan, port = self._plan, self.port
        is_regular = plan.mode == "exact_shares" and plan.share <= FEW_STEPS and not self._is_open
        if is_regular and not (port.is_paced or port.keeps_infos or port.restarts is not None):
            self._tick.before[:] = self._tick.steps
            self._driver.run_rounds(plan.share, after, count, poll)
            self._driver.end_batch()

    def call(self, call: Call) -> list[Any]:
        return self.port.call(call)

    def close(self) -> None:
        self._driver.close()
        self._tick.close()

    def metrics(self) -> dict[str, float]:
        # A timing can decide whether a run has workers, so a run without them has the same metrics.
        metrics: dict[str, float] = {"sampler/restarts": self.port.restarts or 0}
        if self._plan.mode == "first_ready":
            metrics["batch/largest_share"], self._largest_share = self._largest_share, 0
        return metrics

    def _open_batch(self, size: int) -> None:
        tick = self._tick
        self._is_open, tick.before[:] = True, tick.steps
        if tick.holds_rows:
            held = sum(int(tick.collectors[index].taken.sum()) for index in self._trained)
            self._carried = held + tick.open_rows()
        self._quota.open_batch(size)

    def _hold_back(self, surplus: int, kept: list[np.ndarray]) -> None:
        """Keep the surplus, and rows that may still change, for the next batch."""
        for _ in range(surplus):
            longest = max((kept[index] for index in self._trained), key=np.max)
            longest[longest.argmax()] -= 1
        for collector, count in zip(self._tick.collectors, kept, strict=True):
            collector.held = collector.taken - count

    def _leave_out(self, surplus: int, kept: list[np.ndarray], acted: list[np.ndarray]) -> None:
        """Drop rows of the last step, in rotation: with B < N, every lane must get its turn."""
        collectors = np.concatenate([np.full(len(acted[index]), index) for index in self._trained])
        lanes = np.concatenate([acted[index] for index in self._trained])
        dropped = (self._left_out + np.arange(surplus)) % len(lanes)
        for index in self._trained:
            kept[index][lanes[dropped[collectors[dropped] == index]]] -= 1
        self._left_out += surplus

"""Rollouts, which step the envs onto the tapes until the batch mode is satisfied."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from rlkit.envs.vector.base import BadStepError
from rlkit.envs.vector.calls import Call
from rlkit.errors import TrainingError
from rlkit.planning.sampling import SamplingPlan
from rlkit.sampling.batch_modes import BATCH_MODES
from rlkit.sampling.stepper import EnvStepper

Poll = Callable[[], None]

_MOST_IDLE_STEPS = 100_000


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
    """A rollout that steps together all the copies that do not have their share yet."""

    def __init__(self, plan: SamplingPlan, stepper: EnvStepper) -> None:
        self._plan, self._stepper = plan, stepper
        self._mode = BATCH_MODES[plan.mode](plan, stepper)
        self._trained = [index for index, c in enumerate(stepper.collectors) if not c.spec.frozen]
        self._left_out = self._ticks = self._first_tick = self._carried = 0
        self._before: np.ndarray | None = None
        """Each copy's steps when the unfinished batch, if any, was opened."""
        self._reserve(plan.share)

    def fill(self, size: int, poll: Poll = lambda: None) -> Filled:
        plan, stepper = self._plan, self._stepper
        before = self._open_batch(size) if self._before is None else self._before
        try:
            taken, acted = self._step_until_full(before, poll)
        except BadStepError as error:
            raise stepper.explained(error) from None
        self._before = None
        kept, counted = stepper.settled(), sum(taken.tolist())
        played = int((stepper.steps - before).sum()) if plan.counts_agent_steps else counted
        is_exact = plan.mode != "whole_episodes" and plan.largest_batch == plan.batch_size
        surplus = counted - size if is_exact else 0
        if stepper.holds_rows:
            self._hold_back(surplus, kept)
            surplus = 0
        elif surplus:
            self._leave_out(surplus, kept, acted)
        env_steps = played - (0 if plan.counts_agent_steps else surplus)
        if plan.takes_turns:
            env_steps = sum(int(kept[index].sum()) for index in self._trained)
        return Filled(kept, env_steps, surplus, played, self._carried)

    def call(self, call: Call) -> list[Any]:
        return self._stepper.envs.call(call)

    def close(self) -> None:
        self._stepper.envs.close()

    def metrics(self) -> dict[str, float]:
        restarts = self._stepper.envs.restarts
        return {} if restarts is None else {"sampler/restarts": restarts}

    def _step_until_full(
        self, before: np.ndarray, poll: Poll
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return each copy's steps in the batch, and the lanes that got a row in the last tick."""
        plan, stepper, acted = self._plan, self._stepper, []
        while np.count_nonzero(owing := self._mode.owing(taken := self._taken(before))):
            poll()
            ticks = self._ticks = self._ticks + 1
            if ticks > self._room:
                self._grow_to(ticks)
            if plan.counts_agent_steps and ticks > _MOST_IDLE_STEPS + 100 * taken.sum():
                fix = "env.horizon" if plan.takes_turns else "count_steps_by=env_steps"
                raise TrainingError(
                    f"The trained policies' agents took {taken.sum()} steps in {ticks} of the "
                    f"env's, so the batch may never fill. Set {fix}."
                )
            # Copies that could go at their own pace draw the noise that they would then.
            step = None if plan.why_in_step else ticks - self._first_tick - 1
            acted = stepper.tick((owing & stepper.envs.ready).nonzero()[0], steps=step)
        return taken, acted

    def _open_batch(self, size: int) -> np.ndarray:
        stepper = self._stepper
        self._before, self._ticks = stepper.steps.copy(), 0
        if stepper.holds_rows:
            held = np.concatenate([stepper.collectors[index].taken for index in self._trained])
            self._ticks, self._carried = int(held.max()), int(held.sum() + stepper.open_rows())
        self._first_tick = self._ticks
        self._mode.open_batch(size)
        return self._before

    def _grow_to(self, steps: int) -> None:
        planned = self._plan.tape_rows - 1
        self._reserve(min(2 * steps, planned) if steps <= planned else 2 * steps)

    def _reserve(self, steps: int) -> None:
        self._room = steps
        for collector in self._stepper.collectors:
            collector.reserve(steps)

    def _taken(self, before: np.ndarray) -> np.ndarray:
        """Return each copy's steps so far, as the batch counts them."""
        if not self._plan.counts_agent_steps:
            return self._stepper.steps - before
        settled = self._stepper.settled()
        return np.sum([settled[i].reshape(len(before), -1).sum(1) for i in self._trained], 0)

    def _hold_back(self, surplus: int, kept: list[np.ndarray]) -> None:
        """Keep the surplus, and rows that may still change, for the next batch."""
        for _ in range(surplus):
            longest = max((kept[index] for index in self._trained), key=np.max)
            longest[longest.argmax()] -= 1
        for collector, count in zip(self._stepper.collectors, kept, strict=True):
            collector.held = collector.taken - count

    def _leave_out(self, surplus: int, kept: list[np.ndarray], acted: list[np.ndarray]) -> None:
        """Drop rows of the last step, in rotation: with B < N, every lane must get its turn."""
        collectors = np.concatenate([np.full(len(acted[index]), index) for index in self._trained])
        lanes = np.concatenate([acted[index] for index in self._trained])
        dropped = (self._left_out + np.arange(surplus)) % len(lanes)
        for index in self._trained:
            kept[index][lanes[dropped[collectors[dropped] == index]]] -= 1
        self._left_out += surplus

"""Steps the envs onto the tapes until the batch mode is satisfied."""

from typing import NamedTuple, Protocol

import numpy as np

from rlkit.errors import TrainingError
from rlkit.planning.sampling import SamplingPlan
from rlkit.sampling.batch_modes import BATCH_MODES
from rlkit.sampling.stepper import EnvStepper

_MOST_IDLE_STEPS = 100_000


class Filled(NamedTuple):
    kept: list[np.ndarray]
    """For each collector, how many of each lane's new rows go into the batch."""
    env_steps: int
    surplus: int


class Rollouts(Protocol):
    def fill(self, size: int) -> Filled:
        """Add `size` steps to the collectors, or with whole episodes at least that many."""

    def metrics(self) -> dict[str, float]: ...


class Rollout:
    def __init__(self, plan: SamplingPlan, stepper: EnvStepper) -> None:
        self._plan, self._stepper = plan, stepper
        self._mode = BATCH_MODES[plan.mode](plan, stepper)
        self._trained = [index for index, t in enumerate(stepper.collectors) if not t.spec.frozen]
        self._left_out = 0
        self._reserve(plan.share)

    def fill(self, size: int) -> Filled:
        plan, stepper = self._plan, self._stepper
        before, ticks, acted = stepper.steps.copy(), 0, []
        self._mode.open_batch(size)
        with stepper.bad_steps_explained():
            while (owing := self._mode.owing(taken := self._taken(before))).any():
                if (ticks := ticks + 1) > self._room:
                    planned = plan.tape_rows - 1
                    self._reserve(min(2 * ticks, planned) if ticks <= planned else 2 * ticks)
                if plan.counts_agent_steps and ticks > plan.largest_batch + _MOST_IDLE_STEPS:
                    raise TrainingError(
                        f"The trained policies' agents took {taken.sum()} steps in {ticks} of the "
                        "env's, so the batch may never fill. Set count_steps_by=env_steps."
                    )
                acted = stepper.tick((owing & stepper.envs.ready).nonzero()[0])
        kept, env_steps = (
            [collector.taken for collector in stepper.collectors],
            int((stepper.steps - before).sum()),
        )
        is_exact = plan.mode != "whole_episodes" and plan.largest_batch == plan.batch_size
        surplus = int(taken.sum()) - size if is_exact else 0
        if surplus:
            self._leave_out(surplus, kept, acted)
        return Filled(kept, env_steps - (0 if plan.counts_agent_steps else surplus), surplus)

    def metrics(self) -> dict[str, float]:
        restarts = self._stepper.envs.restarts
        return {} if restarts is None else {"sampler/restarts": restarts}

    def _reserve(self, steps: int) -> None:
        self._room = steps
        for collector in self._stepper.collectors:
            collector.reserve(steps)

    def _taken(self, before: np.ndarray) -> np.ndarray:
        """Each copy's steps so far, as the batch counts them."""
        if not self._plan.counts_agent_steps:
            return self._stepper.steps - before
        collectors = self._stepper.collectors
        return np.sum(
            [collectors[i].taken.reshape(len(before), -1).sum(1) for i in self._trained], 0
        )

    def _leave_out(self, surplus: int, kept: list[np.ndarray], acted: list[np.ndarray]) -> None:
        """Drop rows of the last step, in rotation: with B < N, every lane must get its turn."""
        collectors = np.concatenate([np.full(len(acted[index]), index) for index in self._trained])
        lanes = np.concatenate([acted[index] for index in self._trained])
        dropped = (self._left_out + np.arange(surplus)) % len(lanes)
        for index in self._trained:
            kept[index][lanes[dropped[collectors[dropped] == index]]] -= 1
        self._left_out += surplus

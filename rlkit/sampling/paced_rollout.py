"""The rollout in which no copy waits for another's step or reset."""

from typing import cast

import numpy as np

from rlkit.envs.vector.base import PacedVecEnv
from rlkit.planning.sampling import SamplingPlan
from rlkit.sampling.rollout import Poll, Rollout
from rlkit.sampling.stepper import EnvStepper


class PacedRollout(Rollout):
    """The policy acts for whichever copies are ready.

    With fixed shares, the result is that of a `Rollout`. With `first_ready`, a copy that is ready
    is always given its next action, and that step may end up in the next batch.
    """

    def __init__(self, plan: SamplingPlan, stepper: EnvStepper) -> None:
        super().__init__(plan, stepper)
        self._envs = cast(PacedVecEnv, stepper.envs)
        self._is_first_ready = plan.mode == "first_ready"
        self._sent = np.zeros(len(stepper.steps), np.int64)
        """How many actions each copy has been sent in this batch."""
        self._are_level = True
        """Whether all the copies have been sent each of those actions together."""
        self._episodes = dict.fromkeys(
            [*(c.episodes for c in stepper.collectors), stepper.episodes]
        )
        if not self._is_first_ready:
            for episodes in self._episodes:
                episodes.sort_by(self._sent)
        self._largest_share = 0

    def metrics(self) -> dict[str, float]:
        largest, self._largest_share = self._largest_share, 0
        metrics = super().metrics()
        if self._is_first_ready:
            metrics["batch/largest_share"] = largest
        return metrics

    def _open_batch(self, size: int) -> np.ndarray:
        before = super()._open_batch(size)
        self._size, self._is_older = size, self._envs.under_way.copy()
        self._sent[:], self._are_level = 0, True
        self._carried = self._carried if self._stepper.holds_rows else 0
        return before

    def _step_until_full(
        self, before: np.ndarray, poll: Poll
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        stepper, envs = self._stepper, self._envs
        while True:
            owing = self._mode.owing(taken := self._taken(before))
            self._send((envs.ready if self._is_first_ready else owing & envs.ready).nonzero()[0])
            if not np.count_nonzero(owing):
                break
            try:
                poll()
            except KeyboardInterrupt:
                envs.await_workers()  # a step that hangs then shows now, and not in the next call
                raise
            room = self._size - int(taken.sum()) if self._is_first_ready else len(taken)
            copies, result = envs.receive(room)
            stepper.record(copies, result)
            if self._is_first_ready:
                self._carried += int(self._is_older[copies].sum())
                self._is_older[[*copies, *result.lost]] = False
        for episodes in self._episodes:
            episodes.score_sorted()
        self._largest_share = max(self._largest_share, int(taken.max()))
        return taken, []

    def _send(self, copies: np.ndarray) -> None:
        if not len(copies):
            return
        steps: np.ndarray | int
        self._are_level &= len(copies) == len(self._sent)
        if self._are_level:  # as quick copies usually are, and one number is cheaper than an array
            steps = latest = int(self._sent[0])
            self._sent += 1
        else:
            steps = self._sent[copies]
            self._sent[copies], latest = steps + 1, int(steps.max())
        # One more for a step that was sent in an earlier batch.
        if (rows := self._ticks + latest + 1 + self._is_first_ready) > self._room:
            self._grow_to(rows)
        actions = self._stepper.decide(copies, True, None if self._is_first_ready else steps)
        self._envs.send(copies, actions)

"""Rounds of replay one after another, as one routine.

A round is a few steps and an update, so the Python that opens and cuts a batch would take most of
its time. These rounds run the same recorded steps as any other, and give the same results.
"""

from collections.abc import Callable

from rlkit.data.batch import Batch
from rlkit.execution.clock import clock
from rlkit.execution.routine import Part
from rlkit.learning.off_policy import OffPolicyLearner
from rlkit.sampling.driver import Poll
from rlkit.sampling.sampler import Sampler

# A signal waits for the end of a round, and longer ones would gain next to nothing.
_LONGEST_ROUND_S = 0.02


class Rounds:
    """Runs the rounds in the middle of an iteration, where nothing has to see their batches."""

    def __init__(
        self,
        sampler: Sampler,
        learner: OffPolicyLearner,
        count: Callable[[int, int, float], None],
    ) -> None:
        """`count` is told of each round's env steps, agent steps and seconds of learning."""
        self._sampler, self._learner, self._count = sampler, learner, count
        self.is_learning = False
        """It stays true if an update fails."""
        self._like: Batch | None = None
        self._done = 0
        self._parts: list[Part] = []

    def run(self, like: Batch, most: int, seconds_each: float, poll: Poll) -> int:
        """Run up to so many rounds like that of the latest batch, and return how many."""
        intake = self._learner.intake.recorded_for(like)
        if intake is None or most < 2 or seconds_each > _LONGEST_ROUND_S:
            return 0
        if intake not in self._parts:
            self._parts = [intake, self._learn]
        self._like, self._done = like, 0
        self._learner.start_batch()
        try:
            self._sampler.run_rounds(self._parts, most, poll)
        finally:
            self._like = None
        return self._done

    def _learn(self) -> None:
        assert self._like is not None
        started, steps, self.is_learning = clock(), self._like.size, True
        self._learner.update(self._like, steps)
        self._count(steps, steps, clock() - started)
        self._done, self.is_learning = self._done + 1, False
        self._learner.start_batch()

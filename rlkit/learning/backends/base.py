"""What a learner asks of a backend, and what it gives one."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor

from rlkit.data.epochs import Epoch, TrainingData
from rlkit.learning.group import LearnerGroup
from rlkit.learning.metric_sums import MetricSums, Totals
from rlkit.learning.networks import RowWeights
from rlkit.models.network import PolicyNetwork

Phase = tuple[Hashable, ...]
"""What a step takes besides its data: nothing, or the algorithm's phase."""


class EpochBackend(Protocol):
    def load(self, data: TrainingData) -> None:
        """Take the data that the next epochs train on."""

    def run_epoch(self, epoch: Epoch) -> Totals: ...


class DrawBackend(Protocol):
    def run_draws(self, count: int) -> None:
        """Make this many updates, each on a draw of its own."""


@dataclass
class Updater:
    """Calls an algorithm's step, counts the calls and sums what they report."""

    algorithm: Any
    model: PolicyNetwork
    weights: RowWeights
    group: LearnerGroup
    sums: MetricSums
    updates: int = 0
    """Since the start of the run."""

    def next_phases(self, count: int) -> list[Phase]:
        """Count these updates, and return the phase of each."""
        first, self.updates = self.updates + 1, self.updates + count
        if (phase := getattr(self.algorithm, "phase", None)) is None:
            return [()] * count
        return [(phase(update),) for update in range(first, first + count)]

    def step(self, data: Any, mask: Tensor, phase: Phase) -> None:
        self.sums.add(self.algorithm.step(data, *phase), mask)

    def take_totals(self) -> Totals:
        """Of the updates since the last call."""
        return self.sums.take(self.group)

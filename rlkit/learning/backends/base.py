"""What a learner asks of a backend, and what it gives one."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Protocol

from torch import Tensor

from rlkit.data.epochs import Epoch, TrainingData
from rlkit.execution.readback import Readback
from rlkit.learning.group import LearnerGroup
from rlkit.learning.metric_sums import MetricSums, Totals
from rlkit.learning.networks import RowWeights
from rlkit.models.network import PolicyNetwork

Phase = tuple[Hashable, ...]
"""What a step takes besides its data: nothing, or the algorithm's phase."""


class EpochBackend(Protocol):
    """Runs an algorithm's updates over the minibatches of an epoch."""

    def load(self, data: TrainingData) -> None:
        """Take the data that the next epochs train on."""

    def run_epoch(self, epoch: Epoch) -> Callable[[], Totals]:
        """Start its updates, and return a function that waits for their totals."""


class DrawBackend(Protocol):
    """Runs an algorithm's updates on draws from the replay buffer or the logs."""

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
    end_step: Callable[[], None]
    updates: int = 0
    """Since the start of the run."""
    readback: Readback = field(default_factory=Readback)
    has_users_loss: bool = False
    """Whether the algorithm or a term of the loss is not one of rlkit's own."""
    has_users_layers: bool = False
    """The same for a part of the model, or a hook on it."""
    loss_allows_for_padding: bool = True
    """Whether the whole loss can be given the padding of a memory's short chunks, with a mask."""

    def next_phases(self, count: int) -> list[Phase]:
        """Count these updates, and return the phase of each."""
        first, self.updates = self.updates + 1, self.updates + count
        if (phase := getattr(self.algorithm, "phase", None)) is None:
            return [()] * count
        return [(phase(update),) for update in range(first, first + count)]

    def step(self, data: Any, mask: Tensor, phase: Phase) -> None:
        self.sums.add(self.algorithm.step(data, *phase), mask)
        self.end_step()

    def take_totals(self, logp_error: Tensor | None = None) -> Callable[[], Totals]:
        """Return a function that gives those of the updates since the last call."""
        totals = self.sums.take(self.group, self.readback)
        if logp_error is None:
            return totals
        gap = self.readback.later(self.group.max(logp_error))
        return lambda: totals()._replace(logp_error=float(gap()))

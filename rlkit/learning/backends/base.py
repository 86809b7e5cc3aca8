"""What a learner asks of a backend."""

from collections.abc import Collection, Hashable
from typing import TYPE_CHECKING, Any, Protocol

from rlkit.data.epochs import Epoch, TrainingData
from rlkit.learning.metric_sums import MetricSums, Totals
from rlkit.learning.minibatches import Draw

if TYPE_CHECKING:
    from rlkit.learning.learner import Learner


class Backend(Protocol):
    updates: int
    """Since the start of the run."""


class EpochBackend(Backend, Protocol):
    columns: Collection[str] | None
    """Those that it reads, or None for all."""

    def load(self, data: TrainingData) -> None:
        """Take the data that the next epochs train on."""

    def run_epoch(self, epoch: Epoch) -> Totals: ...


class DrawBackend(Backend, Protocol):
    def run_draw(self, draw: Draw) -> None:
        """One update, on a draw that is still on the host."""

    def take_totals(self) -> Totals:
        """Of the updates since the last call."""


class StepBackend:
    """The part that the backends which call an algorithm's step have in common."""

    columns: Collection[str] | None = None

    def __init__(self, learner: "Learner", tensors_only: bool = False) -> None:
        self._model, self._group = learner.model, learner.group
        self._weights, self._device = learner.networks.weights, learner.model.device
        self._step: Any = getattr(learner.algorithm, "step", None)
        self._phase = getattr(learner.algorithm, "phase", None)
        self._sums = MetricSums(learner.who, tensors_only)
        self.updates = 0

    def take_totals(self) -> Totals:
        return self._sums.take(self._group)

    def _next_phase(self) -> tuple[Hashable, ...]:
        """Count an update, and return what its step takes besides the data."""
        self.updates += 1
        return () if self._phase is None else (self._phase(self.updates),)

    def _run_step(self, data: Any, mask: Any, phase: tuple[Hashable, ...]) -> None:
        self._sums.add(self._step(data, *phase), mask)

"""The graphed backend: any capturable step, recorded once for each phase and then replayed.

A recording holds addresses and shapes. So the data is copied into storage that does not move, a
short minibatch is padded, and what Python needs of a step's results is copied out likewise.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from rlkit.data.epochs import Epoch, TrainingData
from rlkit.errors import TrainingError
from rlkit.learning.backends.base import StepBackend
from rlkit.learning.device_batch import DeviceBatch
from rlkit.learning.metric_sums import Totals
from rlkit.learning.minibatches import Draw, Minibatch
from rlkit.models.graphs import Recorder, Step
from rlkit.models.staging import Staging

if TYPE_CHECKING:
    from rlkit.learning.learner import Learner
    from rlkit.learning.off_policy import OffPolicyLearner

_MOST_PHASES = 32

Phase = tuple[Hashable, ...]


class GraphedBackend(StepBackend):
    def __init__(self, learner: "Learner") -> None:
        super().__init__(learner, tensors_only=True)
        self.recorder, self._who = Recorder.for_learning(learner.policy, self._device), learner.who
        self._graphs: dict[Phase, Step] = {}
        self._results: dict[Phase, Tensor] = {}
        """Of each phase's latest step: the distribution's parameters, or a draw's errors."""

    def _replay(self, step: Callable[[Phase], None]) -> Tensor | None:
        phase = self._next_phase()
        if phase not in self._graphs:
            if len(self._graphs) == _MOST_PHASES:
                raise TrainingError(
                    f"{self._who} has over {_MOST_PHASES} phases, and each needs a graph of its "
                    "own. Keep a number that changes in a run.scalar."
                )
            self._graphs[phase] = self.recorder(partial(step, phase))
        self._graphs[phase]()
        return self._results.get(phase)

    def _keep_result(self, phase: Phase, result: Tensor) -> None:
        if phase not in self._results:  # a step's first run is never the recorded one
            self._results[phase] = torch.empty_like(result)
        self._results[phase].copy_(result.detach())


class GraphedEpochs(GraphedBackend):
    def __init__(self, learner: "Learner", units: int) -> None:
        """`units` is how many rows, or chunks, a whole minibatch has."""
        super().__init__(learner)
        self._units = torch.zeros(units, dtype=torch.int64, device=self._device)
        self._row_weight = torch.zeros((), device=self._device)
        self._batch: DeviceBatch | None = None

    def load(self, data: TrainingData) -> None:
        new = DeviceBatch(self._model, data)
        if self._batch is None or not self._batch.refill(new):
            # Batches of whole episodes vary in size. Leave room: growing means recording anew.
            new.settle(may_grow=self._batch is not None)
            self._batch = new
            self._graphs.clear()
        self._owes_logp_error = "logp" in data.columns

    def run_epoch(self, epoch: Epoch) -> Totals:
        order, bounds = (torch.as_tensor(x, device=self._device) for x in epoch[:2])
        places = bounds[:-1, None] + torch.arange(len(self._units), device=self._device)
        padded = order[places.clamp(max=len(order) - 1)].where(places < bounds[1:, None], -1)
        self._row_weight.fill_(epoch.row_weight)
        gap = None
        for units in padded:
            self._units.copy_(units)
            params = self._replay(self._step_on_minibatch)
            if self._owes_logp_error:
                gap, self._owes_logp_error = self._logp_error(params), False
        return self.take_totals()._replace(logp_error=None if gap is None else gap.item())

    def _step_on_minibatch(self, phase: Phase) -> None:
        assert self._batch is not None
        minibatch = self._batch.padded(self._units)
        self._weights.value = minibatch.mask * self._row_weight
        self._weights.rows = len(minibatch.mask)
        self._keep_result(phase, minibatch.distribution.params)
        self._run_step(minibatch, minibatch.mask, phase)

    def _logp_error(self, params: Tensor | None) -> Tensor:
        assert self._batch is not None
        assert params is not None
        rows, mask = self._batch.padded_rows(self._units)
        return Minibatch(rows, self._model.body.distribution(params), mask, mask).logp_error()


class GraphedDraws(GraphedBackend):
    def __init__(self, learner: "OffPolicyLearner") -> None:
        super().__init__(learner)
        self._observations = learner.observations
        self._mask = torch.ones(learner.plan.draw_rows, dtype=torch.bool, device=self._device)
        self._staging: Staging | None = None

    def run_draw(self, draw: Draw) -> None:
        tensors = draw._flat()
        if self._staging is None or self._staging.host.keys() != tensors.keys():
            self._staging = Staging(tensors, self._device)
            self._graphs.clear()
        self._staging.upload(tensors)
        if (errors := self._replay(self._step_on_draw)) is not None:
            draw.prioritize(errors)

    def _step_on_draw(self, phase: Phase) -> None:
        assert self._staging is not None
        draw = Draw._from_flat(self._staging.device, partial(self._keep_result, phase))
        draw = self._observations.fill_in(draw) if self._observations else draw
        self._run_step(draw, self._mask, phase)

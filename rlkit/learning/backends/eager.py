"""The eager backend: autograd, one step at a time, for any algorithm and model on any device."""

from dataclasses import replace
from typing import TYPE_CHECKING

import torch

from rlkit.data.epochs import Epoch, TrainingData
from rlkit.learning.backends.base import StepBackend
from rlkit.learning.device_batch import DeviceBatch
from rlkit.learning.metric_sums import Totals
from rlkit.learning.minibatches import Draw

if TYPE_CHECKING:
    from rlkit.learning.off_policy import OffPolicyLearner


class EagerEpochs(StepBackend):
    def load(self, data: TrainingData) -> None:
        self._batch = DeviceBatch(self._model, data)

    def run_epoch(self, epoch: Epoch) -> Totals:
        (share, counting), weights, gap = self._group.share(epoch), self._weights, None
        for minibatch, counts in zip(self._batch.epoch(share), counting, strict=True):
            weights.value, weights.rows = epoch.row_weight * counts, len(minibatch.mask)
            if gap is None and "logp" in minibatch.rows:
                gap = self._group.max(minibatch.logp_error())
            minibatch = minibatch if counts else replace(minibatch, mask=~minibatch.mask)
            self._run_step(minibatch, minibatch.mask, self._next_phase())
        return self.take_totals()._replace(logp_error=None if gap is None else gap.item())


class EagerDraws(StepBackend):
    def __init__(self, learner: "OffPolicyLearner") -> None:
        super().__init__(learner)
        self._observations = learner.observations

    def run_draw(self, draw: Draw) -> None:
        if self._device.type != "cpu":
            moved = {name: tensor.to(self._device) for name, tensor in draw._flat().items()}
            draw = Draw._from_flat(moved, draw.prioritize)
        draw = self._observations.fill_in(draw) if self._observations else draw
        self._run_step(draw, torch.ones_like(draw.reward, dtype=torch.bool), self._next_phase())

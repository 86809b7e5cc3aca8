"""The eager backend: autograd, one step at a time, for any algorithm and model on any device."""

from collections.abc import Callable
from dataclasses import replace

import torch

from rlkit.data.epochs import Epoch, TrainingData
from rlkit.learning.backends.base import Updater
from rlkit.learning.device_batch import DeviceBatch
from rlkit.learning.metric_sums import Totals
from rlkit.learning.replay_sampler import ReplaySampler


class EagerEpochs:
    """Runs an epoch's updates in plain torch."""

    def __init__(self, updater: Updater) -> None:
        self._updater = updater

    def load(self, data: TrainingData) -> None:
        self._batch = DeviceBatch(self._updater.model, data)
        self._owes_logp_error = "logp" in data.columns

    def run_epoch(self, epoch: Epoch) -> Callable[[], Totals]:
        updater, weights, gap = self._updater, self._updater.weights, None
        share, counting = updater.group.share(epoch)
        for minibatch, counts in zip(self._batch.epoch(share), counting, strict=True):
            weights.value, weights.rows = epoch.row_weight * counts, len(minibatch.mask)
            if self._owes_logp_error:
                gap, self._owes_logp_error = minibatch.logp_error(), False
            minibatch = minibatch if counts else replace(minibatch, mask=~minibatch.mask)
            updater.step(minibatch, minibatch.mask, *updater.next_phases(1))
        return updater.take_totals(gap)


class EagerDraws:
    """Runs updates on draws in plain torch."""

    def __init__(self, updater: Updater, sampler: ReplaySampler) -> None:
        self._updater, self._sampler = updater, sampler

    def run_draws(self, count: int) -> None:
        for _ in range(count):
            draw = self._sampler.draw()
            mask = torch.ones_like(draw.reward, dtype=torch.bool)
            self._updater.step(draw, mask, *self._updater.next_phases(1))

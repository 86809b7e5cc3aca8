"""The plain path: autograd, one minibatch at a time, for any model on any device."""

import torch
from torch import Tensor

from rlkit.data.epochs import Epoch, TrainingData
from rlkit.learning.backends.base import Coefficients, Totals
from rlkit.learning.backends.ppo_loss import ppo_loss
from rlkit.learning.minibatches import DeviceBatch, Minibatch
from rlkit.learning.run import Run, learning_of


class EagerBackend:
    def __init__(self, run: Run) -> None:
        self._run, learning, config = run, learning_of(run), run.config.algorithm
        self._model, self._optimizer, self._config = learning.model, learning.optimizer, config
        self._extra_losses, self._group = learning.extra_losses, learning.group
        self._device = learning.model.device
        # On the device, and only ever changed in place, so that a CUDA graph can hold them.
        self._entropy_coeff, self._kl_coeff, self._row_weight = (
            torch.zeros((), device=self._device) for _ in range(3)
        )
        self._sums, self._steps, self._logp_error = self._totals = [
            torch.zeros(size, dtype=torch.float64, device=self._device) for size in (6, 2, 1)
        ]
        """The fields of `Totals`: sums over rows, sums over updates, and the last."""

    def load(self, data: TrainingData, coefficients: Coefficients) -> None:
        self._entropy_coeff.fill_(coefficients.entropy)
        self._kl_coeff.fill_(coefficients.kl)
        self._store(data)

    def run_epoch(self, epoch: Epoch) -> Totals:
        for totals in self._totals:
            totals.zero_()
        self._row_weight.fill_(epoch.row_weight)
        self._run_minibatches(epoch)
        self._group.sum(self._sums)
        self._group.max(self._logp_error)
        return Totals(*torch.cat(self._totals).tolist())

    def _store(self, data: TrainingData) -> None:
        self._batch = DeviceBatch(self._model, data)

    def _run_minibatches(self, epoch: Epoch) -> None:
        share, counting = self._group.share(epoch)
        for minibatch, counts in zip(self._batch.epoch(share), counting, strict=True):
            is_real = None if counts else minibatch.value.new_zeros(1, dtype=torch.bool)
            self._loss(minibatch, is_real).backward()
            self._step()

    def _loss(self, minibatch: Minibatch, is_real: Tensor | None) -> Tensor:
        """It adds to the totals too. Neither this nor `_step` reads anything from the device."""
        per_row, terms, logp_gap = ppo_loss(
            minibatch,
            self._model.body.distribution,
            self._config,
            self._entropy_coeff,
            self._kl_coeff,
        )
        per_row = self._extra_losses.add_to(per_row, minibatch, self._run)
        if is_real is not None:
            per_row, terms, logp_gap = (x.where(is_real, 0) for x in (per_row, terms, logp_gap))
        first_gap = logp_gap.max().where(self._steps[0] == 0, 0)
        self._sums.add_(terms.sum(1))
        self._logp_error.add_(first_gap)
        return per_row.sum() * self._row_weight

    def _step(self) -> None:
        self._steps[0].add_(1)
        self._steps[1].add_(self._optimizer.step())

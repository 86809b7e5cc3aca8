"""The plain path: autograd, one minibatch at a time, for any model on any device."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from rlkit.algorithms.optimizer import FlatOptimizer
from rlkit.algorithms.ppo.learner import COLUMNS, Coefficients, Totals
from rlkit.algorithms.ppo.loss import ppo_loss
from rlkit.config.schema import AlgorithmConfig
from rlkit.data.epochs import Epoch
from rlkit.models.actor_critic import ActorCritic


class TorchLearner:
    def __init__(
        self, model: ActorCritic, optimizer: FlatOptimizer, config: AlgorithmConfig
    ) -> None:
        self._model, self._optimizer, self._config = model, optimizer, config
        self._device = model.device
        self._data: dict[str, Tensor] = {}
        # On the device, and only ever changed in place, so that a CUDA graph can hold them.
        self._entropy_coeff, self._kl_coeff, self._row_weight = torch.zeros(3, device=self._device)
        self._totals = torch.zeros(len(Totals._fields), dtype=torch.float64, device=self._device)

    def load(self, batch: Mapping[str, np.ndarray], coefficients: Coefficients) -> None:
        self._optimizer.lr.fill_(coefficients.lr)
        self._entropy_coeff.fill_(coefficients.entropy)
        self._kl_coeff.fill_(coefficients.kl)
        self._store({name: torch.from_numpy(batch[name]) for name in COLUMNS})

    def run_epoch(self, epoch: Epoch) -> Totals:
        self._totals.zero_()
        self._row_weight.fill_(epoch.row_weight)
        self._run_minibatches(epoch)
        return Totals(*self._totals.tolist())

    def _store(self, columns: dict[str, Tensor]) -> None:
        self._data = {name: column.to(self._device) for name, column in columns.items()}

    def _run_minibatches(self, epoch: Epoch) -> None:
        order = torch.from_numpy(epoch.order).to(self._device)
        for start, end in pairwise(epoch.bounds.tolist()):
            self._update(order[start:end])

    def _update(self, index: Tensor, is_real: Tensor | None = None) -> None:
        """One optimizer step on these rows. It reads nothing back from the device."""
        rows = {name: column.index_select(0, index) for name, column in self._data.items()}
        distribution, value = self._model(rows["obs"])
        per_row, terms, logp_gap = ppo_loss(
            distribution, value, rows, self._config, self._entropy_coeff, self._kl_coeff
        )
        if is_real is not None:
            per_row, terms, logp_gap = (x.where(is_real, 0) for x in (per_row, terms, logp_gap))
        (per_row.sum() * self._row_weight).backward()
        grad_norm = self._optimizer.step()

        updates, grad_norms, logp_error = self._totals[len(terms) :]
        self._totals[: len(terms)].add_(terms.sum(1))
        logp_error.add_(logp_gap.max().where(updates == 0, 0))
        grad_norms.add_(grad_norm)
        updates.add_(1)

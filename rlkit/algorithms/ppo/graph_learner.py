"""The GPU path: the plain path's update with fixed shapes and addresses, replayed as a graph."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from rlkit.algorithms.cuda_graph import Step, capture_cuda_graph
from rlkit.algorithms.ppo.torch_learner import TorchLearner
from rlkit.algorithms.run import Run, learning_of
from rlkit.data.epochs import Epoch, TrainingData


class GraphLearner(TorchLearner):
    def __init__(
        self,
        run: Run,
        capture: Callable[[Step, Sequence[Tensor]], Step] = capture_cuda_graph,
    ) -> None:
        super().__init__(run)
        self._capture = capture
        self._replay: Step | None = None
        self._capacity = 0
        minibatch_size = learning_of(run).epoch_plan.minibatch_size
        self._minibatch = torch.zeros(minibatch_size, dtype=torch.int64, device=self._device)
        """Rows of the batch, then -1 for padding."""

    def _store(self, data: TrainingData) -> None:
        if data.units > self._capacity:
            # Batches of whole episodes vary in size. Leave room, since growing means recapturing.
            self._capacity = data.units * 3 // 2 if self._capacity else data.units
            blank = {
                name: np.zeros((self._capacity, *column.shape[1:]), column.dtype)
                for name, column in data.columns.items()
            }
            super()._store(TrainingData(blank))
            self._replay = None
        for name, column in data.columns.items():
            self._batch.columns[name][: data.units].copy_(torch.from_numpy(column))

    def _run_minibatches(self, epoch: Epoch) -> None:
        is_real = np.arange(len(self._minibatch)) < epoch.sizes[:, None]
        padded = np.full(is_real.shape, -1)
        padded[is_real] = epoch.order
        if self._replay is None:
            changing = [*self._optimizer.changing_tensors(), self._totals]
            self._replay = self._capture(self._static_update, changing)
        for minibatch in torch.from_numpy(padded).to(self._device):
            self._minibatch.copy_(minibatch)
            self._replay()

    def _static_update(self) -> None:
        # Padding repeats a row of this minibatch, so it cannot overflow where they do not.
        is_real = self._minibatch >= 0
        self._update(
            self._batch.forward(self._minibatch.where(is_real, self._minibatch[0])), is_real
        )

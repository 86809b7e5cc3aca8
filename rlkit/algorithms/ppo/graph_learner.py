"""The GPU path: the plain path's update with fixed shapes and addresses, replayed as a graph."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from rlkit.algorithms.cuda_graph import Step, capture_cuda_graph
from rlkit.algorithms.optimizer import FlatOptimizer
from rlkit.algorithms.ppo.torch_learner import TorchLearner
from rlkit.config.schema import AlgorithmConfig
from rlkit.data.epochs import Epoch
from rlkit.models.actor_critic import ActorCritic


class GraphLearner(TorchLearner):
    def __init__(
        self,
        model: ActorCritic,
        optimizer: FlatOptimizer,
        config: AlgorithmConfig,
        minibatch_size: int,
        capture: Callable[[Step, Sequence[Tensor]], Step] = capture_cuda_graph,
    ) -> None:
        super().__init__(model, optimizer, config)
        self._capture = capture
        self._replay: Step | None = None
        self._minibatch = torch.zeros(minibatch_size, dtype=torch.int64, device=self._device)
        """Rows of the batch, then -1 for padding."""

    def _store(self, columns: dict[str, Tensor]) -> None:
        rows = len(columns["obs"])
        if not self._data or rows > len(self._data["obs"]):
            # Batches of whole episodes vary in size. Leave room, since growing means recapturing.
            capacity = rows * 3 // 2 if self._data else rows
            self._data = {
                name: column.new_zeros((capacity, *column.shape[1:]), device=self._device)
                for name, column in columns.items()
            }
            self._replay = None
        for name, column in columns.items():
            self._data[name][:rows].copy_(column)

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
        self._update(self._minibatch.where(is_real, self._minibatch[0]), is_real)

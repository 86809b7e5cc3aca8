"""The plain path's update with fixed shapes and addresses, for CUDA graphs and torch.compile."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from rlkit.data.epochs import Epoch, TrainingData
from rlkit.learning.backends.eager import EagerBackend
from rlkit.learning.minibatches import DeviceBatch
from rlkit.learning.run import Run, learning_of
from rlkit.models.flat import aligned
from rlkit.models.graphs import CudaGraph, Step


class GraphedBackend(EagerBackend):
    def __init__(self, run: Run, compiled: Callable[[Step], Step] | None) -> None:
        """`compiled` is given the step that works out the gradient."""
        super().__init__(run)
        self._compiled = compiled
        self._held: list[Tensor] = []
        minibatch_size = learning_of(run).epoch_plan.minibatch_size
        self._minibatch = torch.zeros(minibatch_size, dtype=torch.int64, device=self._device)
        """Rows of the batch, then -1 for padding."""

    def _store(self, data: TrainingData) -> None:
        batch = DeviceBatch(self._model, data)
        new = batch.tensors()
        if self._held and all(len(x) <= len(room) for x, room in zip(new, self._held, strict=True)):
            for tensor, room in zip(new, self._held, strict=True):
                room[: len(tensor)] = tensor
            return
        # Batches of whole episodes vary in size. Leave room, since growing means recording anew.
        batch.make_room(1.5 if self._held else 1)
        self._batch, self._held = batch, batch.tensors()
        self._gradient = (
            self._compiled(self._differentiate) if self._compiled else self._differentiate
        )
        on_gpu = self._device.type == "cuda"
        self._replay = (
            CudaGraph(self._static_update, self._device) if on_gpu else self._static_update
        )

    def _run_minibatches(self, epoch: Epoch) -> None:
        order, bounds = (torch.as_tensor(x, device=self._device) for x in epoch[:2])
        places = bounds[:-1, None] + torch.arange(len(self._minibatch), device=self._device)
        padded = order[places.clamp(max=len(order) - 1)].where(places < bounds[1:, None], -1)
        for minibatch in padded:
            self._minibatch.copy_(minibatch)
            self._replay()

    def _static_update(self) -> None:
        self._gradient()
        self._step()

    def _differentiate(self) -> None:
        # Padding repeats a row of this minibatch, so it cannot overflow where they do not.
        is_real = self._minibatch >= 0
        loss = self._loss(
            self._batch.forward(self._minibatch.where(is_real, self._minibatch[0])), is_real
        )
        flat = self._optimizer.parameters
        parts = torch.autograd.grad(loss, list(flat.offsets), materialize_grads=True)
        if self._compiled:  # which handles one whole buffer better than many views of it
            parts = tuple(pad(x.flatten(), (0, aligned(x.numel()) - x.numel())) for x in parts)
            flat.grad.copy_(torch.cat(parts))
        else:
            torch._foreach_copy_([weights.grad for weights in flat.offsets], parts)  # type: ignore[misc]

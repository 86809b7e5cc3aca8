"""Running the model over minibatches, with gradients."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from rlkit.data.epochs import Epoch, TrainingData
from rlkit.data.views import Lookup, mask_name
from rlkit.models.distributions import Distribution
from rlkit.models.network import PolicyNetwork


@dataclass(frozen=True)
class Minibatch:
    """Some rows of the batch, with no padding, and what the model now makes of them."""

    rows: dict[str, Tensor]
    distribution: Distribution
    value: Tensor


class DeviceBatch:
    """A batch that has been moved to the model's device, once."""

    def __init__(self, model: PolicyNetwork, data: TrainingData) -> None:
        self._model, self._chunks = model, data.chunks
        self._moved: dict[int, Tensor] = {}
        self.columns = {name: self._move(column) for name, column in data.columns.items()}
        self._lookups = {name: self._move_all(lookup) for name, lookup in data.lookups.items()}
        self._state = data.state and self._move_all(data.state)

    def epoch(self, epoch: Epoch) -> Iterator[Minibatch]:
        order = torch.as_tensor(epoch.order, device=self._model.device)
        for start, end in pairwise(epoch.bounds.tolist()):
            if self._chunks is None:
                yield self.forward(order[start:end])
            else:
                yield self._forward_chunks(self._chunks[epoch.order[start:end]], order[start:end])

    def tensors(self) -> list[Tensor]:
        """All that `forward` reads."""
        return [*self.columns.values(), *(x for lookup in self._lookups.values() for x in lookup)]

    def make_room(self, factor: float) -> None:
        """Move those to memory of their own, with this many times the rows."""

        def longer(tensor: Tensor) -> Tensor:
            spare = tensor.new_zeros(int((factor - 1) * len(tensor)), *tensor.shape[1:])
            return torch.cat([tensor, spare])

        self.columns = {name: longer(column) for name, column in self.columns.items()}
        self._lookups = {name: list(map(longer, parts)) for name, parts in self._lookups.items()}
        self._moved.clear()

    def forward(self, index: Tensor) -> Minibatch:
        """For a model without memory. It reads nothing back from the device."""
        rows = self.gather(index)
        distribution, value, _ = self._model(rows)
        return Minibatch(rows, distribution, value)

    def _forward_chunks(self, table: np.ndarray, chunks: Tensor) -> Minibatch:
        assert self._state is not None
        # Padding repeats a chunk's last row. It comes after every real row, so it reaches none.
        index = np.maximum.accumulate(table, axis=1).T.ravel()
        rows = self.gather(torch.from_numpy(index).to(chunks.device))
        state = _gather_view(self._state, chunks)[0]
        distribution, value, _ = self._model(rows | {"state": state}, length=table.shape[1])
        if (table >= 0).all():
            return Minibatch(rows, distribution, value)
        real = torch.from_numpy(np.flatnonzero(table.T >= 0)).to(chunks.device)
        rows = {name: column.index_select(0, real) for name, column in rows.items()}
        return Minibatch(
            rows, self._model.body.distribution(distribution.params[real]), value[real]
        )

    def gather(self, index: Tensor) -> dict[str, Tensor]:
        rows = {name: column.index_select(0, index) for name, column in self.columns.items()}
        for name, lookup in self._lookups.items():
            rows[name], rows[mask_name(name)] = _gather_view(lookup, index)
        return rows

    def _move(self, array: np.ndarray) -> Tensor:
        if id(array) not in self._moved:  # several views may read one column of the tape
            self._moved[id(array)] = torch.as_tensor(array, device=self._model.device)
        return self._moved[id(array)]

    def _move_all(self, lookup: Lookup) -> list[Tensor]:
        return [self._move(array) for array in lookup]


def _gather_view(lookup: list[Tensor], index: Tensor) -> tuple[Tensor, Tensor]:
    source, slots, mask = lookup[0], lookup[1][index], lookup[2][index]
    outside = ~mask.view(*mask.shape, *[1] * (source.ndim - 1))
    return source[slots].masked_fill_(outside, 0), mask

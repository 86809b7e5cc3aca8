"""A batch on the model's device, and the forward pass over its minibatches."""

from collections.abc import Callable, Iterator, MutableMapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlkit.data.batch import Batch
from rlkit.data.epochs import Epoch, TrainingData
from rlkit.data.views import Lookup, mask_name
from rlkit.learning.minibatches import LazyRows, Minibatch
from rlkit.models.arrays import Array
from rlkit.models.distributions import Distribution
from rlkit.models.network import PolicyNetwork

_ROOM_TO_GROW, _ROWS_AT_ONCE = 1.5, 2048


def as_acted(model: PolicyNetwork, batch: Batch, part: slice) -> dict[str, Tensor]:
    """These rows' inputs as the actor had them, its memory's state included."""
    rows: dict[str, Any] = {name: batch[name][part] for name in ("obs", "age")}
    for name, view in model.acting_views.items():
        lookup = batch.look_up(view, part)
        rows |= {name: lookup.gather(), mask_name(name): lookup.mask}
    return {name: torch.as_tensor(column, device=model.device) for name, column in rows.items()}


@torch.no_grad()
def rerun(
    model: PolicyNetwork,
    batch: Batch,
    outputs: Callable[[dict[str, Tensor]], tuple[Distribution, Tensor]],
) -> tuple[Array, Array, Array]:
    """Return each row's log-probability, value and next value, from `outputs` of its inputs."""

    def as_column(values: Tensor) -> Array:
        return values if torch.is_tensor(batch["last"]) else values.cpu().numpy()

    def value_of(inputs: dict[str, Any]) -> Array:
        rows = {name: torch.as_tensor(x, device=model.device) for name, x in inputs.items()}
        return as_column(outputs(rows)[1])

    logps, values = [], []
    for part in (slice(at, at + _ROWS_AT_ONCE) for at in range(0, batch.size, _ROWS_AT_ONCE)):
        distribution, value = outputs(as_acted(model, batch, part))
        action = torch.as_tensor(batch["action"][part], device=model.device)
        logps.append(distribution.log_prob(action))
        values.append(value)
    logp, value = (as_column(torch.cat(parts)) for parts in (logps, values))
    return logp, value, batch.next_values(value, model.acting_views, value_of)


def _without_gaps(units: Tensor) -> Tensor:
    """Padding repeats a unit of its minibatch, so it cannot overflow where those do not."""
    return units.where(units >= 0, units[0].clamp(min=0))


class DeviceBatch:
    """A batch's columns as tensors on the learner's device."""

    def __init__(self, model: PolicyNetwork, data: TrainingData) -> None:
        self._model, self._host_chunks = model, data.chunks
        self._tensors: list[Tensor] = []
        """Each array of the data, once: several views may read one column of the tape."""
        places: dict[int, int] = {}

        def move(array: np.ndarray) -> int:
            if places.setdefault(id(array), len(places)) == len(self._tensors):
                self._tensors.append(torch.as_tensor(array, device=model.device))
            return places[id(array)]

        def move_all(lookup: Lookup) -> list[int]:
            return list(map(move, lookup))

        self._columns = {name: move(column) for name, column in data.columns.items()}
        self._lookups = {name: move_all(lookup) for name, lookup in data.lookups.items()}
        self._state = None if data.state is None else move_all(data.state)
        self._chunks = None if data.chunks is None else move(data.chunks)
        self._masks = {mask_name(name): lookup[2] for name, lookup in self._lookups.items()}
        self._names = self._columns | self._lookups | self._masks

    def epoch(self, epoch: Epoch) -> Iterator[Minibatch]:
        """Give one epoch's minibatches, with no padding."""
        order = torch.as_tensor(epoch.order, device=self._model.device)
        for start, end in pairwise(epoch.bounds.tolist()):
            if self._host_chunks is None:
                yield Minibatch._of(self._model, self.gather(order[start:end]))
            else:
                table = self._host_chunks[epoch.order[start:end]]
                yield self._without_padding(self.padded(order[start:end]), table)

    def padded(self, units: Tensor) -> Minibatch:
        """Gather a minibatch that is padded with -1, without reading from the device."""
        rows, length, mask = self.inputs(units)
        minibatch = Minibatch._of(self._model, rows, mask, length)
        if self._state is not None:
            del rows["state"]
        return minibatch

    def inputs(self, units: Tensor) -> tuple[MutableMapping[str, Tensor], int, Tensor]:
        """Return what the model takes, which is the rows and their steps in time, and the mask."""
        rows, mask = self.padded_rows(units)
        if self._state is not None:
            rows["state"] = self._gather_view(self._state, _without_gaps(units))
        return rows, len(mask) // len(units), mask

    def padded_rows(self, units: Tensor) -> tuple[MutableMapping[str, Tensor], Tensor]:
        """Return these rows' columns, time-major, and a mask of the rows that are not padding."""
        is_real, units = units >= 0, _without_gaps(units)
        if self._chunks is None:
            return self.gather(units), is_real
        table = self._tensors[self._chunks].index_select(0, units).T
        # In a chunk it repeats the last row. It comes after every real row, so it reaches none.
        index = table.where(table >= 0, table.amax(0))
        return self.gather(index.flatten()), ((table >= 0) & is_real).flatten()

    def gather(self, index: Tensor) -> MutableMapping[str, Tensor]:
        return LazyRows(self._names, partial(self._gather, index))

    def refill(self, new: "DeviceBatch") -> bool:
        """Copy another batch over this one, to the same addresses, if it fits there."""
        pairs = list(zip(self._tensors, new._tensors, strict=False))
        fits = (new._names, new._state) == (self._names, self._state) and all(
            len(x) <= len(room) and (x.shape[1:], x.dtype) == (room.shape[1:], room.dtype)
            for room, x in pairs
        )
        for room, tensor in pairs if fits else ():
            room[: len(tensor)] = tensor
        return fits

    def settle(self, may_grow: bool) -> None:
        """Move to memory of its own, which later batches can `refill`."""
        spare = _ROOM_TO_GROW - 1 if may_grow else 0
        self._tensors = [
            torch.cat([x, x.new_zeros(int(spare * len(x)), *x.shape[1:])]) for x in self._tensors
        ]

    def _gather(self, index: Tensor, name: str) -> Tensor:
        if name in self._lookups:
            return self._gather_view(self._lookups[name], index)
        place = self._columns[name] if name in self._columns else self._masks[name]
        return self._tensors[place].index_select(0, index)

    def _gather_view(self, lookup: list[int], index: Tensor) -> Tensor:
        source, slots, mask = (self._tensors[place] for place in lookup)
        return Lookup(source, slots[index], mask[index]).gather()

    def _without_padding(self, padded: Minibatch, table: np.ndarray) -> Minibatch:
        if (table >= 0).all():
            return padded
        real = torch.from_numpy(np.flatnonzero(table.T >= 0)).to(self._model.device)
        return self.only(real, padded)

    def only(self, real: Tensor, padded: Minibatch) -> Minibatch:
        """Return the minibatch of the rows with these numbers."""
        rows = LazyRows(self._names, lambda name: padded.rows[name].index_select(0, real))
        distribution = self._model.body.distribution(padded.distribution.params[real])
        features = None if padded.features is None else padded.features[real]
        return Minibatch(rows, distribution, padded.value[real], features=features)

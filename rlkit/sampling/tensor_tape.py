"""The tape of a tensor env, which is on the device and whose lanes all step together."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor

from rlkit.data.tape import Column
from rlkit.data.views import Lookup, View, longest_history, mask_name
from rlkit.models.arrays import gather


class TensorTape:
    """Columns of [history + steps + 1, lanes]: what views look back on, a batch, and what is next.

    The cursor is a tensor and nothing moves, so a graph can hold a step.
    """

    def __init__(
        self,
        columns: Mapping[str, Column],
        views: Iterable[View],
        lanes: int,
        steps: int,
        device: torch.device,
    ) -> None:
        self._shifts = {view: torch.as_tensor(view.shifts, device=device) for view in views}
        self.first, self.steps = longest_history(self._shifts), steps
        self.end = self.first + steps
        self.columns = {
            name: torch.zeros(
                self.end + 1,
                lanes,
                *shape,
                dtype=getattr(torch, np.dtype(dtype).name),
                device=device,
            )
            for name, (shape, dtype) in columns.items()
        }
        self._flat = {name: column.flatten(0, 1) for name, column in self.columns.items()}
        self.lanes = torch.arange(lanes, device=device)
        self.cursor = torch.full((1,), self.end, device=device)

    def open_batch(self) -> None:
        for column in self.columns.values():
            column[: self.first + 1] = column[self.steps :].clone()
        self.cursor.fill_(self.first)

    def read(self, name: str) -> Tensor:
        return self.columns[name].index_select(0, self.cursor)[0]

    def write(self, row: Mapping[str, Tensor]) -> None:
        for name, values in row.items():
            column = self.columns[name]
            column.index_copy_(0, self.cursor, values[None].to(column.dtype))

    def in_batch(self, name: str) -> Tensor:
        """[steps, lanes, ...]"""
        return self.columns[name][self.first : self.end]

    def look_up(self, view: View, rows: Tensor, lanes: Tensor, age: Tensor) -> Lookup:
        """As `data.views.look_up`. A view that looks ahead needs the batch to be complete."""
        shifts = self._shifts[view]
        if shifts.ndim:
            rows, lanes, age = rows[:, None], lanes[:, None], age[:, None]
        slots = (rows + shifts).clamp(max=self.end) * len(self.lanes) + lanes
        mask = age + shifts >= 0
        if view.shifts.max() > 0:
            is_written = rows + shifts < self.end + view.column_comes_before_acting
            mask &= (shifts <= 0) | (is_written & (self._flat["age"][slots] == age + shifts))
        return Lookup(self._flat[view.column], slots, mask)  # type: ignore[arg-type]

    def acting_inputs(
        self, views: Mapping[str, View], rows: Tensor, lanes: Tensor, obs: Tensor, age: Tensor
    ) -> dict[str, Tensor]:
        """As `data.views.acting_inputs`."""
        inputs = {"obs": obs, "age": age}
        for name, view in views.items():
            source, slots, mask = map(torch.as_tensor, self.look_up(view, rows, lanes, age))
            values = gather(source, slots, mask)
            if view.shifts.max() == 0 and not view.shifts.ndim:
                values = inputs[view.column]
            elif view.shifts.max() == 0:
                values[:, int(view.shifts.argmax())] = inputs[view.column]
            inputs[name], inputs[mask_name(name)] = values, mask
        return inputs

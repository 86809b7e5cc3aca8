"""The tape and the batch of a tensor env, which are on the device from the start."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlkit.data.batch import Batch, Layout, RowCountError, chunk_table, layout_of
from rlkit.data.tape import Column, Tape
from rlkit.data.views import View, longest_history

_NOT_OF_A_BATCH = "final_obs", "success"


class TensorTape(Tape):
    """A tape on the device. It holds the history that views need, a batch, and the row after it.

    The cursor is a tensor and nothing moves, so a recording can hold a step.
    """

    columns: dict[str, Any]
    cursor: Any

    def __init__(
        self,
        columns: Mapping[str, Column],
        views: Iterable[View],
        lanes: int,
        steps: int,
        device: torch.device,
    ) -> None:
        views = list(views)
        self.first, self.steps = longest_history(views), steps
        self.end = self.first + steps
        self.lanes, self.capacity, self.kinds = lanes, self.end + 1, columns
        self.by_step = {
            name: torch.zeros(self.capacity, lanes, *shape, dtype=_in_torch(dtype), device=device)
            for name, (shape, dtype, _) in columns.items()
        }
        """The columns as [capacity, lanes, ...]."""
        self.columns = {
            name: x.flatten(0, 1) for name, x in self.by_step.items() if name not in _NOT_OF_A_BATCH
        }
        self.row = torch.full((1,), self.end, device=device)
        self.cursor, self.every_lane = self.row.expand(lanes), torch.arange(lanes, device=device)
        shifts = {_key(x.shifts): torch.as_tensor(x.shifts, device=device) for x in views}
        self.asarray = lambda constant: shifts[_key(constant)]

    def open_batch(self) -> None:
        for column in self.by_step.values():
            kept = column[self.steps :]
            column[: self.first + 1] = kept if self.first < self.steps else kept.clone()
        self.row.fill_(self.first)

    def read(self, name: str) -> Tensor:
        return self.by_step[name].index_select(0, self.row)[0]

    def write_row(self, row: Mapping[str, Tensor]) -> None:
        for name, values in row.items():
            column = self.by_step[name]
            column.index_copy_(0, self.row, values[None].to(column.dtype))

    def in_batch(self, name: str) -> Tensor:
        """[steps, lanes, ...]"""
        return self.by_step[name][self.first : self.end]

    def layout(self, fragment_length: int | None) -> Layout:
        *arrays, longest = layout_of(np.full(self.lanes, self.steps).tobytes(), fragment_length)
        on_device: Any = [torch.tensor(array, device=self.row.device) for array in arrays]
        return Layout(*on_device, longest)  # type: ignore[call-arg]


class TensorBatch(Batch):
    """A batch whose columns are tensors. It reads nothing back from the device."""

    tape: TensorTape
    loose_end_count: int
    """The sampler learns it along with the batch's other statistics."""

    def __init__(self, tape: TensorTape, layout: Layout, views: Mapping[str, View]) -> None:
        start: Any = tape.row.new_full((1,), tape.first).expand(tape.lanes)
        super().__init__(tape, start, np.full(tape.lanes, tape.steps), None, views, layout)
        self.is_a_loose_end: Any = (self._lane_ends | self["truncated"]) & ~self["terminated"]

    def __setitem__(self, name: str, values: Any) -> None:
        column: Any = torch.as_tensor(values, device=self.tape.row.device).detach()
        if (shape := tuple(column.shape))[:1] != (self.size,):
            raise RowCountError(
                f"gave '{name}' the shape {shape}, where there are {self.size} rows"
            )
        if name in self.tape.columns:
            self._columns[name] = column.to(self.tape.columns[name].dtype)
        else:
            self._columns[name] = column.float() if column.dtype == torch.float64 else column

    def for_replay(self, obs_on_host: bool) -> Any:
        return _ForReplay(self, obs_on_host)

    def chunks(self, length: int) -> np.ndarray:
        return _chunks(self.tape.lanes, self.tape.steps, length)

    def bootstrap_rows(self) -> tuple[Any, Any]:
        ends = self.is_a_loose_end.nonzero_static(size=self.loose_end_count)[:, 0]
        rows, lanes, columns = self.rows[ends], self.lanes[ends], self.tape.by_step
        final, following = columns["final_obs"][rows, lanes], columns["obs"][rows + 1, lanes]
        is_final: Any = self["truncated"][ends].reshape(-1, *[1] * (final.ndim - 1))
        return ends, final.where(is_final, following)


class _ForReplay:
    """A tensor batch as the replay buffer reads one: on the host, but for its observations."""

    def __init__(self, batch: TensorBatch, obs_on_host: bool) -> None:
        def moved(name: str, column: Any) -> Any:
            return column if name == "obs" and not obs_on_host else column.cpu().numpy()

        self._columns = {name: moved(name, x) for name, x in batch.numeric_columns().items()}
        if "state" in batch:
            self._columns["state"] = moved("state", batch["state"])
        self.size, self.lanes = batch.size, self["lane"]
        self.episode_ends = self["terminated"] | self["truncated"]
        ends, next_obs = batch.bootstrap_rows()
        self._bootstrap_rows = ends.cpu().numpy(), moved("obs", next_obs)

    def __getitem__(self, name: str) -> Any:
        return self._columns[name]

    def numeric_columns(self) -> dict[str, Any]:
        return self._columns

    def bootstrap_rows(self) -> tuple[np.ndarray, Any]:
        return self._bootstrap_rows


@lru_cache(maxsize=4)
def _chunks(lanes: int, steps: int, length: int) -> np.ndarray:
    return chunk_table(np.tile(np.arange(steps), lanes), length)


def _key(array: np.ndarray) -> tuple[int, bytes]:
    return array.ndim, array.tobytes()


def _in_torch(dtype: Any) -> torch.dtype:
    return getattr(torch, np.dtype(dtype).name)

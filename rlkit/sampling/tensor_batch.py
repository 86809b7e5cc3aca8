"""A batch that is on the device from the start."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlkit.data.batch import RowCountError, chunk_table
from rlkit.data.views import Lookup, View, mask_name
from rlkit.models.arrays import gather
from rlkit.sampling.tensor_tape import TensorTape

_NOT_COLUMNS = "state", "final_obs", "success"


class TensorBatch(Mapping[str, Tensor]):
    """What `Batch` is to a tape on the host, with the same columns in the same order."""

    policy_lag = 0
    has_older_rows = False

    def __init__(self, tape: TensorTape, fragment_length: int, views: Mapping[str, View]) -> None:
        self.tape, self.views, lanes, steps = tape, views, len(tape.lanes), tape.steps
        self.size, self.counts = lanes * steps, np.full(lanes, steps)
        self.longest_fragment = min(fragment_length, steps)
        position = torch.arange(steps, device=tape.lanes.device).repeat(lanes)
        self.rows, self.lanes = tape.first + position, tape.lanes.repeat_interleave(steps)
        self._columns = {"lane": self.lanes.clone()}
        self._lane_ends = position + 1 == steps
        self.episode_ends = self["terminated"] | self["truncated"]
        cuts = self._lane_ends | ((position + 1) % fragment_length == 0)
        self._columns["last"] = cuts | self.episode_ends

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._columns:
            if name in self.tape.columns:
                self._columns[name] = self.tape.columns[name][self.rows, self.lanes]
            elif name in self:
                base = name if name in self.views else name.removesuffix(mask_name(""))
                lookup: Any = self.look_up(self.views[base])
                self._columns[name] = gather(*lookup) if name == base else lookup.mask
            else:
                raise KeyError(f"There is no column '{name}'. There are: {', '.join(self)}.")
        return self._columns[name]

    def __setitem__(self, name: str, values: Any) -> None:
        column = torch.as_tensor(values, device=self.lanes.device).detach()
        if column.shape[:1] != (self.size,):
            shape = tuple(column.shape)
            raise RowCountError(
                f"gave '{name}' the shape {shape}, where there are {self.size} rows"
            )
        if name in self.tape.columns:
            column = column.to(self.tape.columns[name].dtype)
        self._columns[name] = column.float() if column.dtype == torch.float64 else column

    def __contains__(self, name: object) -> bool:
        return name in set(self)

    def __iter__(self) -> Iterator[str]:
        stored = (name for name in self.tape.columns if name not in _NOT_COLUMNS)
        masks = map(mask_name, self.views)
        return iter(dict.fromkeys([*stored, *self.views, *masks, *self._columns]))

    def __len__(self) -> int:
        return len(set(self))

    def numeric_columns(self) -> dict[str, Tensor]:
        skipped = {*self.views, *map(mask_name, self.views)}
        return {name: self[name] for name in self if name not in skipped}

    def look_up(self, view: View, index: Any = slice(None)) -> Lookup:
        rows, lanes = self.rows[index], self.lanes[index]
        return self.tape.look_up(view, rows, lanes, self.tape.columns["age"][rows, lanes])

    def for_replay(self, obs_on_host: bool) -> "_ForReplay":
        return _ForReplay(self, obs_on_host)

    def chunks(self, length: int) -> np.ndarray:
        return _chunks(len(self.counts), self.tape.steps, length)

    def inputs_after(self, views: Mapping[str, View]) -> tuple[Tensor, dict[str, Tensor]]:
        ends, next_obs = self.loose_ends()
        after = self.rows[ends] + 1, self.lanes[ends], next_obs, self["age"][ends] + 1
        return ends, self.tape.acting_inputs(views, *after)

    def loose_ends(self) -> tuple[Tensor, Tensor]:
        ends = ((self._lane_ends | self["truncated"]) & ~self["terminated"]).nonzero()[:, 0]
        rows, lanes, columns = self.rows[ends], self.lanes[ends], self.tape.columns
        final, following = columns["final_obs"][rows, lanes], columns["obs"][rows + 1, lanes]
        is_final = self["truncated"][ends].view(-1, *[1] * (final.ndim - 1))
        return ends, final.where(is_final, following)


class _ForReplay:
    """A tensor batch as the replay buffer reads one: on the host, but for its observations."""

    def __init__(self, batch: TensorBatch, obs_on_host: bool) -> None:
        def moved(name: str, column: Tensor) -> Any:
            return column if name == "obs" and not obs_on_host else column.cpu().numpy()

        self._columns = {name: moved(name, x) for name, x in batch.numeric_columns().items()}
        if "state" in batch.tape.columns:
            self._columns["state"] = moved("state", batch["state"])
        self.size, self.lanes = batch.size, self["lane"]
        self.episode_ends = self["terminated"] | self["truncated"]
        ends, next_obs = batch.loose_ends()
        self._loose_ends = ends.cpu().numpy(), moved("obs", next_obs)

    def __getitem__(self, name: str) -> Any:
        return self._columns[name]

    def numeric_columns(self) -> dict[str, Any]:
        return self._columns

    def loose_ends(self) -> tuple[np.ndarray, Any]:
        return self._loose_ends


@lru_cache(maxsize=4)
def _chunks(lanes: int, steps: int, length: int) -> np.ndarray:
    return chunk_table(np.tile(np.arange(steps), lanes), length)

"""What the other agents in an env copy were doing at the same time."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from rlkit.data.tape import Tape


class Seats(NamedTuple):
    """One policy's agents, and the row of each of its lanes at which this batch starts."""

    agents: tuple[Any, ...]
    tape: Tape
    start: np.ndarray


class Alongside(Mapping[str, np.ndarray]):
    """One lane's columns as sampled, at some env steps. They are zero where not `present`."""

    def __init__(self, seats: Seats, lane: int, env_steps: np.ndarray) -> None:
        self._tape = tape = seats.tape
        slots = tape.slots(np.array(lane), np.arange(seats.start[lane], tape.cursor[lane]))
        own_steps = tape.columns["env_step"][slots]
        self._present = np.isin(env_steps, own_steps)
        self._slots = slots[np.searchsorted(own_steps, env_steps[self._present])]

    def __getitem__(self, name: str) -> np.ndarray:
        if name == "present":
            return self._present
        stored = self._tape.columns[name]
        column = np.zeros((len(self._present), *stored.shape[1:]), stored.dtype)
        column[self._present] = stored[self._slots]
        return column

    def __iter__(self) -> Iterator[str]:
        return iter([*self._tape.columns, "present"])

    def __len__(self) -> int:
        return len(self._tape.columns) + 1

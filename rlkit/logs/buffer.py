"""Logs as a replay buffer that is never written to."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlkit.data.blocked import blocks_of
from rlkit.data.replay import ReplayBuffer
from rlkit.data.sum_tree import SumTree
from rlkit.data.tape import IS_STEP, Column, Tape
from rlkit.logs.logs import Logs


class LoggedSteps(ReplayBuffer):
    """One lane on the logs' own memory. It draws from the steps of some episodes."""

    def __init__(
        self,
        logs: Logs,
        episodes: np.ndarray,
        state: Column | None = None,
        is_prioritized: bool = False,
    ) -> None:
        """`state` describes a memory's. No actor has left one here, so it is all zeros."""
        rows = len(logs.reward)
        super().__init__(Tape({}, lanes=1, capacity=rows), SumTree(rows if is_prioritized else 1))
        self.tape.cursor[0] = rows
        columns: Mapping[str, Any] = vars(logs) | {"age": logs.age, IS_STEP: logs.is_step}
        names = "obs", "age", "action", "reward", "terminated", IS_STEP
        self.tape.columns = {name: columns[name] for name in names}
        is_last = np.r_[~logs.is_step[1:], False]
        self.tape.columns["truncated"] = is_last & ~logs.terminated
        if state is not None:
            self.tape.columns["state"] = np.zeros((rows, *state.shape), state.dtype)
        self._steps, self._is_prioritized = logs.steps_of(episodes), is_prioritized
        if is_prioritized:
            self._tree.set_many(self._steps, np.ones(len(self._steps)))

    def state_dict(self) -> dict[str, Any]:
        """Return the priorities, which are all that changes."""
        return {"priorities": self._saved_priorities(len(self._tree.leaves))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        is_drawn = self._tree.leaves > 0  # data.holdout may have changed
        for slots, priorities in blocks_of(state["priorities"]):
            is_kept = is_drawn[slots] & (priorities > 0)
            self._tree.set_many(slots[is_kept], priorities[is_kept])

    def choose(self, shares: Any) -> Any:
        if self._is_prioritized:
            return super().choose(shares)
        xp = self.xp
        return xp.asarray(self._steps)[xp.asarray(shares * len(self._steps), dtype=xp.int64)]

    def _until_newest(self, slots: np.ndarray) -> np.ndarray:
        return self.tape.capacity - slots

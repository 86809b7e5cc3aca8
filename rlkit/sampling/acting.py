"""The acting step, which the sampler and `Policy` share."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType

import numpy as np

from rlkit.data.tape import Column, Tape
from rlkit.data.views import View, acting_inputs, longest_history
from rlkit.sampling import checks
from rlkit.sampling.actors import Actor, Columns


class ActingLanes:
    """Lanes that one actor plays, and the tape that is their memory.

    The row at each lane's cursor holds the observation that the lane acts on next.
    """

    def __init__(
        self,
        actor: Actor,
        count: int,
        more_views: Iterable[View] = (),
        more_columns: Mapping[str, Column] = MappingProxyType({}),
    ) -> None:
        self.actor, self.lanes = actor, np.arange(count)
        actor.lanes = max(actor.lanes, count)
        self.history = longest_history([*more_views, *actor.views.values()])
        self.tape = Tape({**actor.tape_columns, **more_columns}, count, self.history + 1)
        self._codec = actor.model.filter.codec
        self._shown = self.lanes
        """The slots of the rows at the cursors, as of the latest `show`."""

    def show(self, obs: np.ndarray, age: np.ndarray) -> None:
        """What every lane sees now, and how far into its episode that is."""
        self._shown = self.tape.slots(self.lanes, self.tape.cursor)
        self.tape.write(self._shown, {"obs": obs, "age": age})

    def act(self, lanes: np.ndarray, explore: bool) -> np.ndarray:
        """These lanes' actions. Their rows also get the model's other outputs."""
        slots, inputs = self.inputs(lanes)
        checks.check_masks(lanes, inputs["obs"], self._codec)
        row = self._decide(lanes, inputs, explore)
        self.tape.write(slots, row)
        return row["action"]

    def inputs(self, lanes: np.ndarray) -> tuple[np.ndarray, Columns]:
        """Where these lanes' next rows are, and what the model is given for them."""
        tape, rows, slots = self.tape, self.tape.cursor[lanes], self._shown[lanes]
        obs, age = tape.columns["obs"].take(slots, axis=0), tape.columns["age"][slots]
        return slots, acting_inputs(tape, self.actor.views, lanes, rows, obs, age)

    def _decide(self, lanes: np.ndarray, inputs: Columns, explore: bool) -> Columns:
        return self.actor.act(inputs, explore)

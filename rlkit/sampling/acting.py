"""The acting step, which the sampler and `Policy` share."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType

import numpy as np

from rlkit.data.tape import Column, Places, Tape
from rlkit.data.views import View, acting_inputs, longest_history
from rlkit.sampling import checks
from rlkit.sampling.actors import NOISE, Actor, Columns
from rlkit.sampling.noise import NoiseTable

Steps = np.ndarray | int | None
"""Which step of the batch each lane is taking, or all of them. None draws noise as it is needed."""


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
        self._shown = self.tape.slots_at_cursors()
        """The slots of the rows at the cursors, as of the latest `show`."""
        self.noise_steps = 1
        """How long each lane keeps the random draw behind its actions."""
        self._noise: np.ndarray | None = None
        self.noise_table = NoiseTable(count)

    def show(self, obs: np.ndarray, age: np.ndarray, lanes: np.ndarray | None = None) -> None:
        """Write the observations and step counts of these lanes, or else of all lanes."""
        slots = self._shown = self.tape.slots_at_cursors()
        slots = slots if lanes is None else self._shown_for(lanes)
        obs = self.tape.fitted("obs", obs)
        self.tape.columns["obs"][slots], self.tape.columns["age"][slots] = obs, age

    def act(self, lanes: np.ndarray, explore: bool, steps: Steps = None) -> np.ndarray:
        """Return these lanes' actions, which are good until the next call, and fill their rows."""
        slots, inputs = self.inputs(lanes)
        if self._codec.mask_size or self.actor.model.chain:
            checks.check_masks(lanes, inputs["obs"], self._codec)
        if explore and self.actor.takes_noise:
            if steps is None:
                noise = self.actor.noise(len(lanes))
            else:
                noise = self.noise_table.take(self.actor, lanes, steps)
            is_held = self.noise_steps > 1
            inputs[NOISE] = self._lasting_noise(lanes, inputs["age"], noise) if is_held else noise
        row = self._decide(lanes, inputs, explore)
        self.tape.write(slots, row)
        return row["action"]

    def inputs(self, lanes: np.ndarray) -> tuple[Places, Columns]:
        """Return where these lanes' next rows are, and what the model is given for them."""
        tape, slots = self.tape, self._shown_for(lanes)
        obs, age = tape.columns["obs"][slots], tape.columns["age"][slots]
        if not self.actor.views:
            return slots, {"obs": obs, "age": age}
        return slots, acting_inputs(tape, self.actor.views, lanes, tape.cursor[lanes], obs, age)

    def _shown_for(self, lanes: np.ndarray) -> Places:
        if len(lanes) == self.tape.lanes:
            return self._shown
        return self._shown.start + lanes if isinstance(self._shown, slice) else self._shown[lanes]

    def _lasting_noise(self, lanes: np.ndarray, age: np.ndarray, fresh: np.ndarray) -> np.ndarray:
        if self._noise is None:
            self._noise = np.full((len(self.lanes), fresh.shape[1]), np.nan, np.float32)
        is_due = (age % self.noise_steps == 0) | np.isnan(self._noise[lanes, 0])
        self._noise[lanes[is_due]] = fresh[is_due]
        return self._noise[lanes]

    def _decide(self, lanes: np.ndarray, inputs: Columns, explore: bool) -> Columns:
        return self.actor.act(inputs, explore)

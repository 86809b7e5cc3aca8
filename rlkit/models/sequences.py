"""Runs a network with memory over the sequences of a draw, which `data.sequences` lays out."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from rlkit.data.sequences import BURN_IN, POSITION, SEQUENCE, STORED_STATE

Inputs = Mapping[str, Any]


class Sequences(NamedTuple):
    """A draw's sequences, as tensors."""

    inputs: Inputs
    age: Tensor
    """[steps, sequences]. The inputs have a row for each, time-major."""
    burn_in: tuple[Inputs, Tensor] | None
    """The same for the steps before those."""
    position: Tensor
    """Where each of the draw's rows is among the inputs."""
    stored: Tensor | None
    """[sequences, steps, width]: the states that the actor left just before all of them."""

    @classmethod
    def of(cls, rows: Mapping[str, Tensor], make_inputs: Callable[[Any], Inputs]) -> Self:
        main, before = (
            {name.removeprefix(prefix): x for name, x in rows.items() if name.startswith(prefix)}
            for prefix in (SEQUENCE, BURN_IN)
        )
        age, position = main.pop("age"), rows[POSITION]
        for name in (name for name in main if name in rows):  # an algorithm may have changed them
            main[name] = main[name].to(rows[name].dtype).index_copy(0, position, rows[name])
        burn_in = (make_inputs(before), before["age"]) if before else None
        return cls(make_inputs(main), age, burn_in, position, rows[STORED_STATE])

    def afresh(self) -> Self:
        """Return the sequences without stored states, for a network that never acted."""
        skipped = len(self.burn_in[1]) if self.burn_in else 0
        steps = torch.arange(skipped + len(self.age), device=self.age.device, dtype=self.age.dtype)
        before, after = steps[:, None].split([skipped, len(self.age)])
        burn_in = self.burn_in and (self.burn_in[0], self.burn_in[1].minimum(before))
        return self._replace(age=self.age.minimum(after), burn_in=burn_in, stored=None)

    def first_state(
        self, network: Callable[..., Any], shift: int | range, shape: tuple[int, ...]
    ) -> Tensor:
        """Return the state after the burn-in. `network` maps a body's arguments to its states."""
        span = shift if isinstance(shift, range) else range(shift, shift + 1)
        shifts = torch.arange(span.start, span.stop, span.step, device=self.age.device)
        trail = self.stored
        if trail is None:
            trail = torch.zeros(self.age.shape[1], -min(span), *shape, device=self.age.device)

        def state(trail: Tensor, age: Tensor) -> Tensor:
            in_episode = (age[0, :, None] + shifts >= 0).view(-1, len(span), *[1] * len(shape))
            seen = trail[:, trail.shape[1] + shifts].where(in_episode, 0)
            return seen if isinstance(shift, range) else seen[:, 0]

        if self.burn_in is not None:
            inputs, age = self.burn_in
            with torch.no_grad():
                states = network(inputs, age, state(trail, age))
            trail = torch.cat([trail, states.unflatten(0, age.shape).transpose(0, 1)], 1)
        return state(trail, self.age)

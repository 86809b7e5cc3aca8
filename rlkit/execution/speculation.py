"""Replays of steps that test tensors, as `assert`, `if` and `torch.distributions` do.

A recording assumes that each test comes out as it did, and raises a flag where one does not. The
step is then taken back and left to Python, which takes the other branch, or raises its own error.
"""

from collections.abc import Callable

import torch

from rlkit.execution.recording import Recording
from rlkit.interrupts import is_from_a_signal


class Speculation:
    """A replay that stops before the first call in which a test comes out otherwise."""

    def __init__(self, replay: Callable[[int], None], recording: Recording) -> None:
        assert recording.surprise is not None
        self._replay, self._surprise = replay, recording.surprise
        self._state = [
            torch.asarray(x, dtype=torch.uint8, device=x.device) for x in recording.written
        ]
        self._saved = [part.clone() for part in self._state]
        self._generators = recording.generators

    def __call__(self, count: int) -> int:
        """Return how many calls were made."""
        if self._succeeds(count):
            return count
        done = 0
        while done < count - 1 and self._succeeds(1):
            done += 1
        return done

    def _succeeds(self, count: int) -> bool:
        torch._foreach_copy_(self._saved, self._state)
        random_states = [generator.get_state() for generator in self._generators]
        try:
            self._replay(count)
        except Exception as error:  # after a failed test, it may be what that test is there to stop
            if is_from_a_signal(error) or not self._surprise:
                raise
        if not self._surprise:
            return True
        torch._foreach_copy_(self._state, self._saved)
        for generator, state in zip(self._generators, random_states, strict=True):
            generator.set_state(state)
        return False

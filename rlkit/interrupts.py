"""Ctrl-C and SIGTERM, delivered where the run's state is whole."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self

_REQUEUE = getattr(signal, "SIGUSR2", -1)


class Interrupted(KeyboardInterrupt):
    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)  # as given, so that a parallel job can pickle it
        self.signal_number = signal_number


class Interrupts:
    """Inside the `with` block, both signals raise `Interrupted`.

    submitit ignores SIGTERM, and requeues its job on SIGUSR2. There that signal takes SIGTERM's
    place, and is passed on to submitit once the run has saved.
    """

    def __init__(self) -> None:
        self._deferring = False
        self._pending: int | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other thread gets signals
            by_submitit = "SUBMITIT_EXECUTOR" in os.environ and callable(signal.getsignal(_REQUEUE))
            for number in (signal.SIGINT, _REQUEUE if by_submitit else signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        if isinstance(error, Interrupted) and error.signal_number == _REQUEUE:
            self._previous[_REQUEUE](_REQUEUE, None)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Hold the first signal until the block ends. A second one does not wait."""
        self._deferring = True
        try:
            yield
        finally:
            self._deferring = False
            pending, self._pending = self._pending, None
        if pending is not None:
            raise Interrupted(pending)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if not self._deferring or self._pending is not None:
            raise Interrupted(number)
        self._pending = number

"""The clock of training time, which stands still while a step is first recorded or compiled.

A process does most of that only once, so it would make a sweep's first jobs look slow.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from time import perf_counter


class _Clock:
    def __init__(self) -> None:
        self._lock, self._stops, self._stopped_at, self._lost = Lock(), 0, 0.0, 0.0

    def __call__(self) -> float:
        return (self._stopped_at if self._stops else perf_counter()) - self._lost

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """Blocks may be inside each other, or in several threads."""
        with self._lock:
            self._stopped_at = self._stopped_at if self._stops else perf_counter()
            self._stops += 1
        try:
            yield
        finally:
            with self._lock:
                lost = perf_counter() - self._stopped_at if self._stops == 1 else 0
                self._stops, self._lost = self._stops - 1, self._lost + lost


clock = _Clock()

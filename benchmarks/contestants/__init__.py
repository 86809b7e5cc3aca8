"""Each module has `run(work, threads, seconds, device)`, and imports only its own library.

It trains for one iteration, calls `warmed_up`, trains whole iterations for at least `seconds` more,
and returns the env steps per second of that second part.
"""

import time
from collections.abc import Callable

WARM = "warmed up"


def warmed_up() -> None:
    print(WARM, flush=True)


def rate(iterate: Callable[[], int], seconds: float) -> float:
    """`iterate` returns the steps that it took."""
    iterate()
    warmed_up()
    steps, started = 0, time.perf_counter()
    while steps == 0 or time.perf_counter() - started < seconds:
        steps += iterate()
    return steps / (time.perf_counter() - started)

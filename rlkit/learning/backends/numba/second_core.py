"""A kernel's two sides on two threads, while that pays. On a busy machine it does not."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from rlkit.kernels.barrier import BOTH, GONE, LINE
from rlkit.kernels.jit import clock

Result = TypeVar("Result")

_ALLOWANCE = 0.05
_MOST_CREDIT_S, _MOST_DEBT_S = 0.1, 0.5


class SecondCore:
    """It is used while it is in credit.

    A call on two threads earns the time that it saved, or pays what it lost. One on a single
    thread earns a small share of its own time, which is all that fruitless tries can then cost.
    """

    def __init__(self, is_allowed: bool = True) -> None:
        self._is_allowed, self._helper = is_allowed, ThreadPoolExecutor(1)
        self._credit_s, self._alone_s_per_row = 0.0, 0.0

    @property
    def is_worth_trying(self) -> bool:
        return self._is_allowed and self._credit_s > 0

    def run(self, work: Callable[[np.ndarray, int], Result], rows: int) -> list[Result]:
        """`work(counts, side)` for sides 0 and 1, or once for `BOTH`. `counts` is the barrier's."""
        counts, started = np.zeros(2 * LINE, np.int64), clock()
        if self.is_worth_trying:
            try:
                second = self._helper.submit(work, counts, 1)
                first = work(counts, 0)
            except BaseException:
                counts[0] = GONE
                raise
            results = [first, second.result()]
        else:
            results = [work(counts, BOTH)]
        self.note(clock() - started, rows)
        return results

    def note(self, seconds: float, rows: float) -> None:
        if self.is_worth_trying:
            credit = self._credit_s + self._alone_s_per_row * rows - seconds
            self._credit_s = min(max(credit, -_MOST_DEBT_S), _MOST_CREDIT_S)
        else:
            self._alone_s_per_row = seconds / rows
            self._credit_s += _ALLOWANCE * seconds

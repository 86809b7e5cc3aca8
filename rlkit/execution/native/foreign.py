"""Somebody else's C function, called for some rows as a part of a routine."""

import ctypes
import math
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from time import perf_counter_ns

import numpy as np

from rlkit.execution.native import jit
from rlkit.execution.native.runtime import Call

# Its arguments are the function, the first row and the last, the mask, the results, a flag for any
# result that is not 0, and then the function's own arrays.
_FOR_EACH_ROW = """
define i64 @KERNEL(ptr %arguments, ptr %scratch) nounwind {
entry:
  LOADS
  br label %test
test:
  %row = phi i64 [%a1, %entry], [%next, %advance]
  %is_inside = icmp slt i64 %row, %a2
  br i1 %is_inside, label %look, label %end
look:
  %mask = getelementptr i8, ptr %a3, i64 %row
  %byte = load i8, ptr %mask
  %is_wanted = icmp ne i8 %byte, 0
  br i1 %is_wanted, label %call, label %advance
call:
  %result = call i32 %a0(i64 %row ARRAYS)
  %is_done = icmp eq i32 %result, 0
  br i1 %is_done, label %advance, label %raise
raise:
  %place = getelementptr i32, ptr %a4, i64 %row
  store i32 %result, ptr %place
  store atomic i8 1, ptr %a5 monotonic, align 1
  br label AFTER_A_RESULT
advance:
  %next = add i64 %row, 1
  br label %test
end:
  ret i64 0
}
"""
_OWN_ARGUMENTS = 6


@cache
def _kernel(arrays: int, is_ordered: bool) -> int:
    places = range(_OWN_ARGUMENTS + arrays)
    loads = (
        f"%p{i} = getelementptr i64, ptr %arguments, i64 {i}\n"
        f"%a{i} = load {'i64' if i in (1, 2) else 'ptr'}, ptr %p{i}\n"
        for i in places
    )
    passed = "".join(f", ptr %a{i}" for i in places[_OWN_ARGUMENTS:])
    text = _FOR_EACH_ROW.replace("LOADS", "".join(loads)).replace(" ARRAYS", passed)
    return jit.addresses([text.replace("AFTER_A_RESULT", "%end" if is_ordered else "%advance")])[0]


class Foreign:
    """Calls `int32_t function(int64_t row, arrays...)` for the rows of a mask."""

    def __init__(
        self, function: int, arrays: Sequence[np.ndarray], mask: np.ndarray, threads: int | None
    ) -> None:
        """With no `threads` the rows go in order, and a result that is not 0 ends the call."""
        self.results = np.zeros(len(mask), np.int32)
        """Those that were not 0. Whoever deals with them clears these, and the flag."""
        self.has_results = np.zeros(1, bool)
        self._arrays = mask, self.results, self.has_results, *arrays
        kernel, threads = _kernel(len(arrays), not threads), min(threads or 1, len(mask))
        spans = pairwise(len(mask) * thread // threads for thread in range(threads + 1))
        addresses = [array.ctypes.data for array in self._arrays]
        self._arguments = np.array([[function, *span, *addresses] for span in spans], np.int64)
        self.calls = [
            Call(kernel, own.ctypes.data, thread) for thread, own in enumerate(self._arguments)
        ]
        self._call = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(self.calls[0].kernel)
        self.nanoseconds = math.inf
        """The least that it has taken on one thread."""

    def __call__(self) -> None:
        started = perf_counter_ns()
        for call in self.calls:
            self._call(call.arguments, 0)
        self.nanoseconds = min(self.nanoseconds, perf_counter_ns() - started)

    def go_on_after(self, row: int) -> None:
        """Call it for the rows that follow the one at which an ordered call has ended."""
        arguments = self._arguments[0].copy()
        arguments[1] = row + 1
        self._call(arguments.ctypes.data, 0)

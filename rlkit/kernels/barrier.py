"""A barrier for two threads that are both inside kernels."""

import ctypes
import sys
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rlkit.kernels.jit import kernel

LINE = 8
"""64-bit numbers to a cache line. Each thread writes to lines of its own."""
BOTH = 2
"""In place of side 0 or 1, for a thread that does the work of both."""
GONE = 2**62
"""A thread's count once it will come to no more barriers."""

_SPINS = 300_000  # about 0.1 ms, before the core is offered to others
_YIELD = "rlkit_yield"
if sys.platform == "win32":
    _give_way = ctypes.windll.kernel32.SwitchToThread
else:
    _give_way = ctypes.CDLL(None).sched_yield
binding.add_symbol(_YIELD, ctypes.cast(_give_way, ctypes.c_void_p).value)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(
        context.make_array(signature.args[0])(context, builder, values[0]).data, [values[1]]
    )


def _publish(_context: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store_atomic(values[2], _address(context, builder, signature, values), "release", 8)
        return context.get_dummy_value()

    return types.void(array, types.int64, types.int64), generate


def _read(_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_address(context, builder, signature, values), "acquire", 8)

    return types.int64(array, types.int64), generate


def _yield(_context: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, _values: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, _YIELD), [])

    return types.int32(), generate


publish, read, give_way = map(intrinsic, (_publish, _read, _yield))


@kernel
def wait_at_barrier(counts: np.ndarray, side: int, number: int) -> bool:
    """Wait until the other side has come to this barrier too. False if it never will.

    Whatever it wrote before it came can then be read.
    """
    if side == BOTH:
        return True
    publish(counts, side * LINE, number)
    spins = 0
    while read(counts, (1 - side) * LINE) < number:
        spins += 1
        if spins > _SPINS:
            give_way()
    return read(counts, (1 - side) * LINE) != GONE

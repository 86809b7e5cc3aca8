"""Transposing a matrix. Element by element, that would take a tenth of an update."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from rlkit.kernels.jit import kernel

_BLOCK = 8


def _transpose_block(_context: Any, source: Any, rows: Any, columns: Any, target: Any) -> Any:
    """As `transpose`, for the top left corner only, and in vector registers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def line(array: int, stride: Any, number: int) -> Any:
            data = context.make_array(signature.args[array])(context, builder, values[array]).data
            start = builder.gep(data, [builder.mul(stride, stride.type(number))])
            return builder.bitcast(start, ir.VectorType(ir.FloatType(), _BLOCK).as_pointer())

        def zipped(a: Any, b: Any, first: int) -> Any:
            picks = [first + i // 2 + i % 2 * _BLOCK for i in range(_BLOCK)]
            return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), _BLOCK)(picks))

        half = _BLOCK // 2
        lines = [builder.load(line(0, values[2], i), align=4) for i in range(_BLOCK)]
        for _ in range(3):  # three perfect shuffles of 64 cards swap their rows and columns
            pairs = zip(lines[:half], lines[half:], strict=True)
            lines = [zipped(a, b, first) for a, b in pairs for first in (0, half)]
        for i, vector in enumerate(lines):
            builder.store(vector, line(3, values[1], i), align=4)
        return context.get_dummy_value()

    return types.void(source, types.int64, types.int64, target), generate


transpose_block = intrinsic(_transpose_block)


@kernel
def transpose(source: np.ndarray, rows: int, columns: int, target: np.ndarray) -> None:
    """From [rows, columns] to [columns, rows], each at the start of a flat float32 array."""
    block_rows, block_columns = rows - rows % _BLOCK, columns - columns % _BLOCK
    for c in range(0, block_columns, _BLOCK):
        for r in range(0, block_rows, _BLOCK):
            transpose_block(source[r * columns + c :], rows, columns, target[c * rows + r :])
    for c in range(columns):
        for r in range(block_rows if c < block_columns else 0, rows):
            target[np.uint64(c * rows + r)] = source[np.uint64(r * columns + c)]

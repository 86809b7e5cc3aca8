"""SciPy's BLAS, callable from kernels.

`np.dot` cannot add to its output, and a ctypes pointer cannot be cached on disk. A named symbol
can do both.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

NEITHER, FIRST, SECOND = range(3)

_SGEMM = "rlkit_sgemm"
binding.add_symbol(_SGEMM, get_cython_function_address("scipy.linalg.cython_blas", "sgemm"))


def _matmul(
    _context: Any, c: Any, beta: Any, a: Any, b: Any, m: Any, k: Any, n: Any, transposed: Any
) -> Any:
    """`C[m, n] = beta * C + A[m, k] @ B[k, n]`, each row by row at the start of a flat array.

    `transposed` says whether `a` or `b` holds the transpose of its matrix.
    """
    signature = types.void(c, types.float32, a, b, *[types.int32] * 4)

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        def data(position: int) -> Any:
            array = context.make_array(signature.args[position])
            return array(context, builder, values[position]).data

        def pointer_to(value: Any) -> Any:
            return cgutils.alloca_once_value(builder, value)

        _, beta, _, _, m, k, n, transposed = values
        flip_a, flip_b = (builder.icmp_signed("==", transposed, m.type(x)) for x in (FIRST, SECOND))
        as_stored, flipped = ir.IntType(8)(ord("N")), ir.IntType(8)(ord("T"))
        # Fortran reads these buffers as their transposes, so ask it for C' = B' A'.
        arguments = [
            *(pointer_to(builder.select(flip, flipped, as_stored)) for flip in (flip_b, flip_a)),
            *map(pointer_to, (n, m, k, ir.FloatType()(1))),
            *(data(3), pointer_to(builder.select(flip_b, k, n))),
            *(data(2), pointer_to(builder.select(flip_a, m, k))),
            *(pointer_to(beta), data(0), pointer_to(n)),
        ]
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, _SGEMM), arguments)
        return context.get_dummy_value()

    return signature, generate


matmul = intrinsic(_matmul)

"""Code generation for a product with a one-hot input, in which each 1 costs one row's work.

Whether the input is sparse is decided on every call, from its first rows. The terms that are not 0
are added in the same order either way, so the choice changes no finite result.
"""

import torch

from rlkit.execution.native.ir import Carried, Index, Kernel, Value, constant
from rlkit.execution.native.tasks import Product
from rlkit.execution.refs import Ref

SPARSE_WIDTH = 48
"""Skipping zeros pays where no more than one element in so many is something else."""
_ROWS_LOOKED_AT, _BITS = 8, 64


def take_shortcut_if_sparse(kernel: Kernel, product: Product, lanes: int) -> None:
    writer = _SparseWriter(kernel, product, lanes)
    kernel.return_if(writer.is_sparse(), writer.multiply)


class _SparseWriter:
    def __init__(self, kernel: Kernel, product: Product, lanes: int) -> None:
        self._kernel, self._product, self._lanes = kernel, product, lanes
        self._operand = 1 if product.sparse == "left" else 2
        self._sparse, self._dtype = product.refs[self._operand], product.output.dtype

    def is_sparse(self) -> Value:
        kernel, (_, rows, width) = self._kernel, self._sparse.shape

        def count_row(row: Index, counts: Carried) -> Carried:
            def count(start: Index, length: int, total: Carried) -> Carried:
                more = kernel.call("ctpop", self._nonzero_bits(row, start, length))
                return [kernel.value(f"add {total[0]}, {more.name}", torch.int64)]

            return kernel.in_chunks(width, _BITS, count, counts)

        rows = min(rows, _ROWS_LOOKED_AT)
        (total,) = kernel.repeat(rows, 1, count_row, [constant(0, torch.int64)])
        return kernel.value(f"icmp ule {total}, {rows * width // SPARSE_WIDTH}", torch.bool)

    def multiply(self) -> None:
        kernel, (_, rows, width) = self._kernel, self._sparse.shape
        kernel.repeat(self._product.output.shape[1], 1, self._start_row, [])

        def scan_row(row: Index, _: Carried) -> Carried:
            def scan(start: Index, length: int, _: Carried) -> Carried:
                bits = self._nonzero_bits(row, start, length)
                kernel.for_each_bit(
                    bits, lambda i: self._add(row, kernel.emit(f"add i64 {start}, {i}"))
                )
                return []

            return kernel.in_chunks(width, _BITS, scan, [])

        kernel.repeat(rows, 1, scan_row, [])

    def _at(self, operand: int, row: Index, column: Index) -> str:
        kernel, (_, down, across) = self._kernel, self._product.refs[operand].strides
        return kernel.advance(kernel.advance(kernel.pointers[operand], row, down), column, across)

    def _load(self, place: str, ref: Ref, axis: int, lanes: int) -> Value:
        return self._kernel.splat(
            self._kernel.load(place, ref.dtype, ref.strides[axis], lanes), lanes
        )

    def _nonzero_bits(self, row: Index, start: Index, length: int) -> Value:
        kernel = self._kernel
        values = self._load(self._at(self._operand, row, start), self._sparse, 2, length)
        zero = constant(0, self._dtype, length)
        flags = kernel.value(f"fcmp une {values}, {zero.name}", torch.bool, length)
        bits = kernel.emit(f"bitcast {flags} to i{length}")
        bits = bits if length == _BITS else kernel.emit(f"zext i{length} {bits} to i64")
        return Value(bits, torch.int64)

    def _start_row(self, row: Index, _: Carried) -> Carried:
        output, addend = self._product.output, self._product.addend

        def start(column: Index, lanes: int, _: Carried) -> Carried:
            value = constant(0, self._dtype, lanes)
            if addend is not None:
                value = self._load(self._at(3, row, column), addend, 2, lanes)
            self._kernel.store(self._at(0, row, column), value, output.strides[2])
            return []

        return self._kernel.in_chunks(output.shape[2], self._lanes, start, [])

    def _add(self, row: Index, column: Index) -> None:
        """Add an element's multiple of a row of `right`, or of a column of `left`."""
        kernel, output, is_left = self._kernel, self._product.output, self._operand == 1
        factor = kernel.load(self._at(self._operand, row, column), self._dtype)
        other, axis = (self._product.right, 2) if is_left else (self._product.left, 1)

        def add(start: Index, lanes: int, _: Carried) -> Carried:
            source = self._at(2, column, start) if is_left else self._at(1, start, row)
            target = self._at(0, row, start) if is_left else self._at(0, start, column)
            terms = self._load(source, other, axis, lanes), self._load(target, output, axis, lanes)
            total = kernel.call("fmuladd", kernel.splat(factor, lanes), *terms)
            kernel.store(target, total, output.strides[axis])
            return []

        kernel.in_chunks(output.shape[axis], self._lanes, add, [])

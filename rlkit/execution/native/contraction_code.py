"""Code generation for contractions. As in a product, a tile of the output stays in registers."""

import math

from rlkit.execution.native.ir import Carried, Index, Kernel, Value, constant
from rlkit.execution.native.tasks import Contraction

_MOST_UNROLLED = 4


def contraction_kernel(task: Contraction, width: int, registers: int) -> str:
    """`width` is how many float32 numbers each of the vector `registers` holds."""
    return _ContractionWriter(task, 4 * width // task.output.dtype.itemsize, registers).text()


class _ContractionWriter(Kernel):
    def __init__(self, task: Contraction, lanes: int, registers: int) -> None:
        super().__init__(len(task.refs))
        self._task, self._lanes, self._shape = task, lanes, task.output.shape
        rows, columns = self._shape[task.rows], self._shape[task.columns]
        panel = min(columns, lanes * registers // 8)
        most = min(12, 3 * registers // 4 // math.ceil(panel / lanes))
        self._steps = {task.rows: math.ceil(rows / math.ceil(rows / most)), task.columns: panel}
        self._nest(0, self.pointers, {})

    def _moved(self, pointers: list[str], axis: int, index: Index) -> list[str]:
        pairs = zip(pointers, self._task.refs, strict=True)
        return [self.advance(pointer, index, ref.strides[axis]) for pointer, ref in pairs]

    def _nest(self, axis: int, pointers: list[str], lengths: dict[int, int]) -> Carried:
        if axis == len(self._shape) - self._task.depth:
            self._tile(axis, pointers, lengths[self._task.rows], lengths[self._task.columns])
            return []

        def body(start: Index, length: int, _: Carried) -> Carried:
            return self._nest(
                axis + 1, self._moved(pointers, axis, start), lengths | {axis: length}
            )

        return self.in_chunks(self._shape[axis], self._steps.get(axis, 1), body, [])

    def _tile(self, axis: int, pointers: list[str], rows: int, columns: int) -> None:
        task, dtype = self._task, self._task.output.dtype
        vectors = [(j, min(self._lanes, columns - j)) for j in range(0, columns, self._lanes)]
        cells = [(row, column, lanes) for row in range(rows) for column, lanes in vectors]
        zeros = [constant(0, dtype, lanes) for *_, lanes in cells]
        totals = self._sum(axis, pointers, rows, vectors, zeros)
        for (row, column, lanes), total in zip(cells, totals, strict=True):
            places = self._moved(self._moved(pointers, task.rows, row), task.columns, column)
            result = total
            if task.addend is not None:
                addend = self.load(places[3], dtype, task.addend.strides[task.columns], lanes)
                result = self.value(f"fadd {total}, {self.splat(addend, lanes).name}", dtype, lanes)
            self.store(places[0], result, task.output.strides[task.columns])

    def _sum(
        self,
        axis: int,
        pointers: list[str],
        rows: int,
        vectors: list[tuple[int, int]],
        totals: Carried,
    ) -> Carried:
        if axis == len(self._shape):
            return self._multiply(pointers, rows, vectors, totals)

        def body(index: Index, carried: Carried) -> Carried:
            return self._sum(axis + 1, self._moved(pointers, axis, index), rows, vectors, carried)

        if axis < len(self._shape) - 1 or self._shape[axis] > _MOST_UNROLLED:
            return self.repeat(self._shape[axis], 1, body, totals)
        for index in range(self._shape[axis]):
            totals = body(index, totals)
        return totals

    def _multiply(
        self, pointers: list[str], rows: int, vectors: list[tuple[int, int]], totals: Carried
    ) -> Carried:
        task, dtype, results = self._task, self._task.output.dtype, list[Value]()
        down, across = task.left.strides[task.rows], task.right.strides[task.columns]
        rights = [
            self.load(self.advance(pointers[2], j, across), dtype, across, n) for j, n in vectors
        ]
        for row in range(rows):
            factor = self.load(self.advance(pointers[1], row, down), dtype)
            for x in rights:
                total = totals[len(results)]
                results.append(self.call("fmuladd", self.splat(factor, x.lanes), x, total))
        return results

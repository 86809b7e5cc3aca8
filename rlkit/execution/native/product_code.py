"""Code generation for matrix products.

A tile of the output stays in registers while the depth is run through. Every element is summed in
the order of the depth, so neither the tiling nor a split between threads changes a result.
"""

import math

from rlkit.execution.native.ir import Carried, Index, Kernel, Value, constant
from rlkit.execution.native.sparse_code import take_shortcut_if_sparse
from rlkit.execution.native.tasks import Product

SCRATCH_BYTES = 32 * 1024
"""The size of a panel of the right matrix, which has to stay in the first-level cache."""
_BLOCK_ROWS = 480  # of the left matrix, which stay in the second-level cache


def product_kernel(product: Product, width: int, registers: int) -> str:
    """`width` is how many float32 numbers each of the vector `registers` holds."""
    return _ProductWriter(product, 4 * width // product.output.dtype.itemsize, registers).text()


def _cycles(product: Product, lanes: int) -> float:
    """Estimate the time with vectors along the rows of the output."""
    output, _, right, addend, _ = product
    (_, depth, columns), rows, size = right.shape, output.shape[1], output.dtype.itemsize
    cycles = rows * depth * math.ceil(columns / lanes) / 2
    if columns > 1 and right.strides[2] != size:
        cycles += depth * columns / (4 if right.strides[1] == size else 1)
    strided = [x for x in (output, addend) if x and columns > 1 and x.strides[2] not in (0, size)]
    return cycles + rows * columns * len(strided)


class _ProductWriter(Kernel):
    def __init__(self, product: Product, lanes: int, registers: int) -> None:
        super().__init__(len(product.refs))
        if product.sparse:
            take_shortcut_if_sparse(self, product, lanes)
        output, left, right, *addend = (ref.transposed() for ref in product.refs)
        flipped = Product(output, right, left, addend[0] if addend else None)
        if _cycles(flipped, lanes) < _cycles(product, lanes):
            product, self.pointers[1:3] = flipped, self.pointers[2:0:-1]
        self._product, self._lanes, self._dtype = product, lanes, product.output.dtype
        self._accumulators = 3 * registers // 4
        batch, rows, columns = product.output.shape
        panel_columns = lanes * registers // 8

        def panel(
            pointers: list[str], row: Index, height: int, column: Index, width: int
        ) -> Carried:
            starts = [(row, column), (row, 0), (0, column), (row, column)]
            self._panel(self._moved(pointers, starts), height, width)
            return []

        def matrix(index: Index, _: Carried) -> Carried:
            pairs = zip(self.pointers, product.refs, strict=True)
            pointers = [self.advance(pointer, index, ref.strides[0]) for pointer, ref in pairs]

            def block(row: Index, height: int, _: Carried) -> Carried:
                return self.in_chunks(
                    columns, panel_columns, lambda j, n, _: panel(pointers, row, height, j, n), []
                )

            return self.in_chunks(rows, rows if rows < 2 * _BLOCK_ROWS else _BLOCK_ROWS, block, [])

        self.repeat(batch, 1, matrix, [])

    def _moved(self, pointers: list[str], starts: list[tuple[Index, Index]]) -> list[str]:
        """Move the output, left, right and addend to a row and a column each."""
        return [
            self.advance(self.advance(pointer, row, ref.strides[1]), column, ref.strides[2])
            for pointer, ref, (row, column) in zip(
                pointers, self._product.refs, starts, strict=False
            )
        ]

    def _panel(self, pointers: list[str], rows: int, columns: int) -> None:
        """Emit one panel of a matrix product.

        The first part of the depth starts from the addend, and later ones from the output.
        """
        depth, row_bytes = self._product.left.shape[2], self._row_bytes(columns)
        step = SCRATCH_BYTES // max(row_bytes, 128)
        first = (depth - 1) % step + 1
        self._part(pointers, rows, columns, first, is_first=True)
        rest = self._moved(pointers, [(0, 0), (0, first), (first, 0)])

        def later(start: Index, _: Carried) -> Carried:
            moved = self._moved(rest, [(0, 0), (0, start), (start, 0)])
            self._part(moved, rows, columns, step, is_first=False)
            return []

        self.repeat((depth - first) // step, step, later, [])

    def _part(
        self, pointers: list[str], rows: int, columns: int, depth: int, is_first: bool
    ) -> None:
        (_, stride, across), size = self._product.right.strides, self._dtype.itemsize
        # Rows that are far apart would compete for a few of the cache's sets.
        is_scattered = rows >= 24 and stride * depth > SCRATCH_BYTES
        if columns > 1 and (across != size or is_scattered):
            self._pack(pointers[2], columns, depth)
            pointers, stride = [*pointers[:2], "%scratch", *pointers[3:]], self._row_bytes(columns)
        most = min(12, self._accumulators // math.ceil(columns / self._lanes))

        def tile(row: Index, height: int, _: Carried) -> Carried:
            moved = self._moved(pointers, [(row, 0), (row, 0), (0, 0), (row, 0)])
            self._tile(moved, height, columns, depth, stride, is_first)
            return []

        self.in_chunks(rows, math.ceil(rows / math.ceil(rows / most)), tile, [])

    def _tile(
        self, pointers: list[str], rows: int, columns: int, depth: int, stride: int, is_first: bool
    ) -> None:
        output, left, _, addend, _ = self._product
        dtype, vectors = self._dtype, self._vectors(columns)
        cells = [(row, column, lanes) for row in range(rows) for column, lanes in vectors]

        def initial(row: int, column: int, lanes: int) -> Value:
            ref, index = (addend, 3) if is_first else (output, 0)
            if ref is None:
                return constant(0, dtype, lanes)
            place = self.advance(pointers[index], 1, row * ref.strides[1] + column * ref.strides[2])
            return self.splat(self.load(place, dtype, ref.strides[2], lanes), lanes)

        def step(k: Index, totals: Carried) -> Carried:
            above, beside = (
                self.advance(pointers[2], k, stride),
                self.advance(pointers[1], k, left.strides[2]),
            )
            size, results = dtype.itemsize, list[Value]()
            rights = [self.load(self.advance(above, j, size), dtype, size, n) for j, n in vectors]
            for row in range(rows):
                factor = self.load(self.advance(beside, row, left.strides[1]), dtype)
                for x in rights:
                    total = totals[len(results)]
                    results.append(self.call("fmuladd", self.splat(factor, x.lanes), x, total))
            return results

        totals = self.repeat(depth, 1, step, [initial(*cell) for cell in cells])
        for (row, column, _), total in zip(cells, totals, strict=True):
            place = self.advance(
                pointers[0], 1, row * output.strides[1] + column * output.strides[2]
            )
            self.store(place, total, output.strides[2])

    def _pack(self, right: str, columns: int, depth: int) -> None:
        """Copy a panel of the right matrix to the scratch area, with its rows in order."""
        (_, stride, across), size = self._product.right.strides, self._dtype.itemsize
        row_bytes = self._row_bytes(columns)

        def copy(start: Index, count: int, _: Carried) -> Carried:
            source, target = (
                self.advance(right, start, stride),
                self.advance("%scratch", start, row_bytes),
            )
            for column, lanes in self._vectors(columns):
                corner = self.advance(source, column, across)
                if count == 4 and lanes % 4 == 0:
                    rows = self._transposed(corner, across, lanes)
                else:
                    places = [self.advance(corner, k, stride) for k in range(count)]
                    rows = [self.load(place, self._dtype, across, lanes) for place in places]
                for k, row in enumerate(rows):
                    place = self.advance(target, 1, k * row_bytes + column * size)
                    self.store(place, self.splat(row, lanes), size)
            return []

        self.in_chunks(depth, 4 if stride == size else 1, copy, [])

    def _transposed(self, corner: str, across: int, lanes: int) -> list[Value]:
        """Load four rows of a matrix whose columns are contiguous, as 4 by 4 blocks."""
        dtype, vectors = self._dtype, []
        for first in range(4):
            places = [self.advance(corner, j, across) for j in range(first, lanes, 4)]
            parts = [self.load(place, dtype, dtype.itemsize, 4) for place in places]
            while len(parts) > 1:
                pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
                parts = [self.shuffle(x, y, range(min(lanes, 2 * x.lanes))) for x, y in pairs]
            vectors.append(parts[0])
        halves = [
            [
                block + i + other
                for block in range(0, lanes, 4)
                for i in half
                for other in (0, lanes)
            ]
            for half in ((0, 1), (2, 3))
        ]
        for _ in range(2):
            vectors = [self.shuffle(vectors[i], vectors[i + 2], x) for i in (0, 1) for x in halves]
        return vectors

    def _vectors(self, columns: int) -> list[tuple[int, int]]:
        """Return the first column and the lanes of each vector in a row."""
        return [(j, min(self._lanes, columns - j)) for j in range(0, columns, self._lanes)]

    def _row_bytes(self, columns: int) -> int:
        return len(self._vectors(columns)) * self._lanes * self._dtype.itemsize

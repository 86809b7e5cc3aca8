"""Tasks: the loops, matrix products and calls of torch that a program is made of."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch

from rlkit.execution.native.loops import Access, Loop, even_parts
from rlkit.execution.recording import Operation, refs_in
from rlkit.execution.refs import Ref

_TORCH_ITSELF = Ref.dense(-2, [1], torch.uint8)
"""Stands for its generators and any other hidden state, and keeps its calls in order."""


class Product(NamedTuple):
    """The task `output = left @ right + addend`, on refs of shape [batch, rows, columns]."""

    output: Ref
    left: Ref
    right: Ref
    addend: Ref | None
    sparse: Literal["left", "right"] | None = None
    """An operand that may turn out to be one-hot. Its rows are contiguous."""

    def __str__(self) -> str:
        text = f"{self.output} = {self.left} @ {self.right}"
        return f"{text} + {self.addend}" if self.addend else text

    def anywhere(self) -> "Product":
        output, left, right, *addend = (ref.anywhere() for ref in self.refs)
        return Product(output, left, right, addend[0] if addend else None, self.sparse)

    @property
    def refs(self) -> tuple[Ref, ...]:
        return tuple(ref for ref in self[:4] if isinstance(ref, Ref))

    @property
    def nanoseconds(self) -> float:
        batch, rows, columns = self.output.shape
        return 50 + 0.02 * batch * max(rows, 8) * max(columns, 8) * self.left.shape[2]

    def accesses(self) -> list[Access]:
        return [Access(ref, is_write=index == 0) for index, ref in enumerate(self.refs)]

    def pieces(self, count: int) -> list["Product"]:
        """Split the output. Each element is still summed in the same order."""
        batch, rows, columns = self.output.shape
        axis = 0 if batch > 16 else 1 if 4 * rows > columns else 2
        return [
            Product(
                self.output.narrow(axis, *part),
                self.left if axis == 2 else self.left.narrow(axis, *part),
                self.right if axis == 1 else self.right.narrow(axis, *part),
                self.addend and self.addend.narrow(axis, *part),
                self.sparse,
            )
            for part in even_parts(self.output.shape[axis], count)
        ]


class Contraction(NamedTuple):
    """The task `output = sum(left * right) + addend`, on refs that are expanded to one shape.

    Its loops nest in the order of the axes. The sum is over the last `depth` of them. If the addend
    is the output, other axes may come back to an element, and add to it again.
    """

    output: Ref
    left: Ref
    right: Ref
    addend: Ref | None
    rows: int
    """An axis on which `right` does not change."""
    columns: int
    """One on which `left` does not, and `right` does."""
    depth: int

    def __str__(self) -> str:
        return f"{self.output} = contraction of #{self.left.buffer} and #{self.right.buffer}"

    def anywhere(self) -> "Contraction":
        return self._with_refs([ref.anywhere() for ref in self.refs])

    @property
    def refs(self) -> tuple[Ref, ...]:
        return tuple(ref for ref in self[:4] if isinstance(ref, Ref))

    @property
    def nanoseconds(self) -> float:
        return 50 + 0.02 * self.output.numel

    def accesses(self) -> list[Access]:
        distinct = (ref.with_axes([axis for axis in ref.axes if axis[1]]) for ref in self.refs)
        return [Access(ref, is_write=index == 0) for index, ref in enumerate(distinct)]

    def pieces(self, count: int) -> list["Contraction"]:
        """Split the outermost axis of the output, which keeps the order of every sum."""
        axes = [i for i, (size, stride) in enumerate(self.output.axes) if size > 1 and stride]
        if not axes:
            return [self]
        size = self.output.shape[axes[0]]
        step = -(-size // count)
        return [
            self._with_refs([x.narrow(axes[0], start, min(step, size - start)) for x in self.refs])
            for start in range(0, size, step)
        ]

    def _with_refs(self, refs: list[Ref]) -> "Contraction":
        addend = self.addend and refs[3]
        return self._replace(output=refs[0], left=refs[1], right=refs[2], addend=addend)


class TorchCall(NamedTuple):
    """An operation that torch runs, on the program's memory."""

    operator: str
    reason: str
    reads: tuple[Ref, ...]
    writes: tuple[Ref, ...]

    @classmethod
    def of(cls, operation: Operation, reason: str) -> "TorchCall":
        operator, args, kwargs, results, changed = operation
        reads, writes = refs_in([args, kwargs]), refs_in([results, changed])
        return cls(str(operator), reason, tuple(reads), tuple(writes))

    def __str__(self) -> str:
        return f"{', '.join(map(str, self.writes))} = {self.operator}, in torch: {self.reason}"

    @property
    def nanoseconds(self) -> float:
        return 10_000 + sum(access.ref.numel for access in self.accesses())

    def accesses(self) -> list[Access]:
        reads = [Access(ref, False) for ref in self.reads]
        return reads + [Access(ref, True) for ref in (*self.writes, _TORCH_ITSELF)]

    def pieces(self, count: int) -> list["TorchCall"]:
        return [self]


Native = Loop | Product | Contraction
Task = Native | TorchCall


def dependencies(tasks: Sequence[Task]) -> list[dict[int, bool]]:
    """Return the earlier tasks that each must follow, and whether it can do so within one loop."""
    reads: dict[int, list[tuple[int, Access]]] = defaultdict(list)
    writes: dict[int, list[tuple[int, Access]]] = defaultdict(list)
    needs: list[dict[int, bool]] = []
    for index, task in enumerate(tasks):
        own: dict[int, bool] = {}
        accesses = dict.fromkeys(task.accesses())
        for ref, is_write, is_in_step in accesses:
            earlier = writes[ref.buffer] + reads[ref.buffer] if is_write else writes[ref.buffer]
            for other, access in earlier:
                if access.ref == ref:
                    own[other] = own.get(other, True) and is_in_step and access.is_in_step
                elif ref.may_overlap(access.ref):
                    own[other] = False
        for access in accesses:
            (writes if access.is_write else reads)[access.ref.buffer].append((index, access))
        needs.append(own)
    return needs

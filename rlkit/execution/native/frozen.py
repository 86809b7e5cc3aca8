"""Frozen steps: functions of a few tensors, in which all others are constants."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from rlkit.execution.host import threads
from rlkit.execution.native import jit
from rlkit.execution.native.compiled import compile_tasks
from rlkit.execution.native.decompositions import torchs_decomposition
from rlkit.execution.native.expressions import NotLoweredError, expression
from rlkit.execution.native.loops import Instruction, Loop
from rlkit.execution.native.lowering import Lowered, Lowering
from rlkit.execution.native.program import Memory, Program, memory_of
from rlkit.execution.native.rules import RULES
from rlkit.execution.native.tasks import Product, Task, TorchCall
from rlkit.execution.recording import Operation, Recording
from rlkit.execution.refs import Ref

_RANDOM = torch.Tag.nondeterministic_seeded


class _WithoutTorch(Lowering):
    """Where there is no rule, it tries any decomposition that torch has.

    Few of those are tested, so whoever runs the result has to compare it with torch's.
    """

    has_torch = False
    _under_way: tuple[Any, ...] = ()
    """Some decompositions lead back to their own operator."""

    def _lower(self, operation: Operation) -> None:
        (operator, args, kwargs, results, changed), count = operation, len(self.tasks)
        try:
            super()._lower(operation)
        except NotLoweredError as error:
            is_pure = operator.namespace == "aten" and not changed and _RANDOM not in operator.tags
            function = is_pure and torchs_decomposition(operator.overloadpacket.__name__, operator)
            if not function or operator in (outer := self._under_way):
                raise
            del self.tasks[count:]
            self._under_way = *outer, operator
            try:
                self.inline(function, results, args, kwargs)
            except NotLoweredError:
                raise error from None
            finally:
                self._under_way = outer


class FrozenStep:
    """A recording, in which whatever does not depend on the inputs has been computed once.

    That covers a convolution's rearranged weights, a batch norm's scales and a table of positions.
    """

    def __init__(
        self, recording: Recording, inputs: Collection[Tensor], outputs: Collection[Tensor]
    ) -> None:
        """The step has to write the whole of each output."""
        with threads(1):
            self._lowering = _WithoutTorch(recording, RULES)
        self.lines, self._memory = recording.lines, memory_of(recording, self._lowering)
        self._inputs, tasks = self.buffers_of(inputs), self._lowering.result.tasks
        older = {b for b, x in self._memory.items() if any(x is y for y in recording.written)}
        # By the recording, a batch norm writes to its statistics in eval mode too.
        older &= set[int]().union(*map(_writes, tasks)) - self.buffers_of(outputs)
        origins = zip(self._lowering.result.origins, tasks, strict=True)
        self.side_effect = next((self.lines[i] for i, x in origins if _writes(x) & older), None)
        """The first line that changes an older tensor which is no output. It is not repeated."""
        varying = self._varying(self._inputs | self.buffers_of(outputs) | older)
        fixed = {i: task for i, task in enumerate(tasks) if _writes(task).isdisjoint(varying)}
        rest = {i: task for i, task in enumerate(tasks) if i not in fixed}
        sizes = self._lowering.result.sizes
        self.constants: Memory = {
            buffer: self._memory[buffer] if buffer in self._memory else _blank(sizes[buffer])
            for buffer in set[int]().union(*map(_reads, rest.values())) - varying
        }
        self._memory |= self.constants
        self._program(_needed(fixed, self.constants), self._memory)()
        self._turned: dict[Ref, Ref] = {}
        self._tasks = {index: self._specialized(task) for index, task in rest.items()}

    def buffers_of(self, tensors: Collection[Tensor]) -> set[int]:
        """Return the numbers of those that the step has used."""
        addresses = {tensor.data_ptr() for tensor in tensors}
        return {buffer for buffer, own in self._memory.items() if own.data_ptr() in addresses}

    def program_for(self, outputs: Sequence[Tensor]) -> Program:
        """Return the part of the step that these outputs need."""
        wanted = self.buffers_of(outputs)
        return self._program(
            _needed(self._tasks, wanted), {*wanted, *self._inputs, *self.constants}
        )

    def _program(self, tasks: dict[int, Task], lasting: Collection[int]) -> Program:
        whole = self._lowering.result
        origins = tuple(whole.origins[index] for index in tasks)
        part = Lowered(tuple(tasks.values()), origins, whole.sizes, frozenset(lasting))
        code = compile_tasks(part, 1, jit.host_vectors())
        return Program.of(code, self._lowering, self.lines, self._memory)

    def _varying(self, given: set[int]) -> set[int]:
        """Return the buffers that differ between calls, or between two of their uses in one."""
        whole, varying, count = self._lowering.result, set(given), -1
        while count != len(varying):
            count, used = len(varying), set[int]()
            for origin, task in zip(whole.origins, whole.tasks, strict=True):
                tags = self._lowering.operations[origin].operator.tags
                is_random = isinstance(task, TorchCall) and _RANDOM in tags
                reads, writes = _reads(task), _writes(task)
                if is_random or (reads | writes) & varying or writes & used:
                    varying |= writes
                    used |= reads
        return varying

    def _specialized(self, task: Task) -> Task:
        if isinstance(task, Product) and task.right.buffer in self.constants:
            return task._replace(right=self._row_by_row(task.right))
        return self._with_literals(task) if isinstance(task, Loop) else task

    def _row_by_row(self, matrix: Ref) -> Ref:
        """Return a constant in the layout that a product's vectors run along."""
        if matrix.shape[0] > 1 or matrix.strides[2] == matrix.dtype.itemsize:
            return matrix
        if matrix not in self._turned:
            buffer = len(self._lowering.sizes) + len(self._turned)
            copy = self._turned[matrix] = Ref.dense(buffer, matrix.shape, matrix.dtype)
            memory = _blank(copy.numel * copy.dtype.itemsize)
            copy.tensor_on(memory).copy_(matrix.tensor_on(self.constants[matrix.buffer]))
            self._memory[buffer] = self.constants[buffer] = memory
        return self._turned[matrix]

    def _with_literals(self, task: Loop) -> Loop:
        """Put a number in the place of each constant whose elements are all the same."""
        code = list(task.code)
        for line, (operator, dtype, _, detail) in enumerate(code):
            if operator == "load" and (ref := task.refs[detail]).buffer in self.constants:
                distinct = ref.with_axes([axis for axis in ref.axes if axis[1]])
                values = distinct.tensor_on(self.constants[ref.buffer]).flatten()
                if (values == values[0]).all() and values.signbit().unique().numel() == 1:
                    number = expression(values[0].item(), dtype).detail
                    code[line] = Instruction("constant", dtype, (), number)
        return task._replace(code=tuple(code))


def _reads(task: Task) -> set[int]:
    return {x.ref.buffer for x in task.accesses() if not x.is_write and x.ref.buffer >= 0}


def _writes(task: Task) -> set[int]:
    return {x.ref.buffer for x in task.accesses() if x.is_write and x.ref.buffer >= 0}


def _needed(tasks: dict[int, Task], wanted: Collection[int]) -> dict[int, Task]:
    """Return the tasks that lead to these buffers. Unlike fusion, it drops calls of torch too."""
    read, kept = set(wanted), {}
    for index, task in reversed(tasks.items()):
        if _writes(task) & read:
            read |= _reads(task)
            kept[index] = task
    return dict(reversed(kept.items()))


def _blank(size: int) -> torch.UntypedStorage:
    return torch.zeros(size, dtype=torch.uint8).untyped_storage()

"""A program: a recording, compiled, and bound to its memory."""

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlkit.execution.native import jit
from rlkit.execution.native.fusion import fuse
from rlkit.execution.native.loop_code import loop_kernel
from rlkit.execution.native.loops import Loop
from rlkit.execution.native.lowering import Lowering
from rlkit.execution.native.product_code import product_kernel
from rlkit.execution.native.rules import RULES
from rlkit.execution.native.runtime import Call, Governor, Tables
from rlkit.execution.native.schedule import plan_memory, schedule
from rlkit.execution.native.tasks import Product, Task, TorchCall
from rlkit.execution.recording import Operation, Recording, tensors_in
from rlkit.execution.refs import Ref

_SHORTEST_TO_SHARE_NS = 400_000  # waking a thread takes about a tenth of this
_kernels: dict[tuple[Task, jit.Vectors], int] = {}


class Program:
    """Calling it has the effect of the recorded step, on the tensors' present values."""

    def __init__(
        self,
        recording: Recording,
        threads: int = 1,
        vectors: jit.Vectors | None = None,
        lowers: bool = True,
    ) -> None:
        """Without `lowers`, torch repeats every operation, as a CUDA graph would."""
        self._lines, self._storages = recording.lines, dict(recording.storages)
        lowering, origins = Lowering(recording.sizes, RULES if lowers else None), list[int]()
        for origin, operation in enumerate(recording.operations):
            lowering.add(operation)
            origins += [origin] * (len(lowering.tasks) - len(origins))
        numbers = torch.tensor(lowering.numbers, dtype=torch.float64)
        self._storages[lowering.numbers_buffer] = numbers.untyped_storage()
        fused = fuse(lowering.tasks, self._storages)
        self._placed, self.nanoseconds = schedule(
            [(origins[i], x) for i, x in fused.items()], threads
        )
        self.tasks = [placed.task for placed in self._placed]
        self._offsets, size = plan_memory(self._placed, lowering.sizes, self._storages)
        self._arena = torch.empty(size, dtype=torch.uint8).untyped_storage()
        self._held: list[Any] = [self._arena, self._storages]
        """What the tables point to."""
        kernels = iter(_compiled(self.tasks, vectors or jit.host_vectors()))
        calls = [Call(*self._bind(x.task, next(kernels)), x.thread, x.done) for x in self._placed]
        self._serial = Tables([call._replace(thread=0, done=()) for call in calls], self._held)
        self._parallel = Tables(calls, self._held) if any(call.thread for call in calls) else None
        self._governor = Governor()

    def __call__(self, count: int = 1) -> None:
        if self._parallel is None or count * self.nanoseconds < _SHORTEST_TO_SHARE_NS:
            self._run(self._serial, count)
            return
        started = perf_counter()
        self._run(self._parallel if self._governor.is_parallel else self._serial, count)
        self._governor.note(perf_counter() - started, count)

    def _run(self, tables: Tables, count: int) -> None:
        if (failed := tables.run(count)) is not None:
            line = self._lines[self._placed[failed].origin]
            raise IndexError(f"An index is out of range, at {line}")

    def _bind(self, task: Task, kernel: int) -> tuple[int | Callable[[], None], int]:
        """Return the task's function, and the address of its arguments."""
        if isinstance(task, TorchCall):
            return self._torch_call(task.operation), 0
        self._held.append(arguments := np.array([self._address(ref) for ref in task.refs]))
        return kernel, arguments.ctypes.data

    def _address(self, ref: Ref) -> int:
        if ref.buffer in self._offsets:
            return self._arena.data_ptr() + self._offsets[ref.buffer] + ref.offset
        return ref.offset + (self._storages[ref.buffer].data_ptr() if ref.buffer >= 0 else 0)

    def _tensors(self, value: Any) -> Any:
        if not isinstance(value, Ref):
            return [self._tensors(part) for part in value] if isinstance(value, list) else value
        if value.buffer in self._offsets:
            return value.tensor_on(self._arena, self._offsets[value.buffer])
        return value.tensor_on(self._storages[value.buffer])

    def _torch_call(self, operation: Operation) -> Callable[[], None]:
        operator = operation.operator
        args = self._tensors(operation.args)
        kwargs = {name: self._tensors(value) for name, value in operation.kwargs.items()}
        outputs: list[Tensor | None] = self._tensors(
            [None if ref in operation.changed else ref for ref in operation.results]
        )

        def call() -> None:
            for output, result in zip(outputs, tensors_in(operator(*args, **kwargs)), strict=True):
                if output is not None and result is not None:
                    output.copy_(result)

        return call


def _compiled(tasks: Sequence[Task], vectors: jit.Vectors) -> list[int]:
    """Return the address of each task's kernel. Tasks that differ only in memory share one."""
    keys = [(_anywhere(task), vectors) for task in tasks]
    missing = {key: key[0] for key in keys if key[0] is not None and key not in _kernels}
    texts = [
        loop_kernel(task, vectors.width)
        if isinstance(task, Loop)
        else product_kernel(task, *vectors)
        for task in missing.values()
    ]
    _kernels.update(zip(missing, jit.addresses(texts), strict=True))
    return [_kernels.get(key, 0) for key in keys]


def _anywhere(task: Task) -> Any:
    if isinstance(task, TorchCall):
        return None
    refs = [ref._replace(buffer=0, offset=0) for ref in task.refs]
    if isinstance(task, Product):
        return Product(refs[0], refs[1], refs[2], task.addend and refs[3])
    return task._replace(refs=tuple(refs), reached=())

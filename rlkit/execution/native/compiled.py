"""Compiled code: a step's tasks, fused, scheduled and generated, apart from any addresses."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from rlkit.execution.native import jit
from rlkit.execution.native.contraction_code import contraction_kernel
from rlkit.execution.native.fusion import fuse
from rlkit.execution.native.loop_code import loop_kernel
from rlkit.execution.native.loops import Loop
from rlkit.execution.native.lowering import Lowered
from rlkit.execution.native.product_code import product_kernel
from rlkit.execution.native.schedule import Placed, plan_memory, schedule
from rlkit.execution.native.tasks import Contraction, Native, Task, TorchCall

_MOST_KEPT = 128
_kernels: dict[tuple[Native, jit.Vectors], int] = {}


class Compiled(NamedTuple):
    """It holds no tensor and no Python float, so any number of programs can be bound to it."""

    placed: tuple[Placed, ...]
    kernels: tuple[int, ...]
    """The function of each task, or 0 for a call of torch."""
    offsets: dict[int, int]
    """Where each temporary buffer starts in the arena."""
    arena_bytes: int
    nanoseconds: float

    def __str__(self) -> str:
        return "\n".join(f"thread {placed.thread}: {placed.task}" for placed in self.placed)


@lru_cache(_MOST_KEPT)
def compile_tasks(lowered: Lowered, threads: int, vectors: jit.Vectors) -> Compiled:
    fused = fuse(lowered.tasks, lowered.lasting)
    placed, nanoseconds = schedule([(lowered.origins[i], x) for i, x in fused.items()], threads)
    kernels = _generated([each.task for each in placed], vectors)
    offsets, size = plan_memory(placed, lowered.sizes, lowered.lasting)
    return Compiled(tuple(placed), kernels, offsets, size, nanoseconds)


def _generated(tasks: Sequence[Task], vectors: jit.Vectors) -> tuple[int, ...]:
    """Return the address of each task's kernel. Tasks that differ only in memory share one."""
    keys = [None if isinstance(x, TorchCall) else (x.anywhere(), vectors) for x in tasks]
    missing = {key: _text(*key) for key in dict.fromkeys(keys) if key and key not in _kernels}
    _kernels.update(zip(missing, jit.addresses(list(missing.values())), strict=True))
    return tuple(_kernels[key] if key else 0 for key in keys)


def _text(task: Native, vectors: jit.Vectors) -> str:
    if isinstance(task, Loop):
        return loop_kernel(task, vectors.width)
    if isinstance(task, Contraction):
        return contraction_kernel(task, *vectors)
    return product_kernel(task, *vectors)

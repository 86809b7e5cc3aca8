"""Scheduling: which thread runs each task, and where in memory each temporary lives."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from rlkit.execution.native.tasks import Task, TorchCall, dependencies

CACHE_LINE = 64
_WAIT_NS, _NS_PER_BYTE_MOVED = 150, 0.06
_SHORTEST_TO_SPLIT_NS = 4_000, 40_000, float("inf")


class Placed(NamedTuple):
    """A task, with the thread that runs it."""

    origin: int
    """The number of the operation that the task came from."""
    task: Task
    thread: int
    done: tuple[int, ...]
    """How many of each thread's tasks are known to be finished when this one starts."""


def schedule(tasks: Sequence[tuple[int, Task]], threads: int) -> tuple[list[Placed], float]:
    """Return the tasks in an order that one thread could follow too, and their nanoseconds."""
    alone = [Placed(origin, task, 0, (i,)) for i, (origin, task) in enumerate(tasks)]
    options = [(alone, sum(task.nanoseconds for _, task in tasks))]
    tried = set()
    for shortest in _SHORTEST_TO_SPLIT_NS if threads > 1 else ():
        pieces = [
            (origin, piece)
            for origin, task in tasks
            for piece in task.pieces(min(threads, 1 + int(task.nanoseconds // shortest)))
        ]
        if len(pieces) not in tried:
            tried.add(len(pieces))
            placed, nanoseconds = _list_schedule(pieces, threads)
            if nanoseconds < 0.85 * options[0][1]:  # a smaller gain is within the estimate's error
                options.append((placed, nanoseconds))
    return min(options, key=lambda option: option[1])


def _list_schedule(tasks: list[tuple[int, Task]], threads: int) -> tuple[list[Placed], float]:
    """Tasks on the longest path come first, and each goes to the thread that ends it soonest."""
    needs = dependencies([task for _, task in tasks])
    times = [task.nanoseconds for _, task in tasks]
    written = [
        sum(x.ref.numel * x.ref.dtype.itemsize for x in task.accesses() if x.is_write)
        for _, task in tasks
    ]
    ranks = list(times)
    for index in reversed(range(len(tasks))):
        for earlier in needs[index]:
            ranks[earlier] = max(ranks[earlier], times[earlier] + ranks[index])
    placed: dict[int, Placed] = {}
    ends: dict[int, float] = {}
    free, clocks = [0.0] * threads, [(0,) * threads] * threads

    def end_on(index: int, thread: int) -> float:
        foreign = [i for i in needs[index] if placed[i].thread != thread]
        start = max([free[thread], *(ends[i] + _WAIT_NS for i in foreign)])
        moved = min(sum(written[i] for i in foreign) * _NS_PER_BYTE_MOVED, times[index] * 3)
        return start + moved + times[index]

    for index in sorted(range(len(tasks)), key=lambda i: -ranks[i]):
        origin, task = tasks[index]
        choices = range(1 if isinstance(task, TorchCall) else threads)
        ends[index], thread = min((end_on(index, thread), thread) for thread in choices)
        known = [clocks[thread], *(_after(placed[i]) for i in needs[index])]
        placed[index] = Placed(origin, task, thread, tuple(map(max, zip(*known, strict=True))))
        free[thread], clocks[thread] = ends[index], _after(placed[index])
    return list(placed.values()), max(free)


def _after(placed: Placed) -> tuple[int, ...]:
    return tuple(count + (thread == placed.thread) for thread, count in enumerate(placed.done))


def plan_memory(
    tasks: Sequence[Placed], sizes: Sequence[int], lasting: Collection[int]
) -> tuple[dict[int, int], int]:
    """Return where each temporary buffer starts in one arena, and the arena's size.

    A buffer takes the place of one of its size that every thread is known to have finished with.
    """
    starts: dict[int, tuple[int, ...]] = {}
    ends: dict[int, tuple[int, ...]] = {}
    for placed in tasks:
        after = _after(placed)
        for buffer in {access.ref.buffer for access in placed.task.accesses()}:
            if buffer >= 0 and buffer not in lasting:
                starts[buffer] = tuple(map(min, starts.get(buffer, placed.done), placed.done))
                ends[buffer] = tuple(map(max, ends.get(buffer, after), after))
    offsets: dict[int, int] = {}
    holders: dict[int, list[int]] = defaultdict(list)
    total = 0
    for buffer, start in starts.items():
        size = -(-sizes[buffer] // CACHE_LINE) * CACHE_LINE
        # The most recently used place is the likeliest to be in the cache.
        freed = (b for b in reversed(holders[size]) if all(map(int.__le__, ends[b], start)))
        if (earlier := next(freed, None)) is None:
            offsets[buffer], total = total, total + size
        else:
            offsets[buffer] = offsets[earlier]
            holders[size].remove(earlier)
        holders[size].append(buffer)
    return offsets, total

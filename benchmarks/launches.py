"""What a batch asks of a GPU, counted on a CPU: `python -m benchmarks.launches`.

A launch is one tensor operation that is not a view, and a read is a call that waits for the device.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from benchmarks.contestants.rlkit import arguments
from benchmarks.workloads import WORKLOADS
from rlkit.execution.native.program import Program
from rlkit.testing.bench import Bench

_TENSOR = WORKLOADS["wide-tensor"]
_LSTM = replace(_TENSOR, steps=32, minibatch=4096, lstm=64, ours=("model.max_seq_len=32",))
_BATCHES_TO_SETTLE = 5


class _Operations(TorchDispatchMode):
    def __init__(self, counts: Counter[str]) -> None:
        super().__init__()
        self._counts = counts

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_masked = func is torch.ops.aten.index.Tensor and any(
            index is not None and index.dtype == torch.bool for index in args[1]
        )
        waits = (
            torch.Tag.data_dependent_output in func.tags or func is torch.ops.aten.nonzero.default
        )
        self._counts.update(eager=not func.is_view, reads=waits or is_masked)
        return func(*args, **kwargs or {})


class _Reads(TorchFunctionMode):
    def __init__(self, counts: Counter[str]) -> None:
        super().__init__()
        self._counts = counts

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._counts["reads"] += func in (Tensor.tolist, Tensor.numpy, Tensor.__array__)
        return func(*args, **kwargs or {})


@contextmanager
def counted() -> Iterator[Counter[str]]:
    """Count eager operations, reads, graphs, and the operations in those."""
    counts, replay = Counter[str](), Program.__call__

    def counted_replay(program: Program, count: int = 1) -> None:
        counts.update(graphs=count, graphed=count * len(program.tasks))
        with _disable_current_modes():
            replay(program, count)

    Program.__call__ = counted_replay  # type: ignore[method-assign, assignment]
    try:
        with _Operations(counts), _Reads(counts):
            yield counts
    finally:
        Program.__call__ = replay  # type: ignore[method-assign]


def one_batch(overrides: Any) -> Counter[str]:
    with Bench(None, overrides, None, None).loop(plans_for_a_gpu=True) as loop:
        for _ in range(_BATCHES_TO_SETTLE):
            loop.iterate()
        with counted() as counts:
            loop.iterate()
    return counts


def main() -> None:
    print("| workload | graphs | operations in them | eager operations | host reads |")
    print("|---|---|---|---|---|")
    for name, work in {"wide-tensor": _TENSOR, "lstm-tensor": _LSTM}.items():
        counts = one_batch(arguments(work))
        cells = (f"{counts[kind]:,}" for kind in ("graphs", "graphed", "eager", "reads"))
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

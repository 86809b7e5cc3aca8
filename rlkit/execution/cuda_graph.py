"""CUDA graphs, which repeat a step's launches without its Python."""

import gc
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from threading import RLock, get_ident

import torch
from torch import Tensor

from rlkit.execution.exchange import EXCHANGE, exchanging
from rlkit.execution.guards.trace import without_collection
from rlkit.execution.lines import blamed_line
from rlkit.execution.obstacles import CaptureError, gist

CAPTURING = RLock()
"""Held while a step is recorded for a GPU, and by any other thread while that uses the GPU."""


@contextmanager
def side_stream(device: torch.device) -> Iterator[None]:
    """Run on the stream that captures use, in order with the work before and after the block.

    Autograd ties a parameter to the stream of its first backward pass, for as long as any tensor
    of that pass is kept. If that were the default stream, it would spoil every capture.
    """
    if device.type != "cuda":
        yield
        return
    outer, side = torch.cuda.current_stream(device), _stream(device, get_ident())
    side.wait_stream(outer)
    try:
        with torch.cuda.device(device), torch.cuda.stream(side):
            yield
    finally:
        outer.wait_stream(side)


@cache
def _stream(device: torch.device, thread: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def _own_workspaces() -> Iterator[None]:
    """Have cuBLAS take its scratch memory from the pool of the graph that is being captured.

    torch keeps one workspace for each stream. Graphs that shared it would race when they ran side
    by side, and dropping any of them would free it (pytorch/pytorch#193402).
    """
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()


class CudaGraph:
    """A step that has already run on the side stream, as one graph or as several.

    An exchange between learners ends one graph, and the next begins after it. Making this calls
    the step's Python, and changes no tensor.
    """

    def __init__(self, step: Callable[[], None], device: torch.device) -> None:
        self._device, self._pool = device, torch.cuda.graph_pool_handle()
        self._parts: list[Callable[[], None]] = []
        with CAPTURING, without_collection(), side_stream(device), exchanging(self._split):
            gc.collect()  # now, since freeing an old graph during the capture would spoil it
            torch.cuda.synchronize(device)
            try:
                with _own_workspaces():
                    self._capture(step)
            except RuntimeError as error:
                self._recover()
                cause = error.__context__ or error  # ending a spoilt capture raises too
                if isinstance(cause, torch.OutOfMemoryError):
                    raise cause from None
                where = blamed_line(reversed([*traceback.walk_tb(cause.__traceback__)]))
                raise CaptureError(f"CUDA says '{gist(cause)}', at {where}") from None

    def __call__(self, count: int = 1) -> None:
        for part in self._parts * count:
            part()

    def _capture(self, step: Callable[[], object]) -> None:
        self._begin()
        try:
            step()
        finally:
            self._end()

    def _begin(self) -> None:
        self._graph = torch.cuda.CUDAGraph()
        # In the global mode, whatever a simulator's or NCCL's threads did would spoil it.
        self._graph.capture_begin(self._pool, capture_error_mode="thread_local")

    def _end(self) -> None:
        self._graph.capture_end()
        self._parts.append(self._graph.replay)

    def _split(self, tensor: Tensor) -> None:
        self._end()
        self._parts.append(partial(EXCHANGE, tensor))
        self._begin()

    def _recover(self) -> None:
        """Take the allocator and the generator out of capture mode after a failure.

        Every later draw would then fail. Only a capture that ends well resets the generator.
        """
        with suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), self._pool)
        self._pool = torch.cuda.graph_pool_handle()
        self._capture(partial(torch.rand, 1, device=self._device))

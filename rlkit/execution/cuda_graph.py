"""CUDA graphs, which repeat a step's launches without its Python."""

import traceback
from threading import RLock

import torch

from rlkit.execution.obstacles import CaptureError, blamed_line, gist
from rlkit.execution.recording import Step

# Enough for a step that Inductor compiles to be traced, compiled and tuned.
_WARM_UP_STEPS = 3
CALLS_TO_CAPTURE = 3 + _WARM_UP_STEPS + 1
"""At most, with the recordings that come first."""

CAPTURING = RLock()
"""Held during a capture, which any use of the GPU by another thread would spoil."""


class CudaGraph:
    """Libraries set themselves up on a stream's first calls, so those are not captured."""

    def __init__(self, step: Step, device: torch.device, uses_inductor: bool = False) -> None:
        if uses_inductor:
            from rlkit.execution.inductor import CompiledStep  # which takes a second to import

            step = CompiledStep(step)
        self._step, self._device, self._calls = step, device, 0
        self._stream = torch.cuda.Stream(device)
        self._graph = torch.cuda.CUDAGraph()

    def __call__(self, count: int = 1) -> None:
        for done in range(count):
            try:
                self._call()
            except CaptureError as error:
                error.calls_left = count - done
                raise

    def _call(self) -> None:
        self._calls += 1
        if self._calls <= _WARM_UP_STEPS:
            current = torch.cuda.current_stream(self._device)
            self._stream.wait_stream(current)
            with torch.cuda.stream(self._stream):
                self._step()
            current.wait_stream(self._stream)
            return
        if self._calls == _WARM_UP_STEPS + 1:
            self._capture()
        self._graph.replay()

    def _capture(self) -> None:
        try:
            with (
                CAPTURING,
                torch.cuda.device(self._device),
                torch.cuda.stream(self._stream),  # which a failed capture would leave current
                torch.cuda.graph(self._graph, stream=self._stream),
            ):
                self._step()
        except RuntimeError as error:
            cause = error.__context__ or error  # ending a spoilt capture raises too
            if isinstance(cause, torch.OutOfMemoryError):
                raise cause from None
            where = blamed_line(reversed([*traceback.walk_tb(cause.__traceback__)]))
            raise CaptureError(f"CUDA says '{gist(cause)}', at {where}") from None

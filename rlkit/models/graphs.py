"""CUDA graphs and torch.compile, which repeat a recorded step without Python."""

from collections.abc import Callable

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from rlkit.errors import ConfigError

Step = Callable[[], None]

_WARM_UP_STEPS = 3


class CudaGraph:
    """Does what `step` does, which must change tensors only in place and read none on the host.

    Libraries set themselves up on their first calls, which cannot be captured, so the first few
    calls run `step` itself.
    """

    def __init__(self, step: Step, device: torch.device) -> None:
        self._step, self._device, self._calls = step, device, 0
        self._stream = torch.cuda.Stream(device)
        self._graph = torch.cuda.CUDAGraph()

    def __call__(self) -> None:
        self._calls += 1
        if self._calls <= _WARM_UP_STEPS:
            current = torch.cuda.current_stream(self._device)
            self._stream.wait_stream(current)
            with torch.cuda.stream(self._stream):
                self._step()
            current.wait_stream(self._stream)
            return
        if self._calls == _WARM_UP_STEPS + 1:
            with (
                torch.cuda.device(self._device),
                torch.cuda.graph(self._graph, stream=self._stream),
            ):
                self._step()
        self._graph.replay()


class CompiledGraph:
    """The same for torch.compile. The first call notes the operations, backward ones included."""

    def __init__(self, step: Step, compile_: Callable[[Step], Step] = torch.compile) -> None:
        self._step, self._compile = step, compile_
        self._compiled: Step | None = None

    def __call__(self) -> None:
        try:
            if self._compiled is None:
                self._compiled = self._compile(make_fx(lambda: self._step())())
            else:
                with torch.no_grad():
                    self._compiled()
        except RuntimeError as error:
            raise ConfigError(
                "compile=true needs a C++ compiler, and a model that never reads a tensor's value "
                f"in Python. Set compile=false. torch says: {str(error).strip()[:500]}"
            ) from None

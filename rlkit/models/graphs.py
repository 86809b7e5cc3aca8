"""Graphs: ways to record a step once, and then repeat it without running its Python.

A step takes no arguments. It changes tensors only in place, and reads none of them in Python. Its
first call is never the recorded one, so it may allocate there what it keeps.
"""

import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import RLock
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from rlkit.errors import ConfigError, warn
from rlkit.job import GraphMode, PolicyJob
from rlkit.models.compiling import TracedStep
from rlkit.models.host_reads import blamed_line, first_obstacle

Step = Callable[[], None]

# Enough for a compiled step inside to be traced, compiled and tuned.
_WARM_UP_STEPS = 3
CALLS_TO_RECORD = 2 + _WARM_UP_STEPS + 1

CAPTURING = RLock()
"""Held during a capture, which any use of the GPU by another thread would spoil."""


class CaptureError(ConfigError):
    """A step cannot be recorded. The attempt has changed no tensor."""


@dataclass
class Recorder:
    """Makes graphs of steps, and says so once if it has to leave them eager."""

    what: str
    device: torch.device
    mode: GraphMode
    compiled: bool
    as_cuda_graph: bool
    has_fallen_back: bool = False
    rehearsed: list["ReplayedGraph"] = field(default_factory=list)
    """What stands in for CUDA graphs on a CPU."""

    @classmethod
    def for_learning(cls, policy: PolicyJob, device: torch.device) -> Self:
        what, paths = f"The step of {policy.config.algorithm.name}", policy.plan.paths
        return cls(what, device, policy.graphs, paths.compiled, paths.learner == "cuda_graph")

    @classmethod
    def for_acting(cls, policy: PolicyJob, device: torch.device) -> Self:
        compiled = policy.plan.paths.actor == "compiled"
        return cls("Acting", device, policy.graphs, compiled, as_cuda_graph=not compiled)

    def __call__(self, step: Step) -> Step:
        if self.mode == "off":
            return step
        graph = CompiledGraph(step, self.device) if self.compiled else step
        if self.as_cuda_graph and self.device.type == "cuda":
            graph = CudaGraph(graph, self.device)
        elif self.as_cuda_graph:
            self.rehearsed.append(graph := ReplayedGraph(graph))
        return _Guarded(step, graph, self)

    def fall_back(self, reason: str) -> None:
        problem = f"{self.what} cannot be run as a graph: {reason}"
        if self.mode == "strict":
            raise CaptureError(f"{problem}\nWith strict=true that is an error.")
        if not self.has_fallen_back:
            warn(f"Notice: {problem}\nIt runs eagerly, to the same result but more slowly.")
        self.has_fallen_back = True


class _Guarded:
    """Watches a step's second call, since a recording that failed halfway could not be undone."""

    def __init__(self, step: Step, graph: Step, recorder: Recorder) -> None:
        self._step, self._graph, self._recorder, self._calls = step, graph, recorder, 0

    def __call__(self) -> None:
        self._calls += 1
        if self._calls == 1:
            self._step()
        elif self._calls == 2:
            # torch.compile turns tensors from the host into constants on the device.
            for_cuda = self._recorder.as_cuda_graph and not self._recorder.compiled
            if obstacle := first_obstacle(self._step, for_cuda):
                self._give_up(obstacle)
        else:
            try:
                self._graph()
            except CaptureError as error:
                self._give_up(str(error))
                self._step()

    def _give_up(self, reason: str) -> None:
        self._graph = self._step
        self._recorder.fall_back(reason)


class CudaGraph:
    """Libraries set themselves up on a stream's first calls, so those are not captured."""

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
            where = blamed_line(traceback.extract_tb(cause.__traceback__))
            raise CaptureError(f"CUDA says '{_gist(cause)}', at {where}") from None


class CompiledGraph:
    """Its first call traces the step, and its second compiles that."""

    def __init__(self, step: Step, device: torch.device) -> None:
        self._step, self._is_on_a_cpu = step, device.type == "cpu"
        self._traced: TracedStep | None = None
        self._compiled: Step | None = None

    def __call__(self) -> None:
        if self._traced is None:
            self._traced = TracedStep(self._step)
            return
        self._compiled = self._compiled or self._compile(self._traced)
        try:
            self._compiled()
        except torch._dynamo.exc.TorchDynamoException as error:
            raise CaptureError(
                f"torch.compile, which needs a C++ compiler, says '{_gist(error)}'"
            ) from None

    def _compile(self, traced: TracedStep) -> Step:
        try:
            # On a GPU, the CUDA graph around it already leaves Python out.
            return traced.ahead_of_time() if self._is_on_a_cpu else traced.just_in_time()
        except Exception as error:  # it takes fewer operations, and has no one error for the others
            warn(f"Notice: compiling to C++ failed with '{_gist(error)}'. Trying torch.compile.")
            return traced.just_in_time()


class ReplayedGraph(TorchDispatchMode):
    """What a CUDA graph does, on any device: the same operations again, at the same addresses."""

    def __init__(self, step: Step) -> None:
        super().__init__()
        self._step, self.replays = step, 0
        self.operations: list[tuple[Any, Any, Any, list[Any]]] | None = None

    def __call__(self) -> None:
        if self.operations is None:
            self.operations = []
            with self:
                self._step()
            return
        self.replays += 1
        with torch.no_grad():
            for operation, args, kwargs, outputs in self.operations:
                results = tree_leaves(operation(*args, **kwargs))
                for output, result in zip(outputs, results, strict=True):
                    if isinstance(output, Tensor) and output.data_ptr() != result.data_ptr():
                        output.copy_(result)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        assert self.operations is not None
        # Aliases keep the shape that a tensor has now, whatever is done to it later.
        own_args, own_kwargs = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}))
        result = func(*args, **kwargs or {})
        if not (func.is_view or torch.Tag.inplace_view in func.tags):
            outputs = tree_leaves(tree_map_only(Tensor, Tensor.detach, result))
            self.operations.append((func, own_args, own_kwargs, outputs))
        return result


def _gist(error: BaseException) -> str:
    return " ".join(str(error).split())[:300]

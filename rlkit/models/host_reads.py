"""Finds the first line of a step that a graph could not repeat."""

import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

_aten = torch.ops.aten
_READS = Tensor.numpy, Tensor.tolist, Tensor.__array__
_FROM_PYTHON = torch.tensor, torch.as_tensor, Tensor.new_tensor
_FACTORIES = (
    *(torch.arange, torch.empty, torch.eye, torch.full, torch.linspace, torch.ones),
    *(torch.rand, torch.randint, torch.randn, torch.randperm, torch.zeros),
)
_NOT_TO_BLAME = str(Path(torch.__file__).parent), __file__


def first_obstacle(step: Callable[[], None], for_cuda: bool) -> str | None:
    """Run the step once, to its end. With `for_cuda`, tensors on the host are obstacles too."""
    found: list[str] = []

    def note(problem: str) -> None:
        if not found:
            found.append(f"it {problem}, at {blamed_line(traceback.extract_stack())}")

    with _Operations(note) as operations, _Calls(note, operations, for_cuda):
        step()
    return found[0] if found else None


def blamed_line(frames: Iterable[traceback.FrameSummary]) -> str:
    """The innermost frame outside torch."""
    frame = [f for f in frames if not f.filename.startswith(_NOT_TO_BLAME)][-1]
    return f"{frame.filename}, line {frame.lineno}" + f": {frame.line}" * bool(frame.line)


class _Operations(TorchDispatchMode):
    """Sees every operation, those of the backward pass included."""

    def __init__(self, note: Callable[[str], None]) -> None:
        super().__init__()
        self._note, self.is_excused = note, False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.data_dependent_output in func.tags and not self.is_excused:
            self._note("reads a tensor's value in Python")
        elif _has_a_varying_shape(func, args, kwargs or {}):
            self._note("makes a tensor whose shape depends on the data")
        return func(*args, **kwargs or {})


def _has_a_varying_shape(func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    if func in (_aten.index.Tensor, _aten.index_put_.default, _aten.index_put.default):
        fills = func is not _aten.index.Tensor and args[2].numel() == 1  # which is masked_fill
        return not fills and any(x is not None and x.dtype == torch.bool for x in args[1])
    return torch.Tag.dynamic_output_shape in func.tags and kwargs.get("output_size") is None


class _Calls(TorchFunctionMode):
    """Sees the calls that leave torch, or enter it, without any operation."""

    def __init__(
        self, note: Callable[[str], None], operations: _Operations, for_cuda: bool
    ) -> None:
        super().__init__()
        self._note, self._operations, self._for_cuda = note, operations, for_cuda

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _READS or (self._for_cuda and func is Tensor.cpu):
            self._note("reads a tensor's value in Python")
        # Told the number of classes, only the CPU's version looks at the values.
        is_one_hot = func is torch.nn.functional.one_hot and len(args) + len(kwargs) > 1
        self._operations.is_excused = self._for_cuda and is_one_hot
        result = func(*args, **kwargs)
        self._operations.is_excused = False
        if self._for_cuda and func in _FROM_PYTHON and not isinstance(args[-1], Tensor):
            if result.ndim or func is Tensor.new_tensor or kwargs.get("device") is not None:
                self._note("copies Python's or NumPy's numbers to the device")
        elif self._for_cuda and func in _FACTORIES and result.ndim and not kwargs.get("device"):
            self._note("makes a tensor without saying on which device")
        return result

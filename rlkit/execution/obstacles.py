"""Finds the first line of a step that a replay could not repeat."""

import linecache
import sys
import traceback
from collections.abc import Iterable
from contextvars import ContextVar
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rlkit.errors import ConfigError

_aten = torch.ops.aten
_READS = {Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__}
_FROM_PYTHON = {torch.tensor, torch.as_tensor, Tensor.new_tensor}
_FACTORIES = {
    *(torch.arange, torch.empty, torch.eye, torch.full, torch.linspace, torch.ones),
    *(torch.rand, torch.randint, torch.randn, torch.randperm, torch.zeros),
}
_BY_INDEX = {_aten.index.Tensor, _aten.index_put_.default, _aten.index_put.default}
_WITH_TENSOR_DEVIATIONS = {_aten.normal.Tensor_Tensor, _aten.normal.float_Tensor}
_NOT_TO_BLAME = tuple(str(Path(file).parent / "_")[:-1] for file in (torch.__file__, __file__))


_active: ContextVar["Obstacles | None"] = ContextVar("obstacles", default=None)


class CaptureError(ConfigError):
    """A step cannot be recorded."""


def gist(error: BaseException) -> str:
    return " ".join(str(error).split())[:300]


def note_obstacle(problem: str) -> None:
    """Report that the running code cannot be replayed. Outside a recording this does nothing."""
    if (obstacles := _active.get()) is not None:
        obstacles.first = obstacles.first or problem


class Line(NamedTuple):
    """A line of source code."""

    file: str
    number: int

    def __str__(self) -> str:
        place, text = f"{self.file}, line {self.number}", linecache.getline(*self).strip()
        return f"{place}: {text}" if text else place


def blamed_line(frames: Iterable[tuple[FrameType, int]]) -> Line:
    """Return the first of these lines that is outside torch and this package."""
    lines = (Line(frame.f_code.co_filename, number) for frame, number in frames)
    return next((x for x in lines if not x.file.startswith(_NOT_TO_BLAME)), Line("torch", 0))


def calling_line() -> Line:
    return blamed_line(traceback.walk_stack(sys._getframe(1)))


class Obstacles(TorchFunctionMode):
    """A torch mode that notes calls which move data into or out of torch without any operation."""

    def __init__(self, for_cuda: bool) -> None:
        super().__init__()
        self.first: str | None = None
        self._for_cuda, self._is_in_one_hot = for_cuda, False

    def __enter__(self) -> "Obstacles":
        self._token = _active.set(self)
        return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        _active.reset(self._token)
        super().__exit__(*exception)

    def note(self, problem: str) -> None:
        self.first = self.first or f"it {problem}, at {calling_line()}"

    def note_host_data(self) -> None:
        if self._for_cuda:
            self.note("copies Python's or NumPy's numbers to the device")

    def inspect(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> None:
        tags = operator.tags
        if torch.Tag.data_dependent_output in tags and not self._is_in_one_hot:
            self.note("reads a tensor's value in Python")
        elif self._for_cuda and operator in _WITH_TENSOR_DEVIATIONS:
            self.note("has torch.normal read its deviations, to check them (use randn_like)")
        elif operator in _BY_INDEX:
            is_masked = any(x is not None and x.dtype in (torch.bool, torch.uint8) for x in args[1])
            is_a_fill = operator is not _aten.index.Tensor and args[2].numel() == 1
            if is_masked and not is_a_fill:
                self.note("makes a tensor whose shape depends on the data")
        elif torch.Tag.dynamic_output_shape in tags and kwargs.get("output_size") is None:
            self.note("makes a tensor whose shape depends on the data")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _READS or (self._for_cuda and func is Tensor.cpu):
            self.note("reads a tensor's value in Python")
        if func in (Tensor.__getitem__, Tensor.__setitem__) and _indexes_from_the_host(*args[1:]):
            self.note_host_data()
        # Told the number of classes, one_hot looks at the values only to check them.
        self._is_in_one_hot = func is torch.nn.functional.one_hot and len(args) + len(kwargs) > 1
        result = func(*args, **kwargs)
        self._is_in_one_hot = False
        if self._for_cuda and func in _FROM_PYTHON and not isinstance(args[-1], Tensor):
            if result.ndim or func is Tensor.new_tensor or kwargs.get("device") is not None:
                self.note_host_data()
        elif self._for_cuda and func in _FACTORIES and result.ndim and not kwargs.get("device"):
            self.note("makes a tensor without saying on which device")
        return result


def _indexes_from_the_host(index: Any, *assigned: Any) -> bool:
    """Return whether `x[index]`, or assigning to it, would make a tensor of a list or a number."""
    parts = index if isinstance(index, tuple) else (index,)
    if any(isinstance(part, list | tuple | range | np.ndarray) for part in parts):
        return True
    tensors = [part for part in parts if isinstance(part, Tensor)]
    is_a_masked_fill = len(tensors) == 1 and tensors[0].dtype == torch.bool
    has_a_number = any(not isinstance(value, Tensor) for value in assigned)
    return bool(tensors) and has_a_number and not is_a_masked_fill

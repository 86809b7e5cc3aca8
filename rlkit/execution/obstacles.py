"""Finds the first line of a step that a replay could not repeat."""

from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rlkit.errors import ConfigError
from rlkit.execution.lines import calling_line

_aten = torch.ops.aten
_READS = {Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__}
_AS_NUMBERS = {Tensor.item, Tensor.__float__, Tensor.__int__, Tensor.__index__}
_FROM_PYTHON = {torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor}
_FACTORIES = {
    *(torch.arange, torch.empty, torch.eye, torch.full, torch.linspace, torch.ones),
    *(torch.rand, torch.randint, torch.randn, torch.randperm, torch.zeros),
}
_BY_INDEX = {_aten.index.Tensor, _aten.index_put_.default, _aten.index_put.default}
_WITH_TENSOR_DEVIATIONS = {_aten.normal.Tensor_Tensor, _aten.normal.float_Tensor}
_READ = "reads a tensor's value in Python", "Keep it a tensor, and choose by torch.where."
_SHAPE = "makes a tensor whose shape depends on the data", "Mask its rows by torch.where instead."


_active: ContextVar["Obstacles | None"] = ContextVar("obstacles", default=None)


class CaptureError(ConfigError):
    """A step cannot be recorded."""


def gist(error: BaseException) -> str:
    return " ".join(str(error).split())[:300]


def note_obstacle(problem: str) -> None:
    """Report that the running code cannot be replayed. Outside a recording this does nothing."""
    if (obstacles := _active.get()) is not None:
        obstacles.first = obstacles.first or problem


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

    def note(self, problem: str, fix: str = "") -> None:
        self.first = self.first or f"it {problem}, at {calling_line()}. {fix}".strip()

    def note_host_data(self) -> None:
        if self._for_cuda:
            self.note("copies Python's or NumPy's numbers to the device", "Make that tensor once.")

    def inspect(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> None:
        tags = operator.tags
        if torch.Tag.data_dependent_output in tags and not self._is_in_one_hot:
            self.note(*_READ)
        elif self._for_cuda and operator in _WITH_TENSOR_DEVIATIONS:
            self.note("has torch.normal read its deviations, to check them", "Use randn_like.")
        elif operator in _BY_INDEX:
            is_masked = any(x is not None and x.dtype in (torch.bool, torch.uint8) for x in args[1])
            is_a_fill = operator is not _aten.index.Tensor and args[2].numel() == 1
            if is_masked and not is_a_fill:
                self.note(*_SHAPE)
        elif torch.Tag.dynamic_output_shape in tags and kwargs.get("output_size") is None:
            self.note(*_SHAPE)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _READS or (self._for_cuda and func is Tensor.cpu):
            self.note(*_READ)
        # Where torch makes a tensor of a list, it reads the tensors in that without an operation.
        if (func in _FROM_PYTHON and any(map(_lists_a_tensor, (*args, *kwargs.values())))) or (
            func in _AS_NUMBERS and args[0].dtype != torch.bool
        ):
            self.note(
                _READ[0], "Keep it a tensor: torch.stack joins them, and torch.where chooses."
            )
        if func in (Tensor.__getitem__, Tensor.__setitem__) and _indexes_from_the_host(*args[1:]):
            self.note_host_data()
            if any(map(_lists_a_tensor, args[1] if isinstance(args[1], tuple) else args[1:2])):
                self.note(*_READ)
        # Told the number of classes, one_hot looks at the values only to check them.
        self._is_in_one_hot = func is torch.nn.functional.one_hot and len(args) + len(kwargs) > 1
        result = func(*args, **kwargs)
        self._is_in_one_hot = False
        if self._for_cuda and func in _FROM_PYTHON and not isinstance(args[-1], Tensor):
            if result.ndim or func is Tensor.new_tensor or kwargs.get("device") is not None:
                self.note_host_data()
        elif self._for_cuda and func in _FACTORIES and result.ndim and not kwargs.get("device"):
            self.note("makes a tensor without saying on which device", "Pass device=.")
        return result


def _lists_a_tensor(value: Any) -> bool:
    parts = value if isinstance(value, list | tuple) else ()
    return any(isinstance(part, Tensor) or _lists_a_tensor(part) for part in parts)


def _indexes_from_the_host(index: Any, *assigned: Any) -> bool:
    """Return whether `x[index]`, or assigning to it, would make a tensor of a list or a number."""
    parts = index if isinstance(index, tuple) else (index,)
    if any(isinstance(part, list | tuple | range | np.ndarray) for part in parts):
        return True
    tensors = [part for part in parts if isinstance(part, Tensor)]
    is_a_masked_fill = len(tensors) == 1 and tensors[0].dtype == torch.bool
    has_a_number = any(not isinstance(value, Tensor) for value in assigned)
    return bool(tensors) and has_a_number and not is_a_masked_fill

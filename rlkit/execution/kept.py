"""What a step leaves in Python objects, as with `self.features = x`, and a replay leaves too."""

from collections.abc import Hashable, Iterator
from copy import copy
from numbers import Number
from types import FunctionType, ModuleType
from typing import Any

from torch import Tensor, nn

_DEEPEST = 6


def outline(value: Any, depth: int = 0) -> Hashable:
    """Return what is the same for two values that differ only in their tensors' numbers."""
    if _is_a_result(value):
        return value.shape, value.dtype
    if isinstance(value, Number | str):
        return type(value), repr(value)
    if (parts := _parts(value, depth)) is None:
        return id(value)
    return type(value), *((key, outline(part, depth + 1)) for key, part in parts.items())


def tensors_of(value: Any, depth: int = 0) -> Iterator[Tensor]:
    if _is_a_result(value):
        yield value
    for part in (_parts(value, depth) or {}).values():
        yield from tensors_of(part, depth + 1)


def anew(value: Any, depth: int = 0) -> Any:
    """Return it with new tensors, as another call would have. The next replay rewrites its own."""
    if _is_a_result(value):
        result = value.detach().clone()
        if (value.is_leaf or value.retains_grad) and value.grad is not None:
            result.grad = value.grad.detach().clone()
        return result
    parts = _parts(value, depth)
    if parts is None or not (
        isinstance(value, list | dict) or any(True for _ in tensors_of(value))
    ):
        return value
    parts = {key: anew(part, depth + 1) for key, part in parts.items()}
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(parts.values())
    result = copy(value)
    (result if isinstance(value, dict) else vars(result)).update(parts)
    return result


def _is_a_result(value: Any) -> bool:
    return isinstance(value, Tensor) and not isinstance(value, nn.Parameter)


def _parts(value: Any, depth: int) -> dict[Any, Any] | None:
    """Return the items or the attributes of a value, unless it is to be taken as one thing."""
    if depth == _DEEPEST or isinstance(
        value, Tensor | nn.Module | type | FunctionType | ModuleType
    ):
        return None
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else getattr(value, "__dict__", None)

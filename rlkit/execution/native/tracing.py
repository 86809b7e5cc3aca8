"""Tracing: the simpler operations that a function in torch makes of one that has no rule."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from rlkit.execution.native.expressions import NotLoweredError
from rlkit.execution.recording import Operation, describe, refs_in, tensors_in
from rlkit.execution.refs import Ref, map_refs

_MOST_KEPT = 512


class Trace(NamedTuple):
    """Its first buffers are the function's arguments, in order, and each begins at offset 0."""

    operations: list[Operation]
    sizes: list[int]
    """The bytes of each later buffer."""
    results: list[Ref | None]


def traced(function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Trace:
    """Trace a function, whose operations must not depend on its tensors' values."""
    layouts = map_refs(Ref.anywhere, [args, kwargs])
    return _traced(function, _Arguments(repr(layouts), *layouts))


class _Arguments:
    """Arguments that are compared by their text, since lists have no hash and 1 equals 1.0."""

    def __init__(self, text: str, args: list[Any], kwargs: dict[str, Any]) -> None:
        self.text, self.values = text, [args, kwargs]

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Arguments) and self.text == other.text


@lru_cache(_MOST_KEPT)
def _traced(function: Callable[..., Any], arguments: _Arguments) -> Trace:
    tracer = _Tracer()
    args, kwargs = map_refs(tracer.example, arguments.values)
    given = len(tracer.storages)
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False), tracer:
            results = tensors_in(function(*args, **kwargs))
    except (RuntimeError, TypeError, ValueError, IndexError, AssertionError) as error:
        raise NotLoweredError from error  # another torch may have other arguments
    refs = tracer.refs(results)
    return Trace(tracer.operations, [x.nbytes() for x in tracer.storages][given:], refs)


class _Tracer(TorchDispatchMode):
    """It runs on real zeros, because torch's meta tensors import its compiler."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[Operation] = []
        self.storages: dict[torch.UntypedStorage, int] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def example(self, ref: Ref) -> Tensor:
        reach = sum(max(size - 1, 0) * stride for size, stride in ref.axes) + ref.dtype.itemsize
        storage = torch.zeros(reach, dtype=torch.uint8).untyped_storage()
        self.storages[storage] = len(self.storages)
        return ref.tensor_on(storage)

    def refs(self, value: Any, is_new: bool = False) -> Any:
        if isinstance(value, list | tuple):
            return [self.refs(part, is_new) for part in value]
        if not isinstance(value, Tensor):
            return value
        if not is_new and value.untyped_storage() not in self.storages:
            raise NotLoweredError
        return Ref.of(value, self.storages.setdefault(value.untyped_storage(), len(self.storages)))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "prims":
            with self:
                return func.impl_aten(*args, **kwargs)
        if func is torch.ops.aten.lift_fresh.default:
            number = args[0].item()
            with self:
                return torch.full(args[0].shape, number, dtype=args[0].dtype)
        if torch.Tag.data_dependent_output in func.tags:
            raise NotLoweredError
        is_view, written = describe(func)
        result, known = func(*args, **kwargs), len(self.storages)
        if not is_view:
            own_args, own_kwargs = self.refs(args), {n: self.refs(x) for n, x in kwargs.items()}
            given = dict(enumerate(own_args)) | own_kwargs
            changed = list(refs_in([given.get(key) for key in written]))
            results = self.refs(tensors_in(result), is_new=True)
            if changed or len(self.storages) > known:  # some return views without saying so
                self.operations.append(Operation(func, own_args, own_kwargs, results, changed))
        return result

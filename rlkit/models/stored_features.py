"""The tensors that a whole model's `forward` stores on `self`, for its `loss` to read."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

Place = tuple[str, str]
"""A submodule's name, and one of its attributes."""
_BOUNDARY = "rlkit_result"


class _Entry(NamedTuple):
    place: Place
    shape: tuple[int, ...]
    dtype: torch.dtype


class StoredFeatures:
    """Carries them beside the model's outputs, as one tensor with a row for each of those.

    The attributes alone would hold only the last step of a sequence, or the rows of a later call.
    """

    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        self._others: list[Place] = []
        """Those that have no value for each row."""
        self.is_checked = False

    def find(self, model: nn.Module, before: dict[Place, Tensor], rows: int) -> None:
        """Note which attributes a step on this many rows has set."""
        stored = {at: x for at, x in tensors_on(model).items() if x is not before.get(at)}
        self._others = [at for at, x in stored.items() if x.shape[:1] != (rows,)]
        self._entries = [
            _Entry(at, x.shape[1:], x.dtype) for at, x in stored.items() if at not in self._others
        ]

    def take(self, model: nn.Module) -> Tensor | None:
        parts = [_read(model, entry.place) for entry in self._entries]
        if not parts:
            return None
        wide = torch.float32 if all(x.is_floating_point() for x in parts) else torch.float64
        kind = reduce(torch.promote_types, (x.dtype for x in parts), wide)
        return torch.cat([x.reshape(len(x), -1).to(kind) for x in parts], 1)

    def put_back(self, model: nn.Module, features: Tensor) -> None:
        parts = features.split([math.prod(entry.shape) for entry in self._entries], 1)
        for ((owner, name), shape, dtype), part in zip(self._entries, parts, strict=True):
            setattr(model.get_submodule(owner), name, part.reshape(len(part), *shape).to(dtype))

    def bypassed_by(self, model: nn.Module, loss: Tensor, outputs: Sequence[Tensor]) -> bool:
        """Return whether `loss` uses anything of the forward pass but its marked results."""
        results = [node for node in _nodes(x.grad_fn for x in outputs) if _is_a_result(node)]
        inside = {*_nodes(earlier for node in results for earlier, _ in node.next_functions)}
        inside.update(_nodes(_read(model, place).grad_fn for place in self._others))
        return any(node in inside and node.next_functions for node in _nodes([loss.grad_fn]))


def tensors_on(model: nn.Module) -> dict[Place, Tensor]:
    return {
        (owner, name): value
        for owner, module in model.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, Tensor)
    }


def mark_results(*results: Tensor | None) -> None:
    for result in results:
        node: Any = None if result is None else result.grad_fn
        if node is not None:
            node.metadata[_BOUNDARY] = True


def _is_a_result(node: Any) -> bool:
    return _BOUNDARY in node.metadata


def _read(model: nn.Module, place: Place) -> Tensor:
    return getattr(model.get_submodule(place[0]), place[1])


def _nodes(roots: Iterable[Any]) -> Iterator[Any]:
    """Walk back through autograd's graph, as far as the marked results."""
    seen, pending = set(), list(roots)
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            yield node
            pending += () if _is_a_result(node) else (each for each, _ in node.next_functions)

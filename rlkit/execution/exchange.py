"""The exchange between learners, as an operation that a recording can hold."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

AddUp = Callable[[Tensor], object]
"""It adds the other learners' tensors to this one, in place."""

_add_up: ContextVar[AddUp] = ContextVar("add_up")
_library = torch.library.Library("rlkit", "DEF")
_library.define("exchange(Tensor(a!) tensor) -> ()")


def _run(tensor: Tensor) -> None:
    _add_up.get()(tensor)


_library.impl("exchange", _run, "CompositeExplicitAutograd")
EXCHANGE = torch.ops.rlkit.exchange.default


@contextmanager
def exchanging(add_up: AddUp) -> Iterator[None]:
    """Make `EXCHANGE(tensor)` call `add_up` inside this block."""
    token = _add_up.set(add_up)
    try:
        yield
    finally:
        _add_up.reset(token)

"""The CPU threads of torch and of native programs."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

native_threads = ContextVar("native_threads", default=1)
"""How many a program may use, if it is compiled now."""


@contextmanager
def threads(for_torch: int, native: int = 1) -> Iterator[None]:
    before, token = torch.get_num_threads(), native_threads.set(native)
    torch.set_num_threads(for_torch)
    try:
        yield
    finally:
        torch.set_num_threads(before)
        native_threads.reset(token)

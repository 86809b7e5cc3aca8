"""The host's side of torch: its CPU threads, and the tensors that belong on it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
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


def on_the_host() -> AbstractContextManager[object]:
    """Make tensors on the CPU in this block. Simulators such as Genesis change torch's default."""
    return nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")

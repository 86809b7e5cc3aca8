"""Tensors that belong on the host, whatever the default device is."""

from contextlib import AbstractContextManager, nullcontext

import torch


def on_the_host() -> AbstractContextManager[object]:
    """Make tensors on the CPU in this block. Simulators such as Genesis change torch's default."""
    return nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")

"""Staging buffers, through which several arrays cross to or from a device in one copy."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

_ALIGNMENT = 256


class Staging:
    """Fixed buffers for copying arrays to the device.

    `host` and `device` have an array for each name, at addresses that a recording can hold.

    On a CPU the two are the same memory.
    """

    def __init__(self, like: Mapping[str, np.ndarray], device: torch.device) -> None:
        starts, size = {}, 0
        for name, array in like.items():
            starts[name] = size
            size += -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT
        is_cuda = device.type == "cuda"
        self._host = torch.zeros(size, dtype=torch.uint8, pin_memory=is_cuda)
        self._device = self._host.to(device)
        self._copied = torch.cuda.Event() if is_cuda else None

        def parts(memory: Tensor) -> dict[str, Tensor]:
            return {
                n: memory[starts[n] :][: x.nbytes].view(getattr(torch, x.dtype.name)).view(x.shape)
                for n, x in like.items()
            }

        self.host = {name: part.numpy() for name, part in parts(self._host).items()}
        self.device = parts(self._device)

    def upload(self, values: Mapping[str, np.ndarray]) -> None:
        """Start copying the rows to the device, without waiting. Later rows stay as they were."""
        if self._copied is not None:
            self._copied.synchronize()  # the last copy may still be reading the pinned memory
        for name, value in values.items():
            self.host[name][: len(value)] = value
        if self._copied is not None:
            self._device.copy_(self._host, non_blocking=True)
            self._copied.record(torch.cuda.current_stream(self._device.device))

    def download(self) -> dict[str, np.ndarray]:
        """Good until the next call."""
        if self._copied is not None:
            self._host.copy_(self._device)
        return self.host

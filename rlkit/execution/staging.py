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
        self._places, size = {}, 0
        for name, array in like.items():
            dtype = getattr(torch, array.dtype.name)
            self._places[name] = slice(size, size + array.nbytes), dtype, array.shape
            size += -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT
        is_cuda = device.type == "cuda"
        if is_cuda:
            self._host = torch.zeros(size, dtype=torch.uint8, device="cpu", pin_memory=True)
        else:
            # A model may keep its input, and sharing that with another process moves the tensor.
            # The memory is NumPy's so that it outlives the move.
            self._memory = np.zeros(size + _ALIGNMENT, np.uint8)
            self._host = torch.from_numpy(self._memory[-self._memory.ctypes.data % _ALIGNMENT :])
        self._device = self._host.to(device)
        self._copied = torch.cuda.Event() if is_cuda else None
        self.device = self._parts(self._device)
        self._view_host()

    def _parts(self, memory: Tensor) -> dict[str, Tensor]:
        places = self._places.items()
        return {name: memory[span].view(dtype).view(shape) for name, (span, dtype, shape) in places}

    def _view_host(self) -> None:
        self._address = self._host.data_ptr()
        self.host = {name: part.numpy() for name, part in self._parts(self._host).items()}

    def upload(self, values: Mapping[str, np.ndarray]) -> None:
        """Start copying the rows to the device, without waiting. Later rows stay as they were."""
        if self._copied is not None:
            self._copied.synchronize()  # the last copy may still be reading the pinned memory
        for name, value in values.items():
            self.host[name][: len(value)] = value
        if self._host.data_ptr() != self._address:
            self._view_host()
            self.upload(values)
        elif self._copied is not None:
            self._device.copy_(self._host, non_blocking=True)
            self._copied.record(torch.cuda.current_stream(self._device.device))

    def download(self) -> dict[str, np.ndarray]:
        """Good until the next call."""
        if self._copied is not None:
            self._host.copy_(self._device)
        return self.host

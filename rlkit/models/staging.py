"""Staging buffers, through which several arrays cross to or from a device in one copy."""

from collections.abc import Mapping

import torch
from torch import Tensor

_ALIGNMENT = 256


class Staging:
    """`host` and `device` have a tensor for each name, at addresses that a graph can hold."""

    def __init__(self, like: Mapping[str, Tensor], device: torch.device) -> None:
        starts, size = {}, 0
        for name, tensor in like.items():
            starts[name] = size
            size += -(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT
        is_cuda = device.type == "cuda"
        self._host = torch.zeros(size, dtype=torch.uint8, pin_memory=is_cuda)
        self._device = torch.zeros(size, dtype=torch.uint8, device=device)
        self._copied = torch.cuda.Event() if is_cuda else None
        self.host, self.device = (
            {
                n: memory[starts[n] :][: x.nbytes].view(x.dtype).view(x.shape)
                for n, x in like.items()
            }
            for memory in (self._host, self._device)
        )

    def upload(self, values: Mapping[str, Tensor]) -> None:
        """It does not wait for the copy. Rows beyond those given stay as they were."""
        self._wait()  # the last copy may still be reading the pinned memory
        for name, value in values.items():
            self.host[name][: len(value)] = value
        self._copy(self._device, self._host)

    def download(self) -> dict[str, Tensor]:
        """Good until the next call."""
        self._copy(self._host, self._device)
        self._wait()
        return self.host

    def _copy(self, destination: Tensor, source: Tensor) -> None:
        destination.copy_(source, non_blocking=True)
        if self._copied is not None:
            self._copied.record(torch.cuda.current_stream(self._device.device))

    def _wait(self) -> None:
        if self._copied is not None:
            self._copied.synchronize()

"""Reads from a device, gathered so that the host waits for it once."""

from collections import UserDict
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor


class Readback:
    """The first value that is needed brings along all the others that have been asked for."""

    def __init__(self) -> None:
        self._waiting: list[tuple[Tensor, list[np.ndarray]]] = []

    def later(self, value: Any) -> Callable[[], Any]:
        """Return a function that gives what a tensor holds now, as an array of float64."""
        if not isinstance(value, Tensor):
            return lambda: value
        answer: list[np.ndarray] = []
        self._waiting.append((value.detach().to(torch.float64, copy=True), answer))
        return partial(self._read, answer)

    def _read(self, answer: list[np.ndarray]) -> np.ndarray:
        if not answer:
            waiting, self._waiting = self._waiting, []
            flat = torch.cat([tensor.flatten() for tensor, _ in waiting]).cpu().numpy()
            for tensor, its_answer in waiting:
                its_answer.append(flat[: tensor.numel()].reshape(tensor.shape))
                flat = flat[tensor.numel() :]
        return answer[0]


def read_together(values: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
    """Return the mapping, with arrays in the place of the tensors that are on this device."""
    readback = Readback()
    asked = {
        name: readback.later(value)
        for name, value in values.items()
        if isinstance(value, Tensor) and value.device == device
    }
    return {**values, **{name: answer() for name, answer in asked.items()}}


class LazyMetrics(UserDict[str, float]):
    """Metrics that stay on the device unless somebody looks at them."""

    def __init__(self, read: Callable[[], Mapping[str, float]] | Mapping[str, float]) -> None:
        self._read = read

    @cached_property
    def data(self) -> dict[str, float]:  # type: ignore[override]
        return dict(self._read() if callable(self._read) else self._read)

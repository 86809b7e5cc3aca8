"""The networks that an algorithm keeps besides the policy."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from rlkit.learning.optimizer import FlatOptimizer
from rlkit.models.flat import FlatParameters
from rlkit.models.obs_filter import ObservationFilter


class Network:
    """A module with an optimizer of its own. Calling it calls the module."""

    def __init__(self, module: nn.Module, optimizer: FlatOptimizer) -> None:
        self.module, self._optimizer = module, optimizer
        self._parameters = list(optimizer.parameters.offsets)

    def __call__(self, *arguments: Any) -> Any:
        return self.module(*arguments)

    def step(self, loss: Tensor) -> None:
        """One optimizer step on the mean of `loss`. No other network is given a gradient."""
        self._optimizer.parameters.grad.zero_()
        loss.mean().backward(inputs=self._parameters)
        self._optimizer.step()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Gradients pass through calls in this block, and none is worked out for the weights."""
        for parameter in self._parameters:
            parameter.requires_grad = False
        try:
            yield
        finally:
            for parameter in self._parameters:
                parameter.requires_grad = True


class Target:
    """A copy of a network that follows it when told to, and is called without gradients."""

    def __init__(self, module: nn.Module, source: FlatParameters) -> None:
        # Both must read observations alike, and the statistics are not among the weights.
        shared = {id(m): m for m in module.modules() if isinstance(m, ObservationFilter)}
        self.module = deepcopy(module, shared)
        self._source, self._flat = source.data, FlatParameters(self.module, gradients=False)

    @torch.no_grad()
    def __call__(self, *arguments: Any) -> Any:
        return self.module(*arguments)

    def follow(self, tau: float = 1.0) -> None:
        """Move this share of the way to the network's weights."""
        self._flat.data.lerp_(self._source, tau)

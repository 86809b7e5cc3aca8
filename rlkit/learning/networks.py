"""The networks that a learner trains: the policy's, and those that its algorithm adds."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from rlkit.config.schema import Config
from rlkit.errors import TrainingError
from rlkit.learning.group import LearnerGroup
from rlkit.learning.optimizer import FlatOptimizer
from rlkit.models.flat import FlatParameters
from rlkit.models.network import PolicyNetwork
from rlkit.models.obs_filter import ObservationFilter


@dataclass
class RowWeights:
    """What each row counts for in the losses of the current step. Whoever loops sets it."""

    value: float | Tensor = 1.0
    """One for all rows, or one for each."""
    rows: int | None = None
    """Set for the minibatches of a `step`, which may be padded, so that a mean would be wrong."""

    def like(self, loss: Tensor) -> Tensor:
        if isinstance(self.value, Tensor):
            return self.value.to(loss.dtype)
        return torch.full_like(loss, self.value)


class Network:
    """A module with an optimizer of its own. Calling it calls the module."""

    def __init__(self, module: nn.Module, optimizer: FlatOptimizer, weights: RowWeights) -> None:
        self.module, self._optimizer, self._weights = module, optimizer, weights
        self._parameters = list(optimizer.parameters.offsets)

    def __call__(self, *arguments: Any) -> Any:
        return self.module(*arguments)

    def step(self, loss: Tensor) -> Tensor:
        """One optimizer step on the mean of `loss`. No other network is given a gradient.

        Returns the norm that the gradient had.
        """
        optimizer, rows = self._optimizer, self._weights.rows
        optimizer.parameters.grad.zero_()
        if rows is None or loss.ndim == 0:
            optimizer.backward(loss.mean(), own_only=True)
        elif loss.shape == (rows,):
            optimizer.backward(loss, self._weights.like(loss), own_only=True)
        else:
            raise TrainingError(
                f"A network was given a loss of shape {tuple(loss.shape)}. It should have one "
                f"value for each of the {rows} rows."
            )
        return optimizer.step()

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
        shared: dict[int, Any] = {
            id(m): m for m in module.modules() if isinstance(m, ObservationFilter)
        }
        self.module = deepcopy(module, shared | {id(source): None})
        self._source, self._flat = source.data, FlatParameters(self.module, gradients=False)

    @torch.no_grad()
    def __call__(self, *arguments: Any) -> Any:
        return self.module(*arguments)

    def follow(self, tau: float = 1.0) -> None:
        """Move this share of the way to the network's weights."""
        self._flat.data.lerp_(self._source, tau)


class LearnedScalar(nn.Module):
    def __init__(self, value: float) -> None:
        super().__init__()
        self.register_parameter("0", nn.Parameter(torch.tensor(float(value))))

    def forward(self) -> Tensor:
        return self.get_parameter("0")


class Networks:
    """The policy network's optimizer, and the networks and targets that were added beside it."""

    def __init__(
        self,
        model: PolicyNetwork,
        config: Config,
        group: LearnerGroup,
        is_graphed: bool,
    ) -> None:
        self._config = config.optimizer
        self._how: dict[str, Any] = {"use_kernel": config.fast_path, "is_graphed": is_graphed}
        self.optimizer = FlatOptimizer(model.flat, config.optimizer, combine=group.sum, **self._how)
        self.weights = RowWeights()
        self.added: dict[str, Any] = {}
        """Modules and optimizers, by their names in a checkpoint."""
        self._optimizers: dict[nn.Module, FlatOptimizer] = {model: self.optimizer}

    @property
    def have_stepped(self) -> bool:
        return any(optimizer.steps > 0 for optimizer in self._optimizers.values())

    def add(self, name: str, module: nn.Module, lr: float | None) -> Network:
        flat = FlatParameters(module.to(self.optimizer.lr.device))
        optimizer = self._optimizers[module] = FlatOptimizer(flat, self._config, **self._how)
        if lr is None:
            optimizer.lr = self.optimizer.lr
        else:
            optimizer.lr.fill_(lr)
        self._keep(name, module)
        self._keep(f"{name}/optimizer", optimizer)
        return Network(module, optimizer, self.weights)

    def add_target(self, name: str, module: nn.Module) -> Target:
        target = Target(module, self._optimizers[module].parameters)
        self._keep(name, target.module)
        return target

    def _keep(self, name: str, part: Any) -> None:
        if self.added.setdefault(name, part) is not part:
            raise ValueError(f"The algorithm already has a network called '{name}'.")

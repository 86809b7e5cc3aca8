"""The networks that a learner trains: the policy's, and those that its algorithm adds."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rlkit.errors import ConfigError, TrainingError
from rlkit.job import PolicyJob
from rlkit.learning.group import LearnerGroup
from rlkit.learning.loss_router import LossRouter
from rlkit.learning.optimizer import FlatOptimizer
from rlkit.learning.torch_optimizer import TorchOptimizer
from rlkit.models.flat import FlatParameters
from rlkit.models.network import PolicyNetwork
from rlkit.models.obs_filter import ObservationFilter
from rlkit.models.towers import Critic

_PREFIX = "networks/"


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

    def __init__(
        self, name: str, module: nn.Module, router: LossRouter, weights: RowWeights
    ) -> None:
        self.module, self._name, self._router, self._weights = module, name, router, weights

    def __call__(self, *arguments: Any) -> Any:
        return self.module(*arguments)

    def step(self, loss: Tensor) -> Tensor:
        """Take one optimizer step on the mean of `loss`, and return the gradient's norm.

        It also trains each added network that `loss` reaches, unless that is held or has a `step`
        of its own. No other loss trains this one from then on.
        """
        rows = self._weights.rows
        if rows is None or loss.ndim == 0:
            return self._router.step_network(self._name, loss.mean(), None)
        if loss.shape != (rows,):
            raise TrainingError(
                f"A network was given a loss of shape {tuple(loss.shape)}. It should have one "
                f"value for each of the {rows} rows."
            )
        return self._router.step_network(self._name, loss, self._weights.like(loss))

    @contextmanager
    def held(self) -> Iterator[None]:
        """Freeze the weights for a `with` block. Gradients still pass through to the inputs."""
        parameters = self._router.added[self._name].trainable()
        for parameter in parameters:
            parameter.requires_grad = False
        try:
            yield
        finally:
            for parameter in parameters:
                parameter.requires_grad = True


class Target:
    """A target network: a lagging copy of a network, which is called without gradients."""

    def __init__(
        self, module: nn.Module, source: FlatParameters, settle: Callable[[], None] = lambda: None
    ) -> None:
        """`settle` has the network take any step that it has put off."""
        # Both must read observations alike, and the statistics are not among the weights.
        shared: dict[int, Any] = {
            id(m): m for m in module.modules() if isinstance(m, ObservationFilter)
        }
        self.module = deepcopy(module, shared | {id(source): None}).eval()
        self._source, self._flat = source.data, FlatParameters(self.module, gradients=False)
        self._followed, self._settle = module, settle
        pairs = zip(self.module.named_buffers(), module.buffers(), strict=True)
        # An actor's noise level is no part of what was learned.
        self._buffers = [
            (own, theirs)
            for (name, own), theirs in pairs
            if own is not theirs and not name.endswith("exploration")
        ]

    @torch.no_grad()
    def __call__(self, *arguments: Any) -> Any:
        return self.module(*arguments)

    def follow(self, tau: float = 1.0) -> None:
        """Polyak update: target += tau * (online - target). Buffers are copied."""
        self._settle()
        self._flat.data.lerp_(self._source, tau)
        for own, theirs in self._buffers:
            own.copy_(theirs)

    def catch_up(self) -> None:
        """Copy all of the network's weights, frozen ones included."""
        self.module.load_state_dict(self._followed.state_dict())


class LearnedScalar(nn.Module):
    """One trainable number, such as the logarithm of SAC's temperature."""

    def __init__(self, value: float) -> None:
        super().__init__()
        self.register_parameter("0", nn.Parameter(torch.tensor(float(value), device="cpu")))

    def forward(self) -> Tensor:
        return self.get_parameter("0")


class Networks:
    """The policy network's optimizer, and the networks and targets that were added beside it."""

    def __init__(
        self,
        model: PolicyNetwork,
        policy: PolicyJob,
        group: LearnerGroup,
    ) -> None:
        config = policy.config.optimizer
        kind: Callable[..., FlatOptimizer] = FlatOptimizer
        if not config.is_built_in:
            kind = partial(TorchOptimizer, policy.optimizer.load("optimizer.name"))
        paths = policy.plan.paths
        # Undeclared code may need the gradients of parameters that rlkit does not know.
        is_graphed = paths.learner == "cuda_graph" and not paths.undeclared
        self._make_optimizer = partial(kind, config=config, saves_launches=is_graphed)
        self.optimizer = self._make_optimizer(
            model.flat, combine=group.sum, critics=model.body.critic_parameters()
        )
        self.router = LossRouter(self.optimizer, group, policy.config.strict)
        self.weights = RowWeights()
        self.added: dict[str, Any] = {}
        """Modules and optimizers, by their names in a checkpoint."""
        self._optimizers: dict[nn.Module, FlatOptimizer] = {model: self.optimizer}
        self._networks: dict[str, Network] = {}
        self.targets: dict[str, Target] = {}
        self._unclaimed: dict[str, Any] = {}
        """Saved state of parts that have not been added yet."""

    @property
    def have_stepped(self) -> bool:
        return any(optimizer.steps > 0 for optimizer in self._optimizers.values())

    @property
    def modules(self) -> dict[str, nn.Module]:
        """Of the added networks."""
        return {name: network.module for name, network in self._networks.items()}

    @property
    def trained(self) -> list[nn.Module]:
        """The policy network, and the added ones."""
        return list(self._optimizers)

    def add(
        self, name: str, module: nn.Module, lr: float | None, is_critic: bool = False
    ) -> Network:
        """Add a network. A module from `make_critic` is treated as a critic."""
        for other in self._optimizers:
            refuse_shared_parameters(other, module, f"The network '{name}' and another")
        flat = FlatParameters(module.to(self.optimizer.lr.device))
        parts = [module] if is_critic else [m for m in module.modules() if isinstance(m, Critic)]
        critics = [p for part in parts for p in part.parameters()] if lr is None else []
        optimizer = self._optimizers[module] = self._make_optimizer(flat, critics=critics)
        if lr is None:
            optimizer.lr = self.optimizer.lr
        else:
            optimizer.lr.fill_(lr)
        self._keep(name, module)
        self._keep(f"{name}/optimizer", optimizer)
        self.router.added[name] = optimizer
        self._networks[name] = Network(name, module, self.router, self.weights)
        return self._networks[name]

    def add_target(self, name: str, module: nn.Module) -> Target:
        names = [own for own, network in self._networks.items() if network.module is module]
        settle = partial(self.router.settle, names)
        target = Target(module, self._optimizers[module].parameters, settle)
        self.router.in_targets.update(target.module.parameters())
        self._keep(name, target.module)
        self.targets[name] = target
        return target

    def require_all_known(self) -> None:
        for module, optimizer in self._optimizers.items():
            optimizer.parameters.gather()
            for name, parameter in module.named_parameters():
                if parameter.requires_grad and parameter not in optimizer.parameters.offsets:
                    raise TrainingError(
                        f"The parameter {name} was thawed or added after its network was built, so "
                        "no optimizer has it. Build it trainable, and freeze it in on_run_start."
                    )

    def state_dict(self) -> dict[str, Any]:
        self.router.settle()
        added = {name: part.state_dict() for name, part in self.added.items()}
        parts = {_PREFIX + name: state for name, state in (self._unclaimed | added).items()}
        return parts | {"network_roles": dict(self.router.roles)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._unclaimed = saved_networks(state)
        self.router.roles |= state["network_roles"]
        for name in self.added.keys() & self._unclaimed.keys():
            self.added[name].load_state_dict(self._unclaimed.pop(name))

    def _keep(self, name: str, part: Any) -> None:
        if self.added.setdefault(name, part) is not part:
            raise ValueError(f"The algorithm already has a network called '{name}'.")
        if name in self._unclaimed:
            part.load_state_dict(self._unclaimed.pop(name))


def refuse_shared_parameters(first: nn.Module, second: nn.Module, who: str) -> None:
    """Refuse a parameter that two networks share, since each lives in one optimizer's buffer."""
    taken = {parameter for parameter in first.parameters() if parameter.requires_grad}
    if shared := [name for name, parameter in second.named_parameters() if parameter in taken]:
        raise ConfigError(
            f"{who} hold the same parameter, {shared[0]}, and only one optimizer can train it. "
            "Give each a layer of its own, or freeze the shared one."
        )


def saved_networks(state: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(_PREFIX): x for name, x in state.items() if name.startswith(_PREFIX)}

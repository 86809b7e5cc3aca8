"""Any `torch.optim.Optimizer`, under rlkit's clipping, schedules and freezing."""

from collections.abc import Callable
from inspect import signature
from typing import Any

from torch import Tensor

from rlkit.config.schema import OptimizerConfig
from rlkit.errors import ConfigError
from rlkit.importing import own_copy
from rlkit.learning.optimizer import FlatOptimizer
from rlkit.models.flat import FlatParameters


class TorchOptimizer(FlatOptimizer):
    """Steps the flat parameters with a `torch.optim.Optimizer`."""

    def __init__(
        self,
        make: Callable[..., Any],
        parameters: FlatParameters,
        config: OptimizerConfig,
        **how: Any,
    ) -> None:
        super().__init__(parameters, config, **how)
        self.first_moment = self.second_moment = parameters.data.new_empty(0)
        named = parameters.named
        wants_names = next(iter(signature(make).parameters)).startswith("named_param")
        given = named.items() if wants_names else named.values()
        self._inner = make(list(given), **own_copy(config.options))
        self._separate_the_critics()
        names = {parameter: name for name, parameter in named.items()}
        for group in self._inner.param_groups:
            group["param_names"] = [names.get(parameter, "") for parameter in group["params"]]
        # It may have given groups of parameters rates of their own.
        self._shares = [group["lr"] / config.lr for group in self._inner.param_groups]

    def state_dict(self) -> dict[str, Any]:
        return {"steps": int(self.steps), "torch": self._inner.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if len(state["torch"]["param_groups"]) != len(self._inner.param_groups):
            raise ConfigError(
                "The saved optimizer has other groups of parameters. Leave its code, and whether "
                "optimizer.critic_lr is set, as they were, or start a new run with init_from."
            )
        self.steps.fill_(state["steps"])
        asked = [
            {name: group[name] for name in self._config.options if name in group}
            for group in self._inner.param_groups
        ]
        self._inner.load_state_dict(state["torch"])
        for group, options in zip(self._inner.param_groups, asked, strict=True):
            group.update(options)

    def _move(self, data: Tensor, grad: Tensor) -> None:
        for group, share in zip(self._inner.param_groups, self._shares, strict=True):
            group["lr"] = share * self.lr.item()
        self._inner.step()
        self.parameters.gather()

    def _separate_the_critics(self) -> None:
        groups = self._inner.param_groups
        for group in list(groups):
            if critics := [p for p in group["params"] if p in self._critics]:
                group["params"] = [p for p in group["params"] if p not in self._critics]
                rate = group["lr"] * self._config.critic_factor
                groups.append(group | {"params": critics, "lr": rate})

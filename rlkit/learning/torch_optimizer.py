"""Any `torch.optim.Optimizer`, under rlkit's clipping, schedules and freezing."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from rlkit.config.schema import OptimizerConfig
from rlkit.importing import own_copy
from rlkit.learning.optimizer import FlatOptimizer
from rlkit.models.flat import FlatParameters


class TorchOptimizer(FlatOptimizer):
    def __init__(
        self,
        make: Callable[..., Any],
        parameters: FlatParameters,
        config: OptimizerConfig,
        **how: Any,
    ) -> None:
        how["use_kernel"] = False
        super().__init__(parameters, config, **how)
        self.first_moment = self.second_moment = parameters.data.new_empty(0)
        self._inner = make(list(parameters.offsets), **own_copy(config.options))
        # It may have given groups of parameters rates of their own.
        self._shares = [group["lr"] / config.lr for group in self._inner.param_groups]
        views = (parameters.by_name(flat).values() for flat in (parameters.data, parameters.grad))
        self._homes = list(zip(parameters.offsets, *views, strict=True))

    def state_dict(self) -> dict[str, Any]:
        return {"steps": int(self.steps), "torch": self._inner.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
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
        for parameter, home, own_grad in self._homes:
            if parameter.data_ptr() != home.data_ptr():  # as after `p.data = p.data - update`
                parameter.data = home.copy_(parameter)
            parameter.grad = own_grad

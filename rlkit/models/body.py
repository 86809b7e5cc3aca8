"""The body: the part of a policy network that has weights."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rlkit.data.views import View
from rlkit.errors import ConfigError
from rlkit.models.distributions import Distribution

PROBE_ROWS = 3


class Body(nn.Module):
    """A network `(inputs, age [L, B], state) -> (distribution parameters, value, states)`.

    Inputs and results have L * B rows, time-major, so acting is the case L = 1. `states` is stored
    with each step, and `state` is `state_view` at the first of the L steps. A body with
    `value_features` returns a fourth result: what its value head was given.
    """

    views: Mapping[str, View]
    distribution: Callable[[Tensor], Distribution]
    state_view: View | None = None
    state_shape: tuple[int, ...] = ()
    value_features = 0
    has_loss = False
    has_central_critic = False
    has_separate_critic = False
    """Whether it has `policy_alone` and `value_alone`, which share no work and need no state."""
    values_its_actions = False
    """Whether its value is that of the best legal action."""
    columns: tuple[str, ...] = "logp", "value", "dist_params"
    """What the tape keeps of its outputs, besides the action and the state."""

    def value_from(self, params: Tensor) -> Tensor:
        """Derive the value from the masked parameters, for a body that has no value head."""
        return params.new_zeros(params.shape[0])

    def critic_parameters(self) -> list[Tensor]:
        """Return those that only the value function uses."""
        return []

    def loss(
        self,
        inputs: Mapping[str, Any],
        distribution: Distribution,
        value: Tensor,
        features: Tensor | None,
    ) -> Tensor | None:
        return None


def check_shape(who: str, what: str, got: Any, expected: tuple[int | None, ...]) -> None:
    """Refuse a custom model's output unless it is a float32 tensor like `expected` (None: any)."""
    if (
        isinstance(got, Tensor)
        and got.dtype == torch.float32
        and got.ndim == len(expected)
        and all(want in (None, size) for want, size in zip(expected, got.shape, strict=True))
    ):
        return
    actual = f"{got.dtype} {list(got.shape)}" if isinstance(got, Tensor) else type(got).__name__
    wanted = ", ".join("any width" if size is None else str(size) for size in expected)
    raise ConfigError(
        f"{who}, given {PROBE_ROWS} rows, returned its {what} as {actual}. "
        f"It should be a float32 tensor of shape [{wanted}]."
    )

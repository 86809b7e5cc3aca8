"""The body: the part of a policy network that has weights."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rlkit.data.views import View
from rlkit.envs.spaces.actions import ActionCodec
from rlkit.envs.spaces.chain import ActionChain
from rlkit.errors import ConfigError
from rlkit.models.chain import Choice
from rlkit.models.distributions import Categorical, Distribution, standard_distribution
from rlkit.models.exploration import EpsilonGreedy, EpsilonGreedyOverItems
from rlkit.models.heads import Heads

PROBE_ROWS = 3
_COLUMNS = {"head": ("logp", "value", "dist_params"), "derived": ("value",), None: ()}
_OVER_ITEMS: dict[Any, Any] = {Categorical: Choice, EpsilonGreedy: EpsilonGreedyOverItems}
"""The forms whose draws do not depend on how far the items are padded."""


class Body(nn.Module):
    """A network `(inputs, age [L, B], state) -> (distribution parameters, value, states)`.

    Inputs and results have L * B rows, time-major, so acting is the case L = 1. `states` is stored
    with each step, and `state` is `state_view` at the first of the L steps. A body with
    `value_features` returns a fourth result: what its value head was given.
    """

    heads: Heads
    exploration: Tensor
    views: Mapping[str, View]
    distribution: Callable[[Tensor], Distribution]
    state_view: View | None = None
    state_shape: tuple[int, ...] = ()
    value_features = 0
    has_loss = False
    has_central_critic = False
    columns: tuple[str, ...]
    """What the tape keeps of its outputs, besides the action and the state."""

    def _take(self, heads: Heads, actions: ActionCodec, chain: ActionChain | None) -> None:
        self.heads, self.columns = heads, _COLUMNS[heads.spec.value]
        kind = heads.distribution or standard_distribution(actions)
        self.distribution = _OVER_ITEMS.get(kind, kind) if chain else kind
        is_kept = heads.spec.value != "head" or heads.spec.exploration
        self.register_buffer("exploration", torch.ones(()) if is_kept else None)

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


def centred(advantages: Tensor, value: Tensor, legal: Tensor | None = None) -> Tensor:
    """Return V + A - mean(A). Among items, the mean is of the legal ones, and so of no padding."""
    if legal is None:
        return advantages + (value - advantages.mean(1, keepdim=True))
    mean = advantages.where(legal, 0).sum(1, keepdim=True) / legal.sum(1, keepdim=True)
    return advantages - mean + value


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

"""Value heads for rewards other than the env's, such as a cost."""

from collections import ChainMap
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from rlkit.data.batch import Batch
from rlkit.errors import ConfigError
from rlkit.learning.device_batch import as_acted
from rlkit.learning.networks import Networks
from rlkit.models.arrays import Array
from rlkit.models.layers import orthogonal
from rlkit.models.network import PolicyNetwork

_ROWS_AT_ONCE = 2048


class ValueHead:
    """A linear layer on the features of the model's own value head, memory included.

    It is worked out for a batch afterwards, so sampling is as fast as without it.
    """

    def __init__(
        self,
        name: str,
        model: PolicyNetwork,
        networks: Networks,
        estimate: Callable[[Any, float | None], tuple[Array, Array]],
    ) -> None:
        self._model, self._estimate = model, estimate
        if not (width := self._model.body.value_features):
            raise ConfigError(
                f"The value head '{name}' needs the standard actor-critic, and not a whole model "
                "or the heads of a replay algorithm. Use run.add_network."
            )
        layer = orthogonal(nn.Linear(width, 1), gain=1.0)
        self._network = networks.add(name, layer, lr=None, is_critic=True)
        networks.heads.append(self._network)

    def __call__(self, features: Tensor) -> Tensor:
        """Its value for each row of a minibatch's `features`."""
        return self._network(features).squeeze(-1)

    @torch.no_grad()
    def estimate(
        self, batch: Batch, rewards: Array, gamma: float | None = None
    ) -> tuple[Array, Array]:
        """Advantages and value targets for these rewards, made as the run makes its own."""

        def value_of(inputs: dict[str, Any]) -> Any:
            value = self._value(inputs)
            return value if torch.is_tensor(batch["last"]) else value.cpu().numpy()

        value = batch["reward"] + 0  # a new column, of the right kind
        for part in (slice(at, at + _ROWS_AT_ONCE) for at in range(0, batch.size, _ROWS_AT_ONCE)):
            value[part] = value_of(as_acted(self._model, batch, part))
        next_value = batch.next_values(value, self._model.acting_views, value_of)
        own = {"value": value, "next_value": next_value, "reward": rewards}
        rows = ChainMap(own, batch)  # type: ignore[arg-type]
        return self._estimate(rows, gamma)

    def _value(self, rows: dict[str, Any]) -> Tensor:
        features = self._model.with_features({n: self._tensor(x) for n, x in rows.items()})[1]
        assert features is not None
        return self(features)

    def _tensor(self, column: Array) -> Tensor:
        return torch.as_tensor(column, device=self._model.device)

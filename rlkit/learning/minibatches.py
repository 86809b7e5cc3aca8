"""Minibatches and draws, which are what an algorithm's step is given."""

from collections import UserDict
from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from rlkit.models.distributions import Distribution


@dataclass(frozen=True)
class Minibatch:
    """Some rows of the batch, and what the model now makes of them."""

    rows: MutableMapping[str, Tensor]
    distribution: Distribution
    value: Tensor
    mask: Tensor = None  # type: ignore[assignment]
    """False for padding, which repeats real rows. Only capturable code ever meets any."""
    features: Tensor | None = None
    """What the model's value head was given, for other value heads."""

    @classmethod
    def _of(
        cls, model: Any, rows: MutableMapping[str, Tensor], mask: Any = None, length: int = 1
    ) -> Self:
        output, features = model.with_features(rows, length)
        return cls(rows, output.distribution, output.value, mask, features)

    def __post_init__(self) -> None:
        if self.mask is None:
            object.__setattr__(self, "mask", torch.ones_like(self.value, dtype=torch.bool))

    @torch.no_grad()
    def logp_error(self) -> Tensor:
        """The largest gap between the sampled log-probabilities and the model's."""
        logp = self.distribution.log_prob(self.rows["action"])
        return (logp - self.rows["logp"]).abs().where(self.mask, 0).max()


@dataclass(frozen=True, kw_only=True)
class Draw:
    """Steps from the buffer. The target for a row's value is `reward + discount * next value`.

    Where agents are drawn together, a step's rows are adjacent, in the order of `run.agents`.
    """

    rows: dict[str, Tensor]
    next_rows: dict[str, Tensor]
    """The model's inputs up to `algorithm.n_step` steps later, in the same episode."""
    reward: Tensor
    """The discounted sum of the rewards on the way there."""
    discount: Tensor
    """gamma to the power of those steps, or 0 if the last one terminated."""
    weight: Tensor
    """Importance weights, which are 1 without prioritised replay."""
    prioritize: Callable[[Tensor], None] = field(repr=False)
    """Takes each row's TD error, for prioritised replay."""

    @classmethod
    def _from_flat(cls, tensors: Mapping[str, Tensor], prioritize: Any) -> Self:
        fields: dict[str, Any] = {"rows": {}, "next_rows": {}}
        for key, tensor in tensors.items():
            of, _, name = key.partition("/")
            (fields[of] if name else fields)[name or of] = tensor
        return cls(**fields, prioritize=prioritize)


class LazyRows(UserDict[str, Tensor]):
    """Columns that are gathered when they are first read, since a step reads only some."""

    def __init__(self, names: Mapping[str, object], gather: Callable[[str], Tensor]) -> None:
        super().__init__()
        self.data, self._gather = dict.fromkeys(names), gather  # type: ignore[assignment]

    def __getitem__(self, name: str) -> Tensor:
        if name not in self.data:
            raise KeyError(f"There is no column '{name}'. There are: {', '.join(self)}.")
        if self.data[name] is None:
            self.data[name] = self._gather(name)
        return self.data[name]

    def __or__(self, other: Any) -> Any:
        return dict(self) | dict(other)

    def __ror__(self, other: Any) -> Any:
        return dict(other) | dict(self)

    def copy(self) -> Any:
        return dict(self)

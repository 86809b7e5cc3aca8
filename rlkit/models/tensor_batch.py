"""A batch that is on the model's device from the start."""

from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor


class TensorBatch(dict[str, Tensor]):
    """Columns of `steps` x `copies` rows, step after step. It has no views."""

    views: Any = MappingProxyType({})

    def __init__(self, by_step: dict[str, Tensor]) -> None:
        super().__init__({name: column.flatten(0, 1) for name, column in by_step.items()})
        self.steps, self.copies = by_step["reward"].shape
        self.size = self.steps * self.copies

    def numeric_columns(self) -> dict[str, Tensor]:
        return dict(self)

    def by_step(self, name: str) -> Tensor:
        """[steps, copies], in float64."""
        return self[name].view(self.steps, self.copies).double()


def scan(values: Tensor, decays: Tensor) -> Tensor:
    """`result[t] = values[t] + decays[t] * result[t - 1]`, in log2(steps) passes."""
    reach = 1
    while reach < len(values):
        values = torch.cat([values[:reach], values[reach:] + decays[reach:] * values[:-reach]])
        decays = torch.cat([decays[:reach], decays[reach:] * decays[:-reach]])
        reach *= 2
    return values

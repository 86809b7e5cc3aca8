"""Sums of what a step reports, kept on the device until they are asked for."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlkit.errors import TrainingError
from rlkit.execution.obstacles import note_obstacle
from rlkit.execution.readback import Readback
from rlkit.learning.group import LearnerGroup
from rlkit.learning.minibatches import for_each_row


class Totals(NamedTuple):
    """What some updates did, as counted where they ran."""

    rows: int
    updates: int
    means: dict[str, float]
    """Over the rows for a metric that has a value for each, and otherwise over the updates."""
    logp_error: float | None = None
    """The largest gap between sampled and recomputed log-probabilities on the first minibatch."""

    def merged(self, later: "Totals") -> "Totals":
        """Merge the sums of updates that all have the same size."""
        updates, means = self.updates + later.updates, self.means | later.means
        for name in self.means.keys() & later.means.keys():
            means[name] += (self.means[name] - means[name]) * self.updates / updates
        return Totals(self.rows + later.rows, updates, means)


class MetricSums:
    """Once it has seen a set of names, adding those again changes tensors only in place."""

    def __init__(self, who: str, rows_per_step: int = 1) -> None:
        self._who, self._rows_per_step = who, rows_per_step
        self._tensors: dict[tuple[tuple[str, ...], tuple[str, ...]], Tensor] = {}
        """By the names of both kinds: the rows and their sums, then the updates and theirs."""
        self._numbers: Counter[str] = Counter()
        self._terms: Counter[str] = Counter()

    def add(self, metrics: Any, mask: Tensor) -> None:
        """Add one update's metrics, over the rows where `mask` is true."""
        if not isinstance(metrics, Mapping | None):
            raise TrainingError(
                f"{self._who} returned a {type(metrics).__name__}, not a dict of metrics."
            )
        per_row, whole = {}, {}
        for name, value in (metrics or {}).items():
            if not isinstance(value, Tensor):
                self._add_number(name, value)
            elif (
                spread := for_each_row(value, len(mask), self._rows_per_step)
            ).shape == mask.shape:
                per_row[name] = spread
            elif value.numel() == 1:
                whole[name] = (
                    value.to(mask.device).view(()) if value.ndim else value.to(mask.device)
                )
            else:
                raise TrainingError(
                    f"{self._who} returned a tensor of shape {tuple(value.shape)} for '{name}', "
                    f"which is not a number or one for each of the {len(mask)} rows."
                )
        with torch.no_grad():
            key = tuple(per_row), tuple(whole)
            if key not in self._tensors:
                # Made by NumPy, it leaves a step's first recording the same as its later ones.
                zeros = np.zeros(2 + len(per_row) + len(whole))
                self._tensors[key] = torch.from_numpy(zeros).to(mask.device)
            by_row = torch.stack([mask, *per_row.values()]).where(mask, 0).sum(1)
            by_update = torch.stack([by_row.new_ones(()), *whole.values()])
            self._tensors[key].add_(torch.cat([by_row, by_update]))

    def take(self, group: LearnerGroup, readback: Readback) -> Callable[[], Totals]:
        """Return a function that gives the totals over every learner's rows since the last call."""
        sums, terms = self._numbers, self._terms
        self._numbers, self._terms = Counter(), Counter()
        asked = {key: readback.later(group.sum(x)) for key, x in self._tensors.items()}
        for tensor in self._tensors.values():
            tensor.zero_()

        @cache
        def totals() -> Totals:
            rows = updates = 0.0
            for (per_row, whole), answer in asked.items():
                own_rows, *values = answer().tolist()
                own_updates = values.pop(len(per_row))
                sums.update(dict(zip((*per_row, *whole), values, strict=True)))
                terms.update(dict.fromkeys(per_row, own_rows) | dict.fromkeys(whole, own_updates))
                rows, updates = rows + own_rows, updates + own_updates
            means = {name: total / terms[name] for name, total in sums.items() if terms[name]}
            return Totals(int(rows), int(updates) // group.size, means)

        return totals

    def _add_number(self, name: str, value: Any) -> None:
        if value is None:
            return
        note_obstacle(
            f"it returns {value!r} for '{name}', which a capture would repeat for ever. Return a "
            "tensor, or log it in end_iteration."
        )
        try:
            self._numbers[name] += float(value.item() if hasattr(value, "item") else value)  # type: ignore[assignment]
        except (TypeError, ValueError):
            raise TrainingError(
                f"{self._who} returned {value!r} for '{name}', not a number."
            ) from None
        self._terms[name] += 1

"""The replay buffer's observations, on the device."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlkit.data.sequences import BURN_IN, SEQUENCE
from rlkit.data.views import Lookup, View, mask_name
from rlkit.learning.minibatches import Draw


class DeviceObservations:
    """The host chooses the steps, and sends only their slots and their few other numbers."""

    def __init__(self, blank: np.ndarray, views: Mapping[str, View], device: torch.device) -> None:
        """`blank` has the column's shape and dtype."""
        self._rows = torch.zeros(blank.shape, dtype=getattr(torch, blank.dtype.name), device=device)
        self._views = [name for name, view in views.items() if view.column == "obs"]

    def write(self, slots: np.ndarray, values: Any) -> None:
        index, rows = (torch.as_tensor(x, device=self._rows.device) for x in (slots, values))
        self._rows.index_copy_(0, index, rows)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._rows[start:stop].cpu().numpy()

    def fill_in(self, draw: Draw) -> Draw:
        """Return a draw on the device, with observations in the place of their slots."""
        return replace(draw, rows=self._read(draw.rows), next_rows=self._read(draw.next_rows))

    def _read(self, rows: dict[str, Tensor]) -> dict[str, Tensor]:
        read = dict(rows)
        for prefix in (p for p in ("", SEQUENCE, BURN_IN) if f"{p}obs" in rows):
            read[f"{prefix}obs"] = self._rows.index_select(0, rows[f"{prefix}obs"])
            for name in (prefix + view for view in self._views if prefix + view in rows):
                read[name] = Lookup(self._rows, rows[name], rows[mask_name(name)]).gather()
        return read

"""What the run loop needs from an algorithm."""

from typing import Any, Protocol

from rlkit.data.batch import Batch
from rlkit.planning.budget import Progress


class Algorithm(Protocol):
    def update(self, batch: Batch, progress: Progress) -> dict[str, float]:
        """Learn from the batch that follows `progress`, and return metrics."""

    def state_dict(self) -> dict[str, Any]: ...

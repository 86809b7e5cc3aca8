"""What every algorithm has in common."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlkit.config.schema import Schedule
from rlkit.data.batch import Batch
from rlkit.data.epochs import Epoch, TrainingData, draw_epoch
from rlkit.errors import TrainingError
from rlkit.learning.extra_losses import ExtraLosses
from rlkit.learning.group import LearnerGroup
from rlkit.learning.optimizer import FlatOptimizer
from rlkit.models.network import PolicyNetwork
from rlkit.planning.budget import Progress
from rlkit.planning.learning import LearningPlan
from rlkit.planning.plan import Plan
from rlkit.planning.replay import ReplayPlan


class LearnerState:
    """The state and the bookkeeping that every algorithm shares."""

    def __init__(
        self,
        plan: Plan,
        model: PolicyNetwork,
        optimizer: FlatOptimizer,
        extra_losses: ExtraLosses,
        progress: Progress,
        rng: np.random.Generator,
        group: LearnerGroup,
    ) -> None:
        """`plan` has this policy alone."""
        self.plan, self.model, self.optimizer = plan, model, optimizer
        self.extra_losses, self.progress, self.rng, self.group = extra_losses, progress, rng, group
        self.counts: dict[str, float] = {}
        """This iteration's metrics that are not the algorithm's own."""
        self.kept: dict[str, Any] = {}
        """The networks and optimizers that the algorithm added, for checkpoints."""
        self.row_weight, self.rows_stepped, self.steps = 1.0, 0, 0
        """What `Run.step` weighs each row by, and what it has counted."""
        self._latest_order: Any = slice(None)

    @property
    def epoch_plan(self) -> LearningPlan:
        assert isinstance(self.plan.learning, LearningPlan), "replay has draws, and no epochs"
        return self.plan.learning

    @property
    def replay_plan(self) -> ReplayPlan:
        assert isinstance(self.plan.learning, ReplayPlan), "this algorithm has no buffer"
        return self.plan.learning

    def keep(self, name: str, part: Any) -> None:
        if self.kept.setdefault(name, part) is not part:
            raise ValueError(f"The algorithm already has a network called '{name}'.")

    def scheduled(self, start: float, schedule: Schedule) -> float:
        return self.plan.budget.scheduled(start, schedule, self.progress)

    def data(self, batch: Batch, needed: Iterable[str] | None = None) -> TrainingData:
        """The `needed` columns and the model's, or all of them if other code will look too."""
        body, learning = self.model.body, self.epoch_plan
        if needed is None or self.extra_losses.exist:
            needed = [*batch.numeric_columns(), *batch.views]
        names = [*needed, "obs", "age", *body.views]
        data = TrainingData.of(batch, names, body.state_view, learning.sequence_length)
        if not learning.fewest_units <= data.units <= learning.most_units:
            raise RuntimeError(f"A batch of {data.units} rows or chunks breaks {learning}.")
        if data.chunks is not None:
            self.counts["batch/sequences"] = len(data.chunks)
            self.counts["batch/padding"] = int((data.chunks < 0).sum())
        return data

    def epochs(self, data: TrainingData) -> Iterator[Epoch]:
        learning = self.epoch_plan
        permutation: Callable[[int], Any] = self.rng.permutation
        if self.plan.paths.on_device:
            shuffler = torch.Generator(self.model.device).manual_seed(int(self.rng.integers(2**62)))
            permutation = partial(torch.randperm, generator=shuffler, device=self.model.device)
        return (draw_epoch(data, learning, permutation) for _ in range(learning.epochs))

    def count_whole(self, batch: Batch) -> None:
        """What stands for an algorithm that goes through no epoch."""
        self.counts["batch/realized"], self._latest_order = batch.size, slice(None)

    def count(self, batch: Batch, epoch: Epoch, rows: int, updates: int, logp_error: float) -> None:
        """Record an epoch, in which the learner itself counted `rows` and `updates`."""
        self._latest_order = epoch.order
        self.counts.setdefault("batch/logp_error", logp_error)
        self.counts |= {
            "batch/realized": rows,
            "batch/dropped": batch.size - rows,
            "batch/minibatch_size": int(epoch.sizes[0]),
            "batch/last_minibatch_size": int(epoch.sizes[-1]),
            "batch/updates": self.counts.get("batch/updates", 0) + updates,
        }

    def rows_trained(self, batch: Batch) -> np.ndarray:
        """The numbers of those in the latest epoch."""
        chunks = batch.chunks(self.epoch_plan.sequence_length or 1)[self._latest_order]
        return chunks[chunks >= 0]

    def means(self, *per_row: Tensor) -> Tensor:
        """Over every learner's rows of the latest minibatch."""
        sums = torch.stack([torch.ones_like(per_row[0]), *per_row]).detach().sum(1)
        sums = self.group.sum(sums * bool(self.row_weight))
        return sums[1:] / sums[0]

    def require_finite(self, finite: bool) -> None:
        if not finite:
            iteration = self.progress.iterations + 1
            raise TrainingError(
                f"The loss or its gradient is not finite in iteration {iteration}. Earlier "
                "checkpoints are intact. Try a lower optimizer.lr, or env.normalize_obs."
            )

"""Learner groups: the processes that share each minibatch."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import pairwise
from typing import Any

import numpy as np
import torch.distributed as dist
from torch import Tensor

from rlkit.data.epochs import Epoch
from rlkit.errors import TrainingError
from rlkit.execution.exchange import EXCHANGE, exchanging


class LearnerLostError(TrainingError):
    """Another learner's process has died or stopped answering."""


class LearnerGroup:
    """A learner on its own."""

    size = 1

    def share(self, epoch: Epoch) -> tuple[Epoch, list[bool]]:
        """Return this learner's part of every minibatch, and whether each part counts."""
        return epoch, [True] * len(epoch.sizes)

    def together(self) -> AbstractContextManager[None]:
        """Around an update. Only in this block may `sum` be called."""
        return nullcontext()

    def sum(self, tensor: Tensor) -> Tensor:
        """Sum a tensor over the learners, in place. A recorded step may call this."""
        return tensor

    def max(self, tensor: Tensor) -> Tensor:
        """Take a tensor's maximum over the learners, in place."""
        return tensor

    def broadcast(self, message: Any = None) -> Any:
        """Send the first learner's message to all, and return it."""
        return message


class DistributedLearnerGroup(LearnerGroup):
    """Messages go through the default process group, and tensors through `tensors`."""

    def __init__(self, tensors: dist.ProcessGroup | None) -> None:
        self._tensors, self._rank, self.size = tensors, dist.get_rank(), dist.get_world_size()

    def share(self, epoch: Epoch) -> tuple[Epoch, list[bool]]:
        """Return this learner's part of every minibatch.

        A learner with no part in a minibatch runs its first unit anyway, and keeps in step.
        """
        whole = [epoch.order[start:end] for start, end in pairwise(epoch.bounds)]
        parts = [units[self._rank :: self.size] for units in whole]
        run = [part if len(part) else units[:1] for part, units in zip(parts, whole, strict=True)]
        bounds = np.cumsum([0, *map(len, run)])
        # The sizes stay the totals, which are what a row's weight depends on.
        return Epoch(np.concatenate(run), bounds, epoch.sizes), [len(part) > 0 for part in parts]

    def together(self) -> AbstractContextManager[None]:
        return exchanging(self._add_up)

    def sum(self, tensor: Tensor) -> Tensor:
        EXCHANGE(tensor)
        return tensor

    def _add_up(self, tensor: Tensor) -> None:
        self._reduce(tensor, dist.ReduceOp.SUM)

    def max(self, tensor: Tensor) -> Tensor:
        self._reduce(tensor, dist.ReduceOp.MAX)
        return tensor

    def _reduce(self, tensor: Tensor, operation: Any) -> None:
        # NCCL runs without its watchdog, so only `wait` has a timeout. A synchronous call omits it.
        with _connected():
            dist.all_reduce(tensor, operation, self._tensors, async_op=True).wait()

    def broadcast(self, message: Any = None) -> Any:
        box = [message]
        with _connected():
            dist.broadcast_object_list(box)
        return box[0]


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise LearnerLostError(
            "Another learner has died or stopped answering. Its own error, if it had one, is "
            f"above. torch.distributed says: {str(error).splitlines()[0]}"
        ) from None

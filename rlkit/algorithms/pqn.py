"""Parallelised Q-learning: Q(lambda) on each batch, with no buffer and no target network."""

from __future__ import annotations

from typing import TYPE_CHECKING

import rlkit

if TYPE_CHECKING:
    from torch import Tensor


class PQN:
    """Q-heads' value is their maximum, so a row's `value_target` is Peng's Q(lambda) return."""

    spec = rlkit.AlgorithmSpec(
        policy="q",
        replay=False,
        keys=(
            "sgd_minibatch_size",
            "num_sgd_iter",
            "shuffle_sequences",
            "last_minibatch",
            "gae_lambda",
        ),
        capturable=True,
        data_parallel=True,
    )

    def __init__(self, run: rlkit.Run) -> None:
        self.run = run

    def step(self, minibatch: rlkit.Minibatch) -> dict[str, Tensor]:
        """Take one step. A row's loss is (Q(s, a) - return)^2."""
        rows = minibatch.rows
        value = minibatch.distribution.params.gather(1, rows["action"][:, None]).squeeze(1)
        loss = (value - rows["value_target"]).square()
        self.run.step(minibatch, loss)
        return {"loss/value": loss, "train/q_mean": value}

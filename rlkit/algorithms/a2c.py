"""Synchronous advantage actor-critic (arXiv:1602.01783)."""

from __future__ import annotations

from typing import TYPE_CHECKING

import rlkit

if TYPE_CHECKING:
    from torch import Tensor


class A2C:
    """Advantage actor-critic.

    It reads no minibatch keys, so it takes one step on each whole batch.

    Nor does it read `gae_lambda`, so its returns run to the end of each fragment.
    """

    spec = rlkit.AlgorithmSpec(
        keys=("vf_loss_coeff", "entropy_coeff", "entropy_schedule"),
        capturable=True,
        data_parallel=True,
    )

    def __init__(self, run: rlkit.Run) -> None:
        config = run.config.algorithm
        self.run, self.config = run, config
        self.entropy_coeff = run.scalar(config.entropy_coeff, config.entropy_schedule)

    def step(self, minibatch: rlkit.Minibatch) -> dict[str, Tensor]:
        """Take one step. A row's loss is -A log pi(a) + c_v (V - target)^2 - c_h H."""
        rows, distribution = minibatch.rows, minibatch.distribution
        policy_loss = -distribution.log_prob(rows["action"]) * rows["advantage"]
        value_loss = (minibatch.value - rows["value_target"]).square()
        entropy = distribution.entropy()
        loss = policy_loss + self.config.vf_loss_coeff * value_loss - self.entropy_coeff * entropy
        self.run.step(minibatch, loss)
        return {
            "loss/policy": policy_loss,
            "loss/value": value_loss,
            "train/entropy": entropy,
            "train/entropy_coeff": self.entropy_coeff,
        }

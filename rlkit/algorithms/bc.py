"""Behaviour cloning: the policy learns to make the logged actions likely."""

from __future__ import annotations

from typing import TYPE_CHECKING

import rlkit

if TYPE_CHECKING:
    from torch import Tensor


class BehaviourCloning:
    """Behaviour cloning, which maximises the log-probability of the logged actions."""

    spec = rlkit.AlgorithmSpec(keys=("entropy_coeff",), capturable=True, offline=True)

    def __init__(self, run: rlkit.Run) -> None:
        self.run, self.config = run, run.config.algorithm

    def step(self, draw: rlkit.Draw) -> dict[str, Tensor]:
        """Take one step. A row's loss is -log pi(logged action) - c_h H."""
        now = self.run.minibatch(draw.rows)
        loss, entropy = -now.distribution.log_prob(draw.rows["action"]), now.distribution.entropy()
        self.run.step(now, loss - self.config.entropy_coeff * entropy)
        return {"loss/policy": loss, "train/entropy": entropy}

"""Conservative Q-learning for Discrete actions (arXiv:2006.04779), on double DQN."""

from __future__ import annotations

from typing import TYPE_CHECKING

import rlkit

if TYPE_CHECKING:
    from torch import Tensor


class CQL:
    """Conservative Q-learning.

    Its networks have DQN's names, so `algorithm=dqn` can go on from it.
    """

    spec = rlkit.AlgorithmSpec(
        policy="q",
        keys=("target_update_interval", rlkit.Key("conservatism", 0.1, low=0)),
        capturable=True,
        offline=True,
    )

    def __init__(self, run: rlkit.Run) -> None:
        self.run, self.config = run, run.config.algorithm
        self.target = run.add_target("target", run.model)

    def phase(self, update: int) -> bool:
        """Return whether this update ends with a copy to the target network."""
        return update % self.config.target_update_interval == 0

    def step(self, draw: rlkit.Draw, copies_to_target: bool) -> dict[str, Tensor]:
        """DQN's Huber loss, plus a term that lowers the values of actions which were not logged:

        conservatism * (log sum_b exp Q(s, b) - Q(s, a))
        """
        run = self.run
        best = run.minibatch(draw.next_rows, gradients=False).distribution.mode()
        next_value = _chosen(self.target(draw.next_rows).distribution.params, best)

        now = run.minibatch(draw.rows)
        values = now.distribution.params[:, :-1]  # the last parameter is epsilon
        value = _chosen(values, draw.rows["action"])
        error = (value - draw.reward.addcmul(draw.discount, next_value)).abs()
        value_loss = (0.5 * error.square()).where(error < 1, error - 0.5)
        gap = -_chosen(values.log_softmax(1), draw.rows["action"])
        run.step(now, value_loss + self.config.conservatism * gap)
        if copies_to_target:
            self.target.follow()
        return {"loss/value": value_loss, "loss/conservative": gap, "train/q_mean": value}


def _chosen(values: Tensor, action: Tensor) -> Tensor:
    return values.gather(1, action[:, None]).squeeze(1)

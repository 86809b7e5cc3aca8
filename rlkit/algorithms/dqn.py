"""Deep Q-learning (Mnih et al., 2015), with double Q-values (arXiv:1509.06461)."""

from __future__ import annotations

from typing import TYPE_CHECKING

import rlkit

if TYPE_CHECKING:
    from torch import Tensor


class DQN:
    """DQN, which regresses action values on n-step targets from a target network."""

    spec = rlkit.AlgorithmSpec(
        policy="q",
        replay=True,
        keys=(
            *("double_q", "target_update_interval"),
            *("prioritized_replay", "prioritized_replay_alpha", "prioritized_replay_beta"),
        ),
        capturable=True,
    )

    def __init__(self, run: rlkit.Run) -> None:
        self.run, self.config = run, run.config.algorithm
        self.target = run.add_target("target", run.model)

    def phase(self, update: int) -> bool:
        """Return whether this update ends with a copy to the target network."""
        return update % self.config.target_update_interval == 0

    def step(self, draw: rlkit.Draw, copies_to_target: bool) -> dict[str, Tensor]:
        """Minimise the Huber loss of Q(s, a) against reward + discount * Q_target(s', best)."""
        run, later = self.run, self.target(draw.next_rows)
        next_value = later.value
        if self.config.double_q:
            best = run.minibatch(draw.next_rows, gradients=False).distribution.mode()
            next_value = _chosen(later.distribution.params, best)

        now = run.minibatch(draw.rows)
        value = _chosen(now.distribution.params, draw.rows["action"])
        error = value - draw.reward.addcmul(draw.discount, next_value)
        size = error.abs()
        loss = draw.weight * (0.5 * error.square()).where(size < 1, size - 0.5)
        run.step(now, loss)

        draw.prioritize(error)
        if copies_to_target:
            self.target.follow()
        return {"loss/value": loss, "train/q_mean": value}


def _chosen(q: Tensor, action: Tensor) -> Tensor:
    return q.gather(1, action[:, None]).squeeze(1)

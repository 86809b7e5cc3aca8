"""Soft actor-critic for Discrete actions (arXiv:1910.07207), where expectations are exact."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import rlkit

if TYPE_CHECKING:
    from torch import Tensor

_SHARE_OF_LARGEST_ENTROPY = 0.5
_ILLEGAL = -1e8  # log-probabilities below this are those of masked actions


class DiscreteSAC:
    """SAC with a categorical policy and twin critics that value every action."""

    spec = rlkit.AlgorithmSpec(
        policy="categorical",
        keys=(
            *("tau", "initial_alpha", "target_entropy"),
            *("prioritized_replay", "prioritized_replay_alpha", "prioritized_replay_beta"),
        ),
        capturable=True,
    )

    def __init__(self, run: rlkit.Run) -> None:
        self.run, self.config = run, run.config.algorithm
        critics = run.make_critic(2, outputs="actions", takes_action=False)
        self.critics = run.add_network("critics", critics)
        self.targets = run.add_target("targets", self.critics)
        self.log_alpha = run.add_parameter("temperature", math.log(self.config.initial_alpha))

    def step(self, draw: rlkit.Draw) -> dict[str, Tensor]:
        """Train the critics, the policy and the temperature on one draw.

        With V(s) = sum over a of pi(a) (Q(s, a) - alpha log pi(a)), and Q the lesser of two:

        critics      (Q_i(s, a) - reward - discount * V_target(s'))^2
        policy       -V(s)
        temperature  log(alpha) * (entropy - target entropy)
        """
        run, alpha = self.run, self.log_alpha().detach().exp()
        next_logp = run.minibatch(draw.next_rows, gradients=False).distribution.params
        next_q = self.targets(run.inputs(draw.next_rows)).amin(0)
        target = draw.reward.addcmul(draw.discount, _soft_value(next_logp, next_q, alpha))
        q = self.critics(run.inputs(draw.rows))  # [critics, rows, actions]
        values = q.gather(2, draw.rows["action"][None, :, None].expand(len(q), -1, 1))[..., 0]
        errors = values - target
        value_loss = draw.weight * errors.square().mean(0)
        self.critics.step(value_loss)
        self.targets.follow(self.config.tau)
        draw.prioritize(errors.detach().abs().mean(0))

        now = run.minibatch(draw.rows)
        logp = now.distribution.params
        policy_loss = -_soft_value(logp, q.detach().amin(0), alpha)
        run.step(now, policy_loss)

        entropy, asked = now.distribution.entropy().detach().mean(), self.config.target_entropy
        largest = (logp > _ILLEGAL).sum(1).log().mean()
        wanted = _SHARE_OF_LARGEST_ENTROPY * largest if asked == "auto" else asked
        self.log_alpha.step(self.log_alpha() * (entropy - wanted))
        return {
            "loss/policy": policy_loss,
            "loss/value": value_loss,
            "train/q_mean": values.detach().mean(),
            "train/entropy": entropy,
            "train/alpha": alpha,
        }


def _soft_value(logp: Tensor, q: Tensor, alpha: Tensor) -> Tensor:
    return (logp.exp() * (q - alpha * logp)).sum(1)

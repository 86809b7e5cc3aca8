"""Soft actor-critic, with its temperature tuned to a target entropy (arXiv:1812.05905)."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import rlkit

if TYPE_CHECKING:
    from torch import Tensor


class SAC:
    """SAC with a squashed Gaussian policy and twin critics."""

    spec = rlkit.AlgorithmSpec(
        policy="squashed",
        replay=True,
        keys=(
            *("tau", "initial_alpha", "target_entropy"),
            *("prioritized_replay", "prioritized_replay_alpha", "prioritized_replay_beta"),
        ),
        capturable=True,
        for_discrete_actions="discrete_sac",
    )

    def __init__(self, run: rlkit.Run) -> None:
        self.run, self.config = run, run.config.algorithm
        self.critics = run.add_network("critics", run.make_critic(count=2))
        self.targets = run.add_target("targets", self.critics)
        self.log_alpha = run.add_parameter("temperature", math.log(self.config.initial_alpha))

    def step(self, draw: rlkit.Draw) -> dict[str, Tensor]:
        """Three losses, where Q is the lesser of two critics and a' and a~ are fresh samples:

        critics      (Q_i(s, a) - reward - discount * (Q_target(s', a') - alpha log pi(a')))^2 / 2
        policy       alpha log pi(a~) - Q(s, a~)
        temperature  log(alpha) * (entropy - target entropy)
        """
        run, alpha = self.run, self.log_alpha().detach().exp()
        now, inputs = run.minibatch(draw.rows), run.inputs(draw.rows)
        action, logp = now.distribution.rsample()

        later = run.minibatch(draw.next_rows, gradients=False)
        next_action, next_logp = later.distribution.rsample()
        next_value = self.targets(run.inputs(draw.next_rows), next_action).amin(0)
        target = draw.reward.addcmul(draw.discount, next_value - alpha * next_logp)
        values = self.critics(inputs, draw.rows["action"])
        errors = values - target
        value_loss = draw.weight * errors.square().mean(0)
        self.critics.step(value_loss)
        self.targets.follow(self.config.tau)
        draw.prioritize(errors.detach().abs().mean(0))

        with self.critics.held():
            policy_loss = alpha * logp - self.critics(inputs, action).amin(0)
        run.step(now, policy_loss)

        entropy = -logp.detach().mean()
        self.log_alpha.step(self.log_alpha() * (entropy - self.target_entropy(action.shape[1])))
        return {
            "loss/policy": policy_loss,
            "loss/value": value_loss,
            "train/q_mean": values.detach().mean(),
            "train/entropy": entropy,
            "train/alpha": alpha,
        }

    def target_entropy(self, action_size: int) -> float:
        wanted = self.config.target_entropy
        return -action_size if wanted == "auto" else wanted

"""Implicit Q-learning (arXiv:2110.06169). It never values an action that was not logged."""

from __future__ import annotations

from typing import TYPE_CHECKING

import rlkit

if TYPE_CHECKING:
    from torch import Tensor


class IQL:
    """The model's value head is V. The two critics give Q."""

    spec = rlkit.AlgorithmSpec(
        keys=(
            "tau",
            rlkit.Key("expectile", 0.7, low=0, high=1),
            rlkit.Key("temperature", 1.0, low=0),
            rlkit.Key("max_weight", 100.0, low=1),
        ),
        capturable=True,
        offline=True,
    )

    def __init__(self, run: rlkit.Run) -> None:
        self.run, self.config = run, run.config.algorithm
        self.critics = run.add_network("critics", run.make_critic(count=2, takes_action="features"))
        self.targets = run.add_target("targets", self.critics)

    def step(self, draw: rlkit.Draw) -> dict[str, Tensor]:
        """Three losses, where A = min_i Q_target_i(s, a) - V(s):

        critics  (Q_i(s, a) - reward - discount * V(s'))^2
        value    |expectile - [A < 0]| A^2
        policy   -min(exp(temperature * A / std(A)), max_weight) log pi(a)

        Dividing by the deviation over the draw lets one temperature suit rewards of any size.
        """
        run, config = self.run, self.config
        inputs, action = run.inputs(draw.rows), run.action_features(draw.rows["action"])
        now, later = run.minibatch(draw.rows), run.minibatch(draw.next_rows, gradients=False)
        advantage = self.targets(inputs, action).amin(0) - now.value

        values = self.critics(inputs, action)
        critic_loss = (values - draw.reward.addcmul(draw.discount, later.value)).square().sum(0)
        self.critics.step(critic_loss)
        self.targets.follow(config.tau)

        value_loss = (config.expectile - (advantage < 0).float()).abs() * advantage.square()
        scaled = advantage.detach() / (advantage.detach().std(correction=0) + 1e-8)
        weight = (config.temperature * scaled).exp().clamp(max=config.max_weight)
        policy_loss = -weight * now.distribution.log_prob(draw.rows["action"])
        run.step(now, policy_loss + value_loss)
        return {
            "loss/policy": policy_loss,
            "loss/value": value_loss,
            "loss/critics": critic_loss,
            "train/q_mean": values.detach().mean(),
        }

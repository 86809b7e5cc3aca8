"""TD3 with a behaviour-cloning term, which keeps the policy near the logs (arXiv:2106.06860)."""

from __future__ import annotations

from typing import TYPE_CHECKING

import rlkit

if TYPE_CHECKING:
    from torch import Tensor


class TD3BC:
    """TD3+BC. Its networks have TD3's names, so `algorithm=td3` can go on from it."""

    spec = rlkit.AlgorithmSpec(
        policy="deterministic",
        keys=(
            "tau",
            rlkit.Key("q_weight", 2.5, low=0),
            rlkit.Key("policy_delay", 2, low=1),
            rlkit.Key("target_noise", 0.2, low=0),
            rlkit.Key("target_noise_clip", 0.5, low=0),
        ),
        capturable=True,
        offline=True,
    )

    def __init__(self, run: rlkit.Run) -> None:
        self.run, self.config = run, run.config.algorithm
        self.critics = run.add_network("critics", run.make_critic(count=2))
        self.targets = run.add_target("targets", self.critics)
        self.target_policy = run.add_target("target_policy", run.model)

    def phase(self, update: int) -> bool:
        """Return whether this update trains the policy, and moves the targets."""
        return update % self.config.policy_delay == 0

    def step(self, draw: rlkit.Draw, trains_policy: bool) -> dict[str, Tensor]:
        """Two losses, where a' is the target policy's action with clipped noise:

        critics  (Q_i(s, a) - reward - discount * min_j Q_target_j(s', a'))^2
        policy   -q_weight Q_1(s, pi(s)) / mean|Q_1| + mean((pi(s) - a)^2)
        """
        run, config, inputs = self.run, self.config, self.run.inputs(draw.rows)
        next_action = self.target_policy(draw.next_rows).distribution.mode()
        limit = config.target_noise_clip
        noise = next_action.new_empty(next_action.shape).normal_() * config.target_noise
        next_action = (next_action + noise.clamp(-limit, limit)).clamp(-1, 1)
        next_value = self.targets(run.inputs(draw.next_rows), next_action).amin(0)

        values = self.critics(inputs, draw.rows["action"])
        value_loss = (values - draw.reward.addcmul(draw.discount, next_value)).square().sum(0)
        self.critics.step(value_loss)
        metrics = {"loss/value": value_loss, "train/q_mean": values.detach().mean()}
        if not trains_policy:
            return metrics

        now, (first, *_) = run.minibatch(draw.rows), self.critics.module.children()
        action = now.distribution.mode()
        with self.critics.held():
            value = first(inputs, action)
        cloning_loss = (action - draw.rows["action"]).square().mean(1)
        policy_loss = -config.q_weight * value / (value.detach().abs().mean() + 1e-8)
        run.step(now, policy_loss + cloning_loss)
        self.targets.follow(config.tau)
        self.target_policy.follow(config.tau)
        return metrics | {"loss/policy": policy_loss, "loss/cloning": cloning_loss}

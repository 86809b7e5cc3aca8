"""Twin delayed DDPG. With one critic, no delay and no target noise, it is DDPG."""

from __future__ import annotations

from typing import TYPE_CHECKING

import rlkit

if TYPE_CHECKING:
    from torch import Tensor


class TD3:
    """TD3 with a deterministic policy, twin critics and delayed policy updates."""

    spec = rlkit.AlgorithmSpec(
        policy="deterministic",
        keys=(
            "tau",
            rlkit.Key("num_critics", 2, low=1, high=100),
            rlkit.Key("policy_delay", 2, low=1),
            rlkit.Key("target_noise", 0.2, low=0),
            rlkit.Key("target_noise_clip", 0.5, low=0),
            *("prioritized_replay", "prioritized_replay_alpha", "prioritized_replay_beta"),
        ),
        capturable=True,
    )

    def __init__(self, run: rlkit.Run) -> None:
        self.run, self.config = run, run.config.algorithm
        self.critics = run.add_network("critics", run.make_critic(self.config.num_critics))
        self.targets = run.add_target("targets", self.critics)
        self.target_policy = run.add_target("target_policy", run.model)

    def phase(self, update: int) -> bool:
        """Return whether this update trains the policy, and moves the targets."""
        return update % self.config.policy_delay == 0

    def step(self, draw: rlkit.Draw, trains_policy: bool) -> dict[str, Tensor]:
        """Two losses, where a' is the target policy's action with clipped noise:

        critics  (Q_i(s, a) - reward - discount * min_j Q_target_j(s', a'))^2
        policy   -Q_1(s, pi(s))
        """
        run, config, inputs = self.run, self.config, self.run.inputs(draw.rows)
        next_action = self.target_policy(draw.next_rows).distribution.mode()
        limit = config.target_noise_clip
        noise = next_action.new_empty(next_action.shape).normal_() * config.target_noise
        next_action = (next_action + noise.clamp(-limit, limit)).clamp(-1, 1)
        next_value = self.targets(run.inputs(draw.next_rows), next_action).amin(0)

        values = self.critics(inputs, draw.rows["action"])
        errors = values - draw.reward.addcmul(draw.discount, next_value)
        value_loss = draw.weight * errors.square().sum(0)
        self.critics.step(value_loss)
        draw.prioritize(errors.detach().abs().mean(0))
        metrics = {"loss/value": value_loss, "train/q_mean": values.detach().mean()}
        if not trains_policy:
            return metrics

        now, (first, *_) = run.minibatch(draw.rows), self.critics.module.children()
        with self.critics.held():
            policy_loss = -first(inputs, now.distribution.mode())
        run.step(now, policy_loss)
        self.targets.follow(config.tau)
        self.target_policy.follow(config.tau)
        return metrics | {"loss/policy": policy_loss}

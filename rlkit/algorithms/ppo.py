"""Proximal policy optimisation (arXiv:1707.06347).

To start an algorithm of your own, copy this file and run `algorithm.name=my_file:PPO`. A copy is
free to import torch. This one does not, so that a plan need not wait for it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import rlkit

if TYPE_CHECKING:
    from torch import Tensor


class PPO:
    """PPO with a clipped objective. A2C is the same loss for one epoch."""

    spec = rlkit.AlgorithmSpec(
        keys=(
            *("sgd_minibatch_size", "num_sgd_iter", "shuffle_sequences", "last_minibatch"),
            *("gae_lambda", "clip_param", "vf_clip_range", "vf_loss_cap", "vf_loss_coeff"),
            *("entropy_coeff", "entropy_schedule", "kl_coeff", "kl_target", "target_kl"),
        ),
        capturable=True,
        data_parallel=True,
    )

    def __init__(self, run: rlkit.Run) -> None:
        config = run.config.algorithm
        self.run, self.config = run, config
        self.entropy_coeff = run.scalar(config.entropy_coeff, config.entropy_schedule)
        self.kl_coeff = run.scalar(config.kl_coeff)

    def step(self, minibatch: rlkit.Minibatch) -> dict[str, Tensor]:
        """Take one step on a minibatch.

        With r the ratio of an action's probability now to when it was sampled, a row's loss is

        -min(r A, clip(r, 1 - e, 1 + e) A) + c_v (V - target)^2 - c_h H + c_kl KL(old || new)
        """
        config, limit = self.config, self.config.clip_param
        rows, distribution, value = minibatch.rows, minibatch.distribution, minibatch.value

        ratio = (distribution.log_prob(rows["action"]) - rows["logp"]).exp()
        gain = ratio * rows["advantage"]
        policy_loss = -gain.minimum(ratio.clamp(1 - limit, 1 + limit) * rows["advantage"])

        if (reach := config.vf_clip_range) is not None:
            value = rows["value"] + (value - rows["value"]).clamp(-reach, reach)
        value_loss = (value - rows["value_target"]).square()
        if config.vf_loss_cap is not None:
            value_loss = value_loss.clamp(max=config.vf_loss_cap)
        loss = policy_loss + config.vf_loss_coeff * value_loss

        # A term that is only logged stays out of the backward pass.
        entropy = distribution.entropy()
        if config.entropy_coeff > 0 or not isinstance(config.entropy_schedule, str):
            loss = loss - self.entropy_coeff * entropy
        kl = self.run.distribution(rows["dist_params"]).kl(distribution)
        if config.kl_coeff > 0:
            loss = loss + self.kl_coeff * kl

        grad_norm = self.run.step(minibatch, loss)
        return {
            "loss/policy": policy_loss,
            "loss/value": value_loss,
            "train/entropy": entropy,
            "train/kl": kl,
            "train/clip_fraction": (ratio.detach() - 1).abs() > limit,
            "train/grad_norm": grad_norm,
        }

    def end_epoch(self, metrics: dict[str, float]) -> bool:
        """Return whether to skip the remaining epochs."""
        return self.config.target_kl is not None and metrics["train/kl"] > self.config.target_kl

    def end_iteration(self, metrics: dict[str, float]) -> dict[str, Tensor]:
        used = {"train/entropy_coeff": self.entropy_coeff, "train/kl_coeff": self.kl_coeff.clone()}
        if metrics["train/kl"] > 2 * self.config.kl_target:
            self.kl_coeff.mul_(1.5)
        elif metrics["train/kl"] < self.config.kl_target / 2:
            self.kl_coeff.mul_(0.5)
        return used

    def state_dict(self) -> dict[str, float]:
        return {"kl_coeff": float(self.kl_coeff), "initial_kl_coeff": self.config.kl_coeff}

    def load_state_dict(self, state: dict[str, float]) -> None:
        if state["initial_kl_coeff"] == self.config.kl_coeff:  # or the user has asked for another
            self.kl_coeff.fill_(state["kl_coeff"])

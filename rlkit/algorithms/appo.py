"""Asynchronous PPO: V-trace (arXiv:1802.01561) corrects for rows from an older policy."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import rlkit

if TYPE_CHECKING:
    from torch import Tensor


class APPO:
    """On rows that do not lag, it is PPO with GAE.

    The clipped ratio is against the policy as it was when the batch arrived, as in IMPACT
    (arXiv:1912.00167). The gap between that policy and the one that acted is V-trace's to correct.
    """

    spec = rlkit.AlgorithmSpec(
        keys=(
            *("sgd_minibatch_size", "num_sgd_iter", "shuffle_sequences", "last_minibatch"),
            *("gae_lambda", "clip_param", "vf_loss_coeff", "entropy_coeff", "entropy_schedule"),
            rlkit.Key("vtrace_rho_clip", 1.0, low=1e-6),
            rlkit.Key("vtrace_c_clip", 1.0, low=1e-6),
        ),
        capturable=True,
        data_parallel=True,
    )

    def __init__(self, run: rlkit.Run) -> None:
        config = run.config.algorithm
        self.run, self.config = run, config
        self.entropy_coeff = run.scalar(config.entropy_coeff, config.entropy_schedule)

    def estimate_advantages(self, batch: rlkit.Batch) -> tuple[Any, Any]:
        """Compute V-trace targets and advantages.

        With w the ratio of an action's probability now to when it was taken:

            delta[t]  = reward[t] + gamma V[t + 1] - V[t]
            v[t]      = V[t] + min(w, rho) delta[t] + gamma lambda min(w, c) (v[t + 1] - V[t + 1])
            A[t]      = delta[t] + gamma lambda (v[t + 1] - V[t + 1])

        The last term of each is left out at the end of a trajectory. Return A and the targets v.
        """
        config = self.config
        logp, value, next_value = self.run.reevaluate(batch)
        ratio = math.e ** (logp - batch["logp"]).clip(max=20)
        rho = ratio.clip(max=config.vtrace_rho_clip)
        batch["proximal_logp"], batch["importance"], batch["value"] = logp, rho, value

        delta = batch["reward"] + config.gamma * next_value - value
        decay = config.gamma * config.gae_lambda * ~batch["last"]
        trace = decay * ratio.clip(max=config.vtrace_c_clip)
        correction = self.run.sum_backwards(batch, rho * delta, trace)
        advantage = delta
        advantage[:-1] += decay[:-1] * correction[1:]
        return advantage, value + correction

    def step(self, minibatch: rlkit.Minibatch) -> dict[str, Tensor]:
        """Take one step.

        With r the ratio of an action's probability now to when the batch arrived, the loss is

        -min(w, rho) min(r A, clip(r, 1 - e, 1 + e) A) + c_v (V - v)^2 - c_h H
        """
        rows, distribution, limit = minibatch.rows, minibatch.distribution, self.config.clip_param
        ratio = (distribution.log_prob(rows["action"]) - rows["proximal_logp"]).exp()
        clipped = ratio.clamp(1 - limit, 1 + limit) * rows["advantage"]
        policy_loss = -rows["importance"] * (ratio * rows["advantage"]).minimum(clipped)
        value_loss = (minibatch.value - rows["value_target"]).square()
        entropy = distribution.entropy()
        loss = policy_loss + self.config.vf_loss_coeff * value_loss - self.entropy_coeff * entropy
        grad_norm = self.run.step(minibatch, loss)
        return {
            "loss/policy": policy_loss,
            "loss/value": value_loss,
            "train/entropy": entropy,
            "train/kl": self.run.distribution(rows["dist_params"]).kl(distribution),
            "train/clip_fraction": (ratio.detach() - 1).abs() > limit,
            "train/importance": rows["importance"],
            "train/grad_norm": grad_norm,
        }

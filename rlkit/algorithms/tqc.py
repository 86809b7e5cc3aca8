"""Truncated quantile critics (arXiv:2005.04269): SAC whose critics predict quantiles."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import rlkit

if TYPE_CHECKING:
    from torch import Tensor


def _check(config: Any, observation_space: Any) -> None:
    dropped, quantiles = config.algorithm.dropped_quantiles, config.algorithm.num_quantiles
    if dropped >= quantiles:
        raise rlkit.ConfigError(
            f"algorithm.dropped_quantiles={dropped} leaves none of algorithm.num_quantiles="
            f"{quantiles}. Drop fewer."
        )


class TQC:
    """SAC with quantile critics, whose highest quantiles are left out of the target."""

    spec = rlkit.AlgorithmSpec(
        policy="squashed",
        keys=(
            *("tau", "initial_alpha", "target_entropy"),
            rlkit.Key("num_critics", 2, low=1, high=100),
            rlkit.Key("num_quantiles", 25, low=1, high=1000),
            rlkit.Key("dropped_quantiles", 2, low=0),
            *("prioritized_replay", "prioritized_replay_alpha", "prioritized_replay_beta"),
        ),
        capturable=True,
        check=_check,
    )

    def __init__(self, run: rlkit.Run) -> None:
        self.run, self.config = run, run.config.algorithm
        count, quantiles = self.config.num_critics, self.config.num_quantiles
        self.kept = count * (quantiles - self.config.dropped_quantiles)
        self.critics = run.add_network("critics", run.make_critic(count, outputs=quantiles))
        self.targets = run.add_target("targets", self.critics)
        self.log_alpha = run.add_parameter("temperature", math.log(self.config.initial_alpha))
        midpoints = [(index + 0.5) / quantiles for index in range(quantiles)]
        self.levels = self.log_alpha().detach().new_tensor(midpoints)

    def step(self, draw: rlkit.Draw) -> dict[str, Tensor]:
        """Train the critics, the policy and the temperature on one draw.

        As SAC, where Q is the mean of all quantiles, and each quantile z at level t minimises

        |t - [y < z]| huber(y - z),  y = reward + discount * (z' - alpha log pi(a'))

        over the target critics' quantiles z', of which the highest are dropped.
        """
        run, alpha = self.run, self.log_alpha().detach().exp()
        now, inputs = run.minibatch(draw.rows), run.inputs(draw.rows)
        action, logp = now.distribution.rsample()

        later = run.minibatch(draw.next_rows, gradients=False)
        next_action, next_logp = later.distribution.rsample()
        pooled = self.targets(run.inputs(draw.next_rows), next_action).transpose(0, 1).flatten(1)
        soft = pooled.sort(1).values[:, : self.kept] - (alpha * next_logp)[:, None]
        targets = draw.reward[:, None] + draw.discount[:, None] * soft  # [rows, kept]
        quantiles = self.critics(inputs, draw.rows["action"])  # [critics, rows, quantiles]
        errors = targets[:, None, :] - quantiles[..., None]
        bounded = errors.detach().clamp(-1, 1)
        huber = bounded * (errors - bounded / 2)
        tilt = (self.levels[:, None] - (bounded < 0).float()).abs()
        value_loss = draw.weight * (tilt * huber).mean((0, 2, 3))
        self.critics.step(value_loss)
        self.targets.follow(self.config.tau)
        values = quantiles.detach().mean((0, 2))
        draw.prioritize(targets.mean(1) - values)

        with self.critics.held():
            policy_loss = alpha * logp - self.critics(inputs, action).mean((0, 2))
        run.step(now, policy_loss)

        entropy, wanted = -logp.detach().mean(), self.config.target_entropy
        wanted = -action.shape[1] if wanted == "auto" else wanted
        self.log_alpha.step(self.log_alpha() * (entropy - wanted))
        return {
            "loss/policy": policy_loss,
            "loss/value": value_loss,
            "train/q_mean": values,
            "train/entropy": entropy,
            "train/alpha": alpha,
        }

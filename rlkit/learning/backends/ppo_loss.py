"""The PPO loss (arXiv:1707.06347), in torch."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from rlkit.config.schema import AlgorithmConfig
from rlkit.learning.minibatches import Minibatch
from rlkit.models.distributions import Distribution


class Loss(NamedTuple):
    per_row: Tensor
    terms: Tensor
    """[6, rows], detached: ones, then the other per-row fields of `Totals`."""
    logp_gap: Tensor


def ppo_loss(
    minibatch: Minibatch,
    make_distribution: Callable[[Tensor], Distribution],
    config: AlgorithmConfig,
    entropy_coeff: Tensor,
    kl_coeff: Tensor,
) -> Loss:
    """With r the ratio of an action's probability now to when it was sampled, each row's loss is

    -min(r A, clip(r, 1 - e, 1 + e) A) + c_v (V - target)^2 - c_h H + c_kl KL(old || new)
    """
    rows, distribution, value = minibatch.rows, minibatch.distribution, minibatch.value
    log_ratio = distribution.log_prob(rows["action"]) - rows["logp"]
    ratio, advantage, limit = log_ratio.exp(), rows["advantage"], config.clip_param
    policy_loss = -torch.min(ratio * advantage, ratio.clamp(1 - limit, 1 + limit) * advantage)
    if (reach := config.vf_clip_range) is not None:
        value = rows["value"] + (value - rows["value"]).clamp(-reach, reach)
    value_loss = (value - rows["value_target"]).square()
    per_row = policy_loss + config.vf_loss_coeff * value_loss

    # A term that is only logged stays out of the backward pass.
    has_bonus = config.entropy_coeff > 0 or not isinstance(config.entropy_schedule, str)
    with torch.set_grad_enabled(has_bonus):
        entropy = distribution.entropy()
    if has_bonus:
        per_row = per_row - entropy_coeff * entropy
    with torch.set_grad_enabled(config.kl_coeff > 0):
        kl = make_distribution(rows["dist_params"]).kl(distribution)
    if config.kl_coeff > 0:
        per_row = per_row + kl_coeff * kl

    with torch.no_grad():
        clipped = ((ratio - 1).abs() > limit).to(ratio.dtype)
        terms = torch.stack([torch.ones_like(ratio), policy_loss, value_loss, entropy, kl, clipped])
        return Loss(per_row, terms, log_ratio.abs())

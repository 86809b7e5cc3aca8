"""`optimizer.schedule=adaptive_kl`."""

import torch
from torch import Tensor

from rlkit.config.schema import Config
from rlkit.learning.group import LearnerGroup
from rlkit.learning.minibatches import Minibatch
from rlkit.models.network import PolicyNetwork

_FACTOR, _LOWEST, _HIGHEST = 1.5, 1e-5, 1e-2


class AdaptiveRate:
    """Before each update, moves the rate so that the KL from the sampling policy nears a target.

    It works on the device, so a graph can hold it.
    """

    def __init__(
        self, rate: Tensor, config: Config, model: PolicyNetwork, group: LearnerGroup
    ) -> None:
        self._rate, self._model, self._group = rate, model, group
        self._initial, self._target = config.optimizer.lr, config.algorithm.kl_target
        self._has_moved = torch.zeros_like(rate, dtype=torch.bool)

    def start_batch(self) -> None:
        """Begin a batch. The KL of its first minibatch is ignored, since no step has caused it."""
        self._has_moved.fill_(False)

    @torch.no_grad()
    def adapt(self, minibatch: Minibatch) -> None:
        sampled = self._model.body.distribution(minibatch.rows["dist_params"])
        per_row, mask, rate = sampled.kl(minibatch.distribution), minibatch.mask, self._rate
        total, rows = self._group.sum(torch.stack([per_row, mask]).where(mask, 0).sum(1))
        kl = (total / rows).where(self._has_moved, self._target)
        lower = (rate / _FACTOR).clamp(min=min(_LOWEST, self._initial))
        higher = (rate * _FACTOR).clamp(max=max(_HIGHEST, self._initial))
        rate.copy_(lower.where(kl > 2 * self._target, higher.where(kl < self._target / 2, rate)))
        self._has_moved.fill_(True)

    def state_dict(self) -> dict[str, float]:
        return {"lr": self._rate.item(), "initial_lr": self._initial}

    def load_state_dict(self, state: dict[str, float]) -> None:
        if state["initial_lr"] == self._initial:  # or the user has asked for another
            self._rate.fill_(state["lr"])

"""A Beta distribution for bounded actions (Chou et al., 2017), which never has to be clipped."""

import math
from typing import Any, Self

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor
from torch.nn.functional import softplus

from rlkit.envs.spaces.actions import ActionCodec
from rlkit.models.distributions import Distribution

_EDGE = 1e-6


class Beta(Distribution):
    """On [-1, 1]. Each shape is 1 + softplus(parameter), so that there is one mode."""

    def __init__(self, params: Tensor) -> None:
        super().__init__(params)
        self._excess = (softplus(params) + _EDGE).tensor_split(2, -1)
        self.a, self.b = (1 + excess for excess in self._excess)

    @classmethod
    def num_params(cls, action_space: Space[Any]) -> int:
        if not (actions := ActionCodec(action_space)).is_bounded:
            raise ValueError("it needs Box actions with finite bounds")
        return 2 * actions.continuous

    def sample(self, rng: np.random.Generator) -> Tensor:
        shapes = (shape.detach().cpu().numpy() for shape in (self.a, self.b))
        return 2 * self.params.new_tensor(rng.beta(*shapes)) - 1

    def sample_on_device(self) -> Tensor:
        up, down = torch._standard_gamma(self.a), torch._standard_gamma(self.b)
        return (up - down) / (up + down)

    def mode(self) -> Tensor:
        up, down = self._excess
        return (up - down) / (up + down)

    def log_prob(self, action: Tensor) -> Tensor:
        x, (up, down) = ((action + 1) / 2).clamp(_EDGE, 1 - _EDGE), self._excess
        return (up * x.log() + down * (-x).log1p() - self._log_beta() - math.log(2)).sum(-1).float()

    def entropy(self) -> Tensor:
        (up, down), (log_x, log_rest) = self._excess, self._mean_logs()
        return (self._log_beta() - up * log_x - down * log_rest + math.log(2)).sum(-1).float()

    def kl(self, other: Self) -> Tensor:
        log_x, log_rest = self._mean_logs()
        moved = (self.a - other.a) * log_x + (self.b - other.b) * log_rest
        return (other._log_beta() - self._log_beta() + moved).sum(-1).float()

    def _log_beta(self) -> Tensor:
        a, b = self.a.double(), self.b.double()  # large terms cancel once the policy is sharp
        return a.lgamma() + b.lgamma() - (a + b).lgamma()

    def _mean_logs(self) -> tuple[Tensor, Tensor]:
        """E log x and E log(1 - x), for x on [0, 1]."""
        both = (self.a + self.b).digamma()
        return self.a.digamma() - both, self.b.digamma() - both

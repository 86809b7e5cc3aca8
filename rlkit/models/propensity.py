"""The probability, or the density, with which a policy takes an action that its env is given."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from rlkit.envs.spaces.actions import ActionCodec, Continuous
from rlkit.models.distributions import HALF_LOG_TWO_PI, Distribution, Gaussian, Product
from rlkit.models.exploration import Squashed

_AT_A_BOUND = 1e-6


class Propensity(nn.Module):
    """Computes propensities in the env's units. A clipped action has the mass past its bound."""

    bounds: Tensor

    def __init__(self, actions: ActionCodec) -> None:
        super().__init__()
        parts = [part for _, part in actions.leaves if isinstance(part, Continuous)]
        rows = [np.zeros((3, 0))]
        for part in parts:
            log_radius = np.log(np.where(part.radius > 0, part.radius, 1))
            rows.append(np.stack([part.invert(part.low), part.invert(part.high), log_radius]))
        self._choices = len(actions.choices)
        bounds = torch.from_numpy(np.concatenate(rows, 1)).float()
        self._log_volume = float(bounds[2].sum())
        self.register_buffer("bounds", bounds, persistent=False)

    def forward(self, distribution: Distribution, action: Tensor) -> Tensor:
        """Return the logarithm, for each row."""
        normal = distribution.normal if isinstance(distribution, Product) else distribution
        logp = distribution.log_prob(action) - self._log_volume
        if not isinstance(normal, Gaussian) or isinstance(normal, Squashed):
            return logp
        # A distribution with a `sample` of its own draws on the host, wherever the model is.
        low, high, log_radius = self.bounds.to(action.device)
        values, std = action[:, self._choices :], normal.log_std.exp()
        density = -0.5 * ((values - normal.mean) / std).square() - normal.log_std - HALF_LOG_TWO_PI
        is_low, is_high = values <= low + _AT_A_BOUND, values >= high - _AT_A_BOUND
        distance = (normal.mean - low).where(is_low, high - normal.mean) / std
        mass = (0.5 * torch.erfc(distance / math.sqrt(2))).clamp(min=1e-37).log()
        return logp + (mass - density + log_radius).where(is_low | is_high, 0).sum(1)

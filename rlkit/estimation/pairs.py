"""Pairs of an observation and an action as features, and how far a pair is from the logged ones."""

import math

import numpy as np
import torch
from torch import Tensor

from rlkit.logs.logs import Logs
from rlkit.models.codecs import action_features

_WAVES, _BANDWIDTHS, _RIDGE = 256, (0.5, 1.0, 2.0), 1e-6
_USUAL_SHARE, _ROWS_LOOKED_AT = 0.99, 4000


class Pairs:
    """The features of observation-action pairs, standardised by the logs."""

    def __init__(self, logs: Logs) -> None:
        self._codec, self._acted = logs.env.actions, np.flatnonzero(logs.has_action)
        states = torch.from_numpy(logs.env.observations.flatten(logs.obs)).double()
        self._states = ((states - states.mean(0)) / states.std(0).clamp(min=1e-12)).float()
        taken = action_features(self._codec, torch.from_numpy(logs.action[self._acted]))
        self._mean, self._scale = taken.mean(0), taken.std(0).clamp(min=0.2)
        self.logged = self.with_actions(torch.from_numpy(logs.action))

        generator, widths = torch.Generator().manual_seed(0), (states.shape[1], taken.shape[1])
        halves = [torch.randn(n, _WAVES, generator=generator) / math.sqrt(n) for n in widths]
        self._directions = torch.cat(halves) * torch.tensor(_BANDWIDTHS).repeat(_WAVES)[:_WAVES]
        self._phases = 2 * math.pi * torch.rand(_WAVES, generator=generator)
        waves = self._waves(self.logged[self._acted])
        ridge = _RIDGE * len(waves) * torch.eye(_WAVES)
        self._inverse = torch.linalg.inv(waves.T @ waves + ridge)
        self._looked_at = np.random.default_rng(0).permutation(self._acted)[:_ROWS_LOOKED_AT]
        own = self._leverage(self.logged)
        self._usual, self._median = 2 * own.quantile(_USUAL_SHARE), own.median()

    def with_actions(self, actions: Tensor) -> Tensor:
        """Return [rows, features]: each row's observation, with this action."""
        scaled = (action_features(self._codec, actions) - self._mean) / self._scale
        return torch.cat([self._states, scaled], 1)

    def uncovered(self, pairs: Tensor) -> float:
        """Return the share of the rows in which these pairs are unlike the logged ones.

        The measure is leverage on random Fourier features: how far a smooth fit to the logs would
        have to extrapolate. A pair is unlike them at over twice the 99th percentile of their own.
        """
        return float((self._leverage(pairs) > self._usual).float().mean())

    def remoteness(self, pairs: Tensor) -> float:
        """Return these pairs' median leverage, as a multiple of the logged pairs'."""
        return float(self._leverage(pairs).median() / self._median)

    def _waves(self, pairs: Tensor) -> Tensor:
        return (pairs @ self._directions + self._phases).cos().double()

    def _leverage(self, pairs: Tensor) -> Tensor:
        waves = self._waves(pairs[self._looked_at])
        return ((waves @ self._inverse) * waves).sum(1)

"""Pairs of an observation and an action as features, and how far a pair is from the logged ones."""

import math

import numpy as np
import torch
from torch import Tensor

from rlkit.logs.logs import Logs
from rlkit.models.codecs import action_features

_WAVES, _BANDWIDTHS, _RIDGE = 256, (0.5, 1.0, 2.0), 1e-6
_USUAL_SHARE, _ROWS_LOOKED_AT, _BALANCING_RIDGE = 0.99, 4000, 30.0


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
        waves = self._waves(self.logged[self._acted]).double()
        ridge = _RIDGE * len(waves) * torch.eye(_WAVES)
        self._inverse = torch.linalg.inv(waves.T @ waves + ridge)
        self._looked_at = np.random.default_rng(0).permutation(self._acted)[:_ROWS_LOOKED_AT]
        own = self._leverage(self.logged).clamp(max=1 - 1e-9)
        own /= 1 - own  # as if each were new, like a policy's. Few rows all fit themselves
        self._usual, self._median = 2 * own.quantile(_USUAL_SHARE), own.median()
        self._basis = self._basis_of(self.logged[self._acted]).double()
        ridge = _BALANCING_RIDGE * torch.eye(self._basis.shape[1])
        self._factor = torch.linalg.cholesky(self._basis.T @ self._basis + ridge)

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

    def are_unlike(self, pairs: Tensor) -> np.ndarray:
        """Return which rows would count as `uncovered`."""
        return (self._leverage(pairs, slice(None)) > self._usual).numpy()

    def remoteness(self, pairs: Tensor) -> float:
        """Return these pairs' median leverage, as a multiple of the logged pairs'."""
        return float(self._leverage(pairs).median() / self._median)

    def balancing_weights(self, samples: Tensor, weights: np.ndarray) -> np.ndarray:
        """Change the rows' weights so that the logged pairs stand for these [samples, rows, ...].

        It is the least change after which smooth functions have the same sum over both.
        """
        own = torch.from_numpy(weights[self._acted])
        wanted = sum(own @ self._basis_of(pairs[self._acted]).double() for pairs in samples)
        lacking = wanted / len(samples) - own @ self._basis
        change = self._basis @ torch.cholesky_solve(lacking[:, None], self._factor)
        balanced = weights.copy()
        balanced[self._acted] += change[:, 0].numpy()
        return balanced

    def _basis_of(self, pairs: Tensor) -> Tensor:
        """Waves, and at a scale that the ridge hardly shrinks, the action and a constant."""
        plain = torch.cat([pairs[:, self._states.shape[1] :], pairs.new_ones(len(pairs), 1)], 1)
        return torch.cat([self._waves(pairs), 10 * plain], 1)

    def _waves(self, pairs: Tensor) -> Tensor:
        return (pairs @ self._directions + self._phases).cos()

    def _leverage(self, pairs: Tensor, rows: slice | None = None) -> Tensor:
        waves = self._waves(pairs[rows or self._looked_at]).double()
        return ((waves @ self._inverse) * waves).sum(1)

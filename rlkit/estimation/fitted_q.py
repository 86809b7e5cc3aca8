"""Fitted Q evaluation (Le et al., arXiv:1903.08738), by least squares on random features.

With linear fits, each backup is a small matrix product. So the values for every number of steps to
go are solved exactly, and an estimate depends on no learning rate and no stopping time.
"""

import math

import numpy as np
import torch
from torch import Tensor

from rlkit.estimation.choices import Choices
from rlkit.logs.logs import Logs
from rlkit.models.codecs import action_features

_FEATURES, _RIDGE, _FOLDS, _USUAL_SHARE = 512, 1e-6, 10, 0.99
_BANDWIDTHS, _ACTION_WEIGHT = (0.5, 1.0, 2.0), 0.5


class FittedQ:
    """It keeps what does not depend on the policy, so that many can be evaluated."""

    def __init__(self, logs: Logs, gamma: float, horizon: int) -> None:
        self._logs, self._gamma, self._horizon, self._codec = logs, gamma, horizon, logs.env.actions
        self._states = _standardized(torch.from_numpy(logs.env.observations.flatten(logs.obs)))
        logged = torch.from_numpy(logs.action)
        taken = action_features(self._codec, logged[torch.from_numpy(logs.has_action)])
        self._action_mean, self._action_scale = taken.mean(0), taken.std(0).clamp(min=0.2)
        widths = self._states.shape[1], taken.shape[1]
        generator = torch.Generator().manual_seed(0)
        directions = torch.randn(sum(widths), _FEATURES, generator=generator)
        directions[: widths[0]] /= math.sqrt(widths[0])
        directions[widths[0] :] *= _ACTION_WEIGHT / math.sqrt(widths[1])
        self._directions = directions * torch.tensor(_BANDWIDTHS).repeat(_FEATURES)[:_FEATURES]
        self._phases = 2 * math.pi * torch.rand(_FEATURES, generator=generator)

        self.features = self._features(logged)
        fold = (np.arange(len(logs.lengths)) % _FOLDS).repeat(logs.lengths)
        self.folds = min(_FOLDS, len(logs.lengths))
        self._steps = [np.flatnonzero(logs.is_step & (fold == k)) for k in range(self.folds)]
        own = [self.features[rows].double() for rows in self._steps]
        rewards = (torch.from_numpy(logs.reward[rows]).double() for rows in self._steps)
        self._reward_sums = torch.stack([x.T @ r for x, r in zip(own, rewards, strict=True)])
        grams = torch.stack([x.T @ x for x in own])
        ridge = _RIDGE * int(logs.is_step.sum()) * torch.eye(grams.shape[1]).double()
        self._inverses = torch.linalg.inv(_whole_and_without_each(grams) + ridge)

    def expected_features(self, choices: Choices) -> Tensor:
        """Return each row's features under the policy's actions."""
        pairs = zip(choices.actions.unbind(1), choices.weights.unbind(1), strict=True)
        return sum(self._features(action) * weight[:, None] for action, weight in pairs)  # type: ignore[return-value]

    def solve(self, expected: Tensor) -> Tensor:
        """Return the weights [1 + folds, 1 + horizon, features] of Q for each number of steps to go.

        The first set is fitted to all the logs, and each other one leaves out a fold of episodes.
        """
        crosses = []
        for rows in self._steps:
            rows = rows[~self._logs.terminated[rows]]
            crosses.append(self.features[rows].double().T @ expected[rows + 1].double())
        backup = self._gamma * self._inverses @ _whole_and_without_each(torch.stack(crosses))
        immediate = self._inverses @ _whole_and_without_each(self._reward_sums)[..., None]
        weights = [torch.zeros_like(immediate)]
        for _ in range(self._horizon):
            weights.append(immediate + backup @ weights[-1])
        return torch.stack(weights, 1)[..., 0]

    def uncovered(self, choices: Choices) -> float:
        """Return the share of the policy's actions that are further from the logs than logged ones.

        The measure is leverage: how much the fit would have to extrapolate to value that action.
        """
        inverse, rows = self._inverses[0], self._logs.has_action

        def leverage(features: Tensor) -> Tensor:
            features = features[torch.from_numpy(rows)].double()
            return ((features @ inverse) * features).sum(1)

        usual = 2 * leverage(self.features).quantile(_USUAL_SHARE)
        pairs = zip(choices.actions.unbind(1), choices.weights[rows].unbind(1), strict=True)
        shares = [(w * (leverage(self._features(a)) > usual)).mean() for a, w in pairs]
        return float(sum(shares))

    def _features(self, action: Tensor) -> Tensor:
        values = (action_features(self._codec, action) - self._action_mean) / self._action_scale
        inputs = torch.cat([self._states, values], 1)
        waves = (inputs @ self._directions + self._phases).cos()
        return torch.cat([waves, torch.ones(len(inputs), 1)], 1)


def _standardized(values: Tensor) -> Tensor:
    values = values.double()
    return ((values - values.mean(0)) / values.std(0).clamp(min=1e-12)).float()


def _whole_and_without_each(parts: Tensor) -> Tensor:
    whole = parts.sum(0, keepdim=True)
    return torch.cat([whole, whole - parts])

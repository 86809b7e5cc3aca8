"""Distributions that explore otherwise than by the standard ones' noise."""

import math
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from rlkit.models.chain import pick
from rlkit.models.distributions import (
    HALF_LOG_TWO_PI,
    ILLEGAL_LOGIT,
    Categorical,
    FromNoise,
    Gaussian,
)

_INSIDE_BOUNDS, _LEAST_VARIANCE = 1 - 1e-6, 1e-6


class EpsilonGreedy(FromNoise):
    """The parameters are each action's value, then epsilon. Random actions are legal ones."""

    q: Tensor
    """The values. A subclass that has more parameters before epsilon sets this to the first."""

    def __init__(self, params: Tensor) -> None:
        super().__init__(params)
        self.q = params[:, :-1]

    @property
    def noise_width(self) -> int:
        return self.q.shape[1] + 1

    def sample_with(self, noise: Tensor) -> Tensor:
        at_random = noise[:, :-1].where(self.q > ILLEGAL_LOGIT, -1)
        return at_random.where(noise[:, -1:] < self.params[:, -1:], self.q).argmax(1)

    def mode(self) -> Tensor:
        return self.q.argmax(1)

    def log_prob(self, action: Tensor) -> Tensor:
        return self._as_categorical().log_prob(action)

    def entropy(self) -> Tensor:
        return self._as_categorical().entropy()

    def kl(self, other: Self) -> Tensor:
        return self._as_categorical().kl(other._as_categorical())

    def _as_categorical(self) -> Categorical:
        epsilon, legal = self.params[:, -1:].detach(), self.q > ILLEGAL_LOGIT
        chances = epsilon * legal / legal.sum(1, keepdim=True)
        chances = chances.scatter_add(1, self.mode()[:, None], 1 - epsilon)
        return Categorical(chances.log().clamp(min=ILLEGAL_LOGIT))


class EpsilonGreedyOverItems(EpsilonGreedy):
    """Epsilon-greedy over items, with two random numbers for each row however many items it has."""

    @property
    def noise_width(self) -> int:
        return 2

    def sample_with(self, noise: Tensor) -> Tensor:
        at_random = pick((self.q > ILLEGAL_LOGIT).float(), noise[:, :1])
        return at_random.where(noise[:, 1] < self.params[:, -1], self.mode())


class Squashed(Gaussian):
    """The tanh of a Gaussian. `entropy` is that of the Gaussian: this one's has no closed form."""

    def sample_with(self, noise: Tensor) -> Tensor:
        return super().sample_with(noise).tanh()

    def mode(self) -> Tensor:
        return self.mean.tanh()

    def log_prob(self, action: Tensor) -> Tensor:
        before = action.clamp(-_INSIDE_BOUNDS, _INSIDE_BOUNDS).atanh()
        return super().log_prob(before) - _log_det_jacobian(before).sum(-1)

    def rsample(self) -> tuple[Tensor, Tensor]:
        noise = torch.randn(self.mean.shape, device=self.mean.device)
        before = self.mean.addcmul(self.log_std.exp(), noise)
        fixed = -0.5 * noise.square() - HALF_LOG_TWO_PI
        return before.tanh(), (fixed - self.log_std - _log_det_jacobian(before)).sum(-1)


def _log_det_jacobian(x: Tensor) -> Tensor:
    """log(1 - tanh(x)^2), in a form that stays finite where tanh rounds to 1."""
    return 2 * (math.log(2) - x - softplus(-2 * x))


class Noisy(Gaussian):
    """The tanh of the first half of the parameters, plus Gaussian noise, clipped to [-1, 1]."""

    def __init__(self, params: Tensor) -> None:
        super().__init__(params)
        self.mean = self.mean.tanh()

    def sample_with(self, noise: Tensor) -> Tensor:
        return super().sample_with(noise).clamp(-1, 1)


class NoiseWeights(nn.Module):
    """The log deviations of the random W in gSDE's `noise = features @ W` (arXiv:2005.05719)."""

    def __init__(self, features: int, actions: int, log_std: float) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.full((features, actions), log_std))

    def forward(self, mean: Tensor, features: Tensor) -> Tensor:
        """Return the parameters of a `StateDependent`."""
        variance = features.square() @ (2 * self.log_std).exp() + _LEAST_VARIANCE
        return torch.cat([mean, 0.5 * variance.log(), features], 1)


class StateDependent(Gaussian):
    """The Gaussian of one step. The features follow its parameters, and only sampling uses them."""

    def __init__(self, weights: NoiseWeights, params: Tensor) -> None:
        self._weights, actions = weights.log_std, weights.log_std.shape[1]
        super().__init__(params[:, : 2 * actions])
        self.params, self._features = params, params[:, 2 * actions :]

    @property
    def noise_width(self) -> int:
        return self._weights.numel()

    def sample_with(self, noise: Tensor) -> Tensor:
        matrices = noise.unflatten(1, self._weights.shape) * self._weights.exp()
        standard = (self._features[:, :, None] * matrices).sum(1) / self.log_std.exp()
        return super().sample_with(standard)


class SquashedStateDependent(StateDependent, Squashed):
    """State-dependent noise, passed through a tanh."""

"""Action distributions, each described by one row of parameters per action.

The built-in ones sample from uniform numbers that they are given, so that acting is a function of
its inputs. Unlike `torch.distributions`, they check no arguments, which would wait on the GPU.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor

from rlkit.envs.spaces.actions import ActionCodec
from rlkit.models.noise import normal_from, random_places, uniform_at

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
# Finite, so that probability times log-probability is 0 for an illegal action, and not NaN.
ILLEGAL_LOGIT = -1e9


class Distribution(ABC):
    """An action distribution, with one set of parameters in each row of `params`.

    `params` is stored with each step, and `type(self)(self.params)` must be the same distribution.
    """

    capturable: ClassVar[bool | None] = None
    """False never captures it. True makes it a notice if it cannot be captured."""

    def __init__(self, params: Tensor) -> None:
        self.params = params

    @classmethod
    def num_params(cls, action_space: Space[Any]) -> int:
        """Return the width of `params`, or raise a ValueError if the space is not supported."""
        raise ValueError("it has no num_params(action_space) classmethod")

    @abstractmethod
    def sample(self, rng: np.random.Generator) -> Tensor:
        """Sample one action for each row, from `rng` or from torch's generator. Both are seeded."""

    @abstractmethod
    def mode(self) -> Tensor:
        """Return the most likely action of each row."""

    @abstractmethod
    def log_prob(self, action: Tensor) -> Tensor:
        """Return the log-probability of each row's action."""

    @abstractmethod
    def entropy(self) -> Tensor:
        """Return the entropy of each row."""

    @abstractmethod
    def kl(self, other: Self) -> Tensor:
        """Return the KL divergence from this distribution to `other`, for each row."""

    def rsample(self) -> tuple[Tensor, Tensor]:
        """Sample an action and its log-probability, both differentiable in the parameters."""
        raise NotImplementedError(f"{type(self).__name__} has no rsample. Use policy='squashed'.")


class FromNoise(Distribution):
    """One whose sample is a function of its parameters, and of noise that is drawn beforehand."""

    @property
    @abstractmethod
    def noise_width(self) -> int: ...

    def noise_from(self, uniform: Tensor) -> Tensor:
        """Return the noise, given [rows, `noise_width`] numbers between 0 and 1."""
        return uniform

    @abstractmethod
    def sample_with(self, noise: Tensor) -> Tensor: ...

    def noise_at(self, places: Tensor) -> Tensor:
        """Return the noise at a place in its stream for each row."""
        return self.noise_from(uniform_at(places, self.noise_width))

    def sample(self, rng: np.random.Generator) -> Tensor:
        places = torch.as_tensor(random_places(rng, len(self.params)), device=self.params.device)
        return self.sample_with(self.noise_at(places))


class Categorical(FromNoise):
    """Takes logits, and keeps log-probabilities as its parameters."""

    def __init__(self, params: Tensor) -> None:
        super().__init__(params.log_softmax(-1))

    @classmethod
    def num_params(cls, action_space: Space[Any]) -> int:
        if (actions := ActionCodec(action_space)).shape:
            raise ValueError("it needs Discrete actions")
        return actions.parameters

    @property
    def noise_width(self) -> int:
        return self.params.shape[1]

    def noise_from(self, uniform: Tensor) -> Tensor:
        return -(-uniform.log()).log()  # Gumbel's

    def sample_with(self, noise: Tensor) -> Tensor:
        return (self.params + noise).argmax(-1)

    def mode(self) -> Tensor:
        return self.params.argmax(-1)

    def log_prob(self, action: Tensor) -> Tensor:
        return self.params.gather(-1, action.unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.params.exp() * self.params).sum(-1)

    def kl(self, other: Self) -> Tensor:
        return (self.params.exp() * (self.params - other.params)).sum(-1)


class Gaussian(FromNoise):
    """Independent normals. The parameters are the means, then the log standard deviations."""

    def __init__(self, params: Tensor) -> None:
        super().__init__(params)
        self.mean, self.log_std = params.tensor_split(2, -1)

    @classmethod
    def num_params(cls, action_space: Space[Any]) -> int:
        if (actions := ActionCodec(action_space)).choices:
            raise ValueError("it needs Box actions")
        return actions.parameters

    @property
    def noise_width(self) -> int:
        return self.mean.shape[1]

    def noise_from(self, uniform: Tensor) -> Tensor:
        return normal_from(uniform)

    def sample_with(self, noise: Tensor) -> Tensor:
        return self.mean.addcmul(self.log_std.exp(), noise)

    def mode(self) -> Tensor:
        return self.mean

    def log_prob(self, action: Tensor) -> Tensor:
        z = (action - self.mean) / self.log_std.exp()
        return -(0.5 * z.square() + self.log_std + HALF_LOG_TWO_PI).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + (0.5 + HALF_LOG_TWO_PI)).sum(-1)

    def kl(self, other: Self) -> Tensor:
        log_ratio = 2 * (self.log_std - other.log_std)
        moved = (self.mean - other.mean) / other.log_std.exp()
        # With exp() - 1, rounding would make the KL of a small step 0, or negative.
        return 0.5 * (log_ratio.expm1() - log_ratio + moved.square()).sum(-1)


class Product(FromNoise):
    """Independent choices, then independent normals, laid out as `ActionCodec` says."""

    def __init__(self, choices: tuple[int, ...], params: Tensor) -> None:
        *logits, rest = params.split([*choices, params.shape[-1] - sum(choices)], -1)
        self._choices, self.normal = [Categorical(part) for part in logits], Gaussian(rest)
        self._parts: list[FromNoise] = [*self._choices, self.normal]
        super().__init__(torch.cat([part.params for part in self._parts], -1))

    @property
    def noise_width(self) -> int:
        return sum(part.noise_width for part in self._parts)

    def noise_from(self, uniform: Tensor) -> Tensor:
        return torch.cat([part.noise_from(own) for part, own in self._shares_of(uniform)], 1)

    def sample_with(self, noise: Tensor) -> Tensor:
        return torch.column_stack([x.sample_with(own).float() for x, own in self._shares_of(noise)])

    def _shares_of(self, noise: Tensor) -> Iterator[tuple[FromNoise, Tensor]]:
        return zip(self._parts, noise.split([x.noise_width for x in self._parts], 1), strict=True)

    def mode(self) -> Tensor:
        return torch.cat(
            [*(part.mode()[:, None].float() for part in self._choices), self.normal.mean], 1
        )

    def log_prob(self, action: Tensor) -> Tensor:
        chosen = [part.log_prob(action[:, i].long()) for i, part in enumerate(self._choices)]
        return total([*chosen, self.normal.log_prob(action[:, len(chosen) :])])

    def entropy(self) -> Tensor:
        return total([part.entropy() for part in self._parts])

    def kl(self, other: Self) -> Tensor:
        return total([ours.kl(its) for ours, its in zip(self._parts, other._parts, strict=True)])


def total(terms: list[Tensor]) -> Tensor:
    return torch.stack(terms).sum(0)


def standard_distribution(actions: ActionCodec) -> Callable[[Tensor], Distribution]:
    if not actions.shape:
        return Categorical
    return partial(Product, actions.choices) if actions.choices else Gaussian

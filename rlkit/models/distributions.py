"""Action distributions, each described by one row of parameters per action.

Randomness comes in as an array, so that the kernel and torch can act alike on the same draws.
Unlike `torch.distributions`, nothing here checks its arguments, which would wait on the GPU.
"""

import math
from abc import ABC, abstractmethod
from typing import Self

import numpy as np
import torch
from torch import Tensor

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Distribution(ABC):
    def __init__(self, params: Tensor) -> None:
        self.params = params

    @staticmethod
    @abstractmethod
    def noise(rng: np.random.Generator, rows: int, params: int) -> np.ndarray:
        """The float32 draws that `sample` needs for parameters of shape [rows, params]."""

    @abstractmethod
    def sample(self, noise: Tensor) -> Tensor: ...

    @abstractmethod
    def mode(self) -> Tensor: ...

    @abstractmethod
    def log_prob(self, action: Tensor) -> Tensor: ...

    @abstractmethod
    def entropy(self) -> Tensor: ...

    @abstractmethod
    def kl(self, other: Self) -> Tensor:
        """KL(self || other), one value per row."""


class Categorical(Distribution):
    """Takes logits, and keeps log-probabilities as its parameters."""

    def __init__(self, params: Tensor) -> None:
        super().__init__(params.log_softmax(-1))

    @staticmethod
    def noise(rng: np.random.Generator, rows: int, params: int) -> np.ndarray:
        return rng.gumbel(size=(rows, params)).astype(np.float32)

    def sample(self, noise: Tensor) -> Tensor:
        return (self.params + noise).argmax(-1)

    def mode(self) -> Tensor:
        return self.params.argmax(-1)

    def log_prob(self, action: Tensor) -> Tensor:
        return self.params.gather(-1, action.unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.params.exp() * self.params).sum(-1)

    def kl(self, other: Self) -> Tensor:
        return (self.params.exp() * (self.params - other.params)).sum(-1)


class Gaussian(Distribution):
    """Independent normals. The parameters are the means, then the log standard deviations."""

    def __init__(self, params: Tensor) -> None:
        super().__init__(params)
        self.mean, self.log_std = params.chunk(2, -1)

    @staticmethod
    def noise(rng: np.random.Generator, rows: int, params: int) -> np.ndarray:
        return rng.standard_normal((rows, params // 2), np.float32)

    def sample(self, noise: Tensor) -> Tensor:
        return self.mean + self.log_std.exp() * noise

    def mode(self) -> Tensor:
        return self.mean

    def log_prob(self, action: Tensor) -> Tensor:
        z = (action - self.mean) / self.log_std.exp()
        return -(0.5 * z.square() + self.log_std + _HALF_LOG_TWO_PI).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + (0.5 + _HALF_LOG_TWO_PI)).sum(-1)

    def kl(self, other: Self) -> Tensor:
        log_std_ratio = self.log_std - other.log_std
        moved = (self.mean - other.mean) / other.log_std.exp()
        return (0.5 * (torch.exp(2 * log_std_ratio) + moved.square() - 1) - log_std_ratio).sum(-1)

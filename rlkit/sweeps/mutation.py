"""Hydra's sweep syntax as ranges to draw values from, and to move values within."""

import math
from dataclasses import dataclass

import numpy as np
from hydra.core.override_parser.types import IntervalSweep, Override

from rlkit.errors import ConfigError

_CHANCE_OF_A_FRESH_DRAW = 0.25
_STEP = 0.15
"""Of a range's length, or of its length in logarithms."""


@dataclass(frozen=True)
class Choices:
    """A searched key that takes one of several values."""

    values: list[str]

    def draw(self, rng: np.random.Generator) -> str:
        return self.values[rng.integers(len(self.values))]

    def near(self, value: str, rng: np.random.Generator) -> str:
        index = self.values.index(value) + rng.integers(-1, 2)
        return self.values[np.clip(index, 0, len(self.values) - 1)]


@dataclass(frozen=True)
class Interval:
    """A searched key that takes a number between two bounds."""

    low: float
    high: float
    is_logarithmic: bool

    def draw(self, rng: np.random.Generator) -> str:
        return self._at(rng.random())

    def near(self, value: str, rng: np.random.Generator) -> str:
        low, high, now = map(self._scaled, (self.low, self.high, float(value)))
        return self._at((now - low) / (high - low) + rng.choice([-_STEP, _STEP]))

    def _scaled(self, value: float) -> float:
        return math.log(value) if self.is_logarithmic else value

    def _at(self, share: float) -> str:
        low, high = self._scaled(self.low), self._scaled(self.high)
        value = low + share * (high - low)
        value = min(max(math.exp(value) if self.is_logarithmic else value, self.low), self.high)
        is_whole = isinstance(self.low, int) and isinstance(self.high, int)
        return str(round(value)) if is_whole else f"{value:.6g}"


def range_of(override: Override) -> Choices | Interval:
    sweep = override.value()
    if not isinstance(sweep, IntervalSweep):
        return Choices(list(override.sweep_string_iterator()))
    low, high, is_logarithmic = sweep.start or 0, sweep.end or 0, "log" in sweep.tags
    if not low < high or (is_logarithmic and low <= 0):
        raise ConfigError(f"{override.input_line}: it needs low < high, and with log 0 < low.")
    return Interval(low, high, is_logarithmic)


def mutated(value: str, within: Choices | Interval, rng: np.random.Generator) -> str:
    return within.draw(rng) if rng.random() < _CHANCE_OF_A_FRESH_DRAW else within.near(value, rng)

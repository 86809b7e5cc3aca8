"""Eight small decision problems, on which the estimates were tested and not designed."""

from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from benchmarks.small_logs import Problem, drawn

Step = tuple[Any, Any, Any]
Chosen = tuple[np.ndarray, Any]


def _never(state: np.ndarray) -> np.ndarray:
    return np.zeros(len(state), bool)


class Vat(Problem):
    """A batch is dosed twelve times. Its acidity drifts, and each dose has a cost."""

    name, episodes, steps, shown, marks_the_limit = "dosing a vat", 80, 12, 2, True
    action_space: ClassVar = {"type": "Box", "low": 0, "high": 2}

    def start(self, count: int, rng: Generator) -> np.ndarray:
        return rng.uniform([-2, 0.1], [2, 0.6], (count, 2))

    def step(self, state: np.ndarray, action: np.ndarray, rng: Generator) -> Step:
        acidity, drift = state.T
        acidity = acidity + drift - 0.6 * np.tanh(action) + rng.normal(0, 0.1, len(state))
        return np.c_[acidity, drift], np.exp(-(acidity**2)) - 0.1 * action, _never(state)

    def act(self, state: np.ndarray, rng: Generator) -> Chosen:
        return rng.normal(0.8 + 0.1 * state[:, 0], 0.6).clip(0, 2), None


class Course(Problem):
    """Five lessons, of three levels. Only the exam after the last pays, and no clock is seen."""

    name, episodes, steps, shown, marks_the_limit = "five lessons and an exam", 500, 5, 2, True
    action_space: ClassVar = {"type": "Discrete", "n": 3}

    def start(self, count: int, rng: Generator) -> np.ndarray:
        return np.c_[rng.normal(size=(count, 2)), np.zeros(count)]

    def step(self, state: np.ndarray, action: np.ndarray, rng: Generator) -> Step:
        skill, diligence, lessons = state.T
        skill = skill + 0.3 * np.exp(-((skill - action + 0.5) ** 2))
        mark = (lessons == 4) * (50 + 10 * skill + 5 * diligence + rng.normal(0, 3, len(state)))
        return np.c_[skill, diligence, lessons + 1], mark, _never(state)

    def act(self, state: np.ndarray, rng: Generator) -> Chosen:
        return drawn(np.ones((len(state), 3)), rng)


class Recommender(Problem):
    """One of 34 items is shown, the popular ones more often. About 4% are clicked."""

    name, episodes, steps, shown, marks_the_limit = "recommending 34 items", 4000, 1, 4, True
    action_space: ClassVar = {"type": "Discrete", "n": 34}
    items = np.random.default_rng(7).normal(size=(34, 5))

    def start(self, count: int, rng: Generator) -> np.ndarray:
        return 1.0 * (rng.random((count, 4)) < [0.5, 0.3, 0.2, 0.6])

    def step(self, state: np.ndarray, action: np.ndarray, rng: Generator) -> Step:
        taste = (np.c_[state, np.ones(len(state))] * self.items[action]).sum(1)
        return state, 1.0 * (rng.random(len(state)) < expit(0.5 * taste - 3.4)), _never(state)

    def act(self, state: np.ndarray, rng: Generator) -> Chosen:
        return drawn(np.tile(np.exp(0.5 * self.items[:, -1]), (len(state), 1)), rng)


class PriceTest(Problem):
    """A business customer gets one of four prices, and orders by its size and its sensitivity."""

    name, episodes, steps, shown, marks_the_limit = "a test of four prices", 1500, 1, 2, True
    action_space: ClassVar = {"type": "Discrete", "n": 4}

    def start(self, count: int, rng: Generator) -> np.ndarray:
        return np.c_[rng.lognormal(0, 0.7, count), rng.uniform(1, 4, count)]

    def step(self, state: np.ndarray, action: np.ndarray, rng: Generator) -> Step:
        price = 1 + 0.15 * action
        units = rng.poisson(40 * state[:, 0] * price ** -state[:, 1])
        return state, units * (price - 0.6), _never(state)

    def act(self, state: np.ndarray, rng: Generator) -> Chosen:
        return drawn(np.ones((len(state), 4)), rng)


class Bids(Problem):
    """One bid in a first-price auction. The logs bid more for what is worth more."""

    name, episodes, steps, shown, marks_the_limit = "bidding once", 1000, 1, 2, True
    action_space: ClassVar = {"type": "Box", "low": 0, "high": 8}

    def start(self, count: int, rng: Generator) -> np.ndarray:
        return rng.uniform([3, 1], [8, 3], (count, 2))

    def step(self, state: np.ndarray, action: np.ndarray, rng: Generator) -> Step:
        wins = action > state[:, 1] * rng.lognormal(0, 0.3, len(state))
        return state, wins * (state[:, 0] - action), _never(state)

    def act(self, state: np.ndarray, rng: Generator) -> Chosen:
        return rng.normal(0.65 * state[:, 0], 1.2).clip(0, 8), None


class Subscribers(Problem):
    """Each month a subscriber gets nothing, advertising or a discount, and may leave."""

    name, episodes, steps, shown = "keeping subscribers", 400, 18, 2
    action_space: ClassVar = {"type": "Discrete", "n": 3}

    def start(self, count: int, rng: Generator) -> np.ndarray:
        return np.c_[rng.normal(size=count), rng.choice([5.0, 10.0, 20.0], count)]

    def limits(self, count: int, rng: Generator) -> np.ndarray:
        return rng.integers(1, self.steps + 1, count)

    def step(self, state: np.ndarray, action: np.ndarray, rng: Generator) -> Step:
        mood, fee = state.T
        mood = 0.8 * mood + np.array([0, -0.4, 0.4])[action] + rng.normal(0, 0.3, len(state))
        leaves = rng.random(len(state)) < expit(-2.5 - mood)
        return np.c_[mood, fee], fee * np.array([1, 1.15, 0.75])[action], leaves

    def act(self, state: np.ndarray, rng: Generator) -> Chosen:
        return drawn(np.tile([0.4, 0.3, 0.3], (len(state), 1)), rng)


class Stores(Problem):
    """Three stores order perishable stock daily for two years. A lasting fashion is not seen."""

    name, episodes, steps, shown, long_steps = "three stores, two years", 3, 21, 3, 730
    action_space: ClassVar = {"type": "Box", "low": 0, "high": 60}

    def start(self, count: int, rng: Generator) -> np.ndarray:
        size = 12 + 8 * (np.arange(count) % 3)
        return np.c_[size, size, rng.integers(7, size=count), np.zeros(count)]

    def step(self, state: np.ndarray, action: np.ndarray, rng: Generator) -> Step:
        stock, size, day, fashion = state.T
        sold = np.minimum(stock, size * (1 + 0.3 * (day == 5)) * rng.lognormal(fashion, 0.2))
        fashion = 0.95 * fashion + rng.normal(0, 0.04, len(state))
        later = np.c_[0.6 * (stock - sold) + action, size, (day + 1) % 7, fashion]
        return later, 3 * sold - 1.5 * action, _never(state)

    def act(self, state: np.ndarray, rng: Generator) -> Chosen:
        return rng.normal(1.2 * state[:, 1], 9).clip(0, 60), None


class Machine(Problem):
    """A machine is run or serviced, by a noisy gauge of its wear. A fifth of choices are random."""

    name, episodes, steps, shown = "servicing a machine", 100, 40, 1
    action_space: ClassVar = {"type": "Discrete", "n": 2}

    def start(self, count: int, rng: Generator) -> np.ndarray:
        return rng.random(count)[:, None].repeat(2, 1)

    def step(self, state: np.ndarray, action: np.ndarray, rng: Generator) -> Step:
        wear = (1 - action) * (state[:, 1] + rng.exponential(0.1, len(state)))
        gauge = wear + rng.normal(0, 0.1, len(state))
        return np.c_[gauge, wear], np.where(action, -0.5, 1 - wear**2), _never(state)

    def act(self, state: np.ndarray, rng: Generator) -> Chosen:
        is_due = state[:, 0] > 0.4
        return drawn(0.1 + 0.8 * np.c_[~is_due, is_due], rng)


PROBLEMS = Vat(), Course(), Recommender(), PriceTest(), Bids(), Subscribers(), Stores(), Machine()

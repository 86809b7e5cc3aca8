"""A policy's metrics so far, and what can be read from them about its progress."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import NamedTuple

from rlkit.config.schema import Config
from rlkit.planning.budget import Budget
from rlkit.plugins.metrics import EPISODE_WINDOW
from rlkit.tracking.objective import LENGTH, RETURN, STEPS, outlasts
from rlkit.tracking.results import Row

SPREAD, LATEST_RETURN = "episode/return_std", "batch/return_mean"
FEWEST_STEPS, MOST_STEPS = 10_000, 100_000
_SHARE_OF_BUDGET, _FEWEST_EPISODES, _RECENT_ROWS = 0.75, 20, 10


@dataclass
class Curve:
    """One metric."""

    first: float = math.nan
    lowest: float = math.nan
    highest: float = math.nan
    recent: list[float] = field(default_factory=list)

    @property
    def last(self) -> float:
        return self.recent[-1] if self.recent else math.nan

    @property
    def typical(self) -> float:
        """The median of the latest rows, or NaN if there are too few."""
        return median(self.recent) if len(self.recent) >= _RECENT_ROWS // 2 else math.nan


class Mean(NamedTuple):
    """Of the returns of some episodes."""

    value: float
    episodes: float


class Curves(dict[str, Curve]):
    """By name. One that has not been logged is NaN, so that no comparison with it holds.

    Args:
        returns_rank_it: Whether a higher return means a better policy, as in self-play it does not.
        last_step: The plan's, if it has one.
        algorithm_keys: Those that the algorithm declares.
        prefix: Of the policy's metrics.
    """

    def __init__(
        self,
        config: Config,
        returns_rank_it: bool,
        last_step: float | None,
        algorithm_keys: Collection[str],
        prefix: str = "",
    ) -> None:
        self.config, self.returns_rank_it = config, returns_rank_it
        self.algorithm_keys, self.prefix = algorithm_keys, prefix
        budget = Budget.of(config.stop)
        steps = min(budget.timesteps or math.inf, last_step or math.inf)
        self._due_step = min(MOST_STEPS, _SHARE_OF_BUDGET * steps)
        self._due_s = _SHARE_OF_BUDGET * ((budget.is_timed and budget.seconds) or math.inf)
        self.steps = self.episodes = self.steps_when_well = 0.0
        self.has_had_time = False
        self.longest = 0.0, math.nan
        """The highest mean length, and the mean return then."""
        self.travel = 0.0
        """The sum of the learning rates of all updates."""
        self.faults: set[str] = set()
        """Those that have been named."""
        self._batches: list[tuple[float, Mean]] = []

    def __missing__(self, name: str) -> Curve:
        return Curve()

    def add(self, row: Row) -> None:
        self.steps, self.has_had_time = row[STEPS], self.is_time_at(row)
        self.episodes += (ended := row.get("batch/episodes", 0))
        for name, value in row.items():
            if name.startswith(self.prefix) and not name.startswith(("time/", "loss/")):
                curve = self.setdefault(name.removeprefix(self.prefix), Curve(value, value, value))
                curve.lowest, curve.highest = min(curve.lowest, value), max(curve.highest, value)
                curve.recent = [*curve.recent[1 - _RECENT_ROWS :], value]
        if (mean := row.get(self.prefix + LATEST_RETURN)) is not None:
            self._batches.append((self.steps, Mean(mean, min(ended, EPISODE_WINDOW))))
        if (length := self[LENGTH].last) > self.longest[0]:
            self.longest = length, self[RETURN].last
        self.travel += math.prod(row.get(self.prefix + n, 0) for n in ("train/lr", "batch/updates"))

    def is_time_at(self, row: Row) -> bool:
        """Return whether a run that has come to this row has had the time to learn."""
        is_late = row[STEPS] >= self._due_step or row["time/total_s"] >= self._due_s
        return is_late and row[STEPS] >= FEWEST_STEPS

    @property
    def is_due(self) -> bool:
        return self.has_had_time and self.episodes >= _FEWEST_EPISODES

    @property
    def has_stalled(self) -> bool:
        """Whether it has had its time, and its return is within the noise of where it began."""
        if not (self.is_due and self.returns_rank_it) or self.config.init_from:
            return False
        returns, lengths = self[RETURN], self[LENGTH]
        now, then = (returns.last, lengths.last), (returns.first, lengths.first)
        is_level = returns.highest - returns.first <= self[SPREAD].last / 2
        return is_level and not outlasts(now, then, 2 * lengths.first)

    def trend(self) -> tuple[Mean, Mean]:
        """Return the best of the first three quarters of the steps so far, and the last quarter."""
        quarters: dict[int, list[Mean]] = {}
        for steps, mean in self._batches:
            quarters.setdefault(math.ceil(4 * steps / self.steps), []).append(mean)
        means = {
            number: Mean(fmean(*zip(*parts, strict=True)), sum(x.episodes for x in parts))
            for number, parts in quarters.items()
        }
        last = means.pop(4, Mean(math.nan, math.nan))
        return max(means.values(), default=last), last

    @property
    def is_rising(self) -> bool:
        """Whether the last quarter leads the others by over chance, and a tenth of the gain."""
        best, last = self.trend()
        noise = self[SPREAD].last * math.sqrt(1 / best.episodes + 1 / last.episodes)
        gain = last.value - self[LATEST_RETURN].first
        is_at_the_top = self[LATEST_RETURN].last >= self["episode/return_max"].highest
        return last.value - best.value > max(2 * noise, gain / 10) and not is_at_the_top

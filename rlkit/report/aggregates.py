"""What runs are ranked by on each env, and settings compared over all envs on scaled scores."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from rlkit.config.rules import list_of, number
from rlkit.errors import ConfigError, did_you_mean
from rlkit.report.comparison import Comparison
from rlkit.report.runs import RunData
from rlkit.report.statistics import iqm_over_envs, performance_profile, probability_of_improvement
from rlkit.tracking.objective import EFFORTS, RETURN, STEPS, has_reached

MOST_SETTINGS = 10
"""As many as have colours of their own."""
_MOST_FOR_ALL_PAIRS, _THRESHOLDS = 4, 101
_RANGE = list_of(number(), longest=2, shortest=2)


@dataclass(frozen=True)
class Scoring:
    """The scores of one env's settings."""

    metric: str
    lower_is_better: bool
    target: float | None
    """The return at which these runs stop, if the scores are what it took them to get there."""
    scores: dict[str, np.ndarray]
    """By setting, for those that have any."""

    @classmethod
    def of(
        cls, runs: Comparison, env: str, metric: str, lower_is_better: bool, keeps_units: bool
    ) -> "Scoring":
        """Runs that stop at a target all end near it, so they are ranked by their steps.

        With `keeps_units` they are not, and a return counts only up to the target.
        """
        cells = {name: [run for run in of if run.counts] for name, of in runs.cells[env].items()}
        counted = [run for of in cells.values() for run in of]
        targets = {run.config["stop.episode_return_mean"] for run in counted}
        target = targets.pop() if len(targets) == 1 else None
        if target is not None and not any(has_reached(run.rows, target) for run in counted):
            target = None
        if target is not None and metric == RETURN and not (keeps_units or lower_is_better):
            metric, lower_is_better = STEPS, True
        is_a_race = target is not None and metric in EFFORTS

        def score(run: RunData) -> float | None:
            if (value := run.final(metric)) is None or target is None:
                return value
            if is_a_race and not has_reached(run.rows, target):  # as slow as any, at least
                return max(each.final(metric) or 0 for each in counted)
            return min(value, target) if metric == RETURN else value

        scores = {n: [x for run in of if (x := score(run)) is not None] for n, of in cells.items()}
        arrays = {name: np.array(each, float) for name, each in scores.items() if each}
        return cls(metric, lower_is_better, target if is_a_race else None, arrays)

    @property
    def title(self) -> str:
        if self.target is None:
            return f"final {self.metric}"
        return f"{'steps' if self.metric == STEPS else self.metric} to the target"

    @property
    def superlative(self) -> str:
        return f"the {'lowest' if self.lower_is_better else 'highest'} {self.title}".replace(
            "lowest steps", "fewest steps"
        )


class Aggregates:
    """Normalised scores and their statistics over all envs."""

    def __init__(
        self, runs: Comparison, metric: str, ranges: Mapping[str, Any], lower_is_better: bool
    ) -> None:
        self.scorings = {
            env: Scoring.of(runs, env, metric, lower_is_better, bool(ranges)) for env in runs.cells
        }
        raw = {env: scoring.scores for env, scoring in self.scorings.items() if scoring.scores}
        self.ranges = _given(ranges, list(runs.cells), list(raw)) or {
            env: _observed(list(by_setting.values()), self.scorings[env].lower_is_better)
            for env, by_setting in raw.items()
        }
        """By env, the scores that count as 0 and as 1."""
        scaled = {
            name: {e: _scaled(raw[e][name], *self.ranges[e]) for e in raw if name in raw[e]}
            for name in runs.settings
        }
        means = {n: np.mean([x.mean() for x in of.values()]) for n, of in scaled.items() if of}
        best = sorted(means, key=lambda name: -means[name])[:MOST_SETTINGS]
        self.settings = [name for name in means if name in best]
        self.envs = [env for env in raw if all(name in raw[env] for name in self.settings)]
        self.flags = [
            f"{env} is left out of the figures over envs, since not every setting finished on it."
            for env in runs.cells
            if env not in self.envs
        ]
        scores = {n: [scaled[n][env] for env in self.envs] for n in self.settings if self.envs}
        iqm = {name: iqm_over_envs(each) for name, each in scores.items()}
        ranked = sorted(scores, key=lambda name: -iqm[name].middle)
        self.iqm = {name: iqm[name] for name in ranked}
        """The best setting's comes first."""
        self.has_a_scale = bool(scores) and (len(self.envs) > 1 or bool(ranges))
        """False for one env's own range, on which any gap, however small, is from 0 to 1."""
        everything = np.concatenate([[0, 1], *(env for each in scores.values() for env in each)])
        self.thresholds = np.linspace(everything.min(), everything.max(), _THRESHOLDS)
        self.profiles = {n: performance_profile(x, self.thresholds) for n, x in scores.items()}
        self.improvements = {
            (ours, theirs): probability_of_improvement(scores[ours], scores[theirs])
            for ours, theirs in combinations(ranked, 2)
            if len(ranked) <= _MOST_FOR_ALL_PAIRS or ours == ranked[0]
        }

    def conclusion(self) -> str | None:
        """Say which setting won, or why that is not known."""
        if len(self.iqm) < 2:
            return None
        best, *others = self.iqm
        merits = dict.fromkeys(self.scorings[env].superlative for env in self.envs)
        where = f" over {len(self.envs)} envs" if len(self.envs) > 1 else ""
        merit = " or ".join(merits) + where
        if self.iqm[best].middle == self.iqm[others[0]].middle:
            return f"No setting wins: {best} and {others[0]} tie for {merit}."
        close = [other for other in others if not self.improvements[best, other].low > 0.5]
        if not close:
            return f"{best} wins, with {merit}."
        if all(np.isnan(self.improvements[best, other].low) for other in others):
            return f"There are too few seeds to tell which setting is best. {best} has {merit}."
        rivals = " or ".join(close) if len(close) < _MOST_FOR_ALL_PAIRS else f"{len(close)} others"
        return f"No setting wins clearly. {best} has {merit}, and may be no better than {rivals}."


def _scaled(scores: np.ndarray, worst: float, best: float) -> np.ndarray:
    return (scores - worst) / (best - worst) if best != worst else np.full(len(scores), 0.5)


def _observed(scores: list[np.ndarray], lower_is_better: bool) -> tuple[float, ...]:
    pooled = np.concatenate(scores)
    return (pooled.max(), pooled.min()) if lower_is_better else (pooled.min(), pooled.max())


def _given(
    ranges: Mapping[str, Any], known: list[str], needed: list[str]
) -> dict[str, tuple[float, ...]]:
    """Look up the score range that the user gave. An env's id covers all of its variants."""
    ids = {env: env.partition(" {")[0] for env in known}
    name = min(ranges.keys() - {*known, *ids.values()}, default=None)
    if name is not None:
        raise ConfigError(f"score_ranges.{name}: no run was on it.{did_you_mean(name, known)}")
    given = {}
    for env in needed if ranges else []:
        if (name := env if env in ranges else ids[env]) not in ranges:
            raise ConfigError(f"score_ranges lacks {name}. Give [worst, best] for every env.")
        given[env] = _RANGE.check(f"score_ranges.{name}", ranges[name])
        if given[env][0] == given[env][1]:
            raise ConfigError(f"score_ranges.{name}: the worst and the best score must differ.")
    return given

"""The report's tables, each a list of rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import trim_mean

from rlkit.messages import rounded
from rlkit.report.aggregates import Aggregates, Scoring
from rlkit.report.comparison import Comparison, label
from rlkit.report.runs import SECONDS, RunData
from rlkit.report.statistics import FEWEST_SEEDS, Estimate, interquartile_mean
from rlkit.tracking.objective import RETURN, STEPS, has_reached

Row = dict[str, Any]

_TOO_FEW = "too few seeds to tell"


def with_interval(estimate: Estimate) -> str:
    middle, low, high = map(float, estimate)
    interval = "" if np.isnan(low) or low == high else f" [{rounded(low)}, {rounded(high)}]"
    return "-" if np.isnan(middle) else rounded(middle) + interval


def _summary(values: ArrayLike) -> str:
    """Return the interquartile mean with its interval, or of few seeds with their range."""
    if not len(values := np.asarray(values, float)):
        return "-"
    has_a_range = len(values) < FEWEST_SEEDS and values.min() < values.max()
    seen = f" ({rounded(values.min())} to {rounded(values.max())})" if has_a_range else ""
    return with_interval(interquartile_mean(values)) + seen


def _finals(runs: Iterable[RunData], metric: str) -> list[float]:
    return [x for run in runs if run.counts and (x := run.final(metric)) is not None]


def _cells(runs: Comparison) -> Iterator[tuple[str, str, list[RunData]]]:
    """Yield each env and setting that has counted runs, with those runs."""
    for env, cells in runs.cells.items():
        for setting, group in cells.items():
            if counted := [run for run in group if run.counts]:
                yield env, setting, counted


def outcome_rows(runs: Comparison, scorings: Mapping[str, Scoring], metric: str) -> list[Row]:
    """Return each env's settings, the best first."""

    def rank(cell: tuple[str, str, list[RunData]]) -> tuple[int, float]:
        scoring = scorings[cell[0]]
        scores, sign = scoring.scores.get(cell[1]), 1 if scoring.lower_is_better else -1
        place = np.inf if scores is None else sign * trim_mean(scores, 0.25)
        return list(runs.cells).index(cell[0]), place

    def reached(target: float | None, counted: list[RunData]) -> Row:
        if target is None:
            return {"reached the target": "-"} if has_a_race else {}
        return {"reached the target": sum(has_reached(run.rows, target) for run in counted)}

    has_a_race = any(scoring.target is not None for scoring in scorings.values())
    score = RETURN if metric in (STEPS, SECONDS) else metric
    columns = {f"final {score}": score, "steps": STEPS, "seconds": SECONDS}
    return [
        {"env": env, "setting": setting, "runs": len(counted)}
        | reached(scorings[env].target, counted)
        | {title: _summary(_finals(counted, name)) for title, name in columns.items()}
        for env, setting, counted in sorted(_cells(runs), key=rank)
    ]


def aggregate_rows(aggregates: Aggregates) -> list[Row]:
    return [{"setting": s, "normalised IQM": with_interval(e)} for s, e in aggregates.iqm.items()]


def improvement_rows(aggregates: Aggregates) -> list[Row]:
    return [
        {"setting": ours, "over": theirs}
        | {"probability of improvement": _TOO_FEW if np.isnan(each.low) else with_interval(each)}
        for (ours, theirs), each in aggregates.improvements.items()
    ]


def range_rows(aggregates: Aggregates) -> list[Row]:
    return [
        {"env": env, "score": aggregates.scorings[env].title}
        | {"counts as 0": rounded(worst), "counts as 1": rounded(best)}
        for env, (worst, best) in aggregates.ranges.items()
    ]


def paper_rows(aggregates: Aggregates) -> list[Row]:
    """Return the scores with a row for each env and a column for each setting."""
    rows = [
        {"env": env} | {s: _summary(scoring.scores.get(s, [])) for s in aggregates.settings}
        for env, scoring in aggregates.scorings.items()
    ]
    if aggregates.has_a_scale:
        overall = {s: with_interval(aggregates.iqm[s]) for s in aggregates.settings}
        rows.append({"env": "normalised IQM"} | overall)
    return rows


def batch_rows(runs: Comparison) -> list[Row]:
    names = "requested", "realized", "minibatch_size", "fragment_length", "updates"
    return [
        {"env": env, "setting": setting}
        | {name.replace("_", " "): _span(counted, f"batch/{name}") for name in names}
        for env, setting, counted in _cells(runs)
    ]


def _span(runs: Sequence[RunData], metric: str) -> str:
    values = np.concatenate([run.series(metric)[1] for run in runs])
    return " to ".join(map(rounded, sorted({values.min(), values.max()}))) if len(values) else "-"


def marked_rows(runs: Comparison) -> list[Row]:
    return [
        {"run": run.name, "env": runs.env_of(run), "setting": runs.setting_of(run)}
        | {"seed": run.config["seed"], "marks": ", ".join(run.marks)}
        | {"counted": "yes" if run.counts else "no"}
        for run in runs.runs
        if run.marks
    ]


def difference_rows(runs: Comparison) -> list[Row]:
    """Return every key in which the settings differ. Their labels may show only some."""
    return [
        {"env": env, "setting": setting}
        | {key: _value(counted[0], key) for key in runs.setting_keys}
        for env, setting, counted in _cells(runs)
    ]


def _value(run: RunData, key: str) -> float | str:
    return value if isinstance(value := run.config.get(key), float) else run.spelt(key)


def run_rows(runs: Comparison, metric: str) -> list[Row]:
    estimates = {
        (env, setting): interquartile_mean(_finals(group, metric) or [np.nan])
        for env, cells in runs.cells.items()
        for setting, group in cells.items()
    }
    rows = []
    for run in runs.runs:
        realized = run.series("batch/realized")[1]
        bounds = estimates[runs.env_of(run), runs.setting_of(run)]
        rows.append(
            {"run": run.name, "setting": label(run, runs.varying)}
            | {"seed": run.config["seed"], "status": run.status}
            | {name: run.final(name) for name in (metric, STEPS, "batch/requested")}
            | {
                f"batch/realized_{name}": float(reduce(realized)) if len(realized) else None
                for name, reduce in (("min", np.min), ("mean", np.mean), ("max", np.max))
            }
            | {f"{part}_s": seconds for part, seconds in run.seconds().items()}
            | {
                f"setting_{name}": None if np.isnan(bound) else float(bound)
                for name, bound in zip(("iqm", "ci_low", "ci_high"), bounds, strict=True)
            }
            | {"env": runs.env_of(run), "marks": " ".join(run.marks)}
        )
    return rows

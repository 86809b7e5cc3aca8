"""The report's tables, each a list of rows."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rlkit.report.aggregates import Aggregates
from rlkit.report.comparison import Comparison, label
from rlkit.report.runs import SECONDS, STEPS, RunData
from rlkit.report.statistics import Estimate, interquartile_mean

Row = dict[str, Any]


def rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def with_interval(estimate: Estimate) -> str:
    middle, low, high = map(float, estimate)
    interval = "" if np.isnan(low) or low == high else f" [{rounded(low)}, {rounded(high)}]"
    return "-" if np.isnan(middle) else rounded(middle) + interval


def _estimate(runs: Comparison, env: str, setting: str, metric: str) -> Estimate:
    scores = runs.scores(env, setting, metric)
    return interquartile_mean(scores if len(scores) else [np.nan])


def _cells(runs: Comparison) -> Iterator[tuple[str, str, list[RunData]]]:
    """Yield each env and setting that has counted runs, with those runs."""
    for env, cells in runs.cells.items():
        for setting, group in cells.items():
            if counted := [run for run in group if run.counts]:
                yield env, setting, counted


def outcome_rows(runs: Comparison, metric: str) -> list[Row]:
    columns = {f"final {metric}": metric, "steps": STEPS, "seconds": SECONDS}
    return [
        {"env": env, "setting": setting, "runs": len(counted)}
        | {title: with_interval(_estimate(runs, env, setting, m)) for title, m in columns.items()}
        for env, setting, counted in _cells(runs)
    ]


def aggregate_rows(aggregates: Aggregates) -> list[Row]:
    return [{"setting": s, "normalised IQM": with_interval(e)} for s, e in aggregates.iqm.items()]


def improvement_rows(aggregates: Aggregates) -> list[Row]:
    return [
        {"setting": ours, "over": theirs, "probability of improvement": with_interval(estimate)}
        for (ours, theirs), estimate in aggregates.improvements.items()
    ]


def range_rows(aggregates: Aggregates) -> list[Row]:
    return [
        {"env": env, "counts as 0": rounded(worst), "counts as 1": rounded(best)}
        for env, (worst, best) in aggregates.ranges.items()
    ]


def paper_rows(runs: Comparison, aggregates: Aggregates, metric: str) -> list[Row]:
    """Return the scores with a row for each env and a column for each setting."""
    rows = [
        {"env": env}
        | {s: with_interval(_estimate(runs, env, s, metric)) for s in aggregates.settings}
        for env in runs.cells
    ]
    overall = {setting: with_interval(estimate) for setting, estimate in aggregates.iqm.items()}
    if overall:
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
        {"env": env, "setting": setting} | {key: counted[0].spelt(key) for key in runs.setting_keys}
        for env, setting, counted in _cells(runs)
    ]


def run_rows(runs: Comparison, metric: str) -> list[Row]:
    estimates = {(e, s): _estimate(runs, e, s, metric) for e, of in runs.cells.items() for s in of}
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

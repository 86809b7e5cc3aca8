"""The report's figures: one row for each setting, and one for each run."""

import csv
from pathlib import Path
from typing import Any

import numpy as np

from rlkit.atomic import writing
from rlkit.report.runs import RunData
from rlkit.report.statistics import interquartile_mean

Row = dict[str, Any]


def finished(runs: list[RunData]) -> list[RunData]:
    return [run for run in runs if run.status == "FINISHED" and run.rows]


def _estimate(runs: list[RunData], metric: str) -> list[float]:
    values = [value for run in finished(runs) if (value := run.final(metric)) is not None]
    return [float(bound) for bound in interquartile_mean(values or [np.nan])]


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _span(runs: list[RunData], metric: str) -> str:
    values = np.concatenate([run.series(metric)[1] for run in runs])
    return " to ".join(map(_number, sorted({values.min(), values.max()}))) if len(values) else "-"


def outcome_rows(groups: dict[str, list[RunData]], metric: str) -> list[Row]:
    def cell(runs: list[RunData], name: str) -> str:
        middle, low, high = _estimate(runs, name)
        interval = "" if np.isnan(low) else f" [{_number(low)}, {_number(high)}]"
        return "-" if np.isnan(middle) else _number(middle) + interval

    columns = {f"final {metric}": metric, "env steps": "timesteps_total", "seconds": "time/total_s"}
    return [
        {"setting": label, "runs": len(runs)} | {t: cell(runs, m) for t, m in columns.items()}
        for label, runs in groups.items()
    ]


def batch_rows(groups: dict[str, list[RunData]]) -> list[Row]:
    names = "requested", "realized", "minibatch_size", "fragment_length", "updates"
    return [
        {"setting": label}
        | {name.replace("_", " "): _span(runs, f"batch/{name}") for name in names}
        for label, runs in groups.items()
    ]


def run_rows(groups: dict[str, list[RunData]], metric: str) -> list[Row]:
    rows = []
    for label, runs in groups.items():
        bounds = [None if np.isnan(bound) else bound for bound in _estimate(runs, metric)]
        for run in runs:
            realized = run.series("batch/realized")[1]
            rows.append(
                {
                    "run": run.name,
                    "setting": label,
                    "seed": run.config["seed"],
                    "status": run.status,
                }
                | {name: run.final(name) for name in (metric, "timesteps_total", "batch/requested")}
                | {
                    f"batch/realized_{name}": float(reduce(realized)) if len(realized) else None
                    for name, reduce in (("min", np.min), ("mean", np.mean), ("max", np.max))
                }
                | {f"{part}_s": seconds for part, seconds in run.seconds().items()}
                | dict(
                    zip(("setting_iqm", "setting_ci_low", "setting_ci_high"), bounds, strict=True)
                )
            )
    return rows


def write_csv(path: Path, rows: list[Row]) -> None:
    def as_text(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{value}" if is_formula else value  # to a spreadsheet

    with writing(path), path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(
            map(as_text, row) for row in [rows[0], *(r.values() for r in rows)]
        )

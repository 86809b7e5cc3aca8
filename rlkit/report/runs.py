"""Runs on disk, grouped over their seeds."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rlkit.checkpoints.run_config import run_config
from rlkit.config.keys import as_plain_data, flatten
from rlkit.config.rules import spell
from rlkit.tracking.run_dir import RunDir, find_runs, read_json

# Runs that differ only in these are repeats of one setting.
_INCIDENTAL = "seed", "quiet", "strict", "objective", "tracking.", "checkpoints."


@dataclass(frozen=True)
class RunData:
    name: str
    status: str
    config: dict[str, Any]
    learner: str
    rows: list[dict[str, float]]

    def series(self, metric: str) -> tuple[np.ndarray, np.ndarray]:
        """Steps and values, for the iterations that have the metric."""
        points = [(row["timesteps_total"], row[metric]) for row in self.rows if metric in row]
        steps, values = np.array(points, float).reshape(-1, 2).T
        return steps, values

    def final(self, metric: str) -> float | None:
        return next((row[metric] for row in reversed(self.rows) if metric in row), None)

    def seconds(self) -> dict[str, float]:
        sampling, learning, evaluating = (
            float(self.series(f"time/{name}_s")[1].sum())
            for name in ("sample", "learn", "evaluate")
        )
        rest = max(0, (self.final("time/total_s") or 0) - sampling - learning - evaluating)
        return {"sampling": sampling, "learning": learning, "evaluating": evaluating, "other": rest}


def load_runs(directory: Path) -> list[RunData]:
    def load(files: RunDir) -> RunData:
        record = read_json(files.record)
        tags = record.get("tags", {})
        return RunData(
            name=str(files.path.relative_to(directory.resolve())),
            status=record.get("status", "of unknown status"),
            config=flatten(as_plain_data(run_config(files.path))),
            learner=f"{tags.get('learner')} on {tags.get('device')}",
            rows=files.read_results(),
        )

    return [load(files) for files in find_runs(directory) if files.config.exists()]


def group_runs(runs: list[RunData]) -> dict[str, list[RunData]]:
    """By their values of the keys that vary, in the order of those values."""
    varying = [
        key
        for key in dict.fromkeys(key for run in runs for key in run.config)
        if not key.startswith(_INCIDENTAL) and len({spell(run.config.get(key)) for run in runs}) > 1
    ]

    def order(run: RunData) -> list[tuple[float, str]]:
        values = [run.config.get(key) for key in (*varying, "seed")]
        return [(v, "") if isinstance(v, int | float) else (np.inf, spell(v)) for v in values]

    groups = defaultdict(list)
    for run in sorted(runs, key=order):
        groups[" ".join(f"{k}={spell(run.config.get(k))}" for k in varying) or "all runs"].append(
            run
        )
    return dict(groups)

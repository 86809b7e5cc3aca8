"""Runs as they are on disk."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rlkit.checkpoints.run_config import run_config
from rlkit.config.rules import spell
from rlkit.config.saved import comparable
from rlkit.config.secrets import without_secrets
from rlkit.errors import ConfigError
from rlkit.tracking.objective import STEPS
from rlkit.tracking.record import PRUNED
from rlkit.tracking.results import Row, last_value
from rlkit.tracking.run_dir import RunDir, read_json
from rlkit.tracking.sweep import shown_params

SECONDS = "time/total_s"

_ENDINGS = {"FAILED": "failed", "KILLED": "interrupted", "RUNNING": "running"}


@dataclass(frozen=True, eq=False)
class RunData:
    """The config, metrics and outcome of one run."""

    name: str
    config: dict[str, Any]
    record: dict[str, Any]
    rows: list[Row]
    provenance: Sequence[dict[str, Any]] = ()
    """Of its start, and of each resume."""
    typed: Mapping[str, str] = field(default_factory=dict)
    """Its presets, and in a sweep its other arguments, as they were given."""

    @property
    def status(self) -> str:
        return self.record.get("status", "of unknown status")

    @property
    def tags(self) -> dict[str, str]:
        return self.record.get("tags", {})

    @property
    def learner(self) -> str:
        return f"{self.tags.get('learner')} on {self.tags.get('device')}"

    @property
    def marks(self) -> list[str]:
        """How it differs from a run that was trained from scratch to its end in one go."""
        applies = {
            "resumed": any(tag.startswith("resume.") for tag in self.tags),
            "warm-started": bool(self.config["init_from"]) or "forked_from" in self.tags,
            "pruned": self.tags.get("stop_reason") == PRUNED,
            _ENDINGS.get(self.status, "unknown"): self.status != "FINISHED",
        }
        return [mark for mark, does in applies.items() if does]

    @property
    def counts(self) -> bool:
        """Whether it is in the statistics."""
        return self.status == "FINISHED" and bool(self.rows) and "pruned" not in self.marks

    def spelt(self, key: str) -> str:
        return spell(self.config.get(key, self.typed.get(key)))

    def series(self, metric: str, against: str = STEPS) -> tuple[np.ndarray, np.ndarray]:
        """Return the steps and values of the iterations that have the metric."""
        points = [(row[against], row[metric]) for row in self.rows if metric in row]
        positions, values = np.array(points, float).reshape(-1, 2).T
        return positions, values

    def final(self, metric: str) -> float | None:
        return last_value(self.rows, metric)

    def seconds(self) -> dict[str, float]:
        sampling, learning, evaluating = (
            float(self.series(f"time/{name}_s")[1].sum())
            for name in ("sample", "learn", "evaluate")
        )
        rest = max(0, (self.final("time/total_s") or 0) - sampling - learning - evaluating)
        return {"sampling": sampling, "learning": learning, "evaluating": evaluating, "other": rest}


def read_runs(found: list[RunDir], top: Path) -> tuple[list[RunData], list[str]]:
    """Return the runs, and a sentence about each that cannot be read."""
    runs, left_out = [], []
    for files in found:
        name = files.path.relative_to(top).as_posix()
        record = read_json(files.record)
        params = shown_params(record.get("params", {}))
        record = without_secrets(record)
        if files.sweep.exists():
            continue
        if "error" in record.get("tags", {}) and not files.config.exists():
            left_out.append(f"Run {name} was refused, and is left out: {record['tags']['error']}")
            continue
        try:
            saved = run_config(files.path)
            # A run with no env is scored by its estimate, and its logs are its task.
            config = comparable(saved) | {"objective": saved.objective, "env.id": saved.subject}
            for memory in ("lstm", "attention"):  # which have two spellings
                if config[f"model.use_{memory}"]:
                    config["model.memory"] = memory
            typed = saved.presets | params
            code = [read_json(path) for path in sorted(files.provenance.glob("*.json"))]
            rows = _whole(files.read_results())
            runs.append(RunData(name, config, record, rows, code, typed))
        except (ConfigError, OSError) as error:
            left_out.append(f"Run {name} is damaged, and is left out: {error}")
    return runs, left_out


def _whole(rows: list[Row]) -> list[Row]:
    for row in rows:
        values = [row.get(STEPS), row.get(SECONDS), *row.values()]
        if not all(isinstance(value, int | float) for value in values):
            raise ConfigError(f"iteration {row['iteration']} of result.jsonl lacks a number.")
    return rows

"""Runs as one tidy table."""

from pathlib import Path
from typing import Any

from pandas import DataFrame

from rlkit.config.keys import DEFAULTS
from rlkit.messages import logger
from rlkit.report.comparison import Comparison
from rlkit.report.runs import RunData


def load_runs(directory: str | Path) -> DataFrame:
    """Load every run at or below a directory, with a row for each of its iterations.

    The columns are `run`, `env`, `setting`, each config key that varies, `seed`, `status`, `marks`
    and the metrics. A damaged run is named in a warning, and left out.

    Raises:
        ConfigError: The directory holds no run.
    """
    runs = Comparison.read(directory, DEFAULTS.tracking)
    for sentence in runs.left_out:
        logger.warning(sentence)
    return as_frame(runs)


def as_frame(runs: Comparison) -> DataFrame:
    def about(run: RunData) -> dict[str, Any]:
        return (
            {"run": run.name, "env": runs.env_of(run), "setting": runs.setting_of(run)}
            | {key: _groupable(run, key) for key in runs.varying}
            | {"seed": run.config["seed"], "status": run.status, "marks": " ".join(run.marks)}
        )

    return DataFrame([said | row for run in runs.runs for said in [about(run)] for row in run.rows])


def _groupable(run: RunData, key: str) -> Any:
    """pandas cannot group by lists, and drops the rows that have None."""
    return value if isinstance(value := run.config.get(key), int | float) else run.spelt(key)

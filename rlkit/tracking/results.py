"""result.jsonl, which has a row of metrics for each iteration."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from rlkit.config.keys import DEFAULTS
from rlkit.errors import ConfigError
from rlkit.planning.logs import ESTIMATE
from rlkit.plugins.metrics import NOT_FINITE, is_distrusted

Row = dict[str, float]


def read_rows(path: Path, start: int = 0) -> Iterator[tuple[Row, int]]:
    """Yield the whole rows from a position on, each with the position after it.

    The last line may be torn, or still being written. A power cut leaves NUL bytes, and an editor
    blank lines.
    """
    if not path.exists():
        return
    with path.open("rb") as file:
        file.seek(start)
        for number, line in enumerate(iter(file.readline, b""), 1):
            if not line.endswith(b"\n"):
                return
            if text := line.strip(b"\0 \t\r\n"):
                yield _parsed(text, f"Line {number} of {path}"), file.tell()


def _parsed(text: bytes, where: str) -> Row:
    try:
        row = json.loads(text)
    except ValueError:
        row = None
    if not isinstance(row, dict) or "iteration" not in row:
        raise ConfigError(f"{where} is not a row of results. Mend that line, or remove it.")
    return row


def last_value(rows: Sequence[Row], metric: str) -> float | None:
    """Return a metric's last value, or None if there is none, or it is not finite or trusted."""
    logged = (row for row in reversed(rows) if metric in row or NOT_FINITE + metric in row)
    row = next(logged, {})
    return None if is_distrusted(metric, row) else row.get(metric)


def score_of(rows: Sequence[Row], objective: str) -> float | None:
    """Return the objective's last value. A run on logs alone has others in place of the default."""
    is_on_logs = bool(rows) and "batch/from_logs" in rows[-1] and not rows[-1]["batch/new_steps"]
    if is_on_logs and objective == DEFAULTS.objective:
        evaluated = last_value(rows, "evaluation/return_mean")
        return last_value(rows, ESTIMATE) if evaluated is None else evaluated
    return last_value(rows, objective)

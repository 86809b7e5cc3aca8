"""What `data.missing` says that an empty cell means."""

import numpy as np

from rlkit.envs.spaces.labels import Label
from rlkit.errors import ConfigError
from rlkit.logs.cells import Cells, as_label
from rlkit.logs.unstated import UnstatedError
from rlkit.messages import counted

ERROR, CUT, PREVIOUS = "error", "cut", "previous"


def rule_for(cells: Cells, name: str) -> Label:
    """Return `error`, `cut`, `previous`, or the value that an empty cell stands for."""
    missing = cells.config.missing
    if isinstance(missing, dict):
        rules = (rule for own, rule in missing.items() if name in cells.table.columns_called(own))
        missing = next(rules, ERROR)
    return as_label(missing)


def number_for(cells: Cells, name: str, rule: Label) -> float:
    if isinstance(rule, str):
        raise ConfigError(
            f"data.missing gives {rule!r} to {cells.table.names[name]}, which holds numbers. Give "
            "it a number, cut or previous."
        )
    return rule


def empty_cells(cells: Cells, rows: dict[str, np.ndarray]) -> UnstatedError:
    """Return the error for columns that have empty cells in these rows of the table."""
    table, name = cells.table, min(rows, key=lambda name: rows[name].min())
    first = int(rows[name].min())
    is_null = cells.is_null(name)[first]
    cell = f"{table.where(first, name)} has no value"
    cell = cell if is_null else f"{cells.cited(first, name)} is not a finite number"
    counts = ", ".join(f"{counted(len(x), 'row')} of {table.names[n]}" for n, x in rows.items())
    given = cells.config.missing if isinstance(cells.config.missing, dict) else {}
    return UnstatedError(
        f"{cell}. Say what an empty cell means ({counts}): data.missing=cut leaves the row out and "
        "cuts its episode there, data.missing=previous repeats the value before it, and "
        f"'data.missing={{{table.names[name]}:0}}' gives each column a value or a rule.",
        missing={table.names[name]: CUT for name in rows}
        | {own: rule for own, rule in given.items() if rule != ERROR},
    )

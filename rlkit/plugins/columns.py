"""Refuses what a callback writes to a batch or a draw where nothing would read it."""

from collections.abc import Collection, Iterable

from rlkit.errors import TrainingError
from rlkit.plugins.foreign_names import column_meant


def check_new_columns(who: str, names: Iterable[str], earlier: Collection[str]) -> None:
    for name in names:
        if (ours := column_meant(name, earlier)) not in (None, name):
            raise TrainingError(
                f"{who} set '{name}', which would be a new column that no algorithm reads. Set "
                f"'{ours}', or give a column of your own another name."
            )


def check_new_attributes(who: str, hook_argument: str, names: Iterable[str], advice: str) -> None:
    if name := min((name for name in names if not name.startswith("_")), default=None):
        raise TrainingError(f"{who} set {hook_argument}.{name}, which nothing reads. {advice}")

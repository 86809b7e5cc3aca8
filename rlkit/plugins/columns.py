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


def check_columns_for_replay(names: Iterable[str]) -> None:
    """The built-in replay algorithms work out their targets anew for each draw."""
    if name := min({"advantage", "value_target", "next_value"}.intersection(names), default=None):
        raise TrainingError(
            f"A callback set '{name}', which this algorithm does not read, since it learns from "
            "replay. Change 'reward', or give a column of your own another name."
        )


def check_new_attributes(who: str, hook_argument: str, names: Iterable[str], advice: str) -> None:
    if name := min((name for name in names if not name.startswith("_")), default=None):
        raise TrainingError(f"{who} set {hook_argument}.{name}, which nothing reads. {advice}")

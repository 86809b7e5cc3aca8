"""How the names of columns are compared and ordered."""

import re
import unicodedata
from typing import Any

from rlkit.config.schema import DataConfig

FILENAME = "filename"
"""A column that every table has, with the file that each row is from."""


def plain_name(name: Any) -> str:
    """Columns are matched whatever their letter case and the spaces around them."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()


def by_its_numbers(name: str) -> list[Any]:
    """Return a key for sorting, by which `obs_2` comes before `obs_10`."""
    return [int(x) if odd % 2 else x for odd, x in enumerate(re.split(r"(\d+)", name))]


def are_numbered(names: list[str]) -> bool:
    """Return whether the names differ only in a number, as `obs_0` and `obs_1` do."""
    return len({re.sub(r"\d+", "0", name, count=1) for name in names}) <= 1


def wanted_names(config: DataConfig) -> set[str]:
    """Return names that a header would have."""
    named = (x if isinstance(x, list) else [x] for x in config.columns.values() if x is not None)
    return {"reward", "action", *(plain_name(name) for names in named for name in names)}

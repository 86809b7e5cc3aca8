"""Which of a table's columns hold what, and their values as numbers, flags or categories."""

import re
import unicodedata
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from rlkit.config.schema import DataConfig
from rlkit.envs.spaces.labels import label_of
from rlkit.envs.spaces.observations import MASK_KEY
from rlkit.errors import ConfigError, did_you_mean
from rlkit.logs.logs import are_numbered
from rlkit.logs.tables import Table, is_a_number_with_a_comma, plain_name

MOST_CATEGORIES = 1000
_USUAL_NAMES = {"obs": r"obs(ervation)?([._ \[]\S*|\d+)?", "action": r"action([._ \[]\S*|\d+)?"}
_FLAGS = dict.fromkeys(["1", "1.0", "true", "yes"], 1) | dict.fromkeys(
    ["0", "0.0", "false", "no"], 0
)


class Roles(NamedTuple):
    """The plain names of the columns. An optional one that the table lacks is None."""

    obs: list[str]
    action: list[str]
    mask: list[str]
    reward: str
    episode: str | None
    step: str | None
    terminated: str | None
    truncated: str | None
    propensity: str | None

    @classmethod
    def of(cls, table: Table, config: DataConfig) -> Self:
        given, known = config.columns, table.names
        reward = _column(table, "data.columns.reward", given.get("reward", "reward"))
        optional = [
            _column(table, f"data.columns.{role}", given[role])
            if role in given
            else (role if role in known else None)
            for role in cls._fields[4:]
        ]
        mask = _in_numeric_order([name for name in known if name.startswith(MASK_KEY)])
        several = []
        for role, pattern in _USUAL_NAMES.items():
            names = [_column(table, f"data.columns.{role}", name) for name in given.get(role, ())]
            usual = [x for x in known if re.fullmatch(pattern, x) and x not in mask]
            names = names or _in_numeric_order(usual)
            if not names:
                raise ConfigError(
                    f"Say which columns of {table.files[0].path} hold the {role}, as in "
                    f"'data.columns.{role}=[NAME,NAME]'. It has: {', '.join(known.values())}."
                )
            several.append(names)
        roles = cls(several[0], several[1], mask, reward, *optional)
        for name in config.categorical:
            if _column(table, "data.categorical", name) not in (*roles.obs, *roles.action):
                raise ConfigError(f"data.categorical: {name} is in neither the obs nor the action.")
        if both := set(roles.obs) & {*roles.action, reward}:
            raise ConfigError(
                f"data.columns.obs has {min(both)}, which is not known when the action is chosen. "
                "Remove it."
            )
        return roles

    @property
    def used(self) -> list[str]:
        lone = (name for name in self[3:] if name is not None)
        return list(dict.fromkeys([*self.obs, *self.action, *self.mask, *lone]))


def _in_numeric_order(names: list[str]) -> list[str]:
    """Sort numbered columns by their numbers, since an export may put `obs_10` before `obs_2`."""
    if not are_numbered(names):
        return names
    return sorted(names, key=lambda name: [int(number) for number in re.findall(r"\d+", name)])


def _column(table: Table, key: str, name: str) -> str:
    if plain_name(name) not in table.names:
        first, known = table.files[0], table.names.values()
        hint = first.why_a_column_is_missing(name) or (
            f"{did_you_mean(name, known)} Set {key} to one of: {', '.join(known)}."
        )
        raise ConfigError(f"{first.path} has no column {name}.{hint}")
    return plain_name(name)


class Values:
    """Reads columns for some of a table's `rows`, and names the first value that will not do."""

    def __init__(self, table: Table, rows: np.ndarray | None) -> None:
        """None stands for all the rows, in their order."""
        self._table, self._rows = table, rows

    def raw(self, name: str) -> pd.Series:
        column = self._table.column(name)
        return column if self._rows is None else column.iloc[self._rows]

    def numbers(self, name: str, needed: Any = True) -> np.ndarray:
        """Rows that are not `needed` may be blank, and are 0."""
        column = self.raw(name)
        if column.dtype.kind not in "fiub":
            column = _parsed(column, self._table.has_decimal_commas)
        values = column.to_numpy(float, na_value=np.nan)
        is_usable = np.abs(values) <= np.finfo(np.float32).max
        self.require(name, is_usable | ~np.asarray(needed), "is not a finite number")
        return values if needed is True else np.where(needed, values, 0)

    def flags(self, name: str | None, count: int) -> np.ndarray:
        """Read a column of flags. A blank is false, as is every row of a missing column."""
        if name is None:
            return np.zeros(count, bool)
        codes, distinct = pd.factorize(self.raw(name))
        values = np.array([*(_FLAGS.get(plain_name(x), 2) for x in distinct), 0], np.int8)[codes]
        self.require(name, values < 2, "is neither 0 nor 1, true nor false")
        return values == 1

    def holds_text(self, name: str) -> bool:
        """Return whether most of its values are not numbers. A few among numbers are mistakes."""
        column = self.raw(name)
        if column.dtype.kind in "fiub":
            return False
        sample = column.dropna().iloc[:: 1 + len(column) // 1000]
        is_a_number = pd.to_numeric(sample.astype(str), errors="coerce").notna().to_numpy()
        return (is_a_number | [is_a_number_with_a_comma(x) for x in sample]).mean() < 0.5

    def categories(
        self, name: str, labels: list[str] | None, needed: Any = True
    ) -> tuple[np.ndarray, list[str]]:
        """Return each row's index among the labels, which unless given are the sorted values."""
        codes, distinct = pd.factorize(self.raw(name), sort=False)
        self.require(name, (codes >= 0) | ~np.asarray(needed), "is missing")
        if len(distinct) > MOST_CATEGORIES:
            raise ConfigError(
                f"The column {self._table.names[name]} has {len(distinct):,} different values, and "
                f"can have {MOST_CATEGORIES:,} categories. Leave it out, or make it numbers."
            )
        found = [label_of(value) for value in distinct]
        if labels is None:
            labels = sorted(set(found))
            self._refuse_other_spellings(name, found, codes)
        index = np.array([*(labels.index(x) if x in labels else -1 for x in found), 0])[codes]
        self.require(name, index >= 0, f"is not one of {', '.join(labels)}")
        return index, labels

    def _refuse_other_spellings(self, name: str, found: list[str], codes: np.ndarray) -> None:
        """Refuse `Day` beside `day`, which would silently become a category of its own."""
        first: dict[str, str] = {}
        for code, label in enumerate(found):
            other = first.setdefault(unicodedata.normalize("NFKC", label).casefold(), label)
            if other != label:
                fix = "Spell them alike, or rename one if they differ"
                self.require(name, codes != code, f"is another spelling of {other!r}. {fix}")

    def require(self, name: str, is_sound: np.ndarray, problem: str) -> None:
        if not is_sound.all():
            wrong = np.flatnonzero(~is_sound)
            row = wrong[0] if self._rows is None else self._rows[wrong].min()
            raise self._table.refuse(name, int(row), problem)


def _parsed(text: pd.Series, has_decimal_commas: bool) -> pd.Series:
    """Parse a text column value by value, since one bad value leaves a whole column as text."""
    text = text.astype(str).str.strip()
    if has_decimal_commas:
        text = text.str.translate(str.maketrans(",.", ".,"))
    return pd.to_numeric(text, errors="coerce")

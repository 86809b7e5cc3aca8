"""A table's columns as numbers, categories, flags or ids. What could be either is refused."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rlkit.config.schema import DataConfig
from rlkit.envs.spaces.labels import Label, label_of
from rlkit.errors import ConfigError
from rlkit.logs import numerals
from rlkit.logs.names import plain_name
from rlkit.logs.parquet_file import is_text
from rlkit.logs.tables import Table
from rlkit.logs.unstated import UnstatedError, as_typed

MOST_CATEGORIES = 1000
_TRUTHS = {"true": 1, "false": 0}
_FLAGS = _TRUTHS | {"1": 1, "1.0": 1, "1,0": 1, "yes": 1, "0": 0, "0.0": 0, "0,0": 0, "no": 0}
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_A_TIME = (
    r"(?i)^(\d{1,4}[-/.]\d\d?[-/.]\d{2,4}|\d{4}[-/][01]\d$|\d\d?:\d\d|"
    rf"\d\d?[-. ]+{_MONTH}[-, ]+\d\d|{_MONTH}[-. ]+\d\d?,? \d{{4}})"
)
_A_LIST, _A_CODE = r"^\[.*\d.*\]$", r"^0\d+$"
_POINTED_WHOLE_NUMBER = r"^-?(0|[1-9]\d{0,2}(\.\d{3})*)$"
_EXACT_IDS, _FIRST_ROWS = 2**53, 10_000


class Cells:
    """Each method returns a value for every row of the table, and names the first that is wrong."""

    def __init__(self, table: Table, config: DataConfig) -> None:
        self.table, self.config = table, config
        self.categorical = {x for name in config.categorical for x in table.columns_called(name)}
        self.numeric = {x for name in config.numeric for x in table.columns_called(name)}
        self._parsed: dict[str, np.ndarray] = {}
        self._kinds: dict[str, bool] = {}
        self._settled: set[str] = set()

    def is_category(self, name: str) -> bool:
        """Return whether a column of the observation or the action holds categories."""
        if name not in self._kinds:
            is_stated = name in self.categorical | self.numeric
            self._kinds[name] = name in self.categorical if is_stated else self._holds_names(name)
        return self._kinds[name]

    def settle_kinds(self, kinds: dict[str, bool]) -> None:
        """Say which of these columns hold categories, where a policy has long known that."""
        self._kinds |= kinds
        self._settled.update(kinds)

    def numbers(self, name: str) -> np.ndarray:
        """Return floats, with NaN for an empty cell."""
        if name in self._parsed:
            return self._parsed[name]
        column = self.table.column(name)
        if pa.types.is_temporal(column.type):
            raise self._holds_times(name, column)
        if is_text(column.type):
            self._require_one_reading(name, column)
            values = self._parsed[name] = self._from_text(name, column)
        else:
            is_kept = column.type == pa.float32()
            values = (column if is_kept else column.cast(pa.float64(), safe=False)).to_numpy()
        largest = np.finfo(np.float32).max
        if np.fmax.reduce(values) > largest or np.fmin.reduce(values) < -largest:
            self.require(name, ~(np.abs(values) > largest), "is not a finite number")
        return values

    def read_as_shares(self, name: str) -> None:
        """Have `numbers` read a column of percentages, such as `15%`, as 0.15."""
        column = self.table.column(name)
        if is_text(column.type) and pc.all(pc.ends_with(column, "%")).as_py():
            self.numeric.add(name)
            self._parsed[name] = self._from_text(name, column) / 100

    def categories(self, name: str) -> tuple[np.ndarray, list[Label]]:
        """Return each row's index among the values, or -1. Numbers stay numbers."""
        column = self.table.column(name)
        if pa.types.is_decimal(column.type):
            column = column.cast(pa.string())
        if pa.types.is_floating(column.type):
            codes, distinct = pd.factorize(column.to_numpy())
        else:
            codes, found = _factorized(column)
            distinct = found.to_pylist()
            if is_text(column.type) and (numbers := self._as_exact_numbers(found)) is not None:
                self._require_one_reading(name, column)
                merged, distinct = pd.factorize(numbers)
                codes = np.r_[merged, -1][codes]
        if len(distinct) > MOST_CATEGORIES and name not in self._settled:
            raise ConfigError(
                f"The column {self.table.names[name]} has {len(distinct):,} different values, such "
                f"as {_some(distinct[:3])}, and can have {MOST_CATEGORIES:,} categories. Leave it "
                "out."
            )
        return codes, [as_label(value) for value in distinct]

    def flags(self, name: str) -> np.ndarray:
        """An empty cell is false."""
        codes, distinct = _factorized(self.table.column(name))
        meanings = [_FLAGS.get(plain_name(x), 2) for x in distinct.to_pylist()]
        values = np.array([*meanings, 0], np.int8)[codes]
        self.require(name, values < 2, "is neither 0 nor 1, true nor false")
        return values == 1

    def ids(self, name: str) -> np.ndarray:
        """Number the different values as they first appear. An empty cell is -1."""
        column = self.table.column(name)
        rounded = "is an id that has been rounded, and may equal another. Export the ids as text"
        if pa.types.is_floating(column.type):
            exact = _EXACT_IDS if column.type == pa.float64() else 2**24
            self.require(name, ~(np.abs(column.to_numpy()) > exact), rounded)
            return pd.factorize(column.to_numpy())[0]
        codes, distinct = _factorized(column)
        if is_text(column.type):
            is_rounded = _matches(distinct, r"^\d[.,]\d+[eE]\+\d\d$")
            self.require(name, ~np.r_[is_rounded, False][codes], rounded)
            # Ids that look alike are the same, whichever spaces and accents they are made of.
            spelt = pc.replace_substring_regex(pc.utf8_normalize(distinct, "NFKD"), r"\s+", " ")
            codes = np.r_[_factorized(pa.chunked_array([spelt]))[0], np.int32(-1)][codes]
        return codes

    def is_null(self, name: str) -> np.ndarray:
        return self.table.column(name).is_null(nan_is_null=True).to_numpy()

    def require(self, name: str, is_sound: np.ndarray, problem: str) -> None:
        if not is_sound.all():
            raise ConfigError(f"{self.cited(int(is_sound.argmin()), name)} {problem}.")

    def cited(self, row: int, name: str) -> str:
        return f"{self.table.where(row, name)}: {self.table.shown(row, name)}"

    def either(self, name: str, problem: str, likely: str = "categorical") -> UnstatedError:
        """Return the error for a column that could hold amounts or categories."""
        return UnstatedError(
            f"The column {self.table.names[name]} {problem}. Set {self.adding('numeric', name)} "
            f"if those are amounts, or {self.adding('categorical', name)} if they are categories.",
            **self._with(likely, name),
        )

    def adding(self, key: str, name: str) -> str:
        return as_typed(key, list(self._with(key, name)[key]))

    def _with(self, key: str, name: str) -> dict[str, tuple[str, ...]]:
        return {key: tuple(dict.fromkeys([*getattr(self.config, key), self.table.names[name]]))}

    def _holds_names(self, name: str) -> bool:
        stated = self.table.stated_types(name)
        if stated and all(_is_a_number(kind) for kind in stated):
            return False
        column = self.table.column(name)
        if pa.types.is_temporal(column.type):
            raise self._holds_times(name, column)
        if any(map(pa.types.is_dictionary, stated)) or not is_text(column.type):
            return any(map(pa.types.is_dictionary, stated))
        first = column.drop_null()[:_FIRST_ROWS].unique()
        if (is_a_code := _matches(first, _A_CODE)).any() and _matches(first, r"^\d+$").all():
            raise self.either(name, f"has leading zeros, as in {_some(_where(first, is_a_code))}")
        self._require_one_reading(name, column)
        config = self.config
        if (plain := numerals.plain_numbers(column, config.decimal, config.thousands)) is not None:
            if stated:
                raise self.either(name, f"has the type text, and holds {_some(first)}", "numeric")
            self._parsed[name] = plain
            self.require(name, ~(np.abs(plain) > np.finfo("f4").max), "is not a finite number")
            return False
        codes, distinct = _factorized(column)
        is_written = _is_written(distinct)
        if _matches(distinct, _A_TIME).any():
            raise self._holds_times(name, _where(distinct, _matches(distinct, _A_TIME)))
        if _matches(distinct, _A_LIST).any():
            raise ConfigError(
                f"The column {self.table.names[name]} holds lists, such as {_some(distinct[:1])}. "
                "Give each value a column, or save the logs as Parquet, which has lists."
            )
        if is_written.any() and _matches(distinct, "(?i)^(true|false)$")[is_written].all():
            return False
        is_numeral = numerals.without_units(distinct)[0].is_valid().to_numpy(False)
        if not is_numeral.any():
            return True
        if (is_a_name := is_written & ~is_numeral).any():
            row = int(np.r_[is_a_name, False][codes].argmax())
            raise UnstatedError(
                f"{self.cited(row, name)} is not a finite number, and the column also has "
                f"{_some(_where(distinct, is_numeral))}. Correct it, or if they are all categories "
                f"set {self.adding('categorical', name)}.",
                **self._with("categorical", name) if is_a_name.sum() > 1 else {},
            )
        return False

    def _require_one_reading(self, name: str, column: pa.ChunkedArray) -> None:
        """Refuse `1.200` beside `980`, where the point may group the digits of whole numbers."""
        config = self.config
        if config.thousands or config.decimal != "point":
            return
        for part in (column[:_FIRST_ROWS], column):
            is_whole = pc.match_substring_regex(part, _POINTED_WHOLE_NUMBER)
            if (
                pc.all(pc.or_(is_whole, pc.is_in(part, pa.array(numerals.NO_NUMBER)))).as_py()
                is False
            ):
                return
        has_point = _matches(column, r"\d\.\d")
        # With three decimals throughout, only the semicolons of a European export speak for it.
        is_mixed = _matches(column, r"^-?\d{2,3}$").any()
        if has_point.any() and (is_mixed or config.separator == "semicolon"):
            raise UnstatedError(
                f"{self.cited(int(has_point.argmax()), name)} is a whole number with "
                "data.thousands=point data.decimal=comma, or has decimals with "
                "data.thousands=comma. Set what the file means.",
                decimal="comma",
                thousands="point",
            )

    def _from_text(self, name: str, column: pa.ChunkedArray) -> np.ndarray:
        config = self.config
        if (plain := numerals.plain_numbers(column, config.decimal, config.thousands)) is not None:
            return plain
        codes, distinct = _factorized(column)
        is_written = _is_written(distinct)

        def first_row(is_wrong: np.ndarray) -> int:
            return int(np.r_[is_wrong & is_written, False][codes].argmax())

        if _matches(distinct, "(?i)^(true|false)$")[is_written].all():
            truths = [_TRUTHS.get(x.lower(), np.nan) for x in distinct.to_pylist()]
            return np.array([*truths, np.nan])[codes]
        text, units = numerals.without_units(distinct)
        is_numeral = text.is_valid().to_numpy(False)
        if (is_written & ~is_numeral).any():
            raise ConfigError(
                f"{self.cited(first_row(~is_numeral), name)} is not a finite number. Correct it, "
                "or empty the cell."
            )
        values = numerals.marked_numbers(text, config.decimal, config.thousands)
        if (is_unread := is_numeral & np.isnan(values)).any():
            raise self._other_marks(name, first_row(is_unread), text.drop_null())
        has_unit = _matches(units, ".")
        if has_unit.any():
            unit = _where(units, has_unit)[0]
            is_other = ~pc.equal(units, unit).fill_null(True).to_numpy(False) & (values != 0)
            if is_other.any():
                raise UnstatedError(
                    f"{self.cited(first_row(is_other), name)} is not in the same unit as "
                    f"{_some(_where(distinct, has_unit)[:1])}. Write them alike, or if they are "
                    f"categories set {self.adding('categorical', name)}."
                )
            if name not in self.numeric:
                shown = f"has units: {_some(_where(distinct, has_unit)[:1])} would be read as"
                raise self.either(name, f"{shown} {values[has_unit][0]:.10g}", "numeric")
        return np.r_[values, np.nan][codes]

    def _other_marks(self, name: str, row: int, text: pa.Array) -> ConfigError:
        fitting, cited = numerals.marks_that_fit(text), self.cited(row, name)
        if not fitting:
            return ConfigError(
                f"{cited} is not a number like the column's others. Write them alike, and state "
                "their marks in data.decimal and data.thousands."
            )
        value = numerals.without_units(self.table.column(name)[row : row + 1].combine_chunks())[0]
        readings = [
            f"{numerals.marked_numbers(value, decimal, thousands)[0]:.15g} with "
            + " ".join(
                f"data.{key}={mark}"
                for key, mark in (("decimal", decimal), ("thousands", thousands))
                if mark not in (None, getattr(self.config, key))
            )
            for decimal, thousands in fitting
        ]
        decimal, thousands = min(fitting, key=lambda marks: marks[0] != self.config.decimal)
        thousands = thousands or self.config.thousands
        return UnstatedError(
            f"{cited} is read as {', or as '.join(readings)}. Set what the file means.",
            decimal=decimal,
            thousands=None if thousands == decimal else thousands,
        )

    def _holds_times(self, name: str, values: Any) -> UnstatedError:
        spelt, columns = self.table.names[name], self.config.columns
        others = [x for x in columns.get("obs", ()) if plain_name(x) != name]
        return UnstatedError(
            f"The column {spelt} holds times, such as {_some(values.drop_null()[:2])}, which are "
            f"neither numbers nor categories. Name it only in data.columns.time, or for a few "
            f"times that recur set {self.adding('categorical', name)}.",
            columns=columns | ({"obs": others} if others else {}),
        )

    def _as_exact_numbers(self, distinct: pa.Array) -> np.ndarray | None:
        """Codes such as `007`, and those too long for a float, stay text."""
        if (
            _matches(distinct, rf"{_A_CODE}|\d{{16}}$").any()
            and not _matches(distinct, r"\.").any()
        ):
            return None
        values = numerals.marked_numbers(distinct, self.config.decimal, self.config.thousands)
        is_written = _is_written(distinct)
        is_number = np.isfinite(values)
        return values if is_number.any() and is_number[is_written].all() else None


def as_label(value: Any) -> Label:
    """Return a category's name as plain data: text, or a number as it would be written."""
    if isinstance(value, bool) or not isinstance(value, int | float | np.number):
        return label_of(value)
    return int(value) if float(value).is_integer() else float(label_of(value))


def _factorized(column: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Return each row's index among the different values, or -1, and those values."""
    distinct = column.unique().drop_null()
    return pc.index_in(column, distinct).fill_null(-1).to_numpy(), distinct


def _where(values: pa.Array, mask: np.ndarray) -> pa.Array:
    return values.filter(pa.array(mask))


def _is_written(text: pa.Array) -> np.ndarray:
    """Return which values are not a program's word for an empty cell."""
    return ~pc.is_in(text, pa.array(numerals.NO_NUMBER)).to_numpy(False)


def _matches(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def _is_a_number(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)


def _some(values: Any) -> str:
    listed = values[:3].to_pylist() if hasattr(values, "to_pylist") else values[:3]
    return ", ".join(repr(str(value)[:40]) for value in listed)

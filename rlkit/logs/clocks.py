"""A column that says when each row happened: a count of steps, a number, or a time."""

import warnings
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from rlkit.config.rules import SECONDS_IN, seconds_of
from rlkit.errors import ConfigError
from rlkit.logs import numerals
from rlkit.logs.cells import Cells
from rlkit.logs.parquet_file import is_text
from rlkit.logs.unstated import UnstatedError, as_typed

_ISO = "ISO8601"
_LEEWAY = 1.5
"""Months, a clock change and jitter stay within this factor of the usual interval."""
_SHORT_YEARS = "%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y"
_OTHER_FORMATS = [day + hour for day in _SHORT_YEARS for hour in ("", " %H:%M", " %H:%M:%S")]


class Clock(NamedTuple):
    """A column's values as numbers, which for times are seconds. An empty cell is NaN."""

    name: str
    values: np.ndarray
    is_a_time: bool
    is_a_count: bool

    def spell(self, interval: float) -> str:
        """Write an interval as `data.max_gap` takes it."""
        if not self.is_a_time:
            return f"{interval:.6g}"
        unit = max(SECONDS_IN, key=lambda x: (interval >= SECONDS_IN[x]) * SECONDS_IN[x])
        return f"{interval / SECONDS_IN[unit]:.4g}{unit}"


def read_clock(cells: Cells, name: str, is_step: bool, time_format: str | None) -> Clock:
    column = cells.table.column(name)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        times = pd.to_datetime(column.to_pandas(date_as_object=False), utc=True)
        return Clock(name, _seconds(times), is_a_time=True, is_a_count=False)
    if pa.types.is_time(column.type):
        column, time_format = column.cast(pa.time64("us")).cast(pa.string()), "%H:%M:%S.%f"
    elif pa.types.is_duration(column.type):
        return Clock(name, column.to_pandas().dt.total_seconds().to_numpy(), True, False)
    if time_format is None and _holds_numbers(cells, column):
        values = cells.numbers(name).astype(float, copy=False)
        _refuse_dates_as_numbers(cells, name, values)
        return Clock(name, values, False, is_step and not (values % 1 > 0).any())
    codes, distinct = pd.factorize(column.cast(pa.string()).to_pandas())
    seconds = _parsed(distinct, time_format or _ISO)
    is_wrong = np.isnan(seconds) & ~distinct.isin(numerals.NO_NUMBER)
    if is_wrong.any():
        row = int(np.r_[is_wrong, False][codes].argmax())
        written = distinct[~distinct.isin(numerals.NO_NUMBER)]
        raise _other_format(cells.cited(row, name), written, time_format)
    return Clock(name, np.r_[seconds, np.nan][codes], is_a_time=True, is_a_count=False)


def longest_step(cells: Cells, clock: Clock, intervals: np.ndarray, max_gap: float | str) -> float:
    """Return the longest of the `intervals` between an episode's rows that is not a gap."""
    spelt = cells.table.names[clock.name]
    if max_gap == "any" or not len(intervals):
        return np.inf
    if max_gap != "auto":
        if isinstance(max_gap, str) != clock.is_a_time:
            held, like = ("times", "3d or 90min") if clock.is_a_time else ("numbers", "3")
            raise ConfigError(f"data.max_gap={max_gap}: {spelt} holds {held}. Write it as {like}.")
        limit = seconds_of(max_gap) if isinstance(max_gap, str) else max_gap
        return limit * (1 + 1e-6)  # for times that are decimal fractions
    shortest, usual = intervals.min(), np.quantile(intervals, 0.5, method="lower")
    if clock.is_a_count and shortest == 1:
        return 1
    if shortest * _LEEWAY < usual:
        least, middle, most = map(clock.spell, (shortest, usual, intervals.max()))
        raise UnstatedError(
            f"The rows of an episode are from {least} to {most} apart in {spelt}, and typically "
            f"{middle}. Set data.max_gap to the longest interval between successive steps, as in "
            f"data.max_gap={clock.spell(usual * _LEEWAY)}, or to any. If each row is a decision "
            "of its own, set data.one_step=true instead.",
            max_gap="any",
        )
    return usual * _LEEWAY


def _holds_numbers(cells: Cells, column: pa.ChunkedArray) -> bool:
    if not is_text(column.type):
        return True
    first, config = column.drop_null()[:1000].combine_chunks(), cells.config
    is_number = ~np.isnan(numerals.marked_numbers(first, config.decimal, config.thousands))
    return bool(is_number.sum() >= len(first) / 2)


def _refuse_dates_as_numbers(cells: Cells, name: str, values: np.ndarray) -> None:
    """As numbers, 20260131 and 20260201 would have a gap between them."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    for digits, time_format in {6: "%Y%m", 8: "%Y%m%d"}.items():
        if (
            name not in cells.numeric
            and 19 <= low / 10 ** (digits - 2) <= high / 10 ** (digits - 2) < 21
        ):
            distinct = pd.Index(np.unique(values[~np.isnan(values)]).astype(int)).astype(str)
            if not np.isnan(_parsed(distinct, time_format)).any():
                raise UnstatedError(
                    f"The column {cells.table.names[name]} has values such as {distinct[0]}. Set "
                    f"{as_typed('time_format', time_format)} if those are dates, or "
                    f"{cells.adding('numeric', name)} if they are not.",
                    time_format=time_format,
                )


def _parsed(text: pd.Index, time_format: str) -> np.ndarray:
    try:
        return _seconds(pd.to_datetime(text, format=time_format, errors="coerce", utc=True))
    except ValueError as error:
        raise ConfigError(f"data.time_format={time_format} is no format: {error}") from None


def _seconds(times: pd.Series | pd.Index) -> np.ndarray:
    return np.asarray(
        (times - pd.Timestamp("1970-01-01", tz="UTC")) / np.timedelta64(1, "s"), float
    )


def _other_format(cited: str, text: pd.Index, stated: str | None) -> ConfigError:
    """Offer each format that fits the whole column, with the span of time that it would mean."""
    with warnings.catch_warnings(action="ignore"):  # that the day cannot come where it was asked
        guessed = [guess_datetime_format(text[0], dayfirst=first) for first in (True, False)]
    readings = {}
    for time_format in dict.fromkeys(
        filter(None, [*guessed, *_OTHER_FORMATS, "%H:%M", "%H:%M:%S"])
    ):
        fits = not time_format.startswith("%Y-%d") and _parsed(text[:1], time_format)[0] > -np.inf
        if fits and not np.isnan(seconds := _parsed(text, time_format)).any():
            readings[time_format] = seconds.min(), seconds.max()
    problem = f"{cited} is not a time in {stated or 'ISO 8601'} format."
    if not readings:
        return ConfigError(
            f"{problem} Correct it, or set data.time_format in strftime's codes, as in "
            f"{as_typed('time_format', '%d.%m.%Y %H:%M')}."
        )
    offers = (
        f"{as_typed('time_format', each)} if the logs go from {_spelt(first, each)} to "
        f"{_spelt(last, each)}"
        for each, (first, last) in readings.items()
    )
    shortest = min(readings, key=lambda each: readings[each][1] - readings[each][0])
    return UnstatedError(f"{problem} Set {', or '.join(offers)}.", time_format=shortest)


def _spelt(seconds: float, time_format: str) -> str:
    time = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)
    return time.strftime("%d %B %Y" if "%y" in time_format.lower() else "%H:%M")

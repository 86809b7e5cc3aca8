"""CSV and Parquet files, read a column at a time."""

import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet

from rlkit.config.schema import DataConfig
from rlkit.errors import ConfigError

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t"}
_PARQUET = ".parquet", ".pq"
_LINES_LOOKED_AT = 50


def plain_name(name: Any) -> str:
    """Columns are matched whatever their letter case and the spaces around them."""
    return str(name).strip().casefold()


class ParquetFile:
    """A Parquet file of logs."""

    def __init__(self, path: Path, config: DataConfig) -> None:
        self.path = path
        try:
            self._file = pyarrow.parquet.ParquetFile(path)
        except (OSError, pyarrow.ArrowException) as error:
            raise ConfigError(f"{path} cannot be read as Parquet: {error}") from None
        self.header: list[str] = self._file.schema_arrow.names
        self.expected_rows: int = self._file.metadata.num_rows
        self.first_row = 1

    def load(self, names: Iterable[str]) -> int:
        return self.expected_rows

    def column(self, name: str) -> pd.Series:
        return self._file.read([name]).column(0).to_pandas()

    def why_a_column_is_missing(self, name: str) -> str:
        return ""


class CsvFile:
    """A CSV file of logs."""

    def __init__(self, path: Path, config: DataConfig) -> None:
        self.path, self._config = path, config
        self.first_row = config.skip_rows + 2
        """The number that a spreadsheet gives the first row of data."""
        header = self._read(header=None, nrows=1, dtype=str).iloc[0]
        self.header: list[str] = header.fillna("").tolist()
        with path.open("rb") as file:
            lines = list(islice(file, 1000))
        self.expected_rows = path.stat().st_size * len(lines) // sum(map(len, lines))

    def load(self, names: Iterable[str]) -> int:
        # All columns are read, or pandas would not notice a row that has too many values.
        frame = self._read(header=0, low_memory=False)
        if not isinstance(frame.index, pd.RangeIndex):
            raise ConfigError(
                f"{self.path}, row {self.first_row} has more values than the header has names. "
                "Quote any that hold the separator, or set data.separator."
            )
        self._columns = {name: frame.iloc[:, self.header.index(name)] for name in names}
        return len(frame)

    def column(self, name: str) -> pd.Series:
        return self._columns[name]

    def why_a_column_is_missing(self, name: str) -> str:
        """Return a sentence about the setting that would bring it to light, if one would."""
        with self.path.open(encoding=self._config.encoding, errors="replace") as file:
            lines = list(islice(file, _LINES_LOOKED_AT))
        if any("\0" in line for line in lines):
            return " The file looks like UTF-16: set data.encoding=utf-16."
        for number, line in enumerate(lines):
            for kind, separator in SEPARATORS.items():
                if plain_name(name) in (
                    plain_name(x.strip().strip('"')) for x in line.split(separator)
                ):
                    wanted = {"skip_rows": number, "separator": kind}
                    keys = [
                        f"data.{k}={x}" for k, x in wanted.items() if x != getattr(self._config, k)
                    ]
                    found = f" The header is on line {number + 1}, with {kind}s between its names"
                    return f"{found}: set {' '.join(keys)}." if keys else ""
        return ""

    def _read(self, **options: Any) -> pd.DataFrame:
        config = self._config
        try:
            return pd.read_csv(
                self.path,
                sep=SEPARATORS[config.separator],
                decimal="," if config.decimal == "comma" else ".",
                encoding=config.encoding,
                skiprows=config.skip_rows,
                skip_blank_lines=False,  # so that rows keep their numbers
                skipinitialspace=True,
                keep_default_na=False,  # NA and None may be the names of categories
                na_values=[""],
                **options,
            )
        except (UnicodeError, LookupError):
            raise ConfigError(
                f"{self.path} is not {config.encoding} text. Set data.encoding to what it was "
                "saved as, such as utf-16 or cp1252."
            ) from None
        except pd.errors.EmptyDataError:
            why = self.why_a_column_is_missing(config.columns.get("reward", "reward"))
            raise ConfigError(
                f"{self.path} has no header on line {config.skip_rows + 1}.{why}"
            ) from None
        except (OSError, ValueError, EOFError) as error:
            raise ConfigError(f"{self.path} cannot be read as CSV: {str(error).strip()}") from None


class Table:
    """The files at `data.path`, one after another. Columns go by their `plain_name`."""

    def __init__(self, config: DataConfig) -> None:
        self.has_decimal_commas = config.decimal == "comma"
        self.files = [
            (ParquetFile if path.name.lower().endswith(_PARQUET) else CsvFile)(path, config)
            for path in _files_at(Path(str(config.path)))
        ]
        self.names = {plain_name(name): name.strip() for name in self.files[0].header}
        """By plain name, each column's name as the first file spells it."""
        self.expected_rows = sum(file.expected_rows for file in self.files)

    def row_bytes(self, names: list[str]) -> int:
        """Return the memory that a row takes while it is read. A CSV file is parsed whole."""
        is_parsed = any(isinstance(file, CsvFile) for file in self.files)
        return 4 * len(names) + (24 * len(self.names) if is_parsed else 0)

    def load(self, names: list[str]) -> None:
        """Get ready to read these columns."""
        self._spellings = [{name: _spelling(file, name) for name in names} for file in self.files]
        pairs = zip(self.files, self._spellings, strict=True)
        self.ends = np.cumsum([file.load(spelling.values()) for file, spelling in pairs])
        """Where each file's rows end."""

    def column(self, name: str) -> pd.Series:
        pairs = zip(self.files, self._spellings, strict=True)
        parts = [file.column(spelling[name]) for file, spelling in pairs]
        return pd.concat(parts, ignore_index=True) if len(parts) > 1 else parts[0]

    def refuse(self, name: str, row: int, problem: str) -> ConfigError:
        """Return the error for one value. `row` counts from 0 over all files."""
        index = int(self.ends.searchsorted(row, "right"))
        file, value = self.files[index], self.column(name).iloc[row]
        number = row - (self.ends[index - 1] if index else 0) + file.first_row
        where = f"{file.path}, row {number}, column {self.names[name]}"
        if not np.ndim(value) and pd.isna(value):
            return ConfigError(f"{where} has no value. Fill it in, or remove its episode.")
        if is_a_number_with_a_comma(value) and not self.has_decimal_commas:
            problem = "has a decimal comma. Set data.decimal=comma"
        shown = value.item() if isinstance(value, np.generic) else value
        return ConfigError(f"{where}: {repr(shown)[:80]} {problem}.")


def is_a_number_with_a_comma(value: Any) -> bool:
    return isinstance(value, str) and bool(
        re.fullmatch(r"\s*[-+]?\d+,\d+([eE][-+]?\d+)?\s*", value)
    )


def _spelling(file: ParquetFile | CsvFile, name: str) -> str:
    found = [own for own in file.header if plain_name(own) == name]
    if len(found) != 1:
        problem = f"has {len(found)} columns called {name}" if found else f"has no column {name}"
        raise ConfigError(f"{file.path} {problem}.{file.why_a_column_is_missing(name)}")
    return found[0]


def _files_at(path: Path) -> list[Path]:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise ConfigError(f"data.path={path} is a workbook. Save its sheet as CSV.")
    if path.is_file():
        return [path]
    suffixes = *_PARQUET, ".csv", ".tsv", ".csv.gz"
    found = sorted(
        file
        for file in path.rglob("*")
        if file.name.lower().endswith(suffixes) and file.is_file()
        if not any(part.startswith(".") for part in file.relative_to(path).parts)
    )
    if not found:
        raise ConfigError(f"data.path={path}: the folder has no CSV or Parquet file.")
    return found

"""A CSV file of logs. Every column is read as text, so that no type is guessed."""

import codecs
import csv
import io
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rlkit.config.schema import DataConfig
from rlkit.errors import ConfigError
from rlkit.logs.names import plain_name, wanted_names
from rlkit.logs.record_files import whole_rows
from rlkit.logs.unstated import UnstatedError
from rlkit.messages import counted

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|"}
_LINES_LOOKED_AT = 1000
_A_FORMULA, _A_NUMBER = r"^[-=+@\t\r]", r"^[-+]?[\d.,]+([eE][-+]?\d+)?$"


class CsvFile:
    """A CSV file, in the dialect that the `data` keys state."""

    has_types = False

    def __init__(self, path: Path, config: DataConfig) -> None:
        if config.separator == "auto":
            config = replace(config, separator="tab" if is_tsv(path) else "comma")
        self.path, self._config = path, config
        self.separator, self.encoding = SEPARATORS[config.separator], config.encoding
        self.first_row = config.skip_rows + 2
        """The number that a spreadsheet gives the first row of data."""
        lines = self._first_lines()
        self.header, spanned = _first_row(lines[config.skip_rows :], config.separator)
        self._lines_above = config.skip_rows + spanned
        self._require_header(lines)
        self.expected_rows = path.stat().st_size * len(lines) // sum(map(len, lines))
        self._has_rows = len(lines) > self._lines_above

    def load(self, names: Collection[str]) -> int:
        """Read these columns, and return how many rows they have."""
        table = self._read(self.header.index(name) for name in names)
        self._columns, count = dict(zip(names, table.columns, strict=True)), table.num_rows
        del table  # so that each column's memory is free once it has been trimmed
        for name, text in self._columns.items():
            self._columns[name] = _unquoted(trimmed(text))
        return count

    def whole(self) -> pa.Table:
        return self._read(range(len(self.header))).rename_columns(self.header)

    def with_additions(self, additions: Sequence[str]) -> str:
        """Return the file's text, with these at the ends of its header and of each of its rows."""
        with pa.input_stream(whole_rows(self.path)) as stream:
            lines = io.TextIOWrapper(stream, self.encoding, newline="")
            pieces, body = list(islice(lines, self._lines_above)), lines.read()
        header = pieces[-1].rstrip("\r\n")
        pieces[-1] = header + additions[0] + pieces[-1][len(header) :]
        # A quote opens a value only at its start, and the value may then hold a line's end.
        quoted = rf'(?<![^{re.escape(self.separator)}\r\n])"(?:[^"]++|"")*+"?'
        rows = re.findall(rf'(?!\Z)((?:[^"\r\n]++|{quoted}|")*+)(\r\n|\r|\n|\Z)', body)
        count, blanks = 0, f" \t{self.separator}"
        for row, end in rows:
            is_read = bool(row.strip(blanks)) or row.count(self.separator) + 1 == len(self.header)
            count += is_read or not row
            if count >= len(additions):
                break
            pieces.append(row + additions[count] + end if row and is_read else row + end)
        if count + 1 != len(additions):
            raise ConfigError(f"{self.path} has changed while it was read. Try again.")
        return "".join(pieces)

    def _read(self, places: Iterable[int]) -> pa.Table:
        """Return the columns at these places, as they are written."""
        wanted, config, uneven = list(map(str, places)), self._config, []
        if not self._has_rows:
            return pa.table([pa.array([], pa.string())] * len(wanted), wanted)

        def on_uneven_row(row: Any) -> str:
            if not row.text.strip(f" \t{self.separator}"):
                return "skip"
            uneven.append(row)
            return "error"

        try:
            return pyarrow.csv.read_csv(
                whole_rows(self.path),
                pyarrow.csv.ReadOptions(
                    use_threads=False,  # with which it would not know the number of a bad row
                    skip_rows=self._lines_above,
                    column_names=[str(place) for place in range(len(self.header))],
                    encoding=config.encoding,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,  # so that rows keep their numbers
                    invalid_row_handler=on_uneven_row,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted
                ),
            )
        except (OSError, ValueError) as error:
            if uneven:
                raise self._uneven(uneven[0]) from None
            if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
                raise self._other_encoding() from None
            raise ConfigError(f"{self.path} cannot be read as CSV: {error}") from None

    def type_of(self, name: str) -> pa.DataType:
        return pa.string()

    def column(self, name: str) -> pa.ChunkedArray:
        return self._columns[name]

    def _first_lines(self) -> list[str]:
        try:
            with io.TextIOWrapper(pa.input_stream(self.path), self._config.encoding) as text:
                lines = list(islice(text, self._config.skip_rows + _LINES_LOOKED_AT))
        except UnicodeError:
            raise self._other_encoding() from None
        except LookupError:
            raise ConfigError(
                f"data.encoding={self._config.encoding} is no encoding. Use one such as cp1252."
            ) from None
        except OSError as error:
            raise ConfigError(f"{self.path} cannot be read: {error}") from None
        if lines and "\0" in lines[0]:
            raise self._other_encoding()
        return [line.removeprefix("\ufeff") for line in lines]

    def _require_header(self, lines: list[str]) -> None:
        """Where the keys do not lead to the header, say which would."""
        config, wanted = self._config, wanted_names(self._config)
        names = list(map(plain_name, self.header))
        is_the_one_input = names == list(map(plain_name, config.columns.get("obs") or [None]))
        if (len(names) > 1 and wanted & set(names)) or is_the_one_input:
            return

        def merit(dialect: tuple[int, str]) -> tuple[int, int, bool]:
            names = {plain_name(x) for x in _first_row(lines[dialect[0] :], dialect[1])[0]}
            known = len(wanted & names) if len(names) > 1 else 0
            return known, len(names) if len(self.header) < 2 else 0, dialect == stated

        stated = config.skip_rows, config.separator
        dialects = [(line, kind) for line in range(min(len(lines), 50)) for kind in SEPARATORS]
        line, separator = max([*dialects, stated], key=merit) if stated[0] < len(lines) else stated
        found = {"skip_rows": line, "separator": separator}
        if keys := {key: x for key, x in found.items() if x != getattr(config, key)}:
            raise UnstatedError(
                f"{self.path}: the header is on line {line + 1}, with {separator}s between its "
                f"names: set {' '.join(f'data.{key}={x}' for key, x in keys.items())}.",
                **keys,
            )
        if not self.header:
            raise ConfigError(f"{self.path} has no header on line {config.skip_rows + 1}.")

    def _other_encoding(self) -> UnstatedError:
        with pa.input_stream(self.path) as stream:
            is_wide = stream.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        likely = "utf-16" if is_wide else "cp1252"
        return UnstatedError(
            f"{self.path} is not {self._config.encoding} text. Set data.encoding to what it was "
            f"saved as, such as data.encoding={likely}.",
            encoding=likely,
        )

    def _uneven(self, row: Any) -> ConfigError:
        is_long = row.actual_columns > row.expected_columns
        fix = "Quote any value that holds the separator, or name every column"
        return ConfigError(
            f"{self.path}, row {row.number} has {counted(row.actual_columns, 'value')}, and the "
            f"header has {row.expected_columns} names: {row.text[:80]!r}. "
            f"{fix if is_long else 'Complete the row, or remove it'}."
        )


def is_tsv(path: Path) -> bool:
    return path.name.lower().endswith((".tsv", ".tsv.gz"))


def as_text(text: pa.Array) -> pa.Array:
    """Put a space before text that a spreadsheet would run as a formula. Reading strips it."""
    if not pc.any(is_risky := pc.match_substring_regex(text, _A_FORMULA)).as_py():
        return text
    is_risky = pc.and_not(is_risky, pc.match_substring_regex(text, _A_NUMBER))
    return pc.if_else(is_risky, pc.binary_join_element_wise(" ", text, ""), text)


def _first_row(lines: list[str], separator: str) -> tuple[list[str], int]:
    """Return its values, and how many lines they take, since a quoted name may have a break."""
    reader = csv.reader(lines, delimiter=SEPARATORS[separator], skipinitialspace=True)
    try:
        return next(reader, []), reader.line_num
    except csv.Error:
        return [], 1


def _unquoted(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """pyarrow leaves the quotes around a value that has a space before it."""
    has_quotes = pc.any(pc.starts_with(text, '"')).as_py()
    return trimmed(pc.replace_substring_regex(text, '^"(.*)"$', r"\1")) if has_quotes else text


def trimmed(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Remove the spaces around each value. One with nothing else becomes null."""
    text = pc.utf8_trim_whitespace(text)
    is_empty = pc.equal(text, "")
    return pc.if_else(is_empty, None, text) if pc.any(is_empty).as_py() else text

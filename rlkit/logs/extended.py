"""A user's table with more columns, as the content of a CSV or Parquet file."""

import re
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from rlkit.config.schema import DataConfig
from rlkit.errors import ConfigError
from rlkit.logs.csv_file import CsvFile, as_text, is_tsv
from rlkit.logs.parquet_file import is_text
from rlkit.logs.tables import CSV_SUFFIXES, PARQUET_SUFFIXES, Table


def require_a_table_name(out: str) -> None:
    if not out.lower().endswith(CSV_SUFFIXES + PARQUET_SUFFIXES):
        raise ConfigError(f"out={out}: give the file the suffix .csv, .tsv or .parquet.")


def extended(table: Table, added: Mapping[str, pa.Array], out: Path, config: DataConfig) -> bytes:
    """Return the table with these columns after its own, in the format that `out` names."""
    first, content = table.files[0], pa.BufferOutputStream()
    if out.name.lower().endswith(PARQUET_SUFFIXES):
        pyarrow.parquet.write_table(_joined(table, added), content)
        return content.getvalue().to_pybytes()
    is_csv = isinstance(first, CsvFile)
    cells = {
        name: _spelt(values, config.decimal if is_csv else "point")
        for name, values in added.items()
    }
    if isinstance(first, CsvFile) and table.path.is_file() and is_tsv(out) == is_tsv(first.path):
        text = _appended(first, cells, out)
    else:
        text = _written_anew(_joined(table, cells), out)
    return pa.compress(text, "gzip", asbytes=True) if out.suffix.lower() == ".gz" else text


def _joined(table: Table, added: Mapping[str, pa.Array]) -> pa.Table:
    whole = table.whole()
    for name, values in added.items():
        whole = whole.append_column(name, values)
    return whole


def _spelt(values: pa.Array, decimal: str) -> pa.Array:
    text = values.cast(pa.string())
    has_commas = decimal == "comma" and pa.types.is_floating(values.type)
    return pc.replace_substring(text, ".", ",") if has_commas else text


def _appended(file: CsvFile, cells: Mapping[str, pa.Array], out: Path) -> bytes:
    """Add to the end of each row, so that all that the file had stays as it was written."""
    separator, columns = file.separator, []
    for name, values in cells.items():
        text = as_text(pa.concat_arrays([pa.array([name]), values.fill_null("")]))
        needs_quotes = pc.match_substring_regex(text, f'["\r\n{re.escape(separator)}]|^ ')
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        columns.append(pc.if_else(needs_quotes, quoted, text))
    additions = pc.binary_join_element_wise("", *columns, separator).to_pylist()
    try:
        return file.with_additions(additions).encode(file.encoding)
    except UnicodeEncodeError as error:
        raise ConfigError(
            f"out={out}: {error.object[error.start]!r} cannot be written in {file.encoding}. Give "
            "the file the suffix .parquet."
        ) from None


def _written_anew(whole: pa.Table, out: Path) -> bytes:
    columns = []
    for name, column in zip(whole.column_names, whole.columns, strict=True):
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if pa.types.is_nested(kind) or "binary" in str(getattr(kind, "storage_type", kind)):
            raise ConfigError(
                f"out={out}: CSV cannot hold the column {name}, whose type is {kind}. Give the "
                "file the suffix .parquet."
            )
        columns.append(as_text(column.cast(pa.string())) if is_text(kind) else column)
    names, content = as_text(pa.array(whole.column_names)).to_pylist(), pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(delimiter="\t" if is_tsv(out) else ",")
    pyarrow.csv.write_csv(pa.table(columns, names), content, options)
    return content.getvalue().to_pybytes()

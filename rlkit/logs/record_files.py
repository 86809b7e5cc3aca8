"""The files of a recording: a CSV file, or a folder of Parquet files. They hold only whole rows."""

import csv
import mmap
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.csv
import pyarrow.parquet
from filelock import FileLock, Timeout

from rlkit.atomic import replace_file, write_atomically, writing
from rlkit.errors import ConfigError

_PART = re.compile(r"part_(\d+)(_\w+)?\.parquet")
_SMALL_PART_BYTES = 2**22
_HEADER_START = '"episode","step",'


class RecordFiles(ABC):
    """The rows on disk, and those that wait to join them. It holds a lock until `close`."""

    _position: Any
    """Where the rows that have been written end."""

    def __init__(self, path: Path, names: list[str], prefix: str) -> None:
        """The ids of this recording's episodes start with `prefix`. Other rows are left alone."""
        self.path, self._names, self._prefix = path, names, prefix
        self.waiting: list[pyarrow.Table] = []
        self._lock = FileLock(_lock_of(path), thread_local=False)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=0)
            self._require_the_same_columns(self._header() if path.exists() else None)
            self._position = self._find_the_end()
        except Timeout:
            raise ConfigError(
                f"data.record={path} is being written by another process. Choose another name."
            ) from None
        except (OSError, ValueError, csv.Error) as error:
            self.close()
            raise ConfigError(f"data.record={path} cannot be written to: {error}") from None

    def write(self) -> None:
        """Put what waits onto the disk. What a `DiskError` leaves unwritten goes on waiting."""
        with writing(self.path):
            while self.waiting:
                table, rest = self.waiting[0], self.waiting[1:]
                # Both at once, so that an interrupt cannot have a table written twice.
                self._position, self.waiting = self._append(table), rest

    def rewind(self, rows: int, episodes: int) -> int:
        """Remove all but this recording's first rows and episodes. Return the rows that remain."""
        with writing(self.path):
            kept = self._cut(rows, episodes) if self.path.exists() else 0
            self._position = self._find_the_end()
        return kept

    def close(self) -> None:
        if self._lock.is_locked:
            self._lock.release()
            with suppress(OSError):
                _lock_of(self.path).unlink()

    def _require_the_same_columns(self, found: list[str] | None) -> None:
        if found is not None and found != self._names:
            odd = [x for x in [*self._names, *found] if (x in self._names) != (x in found)]
            raise ValueError(
                f"it exists already, and its columns differ in {', '.join(odd[:5]) or 'order'}. "
                "Choose another name."
            )

    def _count_earlier(self, ids: Iterable[str], rows: int, episodes: int) -> int:
        """Return how many of these rows, which are this recording's, come before the cut."""
        count = 0
        for name in ids:
            if count == rows or int(name.removeprefix(self._prefix)) >= episodes:
                break
            count += 1
        return count

    @abstractmethod
    def _header(self) -> list[str] | None: ...

    @abstractmethod
    def _find_the_end(self) -> Any:
        """Remove what a kill has left half written, and return the position."""

    @abstractmethod
    def _append(self, table: pyarrow.Table) -> Any:
        """Write the table at the position, and return the next position."""

    @abstractmethod
    def _cut(self, rows: int, episodes: int) -> int: ...


class CsvRecord(RecordFiles):
    """A CSV file that grows at its end. Its position is its size."""

    def _header(self) -> list[str] | None:
        with self.path.open(encoding="utf-8", newline="") as file:
            line = file.readline()
        is_torn = not line.endswith("\n") and _HEADER_START.startswith(line[: len(_HEADER_START)])
        return None if is_torn else next(csv.reader([line]))

    def _find_the_end(self) -> int:
        if not (self.path.exists() and self.path.stat().st_size):
            return 0
        with self.path.open("r+b") as file:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                size = content.rfind(b"\n") + 1
                rest = next(csv.reader([content[size:].decode(errors="replace")]))
            if size and len(rest) == len(self._names) and rest[-1]:  # it lacks only its line's end
                return file.seek(0, os.SEEK_END) + file.write(b"\n")
            return file.truncate(size)

    def _append(self, table: pyarrow.Table) -> int:
        with self.path.open("ab", buffering=0) as file:
            size = min(self._position, file.tell())  # it is less if the file has been moved away
            text = pyarrow.BufferOutputStream()
            pyarrow.csv.write_csv(table, text, pyarrow.csv.WriteOptions(include_header=not size))
            rest = memoryview(text.getvalue())
            try:
                file.truncate(size)
                while rest:
                    rest = rest[file.write(rest) :]
                os.fsync(file.fileno())
            except BaseException:
                file.truncate(size)
                raise
            return file.tell()

    def _cut(self, rows: int, episodes: int) -> int:
        start = 0

        def own_ids(file: Any) -> Iterator[str]:
            nonlocal start
            for row in _rows_in(file):
                if (name := _id_in(row)).startswith(self._prefix):
                    yield name
                start += len(row)

        with self.path.open("r+b") as file:
            kept = self._count_earlier(own_ids(file), rows, episodes)
            if not all(_id_in(row).startswith(self._prefix) for row in _rows_in(file)):
                raise ConfigError(
                    f"data.record={self.path} has had other steps added since this run wrote to "
                    "it. Move those to a file of their own."
                )
            file.truncate(start)
        return kept


class ParquetRecord(RecordFiles):
    """A folder of numbered Parquet files. The newest is written anew until it has some size.

    Its position is that file's number and rows.
    """

    def _header(self) -> list[str] | None:
        if not self.path.is_dir():
            raise ValueError("it is a file, and this name stands for a folder of Parquet files.")
        first = min((x for x in self.path.iterdir() if x.suffix == ".parquet"), default=None)
        return None if first is None else pyarrow.parquet.read_schema(first).names

    def _find_the_end(self) -> tuple[int, pyarrow.Table | None]:
        for draft in self.path.glob(".draft*"):
            draft.unlink()
        return max(self._parts(), default=-1) + 1, None

    def _append(self, table: pyarrow.Table) -> tuple[int, pyarrow.Table | None]:
        number, earlier = self._position
        # A file that has been moved away is not written again.
        is_there = earlier is not None and self._part(number).exists()
        if is_there and earlier.nbytes < _SMALL_PART_BYTES + table.nbytes:
            table = pyarrow.concat_tables([earlier, table]).combine_chunks()
        elif earlier is not None:
            number += 1
        self._replace(self._part(number), table)
        return number, table

    def _cut(self, rows: int, episodes: int) -> int:
        own = [path for n, path in sorted(self._parts().items()) if path == self._part(n)]
        kept = 0
        for index, path in enumerate(own):
            ids = _read(path, ["episode"]).column(0).to_pylist()
            kept += (count := self._count_earlier(ids, rows - kept, episodes))
            if count < len(ids):
                for later in reversed(own[index + bool(count) :]):
                    later.unlink()
                if count:
                    self._replace(path, _read(path).slice(0, count))
                break
        return kept

    def _part(self, number: int) -> Path:
        return self.path / f"part_{number:06}_{self._prefix.rstrip('-')}.parquet"

    def _parts(self) -> dict[int, Path]:
        found = (_PART.fullmatch(path.name) for path in self.path.glob("part_*"))
        return {int(match[1]): self.path / match[0] for match in found if match}

    def _replace(self, path: Path, table: pyarrow.Table) -> None:
        content = pyarrow.BufferOutputStream()
        pyarrow.parquet.write_table(table, content)
        self.path.mkdir(exist_ok=True)
        # Readers of a folder skip a name that starts with a dot.
        write_atomically(draft := self.path / ".draft", memoryview(content.getvalue()))
        replace_file(draft, path)


def whole_rows(path: Path) -> Path | pyarrow.NativeFile:
    """Return a CSV file to read, without any row that a live or killed writer has only begun."""
    if not _lock_of(path).exists():
        return path
    content = path.read_bytes()
    return pyarrow.BufferReader(memoryview(content)[: content.rfind(b"\n") + 1])


def _lock_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


def _read(path: Path, columns: list[str] | None = None) -> pyarrow.Table:
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            return file.read(columns)
    except pyarrow.ArrowException as error:
        raise ConfigError(f"{path} is damaged: {error} Restore it, or remove it.") from None


def _rows_in(lines: Iterable[bytes]) -> Iterator[bytes]:
    """A category's name may hold the end of a line, inside its quotes."""
    row = b""
    for line in lines:
        if (row := row + line).count(b'"') % 2 == 0:
            yield row
            row = b""


def _id_in(row: bytes) -> str:
    return row.partition(b",")[0].strip(b'"').decode(errors="replace")

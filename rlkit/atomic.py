"""Writing a file whole or not at all."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from rlkit.errors import ConfigError, TrainingError


class DiskError(TrainingError):
    """A file could not be written."""

    def __init__(self, path: Path, error: OSError) -> None:
        super().__init__(
            f"Cannot write {path}: {error.strerror}. Earlier files are intact. Once that is put "
            "right, try again: a run goes on with resume=RUN_DIR."
        )
        self.reason = error.strerror


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DiskError(path, error) from None


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    partial = path.with_name(f"{path.name}.partial")
    try:
        with writing(path):
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            replace_file(partial, path)
    finally:
        with suppress(OSError):
            partial.unlink()


def create_once(path: Path, content: bytes) -> None:
    """Make a private file unless it exists. Of several processes that try, the first one wins."""
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=path.parent) as draft, suppress(FileExistsError):
            draft.write(content)
            draft.flush()
            path.hardlink_to(draft.name)


def replace_file(new: Path, old: Path) -> None:
    # Windows refuses for as long as another process, such as the tracking helper, is reading.
    for _ in range(20 if os.name == "nt" else 0):
        with suppress(PermissionError):
            new.replace(old)
            return
        time.sleep(0.1)
    new.replace(old)


def remove_unless_open(path: Path) -> None:
    """Remove a file that is no longer needed. On Windows one that is being read has to wait."""
    with suppress(PermissionError) if os.name == "nt" else nullcontext():
        path.unlink()


def unused_path(out: str | Path) -> Path:
    """Return the file that `out=` names, with its directory made."""
    path = Path(out).resolve()
    if path.exists():
        raise ConfigError(f"out={out} exists already. Remove it, or choose another name.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"out={out}: {error.strerror}.") from None
    return path


def cache_directory(name: str) -> Path:
    """Return the place for files of this kind, which may be deleted at any time."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rlkit", name)

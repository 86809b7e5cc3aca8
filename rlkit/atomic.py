"""Writing a file whole or not at all."""

import os
from pathlib import Path

from rlkit.errors import ConfigError, TrainingError


class DiskError(TrainingError):
    def __init__(self, path: Path, error: OSError) -> None:
        super().__init__(
            f"Cannot write {path}: {error.strerror}. Earlier checkpoints are intact: once that is "
            "put right, go on with resume=RUN_DIR."
        )


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    partial = path.with_name(f"{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise DiskError(path, error) from None
    finally:
        partial.unlink(missing_ok=True)


def unused_path(out: str | Path) -> Path:
    """The file that `out=` names, with its directory made."""
    path = Path(out).resolve()
    if path.exists():
        raise ConfigError(f"out={out} exists already. Remove it, or choose another name.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"out={out}: {error.strerror}.") from None
    return path

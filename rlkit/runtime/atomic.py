"""Writing a file whole or not at all."""

import os
from pathlib import Path

from rlkit.errors import TrainingError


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

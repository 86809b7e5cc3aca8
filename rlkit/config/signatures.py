"""Signatures, by which a run's directory shows which of the names in it are this user's own.

Each is a keyed hash of one name, such as a plugin's or a server's. The key stays in the user's home
directory, so nobody else can make one, and a run that is moved or copied keeps them.
"""

import hmac
import json
import os
import platform
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from rlkit.atomic import writing

SIGNATURES_FILE = "signatures.txt"


def sign(directory: Path, names: Iterable[str]) -> None:
    if (key := _key()) is None:
        return
    path = directory / SIGNATURES_FILE
    if not path.exists() and _ran_in_place(directory):
        names = [*names, _place(directory)]
    with writing(path), path.open("a", encoding="ascii") as file:
        new = {_signature(key, name) for name in names} - _read(path)
        file.write("".join(f"{signature}\n" for signature in sorted(new)))


def is_signed(directory: Path, name: str) -> bool:
    path, key = directory / SIGNATURES_FILE, _key()
    if key is None or not path.exists():
        return _ran_in_place(directory)
    return any(_signature(key, each) in _read(path) for each in (name, _place(directory)))


def fingerprint(secret: str) -> str:
    """Return a hash from which nobody but this user can guess the text."""
    return _signature(_key() or secrets.token_bytes(32), f"secret {secret}")


def user_directory() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "rlkit")


def _signature(key: bytes, name: str) -> str:
    return hmac.new(key, name.encode(errors="replace"), "sha256").hexdigest()


def _read(path: Path) -> set[str]:
    return set(path.read_text("ascii", errors="replace").split())


def _place(directory: Path) -> str:
    return f"everything in {directory.resolve()}, inode {directory.stat().st_ino}"


def _ran_in_place(directory: Path) -> bool:
    """Return whether a run is still where it ran. Formats 1 to 3 have no signature to check.

    Copying or unpacking a file sets its ctime to the present, which is after the run was recorded.
    """
    with suppress(OSError, ValueError, LookupError, TypeError):
        record = json.loads((directory / "run.json").read_bytes())
        settings = next(
            filter(Path.exists, (directory / "sweep.json", directory / "config.yaml")), directory
        )
        written_ms = settings.stat().st_ctime_ns // 10**6
        recorded_ms = record.get("ended_ms") or record["started_ms"]
        was_recorded_ms = (directory / "run.json").stat().st_ctime_ns // 10**6
        is_here = record.get("host", platform.node()) == platform.node()
        return is_here and written_ms <= recorded_ms <= was_recorded_ms + 1000
    return False


def _key() -> bytes | None:
    """Return the user's signing key, or None if the home directory cannot be written to."""
    with suppress(OSError, RuntimeError):
        path = user_directory() / "key"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with NamedTemporaryFile(dir=path.parent) as new, suppress(FileExistsError):
                new.write(secrets.token_bytes(32))
                new.flush()
                os.link(new.name, path)  # whole or not at all, and a sweep's first job wins
        return path.read_bytes()
    return None

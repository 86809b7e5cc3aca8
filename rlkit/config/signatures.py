"""Signatures, by which a run's directory shows which of the names in it are this user's own.

Each is a keyed hash of one name, such as a plugin's or a server's. The key stays in the user's home
directory, so nobody else can make one, and a run that is moved or copied keeps them.
"""

import hmac
import os
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rlkit.atomic import create_once, writing

SIGNATURES_FILE = "signatures.txt"


def sign(directory: Path, names: Iterable[str]) -> None:
    if (key := _key()) is None:
        return
    path = directory / SIGNATURES_FILE
    with writing(path), path.open("a", encoding="ascii") as file:
        new = {_signature(key, name) for name in names} - _read(path)
        file.write("".join(f"{signature}\n" for signature in sorted(new)))


def is_signed(directory: Path, name: str) -> bool:
    path, key = directory / SIGNATURES_FILE, _key()
    return key is not None and path.exists() and _signature(key, name) in _read(path)


def fingerprint(secret: str) -> str:
    """Return a hash from which nobody but this user can guess the text."""
    return _signature(_key() or secrets.token_bytes(32), f"secret {secret}")


def user_directory() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "rlkit")


def _signature(key: bytes, name: str) -> str:
    return hmac.new(key, name.encode(errors="replace"), "sha256").hexdigest()


def _read(path: Path) -> set[str]:
    return set(path.read_text("ascii", errors="replace").split())


def _key() -> bytes | None:
    """Return the user's signing key, or None if the home directory cannot be written to."""
    with suppress(OSError, RuntimeError):
        create_once(path := user_directory() / "key", secrets.token_bytes(32))
        return path.read_bytes()
    return None

"""Starting or joining Ray, with the user's modules."""

import logging
import os
import secrets
import signal
import site
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

from rlkit.atomic import create_once
from rlkit.errors import ConfigError
from rlkit.importing import own_modules
from rlkit.processes import environment

_CONNECT_TIMEOUT_S = 5


class _Connection:
    """The process's one connection to Ray, while it is rlkit's, shared by all who use it."""

    users, is_local, resources = 0, False, ExitStack()


@contextmanager
def ray_session(address: str | None, workers: int) -> Iterator[int]:
    """Gives the CPUs for a worker to reserve. The caller's own connection is left open."""
    is_connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    if is_connected and not _Connection.users:
        yield 1
        return
    if not is_connected:
        _connect(address, workers)
    _Connection.users += 1
    try:
        # A local Ray has only the CPUs that its first user asked for.
        yield 0 if is_connected and _Connection.is_local else 1
    finally:
        _Connection.users -= 1
        if not _Connection.users:
            _Connection.resources.close()


def _connect(address: str | None, workers: int) -> None:
    on_terminate = signal.getsignal(signal.SIGTERM)
    with ExitStack() as stack:
        if address is None:
            _start_here(workers, Path(stack.enter_context(TemporaryDirectory())))
        else:
            _join(address)
        stack.callback(sys.modules["ray"].shutdown)
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)  # Ray's exits in the middle of an update
        _Connection.is_local, _Connection.resources = address is None, stack.pop_all()


def offline_environment(home: Path) -> dict[str, str]:
    """Variables for a Ray that keeps to this machine. `home` is an empty directory to work with.

    Even with usage statistics off, a head node asks the clouds' metadata services where it is,
    unless its home has a cluster config, and may report that the statistics are off.
    """
    (home / "ray_bootstrap_config.yaml").write_bytes(b"{}")
    (home / ".ray").symlink_to(_token_directory())
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "nowhere",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: listen on the loopback address
    }


def _token_directory() -> Path:
    """Return `~/.ray` with a token in it. Ray will not write its first through a link."""
    token = Path.home() / ".ray" / "auth_token"
    try:
        create_once(token, secrets.token_hex(32).encode())
    except OSError as error:
        raise ConfigError(
            f"sampler=ray: Ray keeps its token in {token}, which cannot be written "
            f"({error.strerror}). Point HOME at a directory that can."
        ) from None
    return token.parent


def _start_here(workers: int, home: Path) -> None:
    if sys.platform == "win32":  # `offline_environment` needs a link, and a HOME that is heeded
        raise ConfigError(
            "sampler=ray: on Windows rlkit cannot start a Ray that keeps to this machine. Use "
            "sampler=workers, or give a cluster's sampler.address."
        )
    # Actors on this machine can import what this process can.
    path = os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)
    for_actors = {"env_vars": {"PYTHONPATH": path, "HOME": str(Path.home())}}
    with environment(offline_environment(home)):
        _init("local", num_cpus=workers, include_dashboard=False, runtime_env=for_actors)


def _join(address: str) -> None:
    try:
        place = urlsplit(address if "://" in address else f"//{address}")
        if place.port:  # Ray itself would go on trying for minutes
            socket.create_connection((place.hostname, place.port), _CONNECT_TIMEOUT_S).close()
        _init(address, runtime_env={"py_modules": _users_modules()})
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"sampler.address={address}: Ray cannot be reached ({error}). Give the address that "
            "`ray start --head` printed, or null for a local Ray."
        ) from None


def _init(address: str, **options: Any) -> None:
    import ray  # only now, since it reads its variables when it is imported

    ray.init(address, logging_level=logging.ERROR, **options)


def _users_modules() -> list[str]:
    """Return the imported files and packages from outside the Python installation."""
    found = set()
    for name, file in own_modules().items():
        root, path = name.partition(".")[0], file.resolve()
        if root in ("rlkit", "__main__", "__mp_main__"):
            continue
        levels = name.count(".") + (path.stem == "__init__")
        top = path.parents[levels - 1] if 0 < levels <= len(path.parents) else path
        if top.stem == root and top.exists():  # else it is a plugin's file, which travels by value
            found.add(str(top))
    return sorted(found)

"""What made a run: its command, the user's code, the installed packages and the machine."""

import getpass
import os
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import psutil

from rlkit.atomic import write_atomically, writing
from rlkit.config.passwords import without_password
from rlkit.plugins.hookspecs import PROJECT
from rlkit.tracking.run_dir import RunDir, read_json, write_json
from rlkit.tracking.store import launch_directory

FIRST = "start"
"""The name of the first record. Each resume adds one that is named as its tag is."""

_GIT_TIMEOUT_S, _MOST_DIFF_BYTES = 10, 1_000_000
_DIFF = "diff", "--no-ext-diff", "--no-textconv", "--no-color"
_INSTALLED = re.compile(r"([^-]+)-([^-]+)(?:-py[\d.]+)?\.(?:dist|egg)-info")
_GIT_TAGS = {"commit": "commit", "branch": "branch", "remote": "repoURL", "dirty": "dirty"}


class Provenance:
    """No environment variable is read for it, and passwords in URIs are left out."""

    def __init__(self, command: Sequence[str], plugins: Sequence[str], device: str) -> None:
        git, self._diff = _project()
        self.facts: dict[str, Any] = {
            "command": shlex.join(map(without_password, command)),
            "directory": str(launch_directory()),
            "git": git,
            "packages": {"python": platform.python_version()} | _packages(),
            "plugins": _installed_plugins() | {name: _fingerprint(Path(name)) for name in plugins},
            "hardware": _hardware(device),
        }

    def save(self, files: RunDir, name: str) -> None:
        with writing(files.provenance):
            files.provenance.mkdir(exist_ok=True)
        write_json(files.provenance / f"{name}.json", self.facts)
        if self._diff:
            write_atomically(files.provenance / f"{name}.diff", self._diff)

    def tags(self) -> dict[str, str]:
        git, hardware = self.facts["git"], self.facts["hardware"]
        tags = {"mlflow.source.name": self.facts["command"], "mlflow.source.type": "LOCAL"}
        with suppress(OSError, KeyError):  # a container's user may have no name
            tags["mlflow.user"] = getpass.getuser()
        tags |= {f"mlflow.source.git.{tag}": git[n] for n, tag in _GIT_TAGS.items() if git.get(n)}
        return tags | {f"hardware.{name}": str(value) for name, value in hardware.items()}


def read_provenance(files: RunDir, name: str = FIRST) -> dict[str, Any]:
    return read_json(files.provenance / f"{name}.json")


def changes(then: dict[str, Any], now: dict[str, Any], parts: Sequence[str]) -> list[str]:
    """How these parts of two records differ."""
    return [
        f"{part}.{name}: {old.get(name) or 'none'} -> {new.get(name) or 'none'}"
        for part in parts
        for old, new in [(then.get(part, {}), now.get(part, {}))]
        for name in old | new
        if old.get(name) != new.get(name)
    ]


def _project() -> tuple[dict[str, str], bytes]:
    """The repository of the user's script, or else of the working directory."""
    script = Path(sys.argv[0] if sys.argv else "")
    is_a_script = script.suffix == ".py" and script.name != "__main__.py" and script.is_file()
    places = [script.resolve().parent] * is_a_script + [launch_directory()]
    roots = (_git(place, "rev-parse", "--show-toplevel").strip() for place in places)
    if not (found := next(filter(None, roots), None)):
        return {}, b""
    root = Path(found)
    diff = without_password(_git(root, *_DIFF, "HEAD") + "".join(_untracked_code(root)))
    content = diff.encode(errors="surrogateescape")
    facts = {
        "commit": _git(root, "rev-parse", "--quiet", "--verify", "HEAD").strip(),
        "branch": _git(root, "branch", "--show-current").strip(),
        # A token often stands there alone, as the user's name.
        "remote": re.sub("(?<=://).*@", "", _git(root, "remote", "get-url", "origin").strip()),
        "dirty": str(bool(diff)).lower(),
        "diff": sha256(content).hexdigest()[:12] * bool(diff),
    }
    if len(content) > _MOST_DIFF_BYTES:
        content = content[:_MOST_DIFF_BYTES] + f"\n[cut here, of {len(content)} bytes]\n".encode()
    return facts, content


def _untracked_code(root: Path) -> Iterator[str]:
    """Only what has been imported: other untracked files may be data, or secrets."""
    modules = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    imported = {module.get("__file__") for module in modules}
    listed = _git(root, "ls-files", "-z", "--others", "--exclude-standard", "--", "*.py")
    for name in listed.split("\0"):
        path = root / name
        if str(path) in imported and "site-packages" not in path.parts:
            yield _git(root, *_DIFF, "--no-index", "--", os.devnull, name)


def _git(directory: Path, *arguments: str) -> str:
    """Empty without git, or outside a repository."""
    command = ["git", "--no-optional-locks", "-C", str(directory), *arguments]
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_TIMEOUT_S
        )
        return done.stdout.decode(errors="surrogateescape")
    return ""


@cache
def _packages() -> dict[str, str]:
    """From the directories' names. Reading every package's metadata would delay each start."""
    entries = (entry for place in reversed(sys.path) for entry in Path(place).glob("*-info"))
    matches = filter(None, (_INSTALLED.fullmatch(entry.name) for entry in entries))
    return dict(sorted({m[1].replace("_", "-").lower(): m[2] for m in matches}.items()))


@cache
def _installed_plugins() -> dict[str, str]:
    points = entry_points(group=PROJECT)
    return {p.name: f"{p.dist.name} {p.dist.version}" for p in points if p.dist}


def _fingerprint(path: Path) -> str:
    return f"sha256 {sha256(path.read_bytes()).hexdigest()[:12]}" if path.is_file() else "named"


def _hardware(device: str) -> dict[str, Any]:
    from llvmlite.binding import get_host_cpu_name  # the name that kernels are compiled for

    hardware = {
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "cpu": get_host_cpu_name(),
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
    }
    if device != "cpu":
        torch = sys.modules["torch"]  # the plan has asked it about the device
        hardware |= {"gpu": torch.cuda.get_device_name(device), "cuda": torch.version.cuda}
    return hardware

"""sweep.json: the latest command that ran in a sweep's directory."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rlkit.config.passwords import without_password
from rlkit.errors import ConfigError
from rlkit.tracking.run_dir import RunDir, read_json, write_json


@dataclass(frozen=True)
class SweepCommand:
    arguments: list[str]
    varying: dict[str, str]
    """The arguments that have several values, by key."""
    hydra: list[str] = field(default_factory=list)
    """Those that are Hydra's own, such as the launcher."""
    config_dir: str | None = None
    directory: str | None = None
    """Where it was run: from the sweep if that lies inside, so that a project can be moved."""
    search: dict[str, Any] | None = None
    """The settings of a search, which its jobs need."""

    @classmethod
    def load(cls, files: RunDir) -> "SweepCommand":
        try:
            return cls(**read_json(files.sweep))
        except TypeError:
            raise ConfigError(f"{files.sweep} is damaged. Run the sweep's command again.") from None

    def save(self, files: RunDir) -> None:
        here = Path.cwd().resolve()
        where = os.path.relpath(here, files.path) if files.path.is_relative_to(here) else str(here)
        hidden = {
            "arguments": list(map(without_password, self.arguments)),
            "hydra": list(map(without_password, self.hydra)),
            "varying": {key: without_password(line) for key, line in self.varying.items()},
        }
        write_json(files.sweep, asdict(self) | hidden | {"directory": where})

    @property
    def flags(self) -> list[str]:
        return ["--config-dir", self.config_dir] if self.config_dir else []


def key_of(argument: str) -> str:
    return argument.partition("=")[0].lstrip("+~")


def replaced(arguments: Sequence[str], changes: Sequence[str]) -> list[str]:
    """The arguments, with `changes` in place of those that set the same keys."""
    changed = set(map(key_of, changes))
    return [*(argument for argument in arguments if key_of(argument) not in changed), *changes]

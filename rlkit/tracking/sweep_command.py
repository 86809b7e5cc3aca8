"""sweep.json: the latest command that ran in a sweep's directory."""

import json
import platform
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from rlkit.config.secrets import argument_without_secrets, without_password
from rlkit.config.signatures import sign
from rlkit.config.trust import ALWAYS_RISKY
from rlkit.config.vault import as_given, deposit
from rlkit.errors import ConfigError
from rlkit.tracking.run_dir import RunDir, path_to, read_json, write_json

_RISKY_KEYS = *ALWAYS_RISKY, "trust_code", "command"
_PLAIN_HYDRA = re.compile(r"\+?hydra(/sweeper|/launcher|\.sweeper\.[a-z][\w.]*)=[\w.,\[\]-]+")


@dataclass(frozen=True)
class SweepCommand:
    """The command of a sweep, as it is saved for a resume."""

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
    has_population: bool = False
    auto_defaults: bool = False
    """False if the sweep was begun before there were any, so that new jobs are like the old."""
    receipt: str | None = None
    """For the secrets that are hidden in the arguments."""
    host: str | None = None
    """The machine that launches the jobs."""

    @classmethod
    def load(cls, files: RunDir) -> "SweepCommand":
        try:
            return cls(**read_json(files.sweep))
        except TypeError:
            raise ConfigError(f"{files.sweep} is damaged. Run the sweep's command again.") from None

    def save(self, files: RunDir) -> None:
        here = Path.cwd().resolve()
        where = path_to(here, files.path) if files.path.is_relative_to(here) else str(here)
        arguments = [_saved(each) for each in self.arguments if key_of(each) != "trust_code"]
        shown, hydra = ([*map(argument_without_secrets, each)] for each in (arguments, self.hydra))
        is_new = not (files.sweep.exists() or files.record.exists())
        auto_defaults = is_new or read_json(files.sweep).get("auto_defaults", False)
        saved = replace(
            self,
            arguments=shown,
            varying={key: argument_without_secrets(line) for key, line in self.varying.items()},
            hydra=hydra,
            directory=where,
            host=platform.node(),
            auto_defaults=auto_defaults,
            receipt=deposit([([*shown, *hydra], [*arguments, *self.hydra])]),
        )
        sign(files.path, [saved.whole])
        write_json(files.sweep, asdict(saved))

    @property
    def as_typed(self) -> list[str]:
        """All of the arguments, with those of their secrets that this user has."""
        return list(as_given([*self.arguments, *self.hydra], self.receipt))

    @property
    def values(self) -> dict[str, Any]:
        """What its jobs get besides their arguments."""
        is_given = "auto_defaults" in map(key_of, self.arguments)
        return {} if self.auto_defaults or is_given else {"auto_defaults": False}

    @property
    def whole(self) -> str:
        return json.dumps([self.directory, self.flags, self.arguments, self.hydra])

    @property
    def risky_arguments(self) -> list[str]:
        """Those that could import code or contact a server."""
        tasks = (a for a in self.arguments if not _is_plain(a))
        hydra = (a for a in self.hydra if not _PLAIN_HYDRA.fullmatch(a))
        return [*self.flags, *tasks, *hydra]

    @property
    def flags(self) -> list[str]:
        return ["--config-dir", self.config_dir] if self.config_dir else []


def _is_plain(argument: str) -> bool:
    is_a_key = re.fullmatch(r"(?!hydra)[a-z_]+(\.\w+)*", key := key_of(argument))
    return bool(is_a_key) and key not in _RISKY_KEYS and not re.search(r"[:$\\]|\.\.|=/", argument)


def _saved(argument: str) -> str:
    """The store's password is kept nowhere, not even in the vault."""
    return without_password(argument) if key_of(argument) == "tracking.uri" else argument


def key_of(argument: str) -> str:
    return argument.partition("=")[0].lstrip("+~")


def replaced(arguments: Sequence[str], changes: Sequence[str]) -> list[str]:
    """Return the arguments, with `changes` in place of those that set the same keys."""
    changed = set(map(key_of, changes))
    return [*(argument for argument in arguments if key_of(argument) not in changed), *changes]

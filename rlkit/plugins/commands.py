"""What a plugin needs to add a `command`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlkit.config.schema import Config


@dataclass(frozen=True)
class Command:
    """A command's function, and the config keys that it reads.

    The function is called with an `Invocation` and `command_config`. In a search, the number that
    it returns is the objective.
    """

    function: str | Callable[..., Any]
    """It can be `module:function`, which is then imported only when the command is run."""
    reads: Sequence[str] | None = None
    """Keys, or prefixes such as `env.`. A user who sets any other is told that it has no effect."""


@dataclass(frozen=True)
class Invocation:
    """One call of a command."""

    config: Config
    """The whole config, with an attribute for each section and key."""
    keys: Sequence[str]
    """The keys that were given on the command line."""
    directory: Path
    """A new directory for its results. It is removed if it stays empty."""
    sweep: Any = field(default=None, repr=False)
    """In a multirun, the job's place in the sweep. Otherwise None."""

"""Runs the command that `command=` names."""

from pathlib import Path

from rlkit.config.keys import KEYS
from rlkit.config.rules import choice
from rlkit.errors import ConfigError
from rlkit.importing import check_options, import_object
from rlkit.messages import logger
from rlkit.plugins.commands import Command, Invocation
from rlkit.plugins.registry import Registry
from rlkit.tracking.run_dir import find_runs
from rlkit.tracking.store import trust_store_of

_READ_BY_ALL = "command", "quiet", "strict", "plugins", "device", "tracking.enabled", "trust_code"


def run_command(invocation: Invocation) -> float | None:
    """Return what a search optimises, if the command has such a thing."""
    config = invocation.config
    registry = Registry()
    if config.command not in registry.entries["commands"]:
        registry = Registry(config.plugins)
        choice(*registry.entries["commands"]).check("command", config.command)
    found = registry.load("commands", config.command, "command")
    command = found if isinstance(found, Command) else Command(found)
    if command.reads is not None:
        _note_unread(invocation, (*command.reads, *_READ_BY_ALL))
    if config.trust_code and config.runs:
        for files in find_runs(Path(config.runs)):
            trust_store_of(files)
    function = command.function
    if isinstance(function, str):
        function = import_object(function, f"command={config.command}")
    check_options(function, config.command_config, "command_config", positional=1)
    return function(invocation, **config.command_config)


def _note_unread(invocation: Invocation, read: tuple[str, ...]) -> None:
    if unread := [key for key in invocation.keys if key in KEYS and not key.startswith(read)]:
        message = f"command={invocation.config.command} does not read {', '.join(unread)}."
        if invocation.config.strict:
            raise ConfigError(f"{message} With strict=true that is an error: leave it out.")
        logger.info(message)

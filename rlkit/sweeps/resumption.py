"""`resume=SWEEP_DIR`, which stands for the latest command that ran there."""

import os
from contextlib import suppress
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from rlkit.config.command_line import override
from rlkit.config.secrets import has_hidden_secret
from rlkit.config.signatures import is_signed
from rlkit.config.trust import refuse_unvouched
from rlkit.errors import ConfigError
from rlkit.messages import logger
from rlkit.tracking.run_dir import RunDir
from rlkit.tracking.sweep_command import SweepCommand, key_of, replaced


def with_sweep_resumed(arguments: list[str]) -> list[str]:
    """Return the arguments for Hydra. Resuming a sweep also moves to where it was started."""
    naming = {a: sweep for a in arguments if key_of(a) == "resume" and (sweep := _sweep_in(a))}
    if not naming:
        return arguments
    changes = [argument for argument in arguments if argument not in naming]
    *_, files = naming.values()
    key = min(
        {"command", "hydra.run.dir", "hydra.sweep.dir"} & set(map(key_of, changes)), default=None
    )
    if key is not None:
        raise ConfigError(f"resume={files.path} goes on with a sweep in place. Leave out {key}.")
    command = SweepCommand.load(files)
    if files.study.exists() and command.search is None:
        raise ConfigError(
            f"resume={files.path}: the search did not save its settings. Repeat its command, with "
            "hydra.sweep.dir set to that directory."
        )
    whole = replaced(command.as_typed, changes)
    hidden = next(filter(has_hidden_secret, whole), None)
    if hidden is not None:
        raise ConfigError(
            f"{key_of(hidden)} holds a secret, and passwords are not saved with a sweep. Give the "
            "key again, or set the environment variable that it came from."
        )
    if "trust_code=true" in map(str.lower, changes) or is_signed(files.path, command.whole):
        _move_to((files.path / command.directory).resolve() if command.directory else Path.cwd())
    else:  # nor does it choose the working directory, from which modules are imported
        replaced_keys = set(map(key_of, changes))
        risky = [each for each in command.risky_arguments if key_of(each) not in replaced_keys]
        refuse_unvouched(risky, files.path)
    flags = [] if {"--config-dir", "-cd"} & set(map(key_of, changes)) else command.flags
    return ["-m", *flags, *whole, override("hydra.sweep.dir", files.path)]


def _sweep_in(argument: str) -> RunDir | None:
    with suppress(HydraException, OSError):  # Hydra will have its say
        parsed = OverridesParser.create().parse_override(argument)
        if not parsed.is_sweep_override() and (files := RunDir(str(parsed.value()))).sweep.exists():
            return files
    return None


def _move_to(directory: Path) -> None:
    if not directory.is_dir():
        logger.info(f"the sweep was started in {directory}, which is gone. Going on from here.")
    elif directory != Path.cwd().resolve():
        logger.info(f"working in {directory}, where the sweep was started.")
        os.chdir(directory)

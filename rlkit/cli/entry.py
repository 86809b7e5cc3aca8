"""The command line."""

import argparse
import os
import signal
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from traceback import walk_tb
from typing import Any, NoReturn

import hydra
from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from rlkit.checkpoints.inherited import with_inherited_settings
from rlkit.checkpoints.run_config import run_config
from rlkit.cli.dispatch import run_command
from rlkit.config.compose import CONFIG_MODULE, finish_config, given_keys, named_keys
from rlkit.config.explain import HYDRA_ERRORS, explain, explained_hydra_errors
from rlkit.config.secrets import message_without_secrets
from rlkit.config.sources import rlkit_sources
from rlkit.config.sweep_settings import check_single_run
from rlkit.errors import ConfigError, RlkitError
from rlkit.plugins.commands import Invocation
from rlkit.plugins.registry import Registry
from rlkit.processes import prepare_for_commands
from rlkit.sweeps.jobs import SweepRefused, as_typed, membership, own_failure, sweep_ending
from rlkit.sweeps.pbt import PopulationSweeper
from rlkit.sweeps.processes import host
from rlkit.sweeps.resumption import with_sweep_resumed
from rlkit.sweeps.search import OptunaSweeper
from rlkit.sweeps.search_settings import POPULATION_SWEEPER, SWEEPER
from rlkit.sweeps.seats import seated
from rlkit.tracking.run_dir import remove_if_unused
from rlkit.tracking.sweep import SweepMember

_CONFIG_DIR_FLAGS = "--config-dir", "-cd"


def main() -> None:
    prepare_for_commands()
    try:
        sys.argv[1:] = _overrides_first(with_sweep_resumed(sys.argv[1:]))
        # `python -m` does this by itself. The console script must too, for env.id=module:Class.
        if str(Path.cwd()) not in sys.path:
            sys.path.insert(0, str(Path.cwd()))
        with sweep_ending():
            _run_hydra()
    except RlkitError as error:
        _exit_with(error)
    except KeyboardInterrupt as interruption:
        print("Interrupted.", file=sys.stderr)
        sys.exit(128 + getattr(interruption, "signal_number", signal.SIGINT))


def _exit_with(error: RlkitError) -> NoReturn:
    print(f"Error: {message_without_secrets(str(error))}", file=sys.stderr)
    sys.exit(2 if isinstance(error, ConfigError) else 1)


def _overrides_first(arguments: list[str]) -> list[str]:
    """Hydra refuses a flag that stands between two overrides."""
    paths = {index + 1 for index, flag in enumerate(arguments) if flag in _CONFIG_DIR_FLAGS}

    def is_for_hydra(index: int) -> bool:
        return index in paths or arguments[index].startswith("-") or "=" not in arguments[index]

    return [arguments[index] for index in sorted(range(len(arguments)), key=is_for_hydra)]


def _run_hydra() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises errors instead of printing them
    # Hydra accepts only names under hydra_plugins, and would import such a package in every
    # Hydra program on the machine.
    sweepers = {SWEEPER: OptunaSweeper, POPULATION_SWEEPER: PopulationSweeper}
    Plugins.instance().class_name_to_class.update(sweepers)
    _allow_lazy_help()
    flags = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    flags.add_argument(*_CONFIG_DIR_FLAGS)
    try:
        with rlkit_sources(flags.parse_known_args()[0].config_dir, Registry().config_dirs()):
            hydra.main(f"pkg://{CONFIG_MODULE}", "config", version_base="1.3")(_run_job)()
    except SweepRefused as refusal:
        raise refusal.args[0] from None
    except (*HYDRA_ERRORS, OSError) as error:
        if any(frame.f_code is _run_job.__code__ for frame, _ in walk_tb(error.__traceback__)):
            raise  # not Hydra's own: a user's env may use files or OmegaConf too
        if not isinstance(error, HYDRA_ERRORS):
            raise ConfigError(
                f"Cannot make the run directory: {error}. Set hydra.run.dir."
            ) from None
        raise ConfigError(explain(error)) from None


def _allow_lazy_help() -> None:
    """From Python 3.14, argparse checks each help text. One of Hydra 1.3's is not a string."""
    parser: Any = argparse.ArgumentParser
    if check := getattr(parser, "_check_help", None):
        parser._check_help = lambda self, flag: isinstance(flag.help, str) and check(self, flag)


def _run_job(tree: DictConfig) -> float | None:
    job = partial(_run_command, tree)
    return host().run(job) if HydraConfig.get().mode is RunMode.MULTIRUN else job()


def _run_command(tree: DictConfig) -> float | None:
    hydra_config = HydraConfig.get()
    directory = Path(hydra_config.runtime.output_dir)
    member = membership(hydra_config, tree) if hydra_config.mode is RunMode.MULTIRUN else None
    overrides, values = (
        as_typed(hydra_config.overrides.task),
        member.command.values if member else {},
    )
    try:
        with own_failure(member, hydra_config, tree) if member else nullcontext():
            with explained_hydra_errors():
                config = with_inherited_settings(finish_config(tree, overrides, values, run_config))
                is_of_saved = config.checkpoint or config.command == "tournament"
                named = named_keys(overrides) if is_of_saved else given_keys(overrides)
            if member is None and config.command == "train":
                check_single_run(hydra_config, given_keys(overrides))
            stays = config.resume and config.command == "train" and not _forks(hydra_config, member)
            where = Path(config.resume) if config.resume and stays else directory
            with seated(member, hydra_config) if member else nullcontext() as placed:
                return run_command(Invocation(config, named, where, placed))
    except RlkitError as error:
        if member:
            raise
        _exit_with(error)  # here, or Hydra would first repeat the arguments
    finally:
        remove_if_unused(directory)


def _forks(hydra_config: HydraConf, member: SweepMember | None) -> bool:
    """Return whether a resumed run was given a directory to go on in."""
    if member is not None:
        return list(member.command.varying) != ["resume"]
    return "outputs/${now:" not in OmegaConf.to_yaml(hydra_config.run)

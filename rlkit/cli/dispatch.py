"""Runs the module that `command=` names."""

from collections.abc import Sequence
from pathlib import Path

from rlkit.config.keys import KEYS
from rlkit.config.schema import Config
from rlkit.errors import ConfigError, warn
from rlkit.tracking.run_dir import RunDir, find_runs, remove_if_unused
from rlkit.tracking.store import trust_store_of
from rlkit.tracking.sweep import SweepMember

_READ_BY_ALL = "command", "quiet", "strict", "plugins", "device", "tracking.enabled", "trust_code"
_READ_BY = {
    "evaluate": ("checkpoint", "env.", "evaluation.", "model.", "seed", "fast_path"),
    "tournament": ("checkpoint", "env.", "evaluation.max_steps", "tournament.", "seed"),
    "export": ("checkpoint", "policy", "out", "model.", "evaluation.deterministic"),
    "diagnose": ("checkpoint",),
    "report": ("runs", "objective", "score_ranges", "tracking.uri"),
    "ui": ("runs", "port", "tracking.uri", "tracking.experiment"),
    "sync": ("runs", "tracking."),
    "plugins": (),
    "import_rllib": ("file", "entry", "out", "import_strict"),
    "import_sb3": ("file", "entry", "out", "import_strict", "algorithm.name"),
}
"""For the commands that make no plan, which would say what has no effect."""


def run_command(
    config: Config, named: Sequence[str], directory: Path, member: SweepMember | None
) -> float | None:
    """Return what a search optimises, if the command has such a thing.

    `named` has the keys that the user gave. Each command imports only what it needs, since torch
    and the plotting library take seconds to load.
    """
    if (read := _READ_BY.get(config.command)) is not None:
        _note_unread(config, [k for k in named if not k.startswith((*read, *_READ_BY_ALL))])
    if config.trust_code and config.runs and config.command in ("report", "ui", "sync"):
        for files in find_runs(Path(config.runs)):
            trust_store_of(files)
    match config.command:
        case "train" if member is not None and member.command.search:
            from rlkit.cli.trial import run_trial

            return run_trial(config, named, directory, member)
        case "train" if member is not None and member.command.has_population:
            from rlkit.cli.member import train_member

            return train_member(config, named, member)
        case "train":
            from rlkit.cli.train import train

            return train(config, named, directory, member)
        case "rerun":
            from rlkit.cli.rerun import rerun

            return rerun(config, named, directory, member)
        case "plan":
            from rlkit.cli.plan import show_plan

            show_plan(config, named, RunDir(directory))
        case "evaluate":
            from rlkit.cli.evaluate import evaluate

            return evaluate(config, named, RunDir(directory))
        case "diagnose":
            from rlkit.cli.diagnose import diagnose

            diagnose(config)
        case "tournament":
            from rlkit.cli.tournament import hold_tournament

            hold_tournament(config, named, RunDir(directory))
        case "export":
            from rlkit.cli.export import export

            export(config, named, RunDir(directory))
        case "report":
            from rlkit.cli.report import write_report

            write_report(config, named)
        case "ui":
            from rlkit.cli.ui import open_ui

            remove_if_unused(directory)  # now, since the server takes over this process
            open_ui(config)
        case "sync":
            from rlkit.cli.sync import sync_runs

            sync_runs(config)
        case "plugins":
            from rlkit.cli.plugins import list_plugins

            list_plugins(config)
        case "import_rllib":
            from rlkit.cli.imports import import_rllib

            import_rllib(config)
        case "import_sb3":
            from rlkit.cli.imports import import_sb3

            import_sb3(config, named)
    return None


def _note_unread(config: Config, named: Sequence[str]) -> None:
    if unread := [key for key in named if key in KEYS]:
        message = f"command={config.command} does not read {', '.join(unread)}."
        if config.strict:
            raise ConfigError(f"{message} With strict=true that is an error: leave it out.")
        warn(f"Notice: {message}")

"""The config that a run saved, and the changes that may be laid over it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from rlkit.config.keys import (
    DEFAULTS,
    KEYS,
    as_plain_data,
    declared_values,
    flatten,
    set_value,
    value_of,
)
from rlkit.config.parse import parse_config
from rlkit.config.rules import spell
from rlkit.config.schema import Config
from rlkit.errors import ConfigError
from rlkit.references import holds_placeholder, is_tied_to_its_process

CONFIG_FILE = "config.yaml"

# What the saved weights, optimizer and statistics mean depends on these.
_FIXED = "model.", "optimizer.name", "algorithm.name", "env.normalize_", "multi_agent."
_FREE = "model.max_seq_len"


def saved_config(run_dir: str | Path) -> Config:
    path = Path(run_dir, CONFIG_FILE)
    if not path.is_file():
        raise ConfigError(
            f"{run_dir} is not a run directory: it has no {CONFIG_FILE}. Give the directory that "
            "the run printed after 'Results:'."
        )
    try:
        values = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise ConfigError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(values, dict):
        raise ConfigError(f"{path} does not hold a config.")
    return parse_config(values)


def resumed_if_asked(config: Config, directory: Path) -> Config:
    """With `auto_resume`, the command is the whole config, as it was the first time."""
    if not config.auto_resume or config.resume or not (directory / "run.json").is_file():
        return config
    if not (directory / CONFIG_FILE).is_file():  # a sweep's job that was refused
        return config
    return overlaid(saved_config(directory), replace(config, resume=str(directory)), list(KEYS))


def overlaid(
    saved: Config, asked: Config, named: Sequence[str], free: Sequence[str] = ()
) -> Config:
    """The saved config, changed where `asked` is not at its default or its key was `named`."""
    values = {key: value_of(saved, key) for key in KEYS}
    for key in KEYS:
        if key in named or value_of(asked, key) != value_of(DEFAULTS, key):
            set_value(values, key, value_of(asked, key))
    config = parse_config(values | declared_values(saved) | declared_values(asked))
    before, after = (flatten(as_plain_data(each)) for each in (saved, config))
    refused = {
        key: change
        for key, change in differences(saved, config).items()
        if key.startswith(_FIXED)
        and key not in (_FREE, *free)
        and not _is_given_again(before[key], after[key])
    }
    if refused:
        listed = "; ".join(f"{key}: {change}" for key, change in refused.items())
        raise ConfigError(
            f"The checkpoint would not fit these changes: {listed}. "
            "Leave them out, or start a new run."
        )
    return config


def _is_given_again(old: Any, new: Any) -> bool:
    """Whether the two differ only in Python objects, of which no more than a name was saved."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(_is_given_again(old[n], new[n]) for n in old)
    is_lost = isinstance(old, str) and is_tied_to_its_process(old)
    return old == new or is_lost or holds_placeholder(old) or holds_placeholder(new)


def differences(old: Config, new: Config) -> dict[str, str]:
    before: dict[str, Any] = flatten(as_plain_data(old))
    return {
        key: f"{spell(before.get(key))} -> {spell(value)}"
        for key, value in flatten(as_plain_data(new)).items()
        if value != before.get(key) and key not in ("resume", "command")
    }

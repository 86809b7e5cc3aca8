"""The config that a run saved, and the changes that may be laid over it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from rlkit.config.keys import (
    DEFAULTS,
    KEYS,
    SECTIONS,
    as_plain_data,
    declared_values,
    flatten,
    left_to_rlkit,
    set_value,
    value_of,
)
from rlkit.config.parse import parse_config
from rlkit.config.rules import spell
from rlkit.config.schema import AUTO_KEYS, Config
from rlkit.config.secrets import without_secrets
from rlkit.config.trust import require_trust
from rlkit.config.vault import as_given, deposit
from rlkit.errors import ConfigError
from rlkit.migrations import BEFORE_THEY_EXISTED, migrated_config
from rlkit.references import holds_placeholder, is_tied_to_its_process

CONFIG_FILE = "config.yaml"
_RECEIPT = "# Secrets are left out. They are kept in their owner's home directory, as "

# What the saved weights, optimizer and statistics mean depends on these.
_FIXED = "model.", "optimizer.name", "algorithm.name", "env.normalize_", "multi_agent.", "init_"
_FREE = "model.max_seq_len"

INCIDENTAL = (
    *("quiet", "strict", "auto_resume", "device", "num_threads", "tracking.", "checkpoints."),
    *("sampler.timeout_s", "sampler.max_restarts", "sampler.address", *BEFORE_THEY_EXISTED),
    *("sampler.on_env_error", "score_ranges", "tournament.", "inspect.", "trust_code"),
)
"""The keys that say where a run happens and how it is recorded, but not what it is."""

NOT_OF_TRAINING = *INCIDENTAL, "stop.", "evaluation.", "estimate.", "objective"


class CutShortError(ConfigError):
    """A saved config is incomplete, as after a crash while it was written."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} was cut short. Restore it from a backup, or from MLflow.")
        self.path = path


def saved_config(run_dir: str | Path) -> Config:
    path = Path(run_dir, CONFIG_FILE)
    if not path.is_file():
        raise ConfigError(
            f"{run_dir} is not a run directory: it has no {CONFIG_FILE}. Give the directory that "
            "the run printed after 'Results:'."
        )
    try:
        values = yaml.safe_load(path.read_bytes().rstrip(b"\0")) or {}
    except yaml.YAMLError as error:
        raise ConfigError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(values, dict):
        raise ConfigError(f"{path} does not hold a config.")
    # Every release has written that section last.
    if "tracking.run_name" not in flatten(values):
        raise CutShortError(path)
    return parse_saved(with_secrets(values, path))


def as_saved(values: Mapping[str, Any]) -> bytes:
    """Return the content of config.yaml. The secrets go to the vault, and their receipt in here."""
    shown, given = without_secrets(values), flatten(values)
    receipt = deposit(([key, x], [key, given[key]]) for key, x in flatten(shown).items())
    text = yaml.safe_dump(shown, sort_keys=False, allow_unicode=True)
    return (f"{_RECEIPT}{receipt}\n{text}" if receipt else text).encode()


def with_secrets(values: Mapping[str, Any], path: Path) -> Mapping[str, Any]:
    """Return the values that were read from a file, with those of its secrets that are at hand."""
    if not (receipt := re.match(rf"{_RECEIPT}(\w+)".encode(), path.read_bytes())):
        return values
    return dict(as_given([key, x], receipt[1].decode()) for key, x in flatten(values).items())


def parse_saved(values: Mapping[str, Any]) -> Config:
    """Parse a saved config. Keys that did not exist when it was saved keep their old behaviour."""
    asked_each_time = dict.fromkeys(("trust_code", "resume_without_calls"), False)
    return parse_config(migrated_config(flatten(values)) | asked_each_time)


def repeated(saved: Config, asked: Config, directory: Path) -> Config:
    """Return the config for `auto_resume`, where the command gives the whole config again."""
    settled = {*BEFORE_THEY_EXISTED, "chosen", *(left_to_rlkit(saved) & set(asked.unset))}
    named = [key for key in KEYS if key not in settled]
    config = overlaid(saved, replace(asked, resume=str(directory)), named)
    return require_trust(config, asked, directory)


def laid_over(saved: Config, asked: Config, named: Sequence[str]) -> Config:
    """Return the saved config, with the keys that `asked` changes or that were `named`."""
    values = {key: value_of(saved, key) for key in KEYS}
    for key in KEYS:
        # With auto_defaults, a key that has a value was given one, even if it is the plain one.
        is_set = key in AUTO_KEYS and bool(asked.unset) and key not in asked.unset
        if is_set or key in named or value_of(asked, key) != value_of(DEFAULTS, key):
            set_value(values, key, value_of(asked, key))
    if asked.data.path is not None:  # it is relative to this folder, and not to the saved run's
        values["chosen"] = {k: x for k, x in values["chosen"].items() if k != "data.location"}
    return parse_config(values | declared_values(saved) | declared_values(asked))


def overlaid(
    saved: Config, asked: Config, named: Sequence[str], free: Sequence[str] = ()
) -> Config:
    """Like `laid_over`, but the result must also fit the saved config's checkpoint."""
    config = laid_over(saved, asked, named)
    if refused := unfitting(saved, config, _FIXED, (_FREE, *free)):
        raise ConfigError(
            f"The checkpoint would not fit these changes: {refused}. "
            "Leave them out, or start a new run."
        )
    return config


def may_change_on_resume(key: str) -> bool:
    """Return whether a run can go on with another value, and still be the same experiment."""
    is_of_the_run = key in (*SECTIONS, "seed", "env.id") or key.startswith(("stop.", "+experiment"))
    return key == _FREE or not (is_of_the_run or key.startswith(_FIXED))


def unfitting(saved: Config, config: Config, fixed: tuple[str, ...], free: Sequence[str]) -> str:
    """Return the changes to keys that start with one of `fixed`, as a list in words."""
    before, after = (flatten(without_secrets(as_plain_data(each))) for each in (saved, config))
    return "; ".join(
        f"{key}: {spell(before.get(key))} -> {spell(value)}"
        for key, value in after.items()
        if key.startswith(fixed) and key not in free and not _is_given_again(before.get(key), value)
    )


def _is_given_again(old: Any, new: Any) -> bool:
    """Return whether the two differ only in Python objects, which are saved by name."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(_is_given_again(old[n], new[n]) for n in old)
    is_lost = isinstance(old, str) and is_tied_to_its_process(old)
    return old == new or is_lost or holds_placeholder(old) or holds_placeholder(new)


def comparable(config: Config) -> dict[str, Any]:
    """Return plain values by key, with one spelling for settings that mean the same.

    Secrets are hidden: a run whose key has been renewed is the same run.
    """
    values = flatten(without_secrets(as_plain_data(config)))
    plain = flatten(as_plain_data(DEFAULTS))
    values |= {key: "auto" if key in AUTO_KEYS else plain[key] for key in left_to_rlkit(config)}
    del values["chosen"], values["presets"]
    # Workers that a run gets by default change no result.
    values["sampler.num_workers"] = values["sampler.num_workers"] or 0
    if not config.auto_defaults and config.batch_mode.name != "complete_episodes":
        values["sampler.num_envs_per_worker"] = config.sampler.most_envs_per_worker
    return values


def differences(old: Config, new: Config, ignoring: tuple[str, ...] = ()) -> dict[str, str]:
    before = comparable(old)
    return {
        key: f"{spell(before.get(key))} -> {spell(value)}"
        for key, value in comparable(new).items()
        if value != before.get(key)
        and not key.startswith(("resume", "command", "trust_code", *ignoring))
    }

"""Keeps secrets out of what Hydra itself writes and prints."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf, read_write

from rlkit.config.secrets import argument_without_secrets, without_secrets
from rlkit.tracking.run_dir import write_yaml
from rlkit.tracking.sweep_command import key_of

_QUICK_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_EXCLUDED = "hydra.job.config.override_dirname.exclude_keys"


def leave_secrets_out_of_names(config: DictConfig) -> None:
    """A directory may be named after the arguments, by `${hydra.job.override_dirname}`."""
    hydra, arguments = config.hydra, _plain(config.hydra.overrides.task)
    if keys := [key_of(each) for each in arguments if argument_without_secrets(each) != each]:
        excluded = [*OmegaConf.select(config, _EXCLUDED), *keys]
        spelling = hydra.job.config.override_dirname
        kept = (a.replace("=", spelling.kv_sep) for a in arguments if key_of(a) not in excluded)
        with read_write(hydra):
            hydra.job.override_dirname = spelling.item_sep.join(sorted(kept))
            hydra.overrides.hydra.append(f"{_EXCLUDED}={json.dumps(excluded)}")  # for the jobs


@contextmanager
def private_launch(config: DictConfig, sweep: Path) -> Iterator[None]:
    """Around a sweep, whose launcher prints every job's arguments and saves the whole config."""
    plain = _plain(config)
    if _without_secrets(plain) == plain:
        yield
        return
    # Hydra writes into the file that it finds, which is the owner's alone until it is cleaned.
    (saved := sweep / "multirun.yaml").unlink(missing_ok=True)
    saved.touch(0o600)
    pickles = sweep / ".submitit"
    if "submitit_folder" in config.hydra.launcher:
        pickles.mkdir(exist_ok=True)
        pickles.chmod(0o700)
    make_record = logging.getLogRecordFactory()

    def without_arguments(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if record.name and record.name.startswith("hydra"):
            line = record.getMessage()
            for argument in _plain(config.hydra.overrides.task):
                line = line.replace(argument, argument_without_secrets(argument))
            record.msg, record.args = without_secrets(line), ()
        return record

    logging.setLogRecordFactory(without_arguments)
    try:
        yield
    finally:
        logging.setLogRecordFactory(make_record)
        clean_file(saved)
        # A job that has no result may still be queued, and needs its own.
        for result in pickles.glob("*/*_0_result.pkl"):
            result.with_name(result.name.replace("_0_result", "_submitted")).unlink(missing_ok=True)
            result.unlink()


def clean_file(path: Path) -> None:
    """Rewrite a YAML file of Hydra's without its secrets."""
    with suppress(OSError, yaml.YAMLError):  # it may be absent, or just being written
        written = yaml.load(path.read_bytes(), _QUICK_LOADER)
        if (shown := _without_secrets(written)) != written:
            write_yaml(path, shown)


def _without_secrets(written: Any) -> Any:
    if isinstance(written, list):
        return list(map(argument_without_secrets, written))
    shown = without_secrets(written)
    for kind, arguments in (written or {}).get("hydra", {}).get("overrides", {}).items():
        shown["hydra"]["overrides"][kind] = _without_secrets(arguments)
    return shown


def _plain(node: Any) -> Any:
    return OmegaConf.to_container(node, resolve=False, enum_to_str=True)

"""Turns the Python arguments of `Trainer` and `train` into a job."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from types import MappingProxyType
from typing import Any

from omegaconf import Container, DictConfig, OmegaConf

from rlkit.checkpoints.inherited import with_inherited_settings
from rlkit.checkpoints.run_config import resumed_if_asked, run_config
from rlkit.config.compose import compose_config, given_keys
from rlkit.config.keys import DEFAULTS, as_plain_data, flatten
from rlkit.config.saved import CONFIG_FILE, with_secrets
from rlkit.config.schema import Config
from rlkit.config.sources import read_yaml
from rlkit.config.trust import require_trust
from rlkit.errors import ConfigError
from rlkit.importers.rllib.objects import Imported, import_config, is_rllib_config
from rlkit.job import Job
from rlkit.messages import logger
from rlkit.plugins.registry import Registry
from rlkit.seeding import OwnGenerators
from rlkit.tracking.run_dir import RunDir
from rlkit.training.devices import job_to_train

Overrides = Mapping[str, Any] | Sequence[str] | PathLike[str]


def job_from_arguments(
    env: Any,
    overrides: Overrides,
    experiment: str | None,
    config_dir: str | Path | None,
    run_dir: str | Path | None,
    evaluates_on_request: bool = False,
) -> tuple[Job, RunDir]:
    with OwnGenerators().active():  # plugins and the env's constructor may draw from them
        config, named = config_from_arguments(env, overrides, experiment, config_dir)
        config = resumed_if_asked(config, Path(run_dir)) if run_dir else config
        job = job_to_train(config, named, evaluates_on_request=evaluates_on_request)
    return job, RunDir(run_dir or config.resume or f"outputs/{datetime.now():%Y-%m-%d/%H-%M-%S-%f}")


def config_from_arguments(
    env: Any, overrides: Overrides, experiment: str | None, config_dir: str | Path | None
) -> tuple[Config, list[str]]:
    """Return the config, and the keys that the user set."""
    if is_rllib_config(env):
        return _config_from_rllib(import_config(env), overrides, experiment, config_dir)
    if is_rllib_config(overrides):
        return _config_from_rllib(import_config(overrides, env), (), experiment, config_dir)
    if isinstance(env, Mapping | DictConfig):
        raise ConfigError("The first argument is the env. Pass config keys as overrides=...")
    return _composed(env, overrides, experiment, config_dir)


def _config_from_rllib(
    imported: Imported, overrides: Overrides, experiment: str | None, config_dir: str | Path | None
) -> tuple[Config, list[str]]:
    if experiment is not None:
        raise ConfigError(f"An RLlib config is an experiment. Leave out experiment={experiment}.")
    with TemporaryDirectory() as directory:
        (path := Path(directory, "experiment", "from_rllib.yaml")).parent.mkdir()
        path.write_text(imported.experiment.text(), "utf-8")
        arguments = None, overrides, path.stem, config_dir, [Path(directory)], imported.objects
        config, named = _composed(*arguments)
    if config.import_strict:
        imported.experiment.refuse_losses()
    for remark in imported.experiment.remarks(only_losses=True):
        logger.info(remark)
    return replace(config, import_strict=True), [key for key in named if key != "import_strict"]


def _composed(
    env: Any,
    overrides: Overrides,
    experiment: str | None,
    config_dir: str | Path | None,
    more_dirs: Sequence[Path] = (),
    objects: Mapping[str, Any] = MappingProxyType({}),
) -> tuple[Config, list[str]]:
    """`objects` belong to the experiment, so the overrides win over them."""
    saved_by = _run_that_saved(Path(overrides)) if isinstance(overrides, str | PathLike) else None
    given = _plain(_read_if_a_file(overrides))
    values, arguments = (flatten(given), []) if isinstance(given, Mapping) else ({}, list(given))
    named = [*given_keys(arguments), *values]
    if saved_by is not None or (isinstance(given, Mapping) and "chosen" in given):
        # Only a run's saved config has `chosen`. It lists every key, set by the user or not.
        values.pop("command", None)
        values.pop("trust_code", None)
        defaults = flatten(as_plain_data(DEFAULTS))
        named = [key for key in values if values[key] != defaults.get(key)]
        values.setdefault("auto_defaults", False)  # it is from before there were any
    values = {key: x for key, x in objects.items() if key not in given_keys(arguments)} | values
    if experiment is not None:
        arguments.insert(0, f"+experiment={experiment}")
    if env is not None:
        values["env.id"] = env
    directories = [*more_dirs, *Registry().config_dirs()]
    config = compose_config(arguments, values, config_dir, directories, run_config, is_one_run=True)
    if saved_by is not None:
        asked = replace(DEFAULTS, env=replace(DEFAULTS.env, id=config.env.id)) if env else DEFAULTS
        require_trust(config, asked, saved_by)
    if config.command != "train":
        raise ConfigError(f"command={config.command} is for the command line. Leave it out here.")
    return with_inherited_settings(config), named


def _run_that_saved(path: Path) -> Path | None:
    directory = path if path.is_dir() else path.parent
    return directory if (directory / "plan.json").exists() else None


def _read_if_a_file(overrides: Any) -> Any:
    if not isinstance(overrides, str | PathLike):
        return overrides
    path = Path(overrides)
    if isinstance(overrides, str) and "=" in overrides and not path.exists():
        raise ConfigError(f"overrides is one string. Pass a list or a dict: {overrides.split()}.")
    path = path / CONFIG_FILE if path.is_dir() else path
    if not path.is_file():
        raise ConfigError(f"overrides={overrides}: there is no file {path.resolve()}.")
    # As a resume reads it: a run's options may hold text that looks like an interpolation.
    tree = read_yaml(path)
    values: Any = OmegaConf.to_container(tree, resolve=not path.with_name("plan.json").exists())
    return with_secrets(values, path)


def _plain(value: Any) -> Any:
    """Return the value with OmegaConf's containers resolved, and every other object as it is."""
    if isinstance(value, Container):
        return OmegaConf.to_container(value, resolve=True)
    if type(value) is dict and any(_plain(entry) is not entry for entry in value.values()):
        return {name: _plain(entry) for name, entry in value.items()}
    if type(value) is list and any(_plain(entry) is not entry for entry in value):
        return list(map(_plain, value))
    return value

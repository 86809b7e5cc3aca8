"""Hydra's and OmegaConf's errors, reworded to name the key and the fix."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from hydra.errors import CompactHydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import OmegaConfBaseException

from rlkit.config.keys import KEYS, SECTIONS, unknown_key
from rlkit.errors import ConfigError, did_you_mean

HYDRA_ERRORS = CompactHydraException, OmegaConfBaseException

_LAUNCHERS = "joblib", "ray", "submitit_local", "submitit_slurm"


@contextmanager
def explained_hydra_errors() -> Iterator[None]:
    try:
        yield
    except HYDRA_ERRORS as error:
        raise ConfigError(explain(error)) from None


def explain(error: Exception) -> str:
    message = str(error)
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, option = error.missing_cfg_file.rpartition("/")
        if group == "hydra/launcher" and option in _LAUNCHERS:
            package = f"hydra-{option.partition('_')[0]}-launcher"
            return f"{group}={option} is not installed. Run: pip install {package}"
        return (
            f"There is no {group} called {option}.{did_you_mean(option, error.options)}\n"
            f"Choose from: {', '.join(error.options)}. "
            + ("For any other env, set env.id." if group == "env" else "--config-dir adds yours.")
        )
    if isinstance(error, OverrideParseException):
        return (
            f"Cannot read the argument {error.override}. Write key=value with no spaces around "
            "the =, and put quotes around a value with special characters: \"key='a (b)'\"."
        )
    if found := re.match(r"Ambiguous value for argument '(.*)'", message):
        return (
            f"{found[1]} has several values. Add -m to sweep over them, write a list as [1,2], "
            "or write a number without commas."
        )
    if found := re.match(r"Could not (?:override|append to config\..*? at) '(.*?)'", message):
        key = found[1]
        if key == "experiment":
            return "An experiment is added with a plus sign: +experiment=NAME."
        if "defaults list" in message:
            return f"The config group {key} is added with a plus sign: +{key}=NAME."
        if key in KEYS or key in SECTIONS:
            return f"{key} exists already, so it takes no plus sign: write {key}=VALUE."
        return unknown_key(key)
    if isinstance(error, OmegaConfBaseException) and error.full_key:
        return f"{error.full_key}: {message.splitlines()[0]}"
    return message.partition("\nConfig search path:")[0].strip()

"""Finding and calling the code that a config names."""

import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from itertools import product
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from rlkit.errors import ConfigError, did_you_mean
from rlkit.references import LostObjectError, Reference, cannot_be_imported, refuse_placeholders

_EXTRAS = {
    "ale_py": "atari",
    "envpool": "envpool",
    "imageio": "video",
    "minatar": "minatar",
    "mpe2": "pettingzoo",
    "onnxruntime": "onnx",
    "onnxscript": "onnx",
    "optuna": "sweeps",
    "pettingzoo": "pettingzoo",
    "popgym": "popgym",
    "ray": "ray",
    "tensorboard": "tensorboard",
}


def import_module(name: str, setting: str) -> ModuleType:
    """Import a module for `setting`. Errors inside the module keep their traceback."""
    if name.endswith(".py") or not all(part.isidentifier() for part in name.split(".")):
        raise ConfigError(
            f"{setting}: '{name}' is not a module name. For the file envs/maze.py, "
            "write envs.maze before the colon."
        )
    require_extra(name, setting)
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            require_extra(error.name or "", setting)
            raise
        raise ConfigError(
            f"{setting}: there is no module '{name}'. Install it, or run from the directory "
            "that holds it."
        ) from None


def import_object(path: str, setting: str) -> Any:
    """Return the object at `module:name`, or the one that was given in its place."""
    if isinstance(path, Reference):
        return path.target
    if cannot_be_imported(path):
        raise LostObjectError(setting)
    module_name, _, name = path.partition(":")
    module = import_module(module_name, setting)
    try:
        return attrgetter(name)(module)
    except AttributeError:
        if module_name == "__main__":  # another script, or a notebook
            raise LostObjectError(setting) from None
        raise ConfigError(
            f"{setting}: module '{module_name}' has no '{name}'.{did_you_mean(name, dir(module))}"
        ) from None


def own_modules() -> dict[str, Path]:
    """Return the files of the imported modules that are neither rlkit's nor installed."""
    # Windows keeps the standard library's compiled modules apart from the rest.
    folders = product((sys.prefix, sys.base_prefix), ("lib", "DLLs"))
    installed = tuple(str(Path(*folder)).lower() for folder in folders)
    ours = f"{Path(__file__).parent}{os.sep}"
    files = ((n, getattr(m, "__dict__", {}).get("__file__")) for n, m in list(sys.modules.items()))
    return {
        name: Path(file)
        for name, file in files
        if isinstance(file, str) and "-packages" not in file
        if not file.lower().startswith(installed)
        if not file.startswith(ours)
    }


def check_options(
    function: Callable[..., Any], options: Mapping[str, Any], key: str, positional: int = 0
) -> None:
    """Refuse the `options` under config key `key` if `function` cannot be called with them.

    Checking first tells a mistake in the config from a TypeError inside the user's code.
    """
    refuse_placeholders(options, key)
    signature = inspect.signature(function)
    name = getattr(function, "__name__", repr(function))
    parameters = list(signature.parameters.values())[positional:]
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        accepted = [parameter.name for parameter in parameters]
        for option in options:
            if option not in accepted:
                raise ConfigError(
                    f"{key}.{option}: {name} has no such option.{did_you_mean(option, accepted)} "
                    f"It takes: {', '.join(accepted) or 'no options'}."
                )
    try:
        signature.bind(*[None] * positional, **options)
    except TypeError as error:
        raise ConfigError(f"{key}: {name}{signature} cannot be called: {error}.") from None


def own_copy(options: Any, lists: bool = True) -> Any:
    """Options that their receiver may change: dicts and lists are new, and other objects shared."""
    if type(options) is dict:
        return {name: own_copy(value, lists) for name, value in options.items()}
    return list(map(own_copy, options)) if lists and type(options) is list else options


def require_extra(module: str, setting: str) -> None:
    """Say how to get a module, if it is missing and comes with one of rlkit's extras."""
    package = module.partition(".")[0]
    if package in _EXTRAS and importlib.util.find_spec(package) is None:
        raise ConfigError(
            f"{setting} needs {package}, which is not installed. In rlkit's checkout, run: "
            f'pip install ".[{_EXTRAS[package]}]"'
        )

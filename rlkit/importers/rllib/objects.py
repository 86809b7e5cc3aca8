"""An RLlib `AlgorithmConfig`, or its `to_dict()`, read without importing RLlib."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from numbers import Integral, Real
from typing import Any, NamedTuple

from rlkit.errors import ConfigError
from rlkit.importers.experiment import Experiment
from rlkit.importers.rllib.reading import flattened
from rlkit.importers.rllib.translation import translate

_IN_EVERY_DICT = {"env", "env_config", "framework", "batch_mode"}
_STAND_IN = "given:object"


class Imported(NamedTuple):
    """An experiment, and the settings that its file could not hold."""

    experiment: Experiment
    objects: dict[str, Any]


def is_rllib_config(given: object) -> bool:
    if isinstance(given, Mapping):
        return given.keys() >= _IN_EVERY_DICT
    return bool(_rllib_classes(given))


def translate_config(given: Any, **changes: Any) -> Experiment:
    """Translate it as its params.json would be, with these `changes` to its keys."""
    theirs = _as_dict(given) | changes
    plain, classes = _as_data(theirs), _rllib_classes(given)
    if classes and (algorithm := classes[0].__name__.removesuffix("Config")) != "Algorithm":
        plain["run"] = algorithm
    for name in (objects := _objects_in(theirs)):
        del plain["env_config"][str(name)]
    experiment = translate(flattened(plain))
    for name in objects:
        experiment.lose(f"env_config.{name}", "it is not plain data")
    for key, value in theirs.items():
        if key.startswith("callbacks") and value and not _is_of_rllib(value):
            experiment.lose(key, "callbacks have to be ported: see docs/from-rllib.md")
    return experiment


def import_config(given: Any, env: Any = None) -> Imported:
    """Translate it for one run in this process. An `env` takes the place of its own."""
    theirs = _as_dict(given)
    if (env := theirs.get("env") if env is None else env) is None:
        raise ConfigError("The RLlib config names no env. Call its environment(), or pass one.")
    objects = {} if isinstance(env, str) else {"env.id": env}
    if live := _objects_in(theirs):
        objects["env.kwargs"] = live
    options = {name: x for name, x in (theirs.get("env_config") or {}).items() if name not in live}
    name = env if isinstance(env, str) else _STAND_IN
    experiment = translate_config(given, env=name, env_config=options)
    if grid := [key for key, values in experiment.values.items() if len(values) > 1]:
        raise ConfigError(
            f"The RLlib config has a grid_search for {', '.join(grid)}, and this is one run. "
            "Choose a value, or make a sweep of it with command=import_rllib file=module:name."
        )
    return Imported(experiment, objects)


def _as_dict(given: Any) -> dict[str, Any]:
    return dict(given.to_dict() if _rllib_classes(given) else given)


def _objects_in(theirs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: x for name, x in (theirs.get("env_config") or {}).items() if not _is_data(x)}


def _rllib_classes(given: object) -> list[type]:
    """Return RLlib's own among the classes of an `AlgorithmConfig`, the most specific first."""
    classes = list(filter(_is_of_rllib, type(given).__mro__))
    return classes if any(each.__name__ == "AlgorithmConfig" for each in classes) else []


def _is_of_rllib(given: object) -> bool:
    return isinstance(given, type) and given.__module__.startswith("ray.rllib.")


def _is_data(value: Any) -> bool:
    if type(value) is dict:
        return all(type(name) is str and _is_data(entry) for name, entry in value.items())
    if type(value) is list:
        return all(map(_is_data, value))
    return type(value) in (str, int, float, bool, type(None))


def _as_data(value: Any) -> Any:
    """Return what JSON would hold, with text in place of code."""
    if isinstance(value, Enum):
        return _as_data(value.value)
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return {str(name): _as_data(entry) for name, entry in value.items()}
    if isinstance(value, list | tuple | set):
        return list(map(_as_data, sorted(value, key=str) if isinstance(value, set) else value))
    return str(value)

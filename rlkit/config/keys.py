"""The schema seen as dotted keys, and configs seen as plain data."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import Field, fields, is_dataclass
from functools import reduce
from numbers import Integral, Real
from pathlib import PurePath
from typing import Any

from rlkit.config.foreign_names import foreign_hint
from rlkit.config.idle import Idle
from rlkit.config.schema import Config
from rlkit.errors import did_you_mean
from rlkit.references import placeholder

DEFAULTS = Config()


def _walk(section: Any, prefix: str = "") -> Iterator[tuple[str, Field[Any]]]:
    for entry in fields(section):
        if is_dataclass(entry.type):
            yield from _walk(entry.type, f"{entry.name}.")
        elif entry.metadata:
            yield prefix + entry.name, entry


KEYS = dict(_walk(Config))
SECTIONS = tuple(entry.name for entry in fields(Config) if is_dataclass(entry.type))


def value_of(config: Config, key: str) -> Any:
    return reduce(getattr, key.split("."), config)


def idle_cases(key: str) -> list[Idle]:
    """Return the cases in which a key has no effect: its own, and then its section's."""
    section = value_of(DEFAULTS, key.partition(".")[0])
    return [*KEYS[key].metadata["idle"], *([section.IDLE] if hasattr(section, "IDLE") else [])]


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested sections to dotted keys. A key's own value stays whole, mapping or not."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        key = f"{prefix}{name}"
        if key in SECTIONS and isinstance(value, Mapping):
            flat |= flatten(value, f"{key}.")
        else:
            flat[key] = value
    return flat


def set_value(flat: dict[str, Any], key: str, value: Any) -> None:
    """Set a key of a flattened config, or an option below one. Mappings of options are merged."""
    owner = next((known for known in KEYS if key.startswith(f"{known}.")), key)
    if owner != key and isinstance(flat.get(owner), dict):
        for option in reversed(key.removeprefix(f"{owner}.").split(".")):
            value = {option: value}
        key = owner
    flat[key] = merged(flat.get(key), value)


def merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {name: merged(old.get(name), value) for name, value in new.items()}


def as_plain_data(config: Config) -> dict[str, Any]:
    """Nested dicts, lists and scalars. A Python object among the options becomes a placeholder."""
    plain = json.loads(json.dumps(config, default=_plain, skipkeys=True))
    plain["algorithm"] |= plain["algorithm"].pop("declared")
    del plain["unset"]
    return plain


def _plain(value: Any) -> Any:
    if type(value).__module__ == Config.__module__:
        return vars(value)
    if isinstance(value, Real):  # NumPy's scalars
        return int(value) if isinstance(value, Integral) else float(value)
    return str(value) if isinstance(value, PurePath) else placeholder(value)


def values_of(config: Config) -> dict[str, Any]:
    """Return the values by key, from which `parse_config` would make the same config."""
    values = {key: "auto" if key in config.unset else value_of(config, key) for key in KEYS}
    return values | declared_values(config)


def left_to_rlkit(config: Config) -> set[str]:
    """Return the keys whose values the user has not set, and that are or will be chosen."""
    chosen = flatten(config.chosen).items()
    return {*config.unset, *(k for k, x in chosen if k in KEYS and _is(value_of(config, k), x))}


def _is(value: Any, plain: Any) -> bool:
    return json.dumps(value) == json.dumps(plain)  # tuples are saved as lists


def declared_values(config: Config) -> dict[str, Any]:
    """Return the algorithm's own keys."""
    return {f"algorithm.{name}": value for name, value in config.algorithm.declared.items()}


def unknown_key(key: str, declared: Sequence[str] = ()) -> str:
    """Return the message for a key that is neither in the schema nor `declared`."""
    section, _, name = key.rpartition(".")
    keys = [*KEYS, *declared]
    siblings = [known for known in keys if known.rpartition(".")[0] == section]
    # The right name in the wrong section is as common a slip as a typo.
    elsewhere = [known for known in keys if known.rpartition(".")[2] == name]
    hint = foreign_hint(key)
    if elsewhere and not (hint and section and section not in SECTIONS):
        hint = f" Did you mean {' or '.join(elsewhere)}?"
    else:
        hint = hint or did_you_mean(key, [*keys, *SECTIONS, "+experiment"])
    if section in SECTIONS:
        hint += f"\n{section} has: {', '.join(known.split('.')[1] for known in siblings)}."
    return f"There is no key {key}.{hint or ' --help lists them all.'}"

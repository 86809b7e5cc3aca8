"""The schema seen as dotted keys, and configs seen as plain data."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import Field, fields, is_dataclass
from functools import reduce
from typing import Any

from rlkit.config.rllib_names import rllib_hint
from rlkit.config.schema import Config
from rlkit.errors import did_you_mean

DEFAULTS = Config()


def _walk(section: Any, prefix: str = "") -> Iterator[tuple[str, Field[Any]]]:
    for entry in fields(section):
        if is_dataclass(entry.type):
            yield from _walk(entry.type, f"{entry.name}.")
        else:
            yield prefix + entry.name, entry


KEYS = dict(_walk(Config))
SECTIONS = tuple(entry.name for entry in fields(Config) if is_dataclass(entry.type))


def value_of(config: Config, key: str) -> Any:
    return reduce(getattr, key.split("."), config)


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
    flat[key] = _merged(flat.get(key), value)


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {name: _merged(old.get(name), value) for name, value in new.items()}


def as_plain_data(config: Config) -> dict[str, Any]:
    """Nested dicts, lists and scalars. A Python object among the options becomes its repr."""
    return json.loads(json.dumps(config, default=_sections_or_repr, skipkeys=True))


def _sections_or_repr(value: Any) -> Any:
    return vars(value) if type(value).__module__ == Config.__module__ else repr(value)


def spell(value: Any) -> str:
    """A value as one would type it on the command line."""
    if isinstance(value, str):
        return value
    return json.dumps(value, default=repr, separators=(",", ":"), skipkeys=True)


def unknown_key(key: str) -> str:
    """The message for a key that is not in the schema."""
    section, _, name = key.rpartition(".")
    siblings = [known for known in KEYS if known.rpartition(".")[0] == section]
    # The right name in the wrong section is as common a slip as a typo.
    elsewhere = [known for known in KEYS if known.rpartition(".")[2] == name]
    if elsewhere:
        hint = f" Did you mean {' or '.join(elsewhere)}?"
    else:
        hint = rllib_hint(key) or did_you_mean(key, [*KEYS, *SECTIONS, "+experiment"])
    if section in SECTIONS:
        hint += f"\n{section} has: {', '.join(known.split('.')[1] for known in siblings)}."
    return f"There is no key {key}.{hint or ' --help lists them all.'}"

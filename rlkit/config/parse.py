"""Checks plain values, and makes a `Config` of them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rlkit.config.keys import DEFAULTS, KEYS, SECTIONS, flatten, spell, unknown_key
from rlkit.config.rules import RejectedError
from rlkit.config.schema import Config
from rlkit.errors import ConfigError


def parse_config(values: Mapping[str, Any]) -> Config:
    """Check `values`, nested or with dotted keys, and lay them over the defaults.

    All mistakes are reported together.
    """
    changes: dict[str, dict[str, Any]] = {section: {} for section in ("", *SECTIONS)}
    mistakes = []
    for key, value in flatten(values).items():
        if (key in SECTIONS or key not in KEYS) and "\xa0" in f"{key}{value}":
            mistakes.append(
                f"{key}: a no-break space stands where YAML needs a plain one. Retype it."
            )
        elif key in SECTIONS:
            mistakes.append(
                f"{key}={spell(value)}: {key} is a section, so it holds keys. To choose a preset "
                f"in a YAML file, add `- override /{key}: NAME` to its defaults list."
            )
        elif key not in KEYS:
            mistakes.append(unknown_key(key))
        else:
            section, _, name = key.rpartition(".")
            rule = KEYS[key].metadata["rule"]
            try:
                changes[section][name] = rule.convert(value)
            except RejectedError as hint:
                mistakes.append(f"{key}={spell(value)}: expected {rule.expects}.{hint}")
    if mistakes:
        raise ConfigError("\n".join(mistakes))
    sections = {name: replace(getattr(DEFAULTS, name), **changes[name]) for name in SECTIONS}
    return Config(**changes[""], **sections)

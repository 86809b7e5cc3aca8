"""Checks plain values, and makes a `Config` of them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from rlkit.config.keys import DEFAULTS, KEYS, SECTIONS, flatten, unknown_key, value_of
from rlkit.config.rules import POLICY_SECTIONS, spell
from rlkit.config.schema import Config
from rlkit.errors import ConfigError


def parse_config(values: Mapping[str, Any]) -> Config:
    """Check `values`, nested or with dotted keys, and lay them over the defaults.

    All mistakes are reported together. Unless the algorithm is the default one, an unknown
    `algorithm.` key may be its own, and is kept for `check_algorithm` to judge.
    """
    changes: dict[str, dict[str, Any]] = {section: {} for section in ("", *SECTIONS)}
    mistakes, declared = [], {}
    flat = flatten(values)
    choosing = "algorithm.name", "resume", "checkpoint"
    is_chosen = any(flat.get(key) not in (None, value_of(DEFAULTS, key)) for key in choosing)
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        if (key in SECTIONS or key not in KEYS) and "\xa0" in f"{key}{value}":
            mistakes.append(
                f"{key}: a no-break space stands where YAML needs a plain one. Retype it."
            )
        elif key in SECTIONS and value is None:
            continue
        elif key in SECTIONS:
            mistakes.append(
                f"{key}={spell(value)}: {key} is a section, so it holds keys. To choose a preset "
                f"in a YAML file, add `- override /{key}: NAME` to its defaults list."
            )
        elif key not in KEYS and section == "algorithm" and is_chosen:
            declared[name] = value
        elif key not in KEYS:
            mistakes.append(unknown_key(key))
        else:
            try:
                changes[section][name] = KEYS[key].metadata["rule"].check(key, value)
            except ConfigError as mistake:
                mistakes.append(str(mistake))
    for name, policy in changes["multi_agent"].get("policies", {}).items():
        mistakes += _check_own_keys(f"multi_agent.policies.{name}", policy)
    if mistakes:
        raise ConfigError("\n".join(mistakes))
    changes["algorithm"]["declared"] = declared
    if (memory := changes["model"].get("memory")) in ("lstm", "attention"):
        changes["model"][f"use_{memory}"] = True
    sections = {name: replace(getattr(DEFAULTS, name), **changes[name]) for name in SECTIONS}
    return Config(**changes[""], **sections)


def _check_own_keys(owner: str, policy: dict[str, Any]) -> Iterator[str]:
    """Convert a policy's own values in place, and yield the mistakes among them."""
    for section in POLICY_SECTIONS:
        for name, value in (own := policy.get(section, {})).items():
            try:
                if (key := f"{section}.{name}") in KEYS:
                    own[name] = KEYS[key].metadata["rule"].check(f"{owner}.{key}", value)
                elif section != "algorithm":
                    yield f"{owner}: {unknown_key(key)}"
            except ConfigError as mistake:
                yield str(mistake)

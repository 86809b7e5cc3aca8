"""Checks plain values, and makes a `Config` of them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from rlkit.config.keys import (
    DEFAULTS,
    KEYS,
    SECTIONS,
    as_plain_data,
    flatten,
    unknown_key,
    value_of,
    values_of,
)
from rlkit.config.rules import POLICY_SECTIONS, spell
from rlkit.config.schema import AUTO_KEYS, NO_ENV, Config
from rlkit.errors import ConfigError


def parse_config(values: Mapping[str, Any]) -> Config:
    """Check `values`, nested or with dotted keys, and lay them over the defaults.

    All mistakes are reported together. Unless the algorithm is the default one, an unknown
    `algorithm.` key may be its own, and is kept for `check_algorithm` to judge.
    """
    changes: dict[str, dict[str, Any]] = {section: {} for section in ("", *SECTIONS)}
    mistakes, declared = [], {}
    flat = {k: x for k, x in flatten(values).items() if not (k in AUTO_KEYS and _is_auto(x))}
    choosing = "algorithm.name", "resume", "checkpoint"
    if _is_auto(flat.get("env.id", "auto")):
        is_new = not (flat.get("resume") or flat.get("checkpoint"))
        flat["env.id"] = NO_ENV if flat.get("data.path") and is_new else DEFAULTS.env.id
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
    config = Config(**changes[""], **sections)
    # The plain value of a few keys is `auto`. Once that was chosen, no other may take its place.
    settled = {key for key, value in flatten(config.chosen).items() if _is_auto(value)}
    unset = tuple(key for key in AUTO_KEYS if key not in flat and key not in settled)
    return replace(config, unset=unset) if config.auto_defaults else config


def with_chosen(config: Config, values: Mapping[str, Any]) -> Config:
    """Give these values to those of their keys that are unset, and note that they were chosen."""
    chosen = {key: value for key, value in values.items() if key in config.unset}
    filled = parse_config(values_of(config) | chosen)
    plain = flatten(as_plain_data(filled))
    record = flatten(config.chosen) | {key: plain[key] for key in chosen}
    unset = tuple(key for key in filled.unset if key not in chosen)
    return replace(filled, chosen=record, unset=unset)


def with_settled(config: Config, values: Mapping[str, Any]) -> Config:
    """Fill in those of these keys that are at their defaults, and record them as chosen."""
    settled = {k: x for k, x in values.items() if value_of(config, k) == value_of(DEFAULTS, k)}
    return replace(parse_config(values_of(config) | settled), chosen=config.chosen | settled)


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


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

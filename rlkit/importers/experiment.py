"""The experiment that an importer builds up, and the file that it becomes."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from omegaconf import OmegaConf

from rlkit.config.keys import DEFAULTS, KEYS, value_of
from rlkit.config.rules import RejectedError, spell
from rlkit.errors import ConfigError


@dataclass
class Experiment:
    """The rlkit settings that an importer has translated, with its remarks on them."""

    values: dict[str, list[Any]] = field(default_factory=dict)
    """For each of our keys, one value, or several from a grid search."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Their keys, and why."""
    notes: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    """Those of the keys that are left out which change what is learned."""

    def lose(self, theirs: str, why: str) -> None:
        self.left_out[theirs] = why
        self.lost.append(theirs)

    def refuse_losses(self) -> None:
        if self.lost:
            listed = "".join(f"\n  {key}: {self.left_out[key]}" for key in dict.fromkeys(self.lost))
            raise ConfigError(
                f"These settings change what is learned, and cannot be carried over:{listed}\n"
                "Change them there, or set import_strict=false to import the rest."
            )

    def set(self, ours: str, theirs: str, *values: Any) -> list[Any]:
        """Check the values, which come from their key of that name."""
        rule, converted = KEYS[ours].metadata["rule"], []
        for value in values:
            try:
                converted.append(rule.convert(value))
            except RejectedError as hint:
                raise ConfigError(
                    f"{theirs}: {spell(value)} cannot become {ours}, which takes {rule.expects}."
                    f"{hint} Change it in the file, or remove it."
                ) from None
        self.values[ours] = converted
        return converted

    def put(self, values: dict[str, Any]) -> None:
        self.values |= {key: [value] for key, value in values.items()}

    def is_ever(self, key: str) -> bool:
        return any(self.values.get(key, ()))

    def drop_defaults(self) -> None:
        for key in self.values.keys() & KEYS.keys() - {"env.id"}:
            if _plain(self.values[key]) == _plain([value_of(DEFAULTS, key)]):
                del self.values[key]

    def remarks(self, only_losses: bool = False) -> list[str]:
        """Return one printable line for each remark, so that none can end a comment.

        With `only_losses`, a key that is left out is listed only if it changes what is learned.
        """
        by_reason = defaultdict(list)
        for key, reason in self.left_out.items():
            if key in self.lost or not only_losses:
                by_reason[reason].append(key)
        lost = (f"Not carried over, as {why}: {', '.join(keys)}" for why, keys in by_reason.items())
        return [json.dumps(remark)[1:-1].replace('\\"', '"') for remark in (*self.notes, *lost)]

    def text(self) -> str:
        comments = "".join(f"# {line}\n" for line in ["@package _global_", *self.remarks()])
        # Where the source is silent it has its own defaults, which no choice of ours may replace.
        return comments + _as_yaml(self.values | {"auto_defaults": [False]})


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(value, default=str))


def _as_yaml(given: dict[str, list[Any]]) -> str:
    tree: dict[str, Any] = {}
    grid = {}
    for key in (key for key in dict.fromkeys([*KEYS, *given]) if key in given):
        first, *others = values = _literal(_plain(given[key]))
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = first
        if others:
            grid[key] = ",".join(map(_as_override, values))
    if grid:
        tree["hydra"] = {"mode": "MULTIRUN", "sweeper": {"params": grid}}
    # OmegaConf quotes the strings that it would read back as numbers, such as "1e5".
    return OmegaConf.to_yaml(OmegaConf.create(tree))


def _literal(value: Any) -> Any:
    """Text stays text: `${...}` in an experiment file would be evaluated."""
    if isinstance(value, dict):
        return {key: _literal(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return list(map(_literal, value))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def _as_override(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_as_override(entry)}" for key, entry in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_as_override, value)) + "]"
    return json.dumps(value, ensure_ascii=False)

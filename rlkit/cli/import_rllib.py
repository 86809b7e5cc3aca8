"""`command=import_rllib`: an RLlib config as an experiment file."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from rlkit.atomic import unused_path, write_atomically
from rlkit.config.keys import KEYS
from rlkit.config.schema import Config
from rlkit.errors import ConfigError, warn
from rlkit.importers.rllib.reading import read_rllib
from rlkit.importers.rllib.translation import Translation, translate


def import_rllib(config: Config) -> None:
    if config.file is None:
        raise ConfigError("command=import_rllib needs file=PATH: RLlib's YAML or params.json.")
    translation = translate(read_rllib(Path(config.file), config.entry))
    by_reason = defaultdict(list)
    for key, reason in translation.left_out.items():
        by_reason[reason].append(key)
    remarks = [*translation.notes]
    remarks += [f"Not carried over, as {why}: {', '.join(keys)}" for why, keys in by_reason.items()]
    # One printable line each, so that nothing in the file can end a comment.
    remarks = [json.dumps(remark)[1:-1].replace('\\"', '"') for remark in remarks]
    text = "".join(f"# {line}\n" for line in ["@package _global_", *remarks]) + _as_yaml(
        translation
    )
    if config.out is None:
        print(text, end="")
        return
    write_atomically(path := unused_path(config.out), text.encode())
    for remark in remarks:
        warn(remark)
    print(f"Experiment: {path}")


def _as_yaml(translation: Translation) -> str:
    tree: dict[str, Any] = {}
    grid = {}
    for key in (key for key in KEYS if key in translation.values):
        first, *others = values = _literal(json.loads(json.dumps(translation.values[key])))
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

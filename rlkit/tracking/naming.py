"""What a run is called in MLflow."""

import json
import re
from collections.abc import Iterable
from zlib import crc32

from rlkit.config.keys import as_plain_data, flatten
from rlkit.config.rules import spell
from rlkit.config.saved import INCIDENTAL, comparable
from rlkit.config.schema import Config
from rlkit.config.secrets import has_hidden_secret, without_secrets

_NO_SETTINGS = *INCIDENTAL, "seed", "command", "resume", "checkpoint"
_NOT_SPELT = *_NO_SETTINGS, "env.id", "data.path", "chosen", "presets"
_LONGEST = 100


def name_for(config: Config, named: Iterable[str]) -> str:
    """Return the env, the presets, as many of the keys that were given as fit, and the seed."""
    values = flatten(without_secrets(as_plain_data(config)))
    words = [f"{group}={option}" for group, option in config.presets.items() if group != "env"]
    for key in dict.fromkeys(named):
        owner = next((known for known in values if f"{key}.".startswith(f"{known}.")), None)
        if owner and not key.startswith(_NOT_SPELT):
            value = values[owner]
            for option in key.split(".")[owner.count(".") + 1 :]:
                value = value.get(option) if isinstance(value, dict) else value
            word = f"{key.removesuffix('.name').rpartition('.')[2]}={spell(value)}"
            if len(" ".join([*words, word])) <= _LONGEST and not has_hidden_secret(word):
                words.append(word)
    return without_secrets(" ".join([config.subject, *dict.fromkeys(words), f"seed={config.seed}"]))


def with_short_numbers(name: str) -> str:
    """Round the values that a search has drawn."""
    return re.sub(r"(?<==)-?\d+\.\d{8,}(e-?\d+)?", lambda found: f"{float(found[0]):.4g}", name)


def settings_code(config: Config) -> str:
    """Return a few characters that runs share if they differ in nothing but their seeds."""
    settings = {k: x for k, x in comparable(config).items() if not k.startswith(_NO_SETTINGS)}
    return code_of(json.dumps(settings))


def code_of(text: str) -> str:
    return f"{crc32(text.encode(errors='replace')):08x}"[:6]

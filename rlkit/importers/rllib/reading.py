"""An RLlib file as one flat mapping."""

import ast
import json
from pathlib import Path
from typing import Any, cast

from omegaconf import OmegaConf

from rlkit.config.sources import read_yaml, require_small
from rlkit.errors import ConfigError, did_you_mean

_MODEL_SECTIONS = "model", "model_config", "_model_config", "model_config_dict"
_SIGNS_OF_AN_EXPERIMENT = {"run", "config"}


def read_rllib(path: Path, entry: str | None) -> dict[str, Any]:
    """Return the experiment's keys in one mapping, with `model.` and `stop.` keys dotted."""
    content = _parse(path)
    experiments = {
        str(name): value
        for name, value in content.items()
        if isinstance(value, dict) and _SIGNS_OF_AN_EXPERIMENT & value.keys()
    }
    if len(experiments) == len(content):  # a tuned example, which names its experiments
        if entry not in experiments and (entry or len(experiments) > 1):
            raise ConfigError(
                f"{path} holds the experiments {', '.join(experiments)}. Choose one with "
                f"entry=NAME.{did_you_mean(entry or '', experiments)}"
            )
        content = experiments[entry or next(iter(experiments))]
    if isinstance(content.get("config"), dict):
        inner = {key: value for key, value in content.pop("config").items() if value is not None}
        content |= inner
    return flattened(content)


def flattened(content: dict[Any, Any]) -> dict[str, Any]:
    flat = {str(key): value for key, value in content.items()}
    for section, prefix in [("stop", "stop"), *((name, "model") for name in _MODEL_SECTIONS)]:
        if prefix == "model" and isinstance(flat.get(section), str):
            flat[section] = _from_repr(section, flat[section])
        if isinstance(flat.get(section), dict) and "grid_search" not in flat[section]:
            flat |= {f"{prefix}.{key}": value for key, value in flat.pop(section).items()}
    return flat


def _from_repr(section: str, text: str) -> dict[Any, Any]:
    """Parse the repr of a dataclass, as found in params.json, without evaluating it."""
    try:
        call = ast.parse(text.strip(), mode="eval").body
        if isinstance(call, ast.Call) and not call.args:
            return {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        return dict(ast.literal_eval(call))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise ConfigError(
            f"{section}: {text[:200]} is more than plain values, and is never evaluated. "
            "Write it out as keys and values."
        ) from None


def _parse(path: Path) -> dict[Any, Any]:
    if not path.is_file():
        raise ConfigError(f"file={path}: there is no such file.")
    if path.suffix.lower() == ".json":
        require_small(path)
        try:
            content = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"{path} is not valid JSON: {error}") from None
    else:
        content = cast(dict[Any, Any], OmegaConf.to_container(read_yaml(path)))
    if not isinstance(content, dict) or not content:
        raise ConfigError(f"{path} does not hold an RLlib config: expected keys and values.")
    return content

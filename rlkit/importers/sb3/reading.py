"""One entry of an RL Zoo file. The Python that the zoo would evaluate is only parsed."""

import ast
from pathlib import Path
from typing import Any, cast

from omegaconf import OmegaConf

from rlkit.config.yaml_file import read_yaml
from rlkit.errors import ConfigError, did_you_mean
from rlkit.importers.env_ids import is_atari

_AS_PYTHON = "policy_kwargs", "normalize", "replay_buffer_kwargs", "env_kwargs"
_FOR_MANY_ENVS = "atari", "default"


def read_entry(path: Path, env: str) -> tuple[dict[str, Any], str]:
    """The settings that the zoo would use for this env, and the name of their entry."""
    if not path.is_file():
        raise ConfigError(f"file={path}: there is no such file.")
    entries = cast(dict[str, Any], OmegaConf.to_container(read_yaml(path)))
    if env in _FOR_MANY_ENVS:
        raise ConfigError(f"entry={env} serves many envs. Give the id of the one to train.")
    name = env if env in entries else "atari" if is_atari(env) else "default"
    if not isinstance(entries.get(name), dict):
        hint = did_you_mean(env, map(str, entries))
        raise ConfigError(f"entry={env}: {path} has no settings under that name.{hint}")
    settings = {str(key): value for key, value in entries[name].items()}
    for key in (key for key in _AS_PYTHON if isinstance(settings.get(key), str)):
        try:
            settings[key] = _data(ast.parse(settings[key].strip(), mode="eval").body)
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            raise ConfigError(
                f"{key}: {' '.join(settings[key].split())[:200]} is more than values, names and "
                "dict(...), and is never evaluated. Write out what it stands for."
            ) from None
    return settings, name


def _data(node: ast.expr) -> Any:
    """A name such as `nn.ReLU` becomes its last part, as text."""
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[]) if all(k.arg for k in node.keywords):
            return {keyword.arg: _data(keyword.value) for keyword in node.keywords}
        case ast.Dict(keys, values) if None not in keys:
            return {_data(key): _data(x) for key, x in zip(keys, values, strict=True) if key}
        case ast.List(items) | ast.Tuple(items):
            return list(map(_data, items))
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
    return ast.literal_eval(node)

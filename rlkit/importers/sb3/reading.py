"""One entry of an RL Zoo file. The Python that the zoo would evaluate is only parsed."""

import ast
from pathlib import Path
from typing import Any, NamedTuple, cast

import yaml
from omegaconf import OmegaConf

from rlkit.config.sources import read_yaml, require_small
from rlkit.errors import ConfigError, did_you_mean
from rlkit.importers.env_ids import is_atari

_AS_PYTHON = "policy_kwargs", "normalize", "replay_buffer_kwargs", "env_kwargs"
_FOR_MANY_ENVS = "atari", "default"
_ORDERED_DICT = "python/object/apply:collections.OrderedDict"


class Entry(NamedTuple):
    """One env's settings in an RL Zoo file."""

    settings: dict[str, Any]
    name: str
    env: str
    algorithm: str


class _SavedByTheZoo(yaml.SafeLoader):
    """A YAML loader that also reads the zoo's two Python tags, as plain data."""


_SavedByTheZoo.add_constructor(
    f"tag:yaml.org,2002:{_ORDERED_DICT}",
    lambda loader, node: dict(*cast(Any, loader).construct_sequence(node, deep=True)),
)
_SavedByTheZoo.add_constructor(
    "tag:yaml.org,2002:python/tuple",
    lambda loader, node: cast(Any, loader).construct_sequence(node, deep=True),
)


def read_entry(path: Path, env: str | None) -> Entry:
    """Return the settings that the zoo would use for this env, or that it saved beside an agent."""
    if not path.is_file():
        raise ConfigError(f"file={path}: there is no such file.")
    require_small(path)
    is_saved = _ORDERED_DICT.encode() in path.read_bytes()[:100]
    arguments = path.with_name("args.yml")
    given = _read_saved(arguments) if is_saved and arguments.is_file() else {}
    if not (env := env or given.get("env")):
        raise ConfigError(f"file={path} does not say which env to train. Give entry=ENV_ID.")
    if env in _FOR_MANY_ENVS:
        raise ConfigError(f"entry={env} serves many envs. Give the id of the one to train.")
    if is_saved:
        settings = _read_saved(path)
        name = "atari" if is_atari(env) else env
        return Entry(_as_data(settings), name, env, str(given.get("algo", path.stem)))
    entries = cast(dict[str, Any], OmegaConf.to_container(read_yaml(path)))
    name = env if env in entries else "atari" if is_atari(env) else "default"
    if not isinstance(entries.get(name), dict):
        hint = did_you_mean(env, map(str, entries))
        raise ConfigError(f"entry={env}: {path} has no settings under that name.{hint}")
    return Entry(_as_data(entries[name]), name, env, path.stem)


def _read_saved(path: Path) -> dict[str, Any]:
    try:
        return dict(yaml.load(path.read_bytes(), _SavedByTheZoo))
    except (yaml.YAMLError, TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"{path} holds more than plain settings: {error}") from None


def _as_data(entry: dict[Any, Any]) -> dict[str, Any]:
    settings = {str(key): value for key, value in entry.items()}
    for key in (key for key in _AS_PYTHON if isinstance(settings.get(key), str)):
        try:
            settings[key] = _data(ast.parse(settings[key].strip(), mode="eval").body)
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            raise ConfigError(
                f"{key}: {' '.join(settings[key].split())[:200]} is more than values, names and "
                "dict(...), and is never evaluated. Write out what it stands for."
            ) from None
    return settings


def _data(node: ast.expr) -> Any:
    """Convert parsed Python to plain data. A name such as `nn.ReLU` becomes its last part."""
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

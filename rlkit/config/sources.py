"""What Hydra reads: the schema's defaults, and the YAML files that users write."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import yaml
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigStore
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlkit.config.keys import DEFAULTS, KEYS, SECTIONS, as_plain_data, value_of
from rlkit.config.schema import AUTO_KEYS
from rlkit.errors import ConfigError

MAX_FILE_BYTES = 1_000_000
_YAML_SUFFIX = re.compile(r"\.ya?ml$", re.IGNORECASE)
_PACKAGE_HEADER = re.compile(rb"^\W*#\s*@package\s+(\S+)", re.MULTILINE)
_directories: ContextVar[tuple[Sequence[Path], Sequence[Path]]] = ContextVar(
    "users_and_plugins_config_directories", default=((), ())
)


def require_small(path: Path) -> None:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is larger than the {MAX_FILE_BYTES:,} bytes a config may have.")


def read_yaml(path: Path) -> DictConfig:
    require_small(path)
    try:
        with path.open("rb") as file:  # given bytes, PyYAML finds the encoding itself
            config = OmegaConf.load(file)
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"{path} is not UTF-8 text ({error.reason}). Save it so.") from None
    except (yaml.YAMLError, OmegaConfBaseException, OSError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(config, DictConfig):
        raise ConfigError(f"{path} holds a list. It should hold `key: value` lines.")
    return config


class DirectorySource(ConfigSource):
    """A directory of YAML files, read as people save them.

    Hydra's own source overlooks `.yml` files, and loses `# @package` after a byte order mark or a
    comment, which silently files an experiment's keys under `experiment.`.
    """

    @staticmethod
    def scheme() -> str:
        return "rlkit-dir"

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        return Path(self.path, config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return self._find(config_path) is not None

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        names: list[str] = []
        for entry in Path(self.path, config_path).iterdir():
            relative = str(entry.relative_to(self.path))
            self._list_add_result(names, relative, entry.name, results_filter)
        return sorted(set(names))

    def load_config(self, config_path: str) -> ConfigResult:
        path = self._find(config_path)
        assert path is not None, "Hydra loads only what is_config found"
        config = read_yaml(path)
        _drop_empty_sections(config)
        header = _PACKAGE_HEADER.search(path.read_bytes())
        package = header[1].decode() if header else None
        if config_path.startswith("experiment/"):
            package = package or "_global_"
            if not config:
                raise ConfigError(f"{path} sets no key. To train with the defaults, leave it out.")
        return ConfigResult(self.provider, self.full_path(), config, {"package": package})

    def _find(self, config_path: str) -> Path | None:
        stem = _YAML_SUFFIX.sub("", (asked := Path(self.path, config_path)).name)
        files = asked.parent.glob(f"{glob.escape(stem)}.*")
        found = [p for p in files if _YAML_SUFFIX.sub("", p.name) == stem and p.is_file()]
        return min(found, key=lambda path: (path != asked, path.name), default=None)


class ExtraDirectories(SearchPathPlugin):
    """A user's files win over built-ins of the same name. A plugin's do not."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        users, plugins = _directories.get()
        for directory in users:
            search_path.prepend("user", f"{DirectorySource.scheme()}://{directory}")
        for directory in plugins:
            search_path.append("plugin", f"{DirectorySource.scheme()}://{directory}")


@contextmanager
def rlkit_sources(config_dir: str | Path | None, plugin_dirs: Sequence[Path]) -> Iterator[None]:
    """Let Hydra, started inside this block, find the schema and these directories."""
    if config_dir is not None and not Path(config_dir).is_dir():
        raise ConfigError(f"The config directory {config_dir} does not exist.")
    store = ConfigStore.instance()
    if store.get_type("rlkit_schema.yaml") is ObjectType.NOT_FOUND:
        store.store(name="rlkit_schema", node=_defaults())
        store.store("rlkit_search", _search_defaults(), "hydra/sweeper")
    Plugins.instance().register(DirectorySource)
    Plugins.instance().register(ExtraDirectories)
    token = _directories.set(
        ([] if config_dir is None else [Path(config_dir).resolve()], plugin_dirs)
    )
    try:
        yield
    finally:
        _directories.reset(token)


def _drop_empty_sections(config: DictConfig) -> None:
    """Remove headings with nothing but comments under them, which YAML reads as null."""
    for section, value in list(config.items_ex(resolve=False)):
        if section in SECTIONS and value is None:
            del config[section]


def _search_defaults() -> DictConfig:
    defaults = OmegaConf.create({"pruner_config": {}})
    OmegaConf.set_struct(defaults.pruner_config, False)  # so that an option needs no leading +
    return defaults


def _defaults() -> DictConfig:
    # Untyped on purpose: OmegaConf would refuse 1e6 for an int, in its own words.
    defaults = OmegaConf.create(as_plain_data(DEFAULTS))
    for key in (*AUTO_KEYS, "env.id"):
        OmegaConf.update(defaults, key, "auto", merge=False)
    for key in KEYS:
        if isinstance(value_of(DEFAULTS, key), dict):  # so that env.kwargs.x=1 needs no leading +
            OmegaConf.set_struct(OmegaConf.select(defaults, key), False)
    OmegaConf.set_struct(defaults.algorithm, False)  # an algorithm can declare keys of its own
    return defaults

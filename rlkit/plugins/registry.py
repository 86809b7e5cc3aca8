"""Loads the plugins, and finds what they registered by name."""

import importlib.util
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from rlkit.errors import ConfigError, RlkitError, did_you_mean
from rlkit.importing import import_module, import_object
from rlkit.planning.algorithm import HeadsSpec, spec_of
from rlkit.plugins import builtins
from rlkit.plugins.binding import bind, hook_names
from rlkit.plugins.hookspecs import PROJECT, PluginHooks
from rlkit.references import Reference

KINDS = tuple(name.removeprefix("register_") for name in hook_names(PluginHooks))
BUILT_IN = "rlkit"


class Entry(NamedTuple):
    """One registered object, and the plugin that it came from."""

    plugin: str
    name: str
    target: Any

    def load(self, key: str) -> Any:
        """Return the registered thing, imported if need be for the config `key` that names it."""
        if not isinstance(self.target, str):
            return self.target
        try:
            return import_object(self.target, f"{key}={self.name}")
        except Exception as error:
            error.add_note(f"While importing {self.name} from the plugin {self.plugin}.")
            raise

    def as_heads(self) -> HeadsSpec:
        if (spec := spec_of(self.load("policy"), HeadsSpec)) is None or not spec.make:
            raise ConfigError(
                f"The heads {self.name} of the plugin {self.plugin} say nothing of themselves. "
                "Register a class whose spec is an rlkit.HeadsSpec, or such a spec that names it."
            )
        return spec


class Registry:
    """The loaded plugins, and everything that they have registered."""

    def __init__(self, local_plugins: Sequence[str] = ()) -> None:
        self.entries: dict[str, dict[str, list[Entry]]] = {kind: {} for kind in KINDS}
        self.broken: dict[str, str] = {}
        """Installed plugins that failed to load, and why. They stop only runs that need them."""
        self._modules: list[object] = []
        self._add(BUILT_IN, builtins)
        self._add(BUILT_IN, import_module("rlkit.server.plugin", "plugins"))
        self._add(BUILT_IN, import_module("rlkit.env_compiler.plugin", "plugins"))
        for point in _entry_points(_state_of_the_path()):
            try:
                self._add(point.name, point.load())
            except (Exception, SystemExit) as error:
                self.broken[point.name] = _summary(error)
        for name in local_plugins:
            try:
                self._add(name, _import_local(name))
            except Exception as error:
                error.add_note(f"While loading the plugin {name}.")
                raise

    def find(self, kind: str, name: str, key: str) -> Entry:
        """Return the entry that config `key` names, without importing it."""
        if ":" in name:
            return Entry(name.partition(":")[0], name, name)
        known = self.entries[kind]
        if name not in known:
            listed = f"Choose from {', '.join(known)}, or write" if known else "Write"
            raise ConfigError(
                f"{key}={name}: nothing is registered by that name.{did_you_mean(name, known)} "
                f"{listed} module:name.{self.failures()}"
            )
        first, *others = known[name]
        # A built-in name stays built in, or installing a plugin would change runs.
        if others and first.plugin != BUILT_IN:
            plugins = " and ".join(entry.plugin for entry in known[name])
            raise ConfigError(f"{key}={name}: both {plugins} register it. Remove one of them.")
        return first

    def load(self, kind: str, name: str, key: str) -> Any:
        return self.find(kind, name, key).load(key)

    def registered(self, kind: str, name: str) -> Entry:
        """Find a name that checkpoints hold. They may choose no code, so it is no `module:name`."""
        if name not in (known := self.entries[kind]):
            raise ConfigError(
                f"No {kind} are registered as {name}.{did_you_mean(name, known)} There are "
                f"{', '.join(known)}. Install the plugin that has register_{kind} for it, or list "
                f"it in plugins.{self.failures()}"
            )
        return self.find(kind, name, kind)

    def heads(self, name: str) -> HeadsSpec:
        return self.registered("heads", name).as_heads()

    def space_adapters(self) -> dict[str, Any]:
        return {name: first.target for name, (first, *_) in self.entries["spaces"].items()}

    def config_dirs(self) -> list[Path]:
        return [Path(e.target) for entries in self.entries["config_dirs"].values() for e in entries]

    def failures(self) -> str:
        """Lines to add to a message about a name that was not found."""
        return "".join(
            f"\nPlugin {name} failed to load: {why}" for name, why in self.broken.items()
        )

    def warnings(self) -> list[str]:
        ignored = [
            f"plugin {entry.plugin} registers {name}, which is one of rlkit's own {kind}. "
            "The built-in one is used."
            for kind, by_name in self.entries.items()
            for name, (first, *others) in by_name.items()
            for entry in others
            if first.plugin == BUILT_IN
        ]
        return [f"plugin {p} failed to load: {why}" for p, why in self.broken.items()] + ignored

    def _add(self, plugin: str, module: object) -> None:
        if module in self._modules:  # installed, and named in `plugins` as well
            return
        found: list[tuple[str, str, Any]] = []
        for hook_name, hook in bind(module, PluginHooks, f"Plugin {plugin}").items():
            kind = hook_name.removeprefix("register_")
            hook(register=lambda name, target, kind=kind: found.append((kind, name, target)))
        self._modules.append(module)
        for kind, name, target in found:  # only now, so that a failure leaves nothing half added
            self.entries[kind].setdefault(name, []).append(Entry(plugin, name, target))


def module_of_plugin(name: str) -> str:
    """Return what an entry of `plugins` is imported as. A file's own name could shadow a module."""
    return f"rlkit_plugin_{Path(name).stem}" if name.endswith(".py") else name


@lru_cache(1)
def _entry_points(state_of_the_path: object) -> list[EntryPoint]:
    """Finding them reads a file of every installed package, and a run asks several times."""
    return sorted(entry_points(group=PROJECT), key=lambda point: point.name)


def _state_of_the_path() -> tuple[object, ...]:
    """Return something that changes whenever a package is installed or removed."""
    times = []
    for entry in sys.path:
        with suppress(OSError):
            times.append(Path(entry).stat().st_mtime_ns)
    return *sys.path, *times


def _import_local(name: str) -> object:
    if isinstance(name, Reference) or (":" in name and not name.endswith(".py")):
        plugin = import_object(name, f"plugins=[{name}]")
        return plugin() if isinstance(plugin, type) else plugin
    if not name.endswith(".py"):
        return import_module(name, f"plugins=[{name}]")
    path = Path(name).resolve()
    if not path.is_file():
        raise ConfigError(f"plugins=[{name}]: there is no file {path}.")
    module_name = module_of_plugin(name)
    spec = importlib.util.spec_from_file_location(module_name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    cloudpickle.register_pickle_by_value(module)  # a worker could not import it
    return module


def _summary(error: BaseException) -> str:
    if isinstance(error, RlkitError):
        return str(error)
    where = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({where.filename}, line {where.lineno})"

"""Loads the plugins, and finds what they registered by name."""

from collections import defaultdict
from importlib.metadata import entry_points
from typing import Any, NamedTuple

import pluggy

from rlkit import builtins, hookspecs
from rlkit.errors import ConfigError, did_you_mean
from rlkit.importing import import_object

KINDS = tuple(
    name.removeprefix("register_") for name in vars(hookspecs) if name.startswith("register_")
)


class Entry(NamedTuple):
    plugin: str
    target: Any


class Registry:
    def __init__(self) -> None:
        self.entries: dict[str, dict[str, list[Entry]]] = {k: defaultdict(list) for k in KINDS}
        self.broken: dict[str, str] = {}
        """Plugins that could not be loaded, and why. They stop only the runs that need them."""
        self._add("rlkit", builtins)
        for point in sorted(entry_points(group=hookspecs.PROJECT), key=lambda point: point.name):
            try:
                self._add(point.name, point.load())
            except Exception as error:
                self.broken[point.name] = f"{type(error).__name__}: {error}"

    def find(self, kind: str, name: str, key: str) -> Entry:
        """The entry that config `key` names, without importing it."""
        if ":" in name:
            return Entry("the config", name)
        known = self.entries[kind]
        if name not in known:
            raise ConfigError(
                f"{key}={name}: nothing is registered by that name.{did_you_mean(name, known)} "
                f"Choose from {', '.join(known)}, or write module:name."
                + "".join(f"\nPlugin {p} failed to load: {why}" for p, why in self.broken.items())
            )
        if len(known[name]) > 1:
            plugins = " and ".join(entry.plugin for entry in known[name])
            raise ConfigError(f"{key}={name}: both {plugins} register it. Uninstall one of them.")
        return known[name][0]

    def load(self, kind: str, name: str, key: str) -> Any:
        target = self.find(kind, name, key).target
        return import_object(target, f"{key}={name}") if isinstance(target, str) else target

    def _add(self, plugin: str, module: object) -> None:
        # A manager each, so that a plugin's failure is its own and leaves nothing half added.
        manager = pluggy.PluginManager(hookspecs.PROJECT)
        manager.add_hookspecs(hookspecs)
        manager.register(module, plugin)
        manager.check_pending()
        found: list[tuple[str, str, Any]] = []
        for kind in KINDS:
            hook = getattr(manager.hook, f"register_{kind}")
            hook(register=lambda name, target, kind=kind: found.append((kind, name, target)))
        for kind, name, target in found:
            self.entries[kind][name].append(Entry(plugin, target))

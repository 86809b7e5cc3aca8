"""`command=plugins`: what is registered, and by whom."""

from rlkit.plugins.commands import Invocation
from rlkit.plugins.registry import Registry


def list_plugins(invocation: Invocation) -> None:
    registry = Registry(invocation.config.plugins)
    for kind, by_name in registry.entries.items():
        print(f"{kind.replace('_', ' ')}:" + ("" if by_name else " none"))
        for name, entries in by_name.items():
            clash = "  (a clash)" if len(entries) > 1 else ""
            print(f"  {name:<24} {', '.join(entry.plugin for entry in entries)}{clash}")
    for warning in registry.warnings():
        print(f"Warning: {warning}")

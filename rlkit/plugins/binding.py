"""Checking one plugin or callback against its hooks."""

from collections.abc import Callable
from difflib import get_close_matches
from inspect import signature
from typing import Any, NamedTuple

import pluggy

from rlkit.errors import ConfigError, did_you_mean
from rlkit.plugins.hookspecs import PROJECT

_NEARLY_A_HOOK = 0.9


class LoneHook(NamedTuple):
    """A function that is named after a hook, and so needs no class and no mark."""

    name: str
    function: Callable[..., Any]


def implements(implementation: object, hook: str) -> bool:
    if isinstance(implementation, LoneHook):
        return implementation.name == hook
    return hasattr(getattr(implementation, hook, None), f"{PROJECT}_impl")


def hook_names(specs: type) -> list[str]:
    return [name for name in vars(specs) if not name.startswith("_")]


def bind(implementation: object, specs: type, who: str) -> dict[str, Any]:
    """Return the hooks that it implements, by name, each callable with all of the hook's arguments.

    Each gets a manager of its own, so that callers decide the order, and can say who failed.
    """
    if isinstance(implementation, LoneHook):
        return {implementation.name: _bind_function(*implementation, specs, who)}
    manager = pluggy.PluginManager(PROJECT)
    manager.add_hookspecs(specs)
    try:
        manager.register(implementation, who)
    except pluggy.PluginValidationError as error:
        raise ConfigError(f"{who}: {' '.join(str(error).split())}") from None
    names = hook_names(specs)
    hooks = {name: hook for name, hook in vars(manager.hook).items() if hook.get_hookimpls()}
    name = min(hooks.keys() - names, default=None)
    if name is not None:
        raise ConfigError(
            f"{who}: there is no hook {name}.{did_you_mean(name, names)} "
            f"Its hooks can be: {', '.join(names)}."
        )
    for name in set(dir(implementation)) - hooks.keys():
        close = get_close_matches(name, names, n=1, cutoff=_NEARLY_A_HOOK)
        # A torch module has state_dict methods of its own, and helpers start with an underscore.
        own = name in vars(implementation) or name in vars(type(implementation))
        if close and own and not name.startswith("_") and callable(getattr(implementation, name)):
            raise ConfigError(
                f"{who}: {name} would never be called. To make it a hook, name it {close[0]} and "
                "mark it with @rlkit.hookimpl."
            )
    return hooks


def _bind_function(hook: str, function: Callable[..., Any], specs: type, who: str) -> Any:
    _, *offered = signature(getattr(specs, hook)).parameters
    wanted = [name for name in signature(function).parameters if name in offered]
    try:
        signature(function).bind(**dict.fromkeys(wanted))
    except TypeError as error:
        raise ConfigError(f"{who}: {error}. It can take: {', '.join(offered)}.") from None
    return lambda **arguments: [function(**{name: arguments[name] for name in wanted})]

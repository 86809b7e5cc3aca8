"""Checking one plugin or callback against its hooks."""

from collections.abc import Callable, Iterator
from inspect import Parameter, iscoroutinefunction, isgeneratorfunction, signature
from itertools import takewhile
from typing import Any, NamedTuple

import pluggy

from rlkit.errors import ConfigError, did_you_mean
from rlkit.plugins import foreign_names
from rlkit.plugins.hookspecs import PROJECT
from rlkit.plugins.uncalled import is_a_property, nearly, own_methods

_MANAGER = pluggy.PluginManager(PROJECT)


class LoneHook(NamedTuple):
    """A function that is named after a hook, and so needs no class and no mark."""

    name: str
    function: Callable[..., Any]


class BoundHook:
    """An implementation of a hook, callable with all of the hook's arguments."""

    def __init__(self, hook: str, function: Callable[..., Any], specs: type, who: str) -> None:
        _, *offered = signature(getattr(specs, hook)).parameters
        parameters = signature(function).parameters.values()
        if iscoroutinefunction(function) or isgeneratorfunction(function):
            raise ConfigError(f"{who}: {hook} would never run. Write it without async or yield.")
        for parameter in parameters:
            if parameter.name not in offered and _expects_a_value(parameter, offered):
                raise ConfigError(
                    f"{who}: {hook} is not given '{parameter.name}'."
                    f"{did_you_mean(parameter.name, offered)} It can take: "
                    f"{', '.join(offered) or 'no arguments'}."
                )
        takes_any = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters)
        self.wanted = [n for n in offered if takes_any or n in (p.name for p in parameters)]
        # A decorator may pass on nothing but positional arguments.
        positional = (p.name for p in parameters if p.kind is not Parameter.KEYWORD_ONLY)
        self._by_position = list(takewhile(offered.__contains__, positional))
        self._by_name = [name for name in self.wanted if name not in self._by_position]
        self._function = function

    def __call__(self, **arguments: Any) -> Any:
        by_name = {name: arguments[name] for name in self._by_name}
        return self._function(*(arguments[name] for name in self._by_position), **by_name)


def implements(implementation: object, hook: str) -> bool:
    return any(name == hook for name, _ in _marked(implementation))


def is_marked(method: object) -> bool:
    return hasattr(method, f"{PROJECT}_impl")


def hook_names(specs: type) -> list[str]:
    return [name for name in vars(specs) if not name.startswith("_")]


def bind(implementation: object, specs: type, who: str) -> dict[str, BoundHook]:
    """Return the hooks that it implements, by name.

    pluggy finds them but does not call them, so that callers decide the order and can say who
    failed, and so that keyword-only arguments and those with defaults get their values.
    """
    names, hooks = hook_names(specs), {}
    for name, function in _marked(implementation):
        if name not in names:
            advice = foreign_names.HOOKS.get(name.lstrip("_")) if "loss" in names else None
            raise ConfigError(
                f"{who}: there is no hook {name}."
                f"{f' {advice}' if advice else did_you_mean(name, names)} "
                f"Its hooks can be: {', '.join(names)}."
            )
        if name in hooks:
            raise ConfigError(f"{who} implements {name} twice. Join the two.")
        hooks[name] = BoundHook(name, function, specs, who)
    for name, _ in own_methods(implementation):
        if (close := nearly(name, names)) and not is_marked(getattr(implementation, name)):
            raise ConfigError(
                f"{who}: {name} would never be called. To make it a hook, name it {close} and "
                "mark it with @rlkit.hookimpl."
            )
    return hooks


def _marked(implementation: object) -> Iterator[tuple[str, Callable[..., Any]]]:
    if isinstance(implementation, LoneHook):
        yield implementation
        return
    for name in dir(implementation):
        # Reading a property would run the user's code.
        if is_a_property(implementation, name):
            continue
        if (options := _MANAGER.parse_hookimpl_opts(implementation, name)) is not None:
            yield options.get("specname") or name, getattr(implementation, name)


def _expects_a_value(parameter: Parameter, offered: list[str]) -> bool:
    """RLlib's hooks give most of their arguments a default of None, and then fill them in."""
    if parameter.default is None:
        return parameter.name in foreign_names.ARGUMENTS or bool(nearly(parameter.name, offered))
    is_variadic = parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    return parameter.default is Parameter.empty and not is_variadic

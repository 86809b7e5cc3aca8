"""Refuses methods that a user has written for rlkit to call, and that it never would."""

from collections.abc import Callable, Collection, Iterator, Sequence
from difflib import get_close_matches
from functools import cached_property
from inspect import getattr_static, isroutine, unwrap
from types import CodeType
from typing import Any

from rlkit.errors import ConfigError

_NEARLY = 0.9
# Their base classes define every hook, whether the user wants it or not.
_LIBRARIES = "builtins", "torch", "ray", "stable_baselines3"


def refuse_uncalled(
    owner: object,
    who: str,
    advice_for: Callable[[str], str | None],
    callers: Sequence[object] = (),
) -> None:
    """Refuse a method that has advice, unless the owner's other code or a caller's names it."""
    methods = list(own_methods(owner))
    for name, method in methods:
        is_ours = str(getattr(method, "__module__", "")).startswith("rlkit.")
        if is_ours or is_a_property(owner, name) or (advice := advice_for(name)) is None:
            continue
        others = [*methods, *(each for caller in callers for each in own_methods(caller))]
        functions = [*(other for own, other in others if own != name), *filter(isroutine, callers)]
        if not any(name in _names_in(_code_of(function)) for function in functions):
            raise ConfigError(f"{who}: {name} would never be called. {advice}")


def is_a_property(owner: object, name: str) -> bool:
    return isinstance(getattr_static(owner, name, None), property | cached_property)


def own_methods(owner: object) -> Iterator[tuple[str, Any]]:
    """Yield the functions of an object and its classes, apart from those of a library's bases."""
    classes = (c for c in type(owner).__mro__ if c.__module__.partition(".")[0] not in _LIBRARIES)
    for holder in (owner, *classes):
        for name, member in getattr(holder, "__dict__", {}).items():
            function = member.fget if isinstance(member, property) else member
            if isroutine(function):
                yield name, function


def nearly(name: str, names: Collection[str]) -> str | None:
    """Return the one of these that `name` is, or is a slip for. Helpers start with `_`."""
    close = [] if name.startswith("_") else get_close_matches(name, names, n=1, cutoff=_NEARLY)
    return next(iter(close), None)


def _code_of(function: Any) -> CodeType | None:
    return getattr(unwrap(function), "__code__", None)


def _names_in(code: CodeType | None) -> Iterator[str]:
    if code is not None:
        yield from code.co_names
        for inner in (each for each in code.co_consts if isinstance(each, CodeType)):
            yield from _names_in(inner)

"""Looks through an env's code for uses of a global generator, which a trial may never reach."""

import dis
import random
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from inspect import isclass, iscode, isfunction, ismodule, unwrap
from types import CodeType, FunctionType
from typing import Any

import numpy as np

_ENTRANCES = "step reset observe state action_masks observation action reward"
_GENERATORS = [getattr(x, "__self__", x) for x in (random.random, np.random.random)]
_OF_TORCH = "rand", "normal", "bernoulli", "multinomial", "poisson"


def names_a_global_generator(classes: Iterable[type]) -> bool:
    """Return whether a function does that the steps of an env with these layers may lead to.

    A call is taken to reach every function of its name in the modules of the classes and their
    bases. Other modules are left out, since shared engines name one for options that are off.
    """
    by_name = defaultdict(list)
    for path in {base.__module__ for each in classes for base in each.__mro__}:
        for name, function in _functions(path):
            by_name[name].append(function)
    wanted = _ENTRANCES.split()
    while wanted:
        for function in by_name.pop(wanted.pop(), ()):
            for code in _with_inner(function.__code__):
                if any(map(_uses_one, _globals_read(code, function.__globals__))):
                    return True
                wanted += code.co_names
    return False


def _functions(path: str) -> Iterator[tuple[str, FunctionType]]:
    """Yield a module's, each with the name that calls it. A constructor has its class's."""
    for name, value in getattr(sys.modules.get(path), "__dict__", {}).items():
        is_own_class = isclass(value) and value.__module__ == path
        for key, member in (vars(value) if is_own_class else {name: value}).items():
            if isinstance(member, property | staticmethod | classmethod):
                member = member.fget if isinstance(member, property) else member.__func__
            if isfunction(member) and isfunction(inner := unwrap(member)):
                yield name if key == "__init__" else key, inner


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in filter(iscode, code.co_consts):
        yield from _with_inner(inner)


def _globals_read(code: CodeType, names: Mapping[str, Any]) -> Iterator[Any]:
    """Yield the globals that it names, and what it takes from those that are modules."""
    value = None
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield (value := names.get(instruction.argval))
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and ismodule(value):
            yield (value := vars(value).get(instruction.argval))
        elif instruction.opname != "EXTENDED_ARG":
            value = None


def _uses_one(value: Any) -> bool:
    name = str(getattr(value, "__name__", "")) if callable(value) else ""
    if name.startswith(_OF_TORCH) and getattr(value, "__module__", None) == "torch":
        return True
    owner = getattr(value, "__self__", None) if name not in ("", "seed") else None
    return any(owner is generator for generator in _GENERATORS)

"""Rules that check one config value and convert it to the type that its key declares."""

import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from pathlib import PurePath
from typing import Any

from rlkit.errors import ConfigError, did_you_mean
from rlkit.references import Reference


class RejectedError(Exception):
    """A value broke its rule. The message, if any, is a hint at the fix."""


def spell(value: Any) -> str:
    """A value as one would type it on the command line."""
    if isinstance(value, str):
        return value
    return json.dumps(value, default=repr, separators=(",", ":"), skipkeys=True, ensure_ascii=False)


@dataclass(frozen=True)
class Rule:
    expects: str
    convert: Callable[[Any], Any]

    def check(self, key: str, value: Any) -> Any:
        """The converted value, or an error that names the key."""
        try:
            return self.convert(value)
        except RejectedError as hint:
            raise ConfigError(f"{key}={spell(value)}: expected {self.expects}.{hint}") from None

    def or_auto(self) -> "Rule":
        return self._or("auto", "auto")

    def or_null(self) -> "Rule":
        return self._or(None, "null")

    def _or(self, special: str | None, spelling: str) -> "Rule":
        def convert(value: Any) -> Any:
            is_special = isinstance(value, type(special)) and value == special
            return special if is_special else self.convert(value)

        return Rule(f"{self.expects}, or {spelling}", convert)


def _require(condition: bool, hint: str = "") -> None:
    if not condition:
        raise RejectedError(hint)


def _finite(value: Any) -> float:
    _require(isinstance(value, Real | str) and not isinstance(value, bool))
    try:
        number = float(value)
    except (ValueError, OverflowError):
        hint = " Write numbers without commas, as in 4000, 4_000 or 0.5."
        raise RejectedError(hint if "," in str(value) else "") from None
    _require(math.isfinite(number))
    return number


def integer(low: int, high: int) -> Rule:
    """Whole numbers, also when written like 1e6. `high` must be below 2**53."""

    def convert(value: Any) -> int:
        number = _finite(value)
        _require(number.is_integer() and low <= number <= high)
        return int(number)

    return Rule(f"a whole number from {low:,} to {high:,}", convert)


def number(low: float = -math.inf, high: float = math.inf) -> Rule:
    def convert(value: Any) -> float:
        _require(low <= _finite(value) <= high)
        return float(value)

    bounded = math.isfinite(low) or math.isfinite(high)
    return Rule(f"a number from {low:g} to {high:g}" if bounded else "a finite number", convert)


def positive(high: float) -> Rule:
    def convert(value: Any) -> float:
        _require(0 < _finite(value) <= high)
        return float(value)

    return Rule(f"a number above 0 and at most {high:g}", convert)


def choice(*options: str) -> Rule:
    def convert(value: Any) -> Any:
        _require(isinstance(value, str) and value in options, did_you_mean(str(value), options))
        return value

    return Rule(f"one of {', '.join(options)}", convert)


def list_of(item: Rule, longest: int, shortest: int = 0) -> Rule:
    def convert(value: Any) -> tuple[Any, ...]:
        _require(isinstance(value, list | tuple), " Write a list in square brackets.")
        _require(shortest <= len(value) <= longest)
        return tuple(item.convert(entry) for entry in value)

    count = longest if shortest == longest else f"{shortest or 'up'} to {longest}"
    return Rule(f"a list of {count} entries, each {item.expects}", convert)


def schedule(highest: float, *more: str) -> Rule:
    """The shape in which another key's value changes, or points to follow instead."""
    return _or_points(choice("constant", "linear", "cosine", *more), highest)


def level(highest: float) -> Rule:
    """A constant, or points to follow."""
    return _or_points(number(0, highest), highest)


def _or_points(simple: Rule, highest: float) -> Rule:
    steps, values = integer(0, 10**15), number(0, highest)

    def convert(value: Any) -> Any:
        if not isinstance(value, list | tuple):
            return simple.convert(value)
        _require(len(value) > 0)
        _require(all(isinstance(point, list | tuple) and len(point) == 2 for point in value))
        points = tuple((steps.convert(step), values.convert(height)) for step, height in value)
        _require(all(a[0] < b[0] for a, b in pairwise(points)), " The steps must increase.")
        return points

    return Rule(
        f"{simple.expects}, or [[step, value], ...] with values from 0 to {highest:g}", convert
    )


def _flag(value: Any) -> Any:
    _require(isinstance(value, bool))
    return value


def _text(value: Any) -> str:
    # The command line reads `name=2024` as a number.
    _require(isinstance(value, str | int | float | PurePath) and not isinstance(value, bool))
    _require(str(value).strip() != "")
    return str(value)


def _code(value: Any) -> str:
    """A name, or from Python the object that it would stand for."""
    if isinstance(value, Reference):
        return value
    is_data = isinstance(value, str | Real | PurePath | Mapping | list | tuple | None)
    return _text(value) if is_data else Reference.to(value)


def _options(value: Any) -> dict[str, Any]:
    if value is None:  # `kwargs:` with nothing under it
        return {}
    _require(isinstance(value, Mapping) and all(isinstance(name, str) for name in value))
    return dict(value)


def _wrapper(value: Any) -> dict[str, Any]:
    options = _options(value if isinstance(value, Mapping) else {"id": value})
    return options | {"id": _code(options.get("id"))}


def _policy(name: str, value: Any) -> dict[str, Any]:
    _require(bool(re.fullmatch(r"\w[\w-]{0,63}", name)), f" Name '{name}' with letters and digits.")
    policy = {"frozen": False, "checkpoint": None} | _options(value)
    for option in policy.keys() - {"agents", "frozen", "checkpoint"}:
        raise RejectedError(f" {name} has '{option}'.")
    _require("agents" in policy, f" {name} has no agents.")
    agents = policy["agents"] if isinstance(policy["agents"], list | tuple) else [policy["agents"]]
    return {
        "agents": list(map(_text, agents)),
        "frozen": _flag(policy["frozen"]),
        "checkpoint": TEXT.or_null().convert(policy["checkpoint"]),
    }


def _env_changes(value: Any) -> dict[str, Any]:
    rules = {"id": CODE, "kwargs": OPTIONS, "wrappers": list_of(WRAPPER, longest=64)}
    given = _options(value)
    for name in given.keys() - rules.keys():
        raise RejectedError(f" It has '{name}'.{did_you_mean(name, rules)}")
    return {name: rules[name].convert(x) for name, x in given.items() if x is not None}


def _info_key(value: Any) -> str:
    _require(bool(re.fullmatch(r"\w[\w .-]{0,99}(/\w[\w .-]{0,99})?", name := _text(value))))
    is_taken = re.fullmatch(r"return_(mean|std|min|max)|length_mean|success_rate|episodes", name)
    _require(not is_taken, f" rlkit logs a {name} of its own, so rename it in the env.")
    return name


ENV_CHANGES = Rule("a mapping of any of id, kwargs and wrappers", _env_changes)
INFO_KEY = Rule("a name of letters, digits and _ . - /", _info_key)
POLICIES = Rule(
    "a mapping of names to agents, and optionally frozen and checkpoint",
    lambda value: {name: _policy(name, policy) for name, policy in _options(value).items()},
)
WRAPPER = Rule("a name, or a mapping of id and options", _wrapper)
FLAG = Rule("true or false", _flag)
TEXT = Rule("text", _text)
CODE = Rule("text", _code)
OPTIONS = Rule("a mapping of names to values", _options)

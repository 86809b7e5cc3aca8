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

POLICY_SECTIONS = "model", "optimizer", "algorithm"
"""Those of which a policy can have its own."""


class RejectedError(Exception):
    """A value broke its rule. The message, if any, is a hint at the fix."""


def spell(value: Any) -> str:
    """Return a value as one would type it on the command line."""
    if isinstance(value, str):
        return value
    return json.dumps(value, default=repr, separators=(",", ":"), skipkeys=True, ensure_ascii=False)


@dataclass(frozen=True)
class Rule:
    """A check and conversion of one config value, with its description for messages."""

    expects: str
    convert: Callable[[Any], Any]

    def check(self, key: str, value: Any) -> Any:
        """Return the converted value, or raise an error that names the key."""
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
    """Return the rule for a schedule: the name of a shape, or a list of points."""
    return _or_points(choice("constant", "linear", "cosine", *more), highest)


def level(highest: float) -> Rule:
    """Return the rule for a value that is a constant or a list of points."""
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
    """Accept a name, or from Python the object that the name would refer to."""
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


def _entries(value: Any, rules: Mapping[str, Rule], owner: str) -> dict[str, Any]:
    given = _options(value)
    name = min(given.keys() - rules.keys(), default=None, key=str)
    if name is not None:
        raise RejectedError(f" {owner} has '{name}'.{did_you_mean(name, rules)}")
    entries = {}
    for name, entry in given.items():
        try:
            entries[name] = rules[name].convert(entry)
        except RejectedError as hint:
            raise RejectedError(f" Its {name} should be {rules[name].expects}.{hint}") from None
    return entries


def _policy(name: str, value: Any) -> dict[str, Any]:
    _require(bool(re.fullmatch(r"\w[\w-]{0,63}", name)), f" Name '{name}' with letters and digits.")
    rules = {
        "agents": Rule("one or more names", _names),
        "frozen": FLAG,
        "checkpoint": TEXT.or_null(),
        "player": CODE,
        **dict.fromkeys(POLICY_SECTIONS, OPTIONS),
        "normalize_obs": NORMALIZATION,
        "critic": choice("independent", "central"),
    }
    policy = {"agents": None, "frozen": False, "checkpoint": None} | _entries(value, rules, name)
    _require(policy["agents"] is not None, f" {name} has no agents.")
    for option in policy.keys() - {"agents", "frozen", "player"} if "player" in policy else ():
        _require(policy[option] is None, f" {name} is a player, which has no {option}.")
    return policy


def _names(value: Any) -> list[str]:
    return list(map(_text, value if isinstance(value, list | tuple) else [value]))


def _self_play(value: Any) -> dict[str, Any]:
    rules = {"enabled": FLAG, "pool_size": integer(0, 1000), "snapshot_every": integer(1, 10**15)}
    shares = dict.fromkeys(("current", "uniform", "prioritized"), number(0, 1e6))
    _require(not isinstance(value, bool), " Set multi_agent.self_play.enabled.")
    given = _entries(value, rules | shares, "It")
    _require(any(given.get(name, 1) for name in shares), " The three shares cannot all be 0.")
    return given


def _env_changes(value: Any) -> dict[str, Any]:
    rules = {"id": CODE, "kwargs": OPTIONS, "wrappers": list_of(WRAPPER, longest=64)}
    return _entries({n: x for n, x in _options(value).items() if x is not None}, rules, "It")


def _info_key(value: Any) -> str:
    _require(bool(re.fullmatch(r"\w[\w .-]{0,99}(/\w[\w .-]{0,99})?", name := _text(value))))
    taken = r"return_(mean|std|min|max)|length_mean|(success|win|draw|loss)_rate|episodes"
    is_taken = re.fullmatch(taken, name)
    _require(not is_taken, f" rlkit logs a {name} of its own, so rename it in the env.")
    return name


def _pointers(value: Any) -> str | dict[str, str]:
    if isinstance(value, Mapping):
        return {_text(action): _text(key) for action, key in value.items()}
    return _text(value)


def _columns(value: Any) -> dict[str, Any]:
    optional = "step", "time", "terminated", "truncated", "propensity"
    several = Rule("one or more names", _names)
    ids = Rule(several.expects, lambda x: _names(x) if isinstance(x, list | tuple) else _text(x))
    rules = {"obs": several, "action": several, "reward": TEXT, "episode": ids.or_null()}
    return _entries(value, rules | dict.fromkeys(optional, TEXT.or_null()), "It")


SECONDS_IN = {"s": 1, "min": 60, "h": 3600, "d": 86_400}


def seconds_of(duration: str) -> float:
    """Convert a duration such as `3d` or `90min`."""
    number = duration.rstrip("".join(SECONDS_IN))
    _require(duration.removeprefix(number) in SECONDS_IN)
    return _finite(number) * SECONDS_IN[duration.removeprefix(number)]


def _gap(value: Any) -> float | str:
    if isinstance(value, str) and (value == "any" or seconds_of(value) > 0):
        return value
    return positive(1e15).convert(value)


def _missing(value: Any) -> Any:
    def meaning(given: Any) -> float | str:
        return given if isinstance(given, str) and given.strip() else _finite(given)

    if isinstance(value, Mapping):
        return {_text(name): meaning(given) for name, given in value.items()}
    return value if value in ("error", "cut", "previous") else _finite(value)


def _command(value: Any) -> str:
    # Never module:name, which a saved config could otherwise have imported.
    _require(isinstance(value, str) and bool(re.fullmatch(r"[\w-]+", value)))
    return value


COLUMNS = Rule("a mapping from roles to names of columns", _columns)
GAP = Rule("a duration in d, h, min or s such as 3d, a number above 0 and up to 1e15, any", _gap)
MISSING = Rule("error, cut, previous, a number, or a mapping from columns to those", _missing)
COMMAND = Rule("the name of a command", _command)
POINTERS = Rule(
    "a key of the observation, or a mapping from keys of the action to those", _pointers
)
ENV_CHANGES = Rule("a mapping of any of id, kwargs and wrappers", _env_changes)
INFO_KEY = Rule("a name of letters, digits and _ . - /", _info_key)
POLICIES = Rule(
    "a mapping of names to policies",
    lambda value: {name: _policy(name, policy) for name, policy in _options(value).items()},
)
SELF_PLAY = Rule("a mapping of its options", _self_play)
WRAPPER = Rule("a name, or a mapping of id and options", _wrapper)
FLAG = Rule("true or false", _flag)
NORMALIZATION = Rule("true, false or floats", lambda x: x if x == "floats" else _flag(x))
TEXT = Rule("text", _text)
CODE = Rule("text", _code)
OPTIONS = Rule("a mapping of names to values", _options)

"""Errors whose message is the whole story: the command line prints them without a traceback."""

import sys
from collections.abc import Iterable
from difflib import get_close_matches


class RlkitError(Exception):
    """Base of the errors that rlkit raises on purpose."""


class ConfigError(RlkitError, ValueError):
    """The run was asked for in a way that cannot work. Nothing was trained."""


class TrainingError(RlkitError, RuntimeError):
    """A run had started and cannot go on."""


def warn(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def did_you_mean(word: str, options: Iterable[str]) -> str:
    """A sentence, with a leading space, that names the closest option; empty if none is close."""
    by_lowercase = {option.lower(): option for option in options}
    closest = get_close_matches(word.lower(), by_lowercase, n=1)
    return f" Did you mean {by_lowercase[closest[0]]}?" if closest else ""

"""Errors whose message is the whole story: the command line prints them without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from traceback import extract_tb


class RlkitError(Exception):
    """The base class of the errors that rlkit raises on purpose."""


class ConfigError(RlkitError, ValueError):
    """The settings cannot work. Nothing was trained."""


class TrainingError(RlkitError, RuntimeError):
    """A run had started and cannot go on."""


@contextmanager
def quiet_exit_as_failure() -> Iterator[None]:
    """Around users' code, where `sys.exit(0)` would pass an unfinished run off as a success."""
    try:
        yield
    except SystemExit as error:
        if error.code:
            raise
        place = extract_tb(error.__traceback__)[-1]
        raise TrainingError(
            f"sys.exit() was called at {place.filename}, line {place.lineno}, before the work was "
            "done. To end a run early, call run.stop() from a callback."
        ) from None


def did_you_mean(word: str, options: Iterable[str]) -> str:
    """Return a space and a sentence that names the closest option, or nothing if none is close."""
    by_lowercase = {option.lower(): option for option in options}
    closest = get_close_matches(word.lower(), by_lowercase, n=1)
    return f" Did you mean {by_lowercase[closest[0]]}?" if closest else ""

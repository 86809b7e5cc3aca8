"""What rlkit tells the user on standard error, through the logger named "rlkit"."""

import logging
import sys
from collections.abc import Iterable
from functools import cache

_PREFIXES = {logging.INFO: "Notice: ", logging.WARNING: "Warning: "}


class _Console(logging.Handler):
    """Writes to whatever `sys.stderr` is at the time, since notebooks and launchers replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(_PREFIXES.get(record.levelno, "") + record.getMessage(), file=sys.stderr, flush=True)


logger = logging.getLogger("rlkit")
logger.addHandler(_Console())
logger.propagate = False  # a handler on the root logger would print each message again
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)


@cache
def log_once(level: int, message: str) -> None:
    """Log a message unless this process has logged it before."""
    logger.log(level, message)


def counted(count: int, noun: str, plural: str = "") -> str:
    """Return a count with its noun, as in "1 row" or "2 rows"."""
    return f"{count} {noun if count == 1 else plural or noun + 's'}"


def listed(items: Iterable[object], most: int) -> str:
    """Return the first of some things, as in "a, b and 3 more"."""
    names = list(map(str, items))
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def rounded(value: float, digits: int = 4) -> str:
    """Return a number with so many significant digits, but with all of those before its point."""
    short = f"{value:.{digits}g}"
    is_large = 1000 <= abs(float(short)) < 1e15 or ("e+" in short and abs(value) < 1000)
    return f"{value:,.0f}" if is_large else short

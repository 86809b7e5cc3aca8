"""Lines of source code, for messages that say where something happened."""

import linecache
import sys
import traceback
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from types import FrameType
from typing import NamedTuple

_TORCH = getattr(find_spec("torch"), "origin", __file__)  # the guards do without importing it
_NOT_TO_BLAME = tuple(str(Path(file).parent / "_")[:-1] for file in (_TORCH, __file__))


class Line(NamedTuple):
    """A line of source code."""

    file: str
    number: int

    def __str__(self) -> str:
        place, text = f"{self.file}, line {self.number}", linecache.getline(*self).strip()
        return f"{place}: {text}" if text else place


def blamed_line(frames: Iterable[tuple[FrameType, int]]) -> Line:
    """Return the first of these lines that is outside torch and this package."""
    lines = (Line(frame.f_code.co_filename, number) for frame, number in frames)
    return next((x for x in lines if not x.file.startswith(_NOT_TO_BLAME)), Line("torch", 0))


def calling_line() -> Line:
    return blamed_line(traceback.walk_stack(sys._getframe(1)))

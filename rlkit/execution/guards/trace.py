"""A trace: the lines of users' code that a call ran, and the names that they use."""

import dis
import gc
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from importlib.util import resolve_name
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any
from weakref import WeakValueDictionary

from rlkit.execution.guards.libraries import is_library
from rlkit.execution.lines import Line
from rlkit.interrupts import handlers_code

_BY_NAME = {"getattr", "hasattr", "setattr", "delattr"}
_ALL_AT_ONCE = {
    "vars",
    "dir",
    "attrgetter",
    "methodcaller",
    "asdict",
    "astuple",
    "__getattribute__",
}
# As in `getattr(self.config, "scale", 1)`, with a word for each instruction after `getattr`.
_NAME_IS_CONSTANT = re.compile(
    r"LOAD_(FAST\w*|DEREF|GLOBAL) (LOAD_ATTR )*TEXT (LOAD_\w+ )?(PRE)?CALL "
)


@dataclass
class Function:
    """The part of one function's code that ran."""

    code: CodeType
    globals: dict[str, Any]
    lines: set[int] = field(default_factory=set)
    offsets: set[int] = field(default_factory=set)
    """Of the instructions that ran. Python 3.12 may report none."""

    @cached_property
    def instructions(self) -> list[dis.Instruction]:
        """Those that ran. In `p > 0 and random() < p`, the draw may not have."""
        return [
            x
            for x, offsets in _instructions(self.code)
            if x.positions
            and x.positions.lineno in self.lines
            and not (self.offsets and self.offsets.isdisjoint(offsets))
        ]

    def is_within(self, other: "Function") -> bool:
        return self.lines <= other.lines and self.offsets <= other.offsets

    def names(self, *operations: str) -> dict[str, None]:
        """Return the names that these operations are given, in their order."""
        return {x.argval: None for x in self.instructions if x.opname in operations}

    def imports(self) -> Iterator[str]:
        """Yield the full name of each module that an `import` in it names."""
        for level, x in zip(self.instructions, self.instructions[2:], strict=False):
            if x.opname == "IMPORT_NAME":
                yield resolve_name("." * level.argval + x.argval, self.globals.get("__package__"))


class Trace:
    """It is filled in by `watching`. Library code is noted as a whole, and other code by lines."""

    def __init__(self) -> None:
        self.functions: dict[int, Function] = {}
        """By the id of their code, since equal code can belong to different modules."""
        self.arguments: WeakValueDictionary[int, Any] = WeakValueDictionary()
        """What library code handed to those functions, as far as it has outlived the call."""
        self.argument_types: dict[type, None] = {}
        self.is_whole = True
        """False if something else, such as a debugger, took over the tracing."""
        self._library_code: dict[int, CodeType] = {}
        self._skipped: FrameType | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        before, own = sys.gettrace(), self._on_call
        # A collection's callbacks and finalisers would pass for the step's own code.
        with without_collection():
            sys.settrace(own)
            try:
                yield
            finally:
                self.is_whole = sys.gettrace() is own
                if self.is_whole:
                    sys.settrace(before)

    def is_within(self, other: "Trace") -> bool:
        """Return whether the other one ran all the code that this one did."""
        known = other.functions
        return all(key in known and x.is_within(known[key]) for key, x in self.functions.items())

    @cached_property
    def names(self) -> dict[str, Line]:
        """The names that the traced lines use, each with a line, which writes it if any does."""
        names: dict[str, Line] = {}
        for function in self.functions.values():
            file = function.code.co_filename
            for x in function.instructions:
                is_a_name = isinstance(x.argval, str) and "FAST" not in x.opname
                if is_a_name and (x.argval not in names or x.opname.startswith("STORE")):
                    names[x.argval] = Line(file, (x.positions and x.positions.lineno) or 0)
        for code in (function.code for function in self.functions.values()):
            names.setdefault(code.co_name, Line(code.co_filename, code.co_firstlineno))
        return names

    def names_after(self, name: str) -> set[str]:
        """Return the attributes that may be read from whatever has this name."""
        pairs = (pair for each in self.functions.values() for pair in pairwise(each.instructions))
        uses = [following for x, following in pairs if x.opcode in dis.hasname and x.argval == name]
        is_passed_on = not uses or any(x.opname not in ("LOAD_ATTR", "LOAD_METHOD") for x in uses)
        return set(self.names) if is_passed_on else {x.argval for x in uses}

    @cached_property
    def library_names(self) -> set[str]:
        codes = self._library_code.values()
        return {x for code in codes for x in (*code.co_names, *code.co_consts) if type(x) is str}

    @cached_property
    def computes_names(self) -> bool:
        """Whether it may use attributes that are not among `names`."""
        return any(_computes_names(function.instructions) for function in self.functions.values())

    @cached_property
    def _signal_handlers(self) -> set[CodeType | None]:
        return handlers_code()

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        if self._skipped is not None or id(code) in self._library_code:
            return None
        if code.co_name == "_find_and_load":  # what a first import runs is no part of the call
            self._skipped = frame
            return self._on_skipped
        if is_library(frame.f_globals):
            self._library_code[id(code)] = code
            return None
        if code in self._signal_handlers:  # nor is a handler that comes between two of its lines
            self._skipped = frame
            return self._on_skipped
        self.functions.setdefault(id(code), Function(code, frame.f_globals))
        if frame.f_back is None or id(frame.f_back.f_code) not in self.functions:
            for value in frame.f_locals.values():
                self._note_arguments(*(value if type(value) is tuple else [value]))
        frame.f_trace, frame.f_trace_opcodes = self._on_step, True
        return self._on_step

    def _note_arguments(self, *values: Any) -> None:
        for value in values:
            self.argument_types[type(value)] = None
            with suppress(TypeError):  # numbers and containers take no weak references
                self.arguments[id(value)] = value

    def _on_step(self, frame: FrameType, event: str, argument: Any) -> Any:
        function = self.functions[id(frame.f_code)]
        if event == "opcode":
            function.offsets.add(frame.f_lasti)
        else:
            function.lines.add(frame.f_lineno)
        return self._on_step

    def _on_skipped(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._skipped = None if event == "return" else self._skipped
        return self._on_skipped


@lru_cache(maxsize=1024)
def _instructions(code: CodeType) -> list[tuple[dis.Instruction, range]]:
    """Return each with the offsets under which it may be reported, which include its prefixes'."""
    found, start = [], 0
    for x, following in pairwise([*dis.get_instructions(code), None]):
        if x is not None and x.opname != "EXTENDED_ARG":
            if x.opname != "PUSH_NULL":
                found.append((x, range(start, x.offset + 1, 2)))
            start = following.offset if following else start
    return found


def _computes_names(instructions: list[dis.Instruction]) -> bool:
    words = [
        "TEXT" if x.opname == "LOAD_CONST" and type(x.argval) is str else x.opname
        for x in instructions
    ]
    for index, x in enumerate(instructions):
        if x.opcode not in dis.hasname:
            continue
        following = " ".join([*words[index + 1 : index + 12], ""])
        if (
            x.argval in _ALL_AT_ONCE
            or (x.argval in _BY_NAME and not _NAME_IS_CONSTANT.match(following))
            or (x.argval == "__dict__" and not re.match(r"TEXT (BINARY|STORE)_", following))
        ):
            return True
    return False


@contextmanager
def without_collection() -> Iterator[None]:
    """Hold off Python's cycle collector, which runs other people's code at any allocation."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()

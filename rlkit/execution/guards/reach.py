"""Finds the state that traced code can reach, by following the names that it uses."""

import builtins
import gc
import re
import sys
from collections import ChainMap, OrderedDict, UserDict, UserList, defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from enum import Enum
from functools import _lru_cache_wrapper, cached_property, lru_cache, partial, partialmethod
from numbers import Number
from operator import itemgetter, setitem
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    GenericAlias,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    UnionType,
    WrapperDescriptorType,
)
from typing import Any, ClassVar, NamedTuple
from weakref import ref as weak

import numpy as np

from rlkit.execution.guards.facts import MISSING, Fact, Items, Kind
from rlkit.execution.guards.libraries import (
    IMPURE_BUILTINS,
    is_from_a_library,
    is_library,
    is_pure,
    is_written_in_python,
)
from rlkit.execution.guards.trace import Function, Trace

# Beyond these, checking would take longer than the call that it saves.
_MOST_ITEMS, _MOST_BYTES = 10_000, 2**20
_CONTAINERS = dict, MappingProxyType, list, tuple, set, frozenset, deque
_GLOBALS = "LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME"
_PASSED_ON = {
    MethodType: ("__self__", "__func__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    cached_property: ("func",),
    partial: ("func", "args", "keywords"),
    partialmethod: ("func", "args", "keywords"),
}
"""The wrappers that never change, and what each of them holds."""
_CACHE_ENTRY = next(x for x in gc.get_referents(lru_cache(len)) if "_lru_list" in repr(x))
_FOR_STATE = "Use it in a hook instead, such as on_iteration_end. Draw random numbers from torch."
_FOR_EFFECTS = "Move that to a hook, such as on_iteration_end, and draw random numbers from torch."
_FOR_SIZE = "Keep it in a tensor."


class OpaqueError(Exception):
    """The code can reach something whose state, or whose effect, cannot be seen."""

    def __init__(self, problem: str, name: str, fix: str = _FOR_STATE) -> None:
        """`name` is one that the line to blame uses."""
        super().__init__(problem)
        self.name, self.fix = name, fix


class Way(NamedTuple):
    """How an object was reached."""

    path: str
    name: str
    is_direct: bool = True
    """Whether the traced lines can use it. Otherwise only library code can."""

    def to(self, name: str, is_direct: bool) -> "Way":
        return Way(f"{self.path}.{name}", name, is_direct)

    def at(self, key: Any) -> "Way":
        return self._replace(
            path=f"{self.path}[{key!r}]" if isinstance(key, str | int) else self.path
        )


class Reach:
    """The facts about all that a trace's code can read. Subclasses add kinds of objects.

    It errs on the safe side: an attribute counts if any traced line uses its name, on any object.
    """

    CONSTANTS: ClassVar[tuple[type, ...]] = (
        *(Number, str, bytes, type(None), type(...), range, slice, Enum, CodeType, type(MISSING)),
        *(re.Pattern, UnionType, GenericAlias, itemgetter, type(Fact.path)),
        *(np.generic, np.dtype, np.ufunc, type(np.sum), type(NotImplemented), _CACHE_ENTRY),
        *(GetSetDescriptorType, MemberDescriptorType, MethodDescriptorType, WrapperDescriptorType),
    )
    TRANSPARENT: ClassVar[tuple[type, ...]] = (
        *(object, SimpleNamespace, MappingProxyType),
        *(dict, OrderedDict, defaultdict, list, tuple, set, frozenset, deque),
    )
    """Classes written in C whose state is all seen here."""

    def __init__(
        self, trace: Trace, roots: Iterable[object], skipped: Collection[Hashable]
    ) -> None:
        """The `skipped` places get no fact, and are not looked into. Raises OpaqueError."""
        self.direct: list[Fact] = []
        self.indirect: list[Fact] = []
        self._trace, self._skipped = trace, skipped
        self._seen: dict[tuple[int, bool], object] = {}
        self._places: set[tuple[Hashable, bool]] = set()
        self._found: set[int] = set()
        self._faces: list[tuple[Any, Way]] = []
        self._libraries: set[tuple[str, str]] = set()
        self._pending: deque[tuple[Any, Way]] = deque()
        for thing in (*roots, *self.roots(), *trace.arguments.values(), *trace.argument_types):
            name = thing.__name__ if isinstance(thing, type) else type(thing).__name__
            self.follow(thing, Way(name, name))
        for function in trace.functions.values():
            self._globals_of(function)
        self._visit_all()
        if trace.computes_names:  # as in `getattr(run, self.clock)`
            texts = {fact.value for fact in self.direct if type(fact.value) is str}
            for thing, way in list(self._faces):
                for name in sorted(texts & _face_of(thing)):
                    self.attribute(thing, name, way.to(name, way.is_direct))
            self._visit_all()
        self._require_closures()

    def _visit_all(self) -> None:
        while self._pending:
            self.visit(*self._pending.popleft())

    def follow(self, thing: Any, way: Way) -> None:
        if issubclass(type(thing), ModuleType) and is_library(vars(thing)):
            self._library(thing, way)
            return
        is_seen = (id(thing), True) in self._seen or (id(thing), way.is_direct) in self._seen
        if not (is_seen or issubclass(type(thing), self.CONSTANTS)):
            self._seen[id(thing), way.is_direct] = thing
            self._pending.append((thing, way))

    def slot(
        self, read: Callable[[], Any], write: Callable[[Any], object], place: Hashable, way: Way
    ) -> None:
        """Note which object a place holds, and go on to that."""
        if place not in self._skipped and (place, way.is_direct) not in self._places:
            self._places.add((place, way.is_direct))
            self._add(Fact(read, value := read(), Kind.IDENTITY, *way[:2], place, write), way)
            self.follow(value, way)

    def entry(self, table: Mapping[Any, Any], key: Any, way: Way) -> None:
        kind: Any = dict if isinstance(table, dict) else type(table)  # no subclass's own `get`
        read, write = partial(kind.get, table, key, MISSING), partial(setitem, table, key)
        self.slot(read, write, (id(table), key), way)

    def measure(self, read: Callable[[], Any], way: Way) -> None:
        """Note a value that is made anew each time, such as a length."""
        self._add(Fact(read, read(), Kind.EQUALITY, *way[:2]), way)

    def visit(self, thing: Any, way: Way) -> None:
        kind = type(thing)
        if kind in _PASSED_ON:
            for name in _PASSED_ON[kind]:
                self.follow(getattr(thing, name), way)
        elif kind is FunctionType:
            self._function(thing, way)
        elif kind is BuiltinFunctionType:
            self._builtin(thing, way)
        elif kind is _lru_cache_wrapper:
            self.measure(lambda: thing.cache_info()[1:], way)
            for held in gc.get_referents(thing):  # which is the only way to its results
                self.follow(None if isinstance(held, type) else held, way)
        elif kind is weak:
            self.follow(thing(), way)
        elif issubclass(kind, ModuleType):
            self.measure(vars(thing).__len__, way)
            self.attributes(vars(thing), way)
        elif issubclass(kind, type):
            self._class(thing, way)
        elif issubclass(kind, np.ndarray):
            self._array(thing, way)
        else:
            self.items(thing, way)
            self.instance(thing, way)

    def instance(self, thing: Any, way: Way, skipped: Collection[str] = ()) -> None:
        kind = type(thing)
        bases = [base for base in kind.__mro__ if base not in self.TRANSPARENT]
        if not all(map(is_written_in_python, bases)) or not all(map(_only_computes, bases)):
            return self._refuse(
                f"uses {way.path}, a {kind.__name__} whose state cannot be seen", way, _FOR_STATE
            )
        self.follow(kind, way)
        is_ours = is_from_a_library(kind) and kind.__module__.startswith("rlkit.")
        if is_ours and not self.is_part_of_the_step(thing):
            return self._public_face(thing, way)
        if kind.__dictoffset__:
            table = object.__getattribute__(thing, "__dict__")
            # An attribute that is added later may hide the class's, or answer `hasattr`.
            is_internal = is_from_a_library(kind) and self.is_part_of_the_step(thing)
            self.measure(table.__len__, way._replace(is_direct=way.is_direct and not is_internal))
            is_any = not kind.__module__.startswith("rlkit.")
            for name, to in self._used(table.keys() - skipped, way, is_any):
                self.entry(table, name, to)
            if isinstance(thing, UserDict | UserList | ChainMap):  # whose methods hand out items
                self.items(table, way)
        for base in bases:
            slots = [name for name, x in vars(base).items() if type(x) is MemberDescriptorType]
            for name, to in self._used(slots, way):
                self.attribute(thing, name, to)
        return None

    def attributes(self, table: dict[str, Any], way: Way) -> None:
        for name, to in self._used(table, way):
            self.entry(table, name, to)

    def roots(self) -> Iterable[object]:
        """Return what any call may use."""
        return ()

    def is_part_of_the_step(self, thing: Any) -> bool:
        """Return whether all of an object of rlkit's counts, and not only what users see of it."""
        return False

    def _add(self, fact: Fact, way: Way) -> None:
        (self.direct if way.is_direct else self.indirect).append(fact)

    def _refuse(self, problem: str, way: Way, fix: str = _FOR_EFFECTS) -> None:
        if way.is_direct:
            raise OpaqueError(problem, way.name, fix)

    def _used(
        self, names: Iterable[Any], way: Way, is_any: bool = True
    ) -> Iterable[tuple[str, Way]]:
        """With `is_any`, a name that the code computes may be any of these."""
        trace, is_any = self._trace, is_any and self._trace.computes_names
        for name in sorted(name for name in names if type(name) is str):
            is_direct = name in trace.names or (is_any and name[:2] != "__")
            if is_direct or name in trace.library_names:
                yield name, way.to(name, is_direct and way.is_direct)

    def attribute(self, thing: Any, name: str, way: Way) -> None:
        read, write = partial(getattr, thing, name, MISSING), partial(setattr, thing, name)
        self.slot(read, write, (id(thing), name), way)

    def _public_face(self, thing: Any, way: Way) -> None:
        """rlkit allows for its own state, so that counts only where a user's line reads it."""
        is_frozen = getattr(getattr(thing, "__dataclass_params__", None), "frozen", False)
        self._faces.append((thing, way))
        for name, to in self._used(_face_of(thing), way, is_any=False):
            if to.is_direct and is_frozen:
                self.follow(getattr(thing, name), to)
            elif to.is_direct:
                self.attribute(thing, name, to)

    def items(self, thing: Any, way: Way) -> None:
        if not issubclass(type(thing), _CONTAINERS):
            return None
        if len(thing) > _MOST_ITEMS:
            return self._refuse(f"uses {way.path}, which is too long to watch", way, _FOR_SIZE)
        if isinstance(thing, dict | MappingProxyType):
            self.measure(partial(Items, thing) if thing else thing.__len__, way)
            for key in list(thing):
                self.follow(key, way)
                self.entry(thing, key, way.at(key))
            return None
        if (place := id(thing)) in self._skipped:
            return None
        if isinstance(thing, list | set | deque):
            write = partial(thing.__setitem__, slice(None)) if isinstance(thing, list) else None
            read = partial(Items, thing)
            self._add(Fact(read, read(), Kind.EQUALITY, *way[:2], place, write), way)
        for index, item in enumerate(thing):
            self.follow(item, way.at(index))
        return None

    def _array(self, array: np.ndarray, way: Way) -> None:
        if array.nbytes > _MOST_BYTES or array.dtype.hasobject:
            return self._refuse(
                f"uses {way.path}, an array that is too much to watch", way, _FOR_SIZE
            )
        return self.measure(array.tobytes, way)

    def _globals_of(self, function: Function) -> None:
        for name in function.names(*_GLOBALS):
            way = Way(name, name)
            self.entry(function.globals, name, way)
            if name not in function.globals:
                self.follow(getattr(builtins, name, None), way)
        for name in function.imports():
            for each in (name, name.partition(".")[0]):
                self.follow(sys.modules.get(each), Way(each, each))

    def _function(self, function: FunctionType, way: Way) -> None:
        if id(function.__code__) not in self._trace.functions:
            if not _only_computes(function):
                self._refuse(f"calls {way.path}", way)
            return self.follow(getattr(function, "__wrapped__", None), way)
        self._found.add(id(code := function.__code__))
        own = Way(function.__name__, function.__name__)
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            if getattr(function, name) is not None:
                self.attribute(function, name, own._replace(is_direct=name != "__code__"))
        self.attributes(vars(function), own)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._cell(cell, Way(name, name, name in self._trace.names))
        return None

    def _cell(self, cell: CellType, way: Way) -> None:
        def read() -> Any:
            try:
                return cell.cell_contents
            except ValueError:
                return MISSING

        self.slot(read, partial(setattr, cell, "cell_contents"), id(cell), way)

    def _builtin(self, function: BuiltinFunctionType, way: Way) -> None:
        owner = function.__self__
        if not (function.__module__ or owner is None or isinstance(owner, ModuleType)):
            return self.follow(owner, way)
        module = function.__module__ or getattr(owner, "__name__", "builtins")
        if function in IMPURE_BUILTINS or not is_pure(module):
            self._refuse(f"calls {way.path}", way)
        return None

    def _library(self, module: ModuleType, way: Way) -> None:
        """Follow the names that are read from it. `self.seed` says nothing of `torch.seed`."""
        if not is_pure(module.__name__):
            return self._refuse(f"uses {module.__name__}", way)
        if way.is_direct and (key := (module.__name__, way.name)) not in self._libraries:
            self._libraries.add(key)
            for name in self._trace.names_after(way.name) & vars(module).keys():
                self.follow(vars(module)[name], way.to(name, is_direct=True))
        return None

    def _class(self, kind: type, way: Way) -> None:
        for base in kind.__mro__:
            if not _only_computes(base) or not (
                is_from_a_library(base) or is_written_in_python(base)
            ):
                return self._refuse(f"uses {base.__module__}.{base.__name__}", way)
            if not is_from_a_library(base):
                own = Way(base.__name__, way.name, way.is_direct)
                self.measure(vars(base).__len__, own._replace(is_direct=False))
                for name, to in self._used(vars(base), own):
                    if name[:2] != "__" or name in self._trace.names:
                        read = partial(vars(base).get, name, MISSING)
                        self.slot(read, partial(setattr, base, name), (id(base), name), to)
        return None

    def _require_closures(self) -> None:
        """A closure's cells are known only if the function was found, or was made in the call."""
        functions = self._trace.functions
        made = {id(x) for each in functions.values() for x in each.code.co_consts}
        for code in (functions[key].code for key in functions.keys() - self._found - made):
            if set(code.co_freevars) - {"__class__"}:
                raise OpaqueError(
                    f"calls {code.co_qualname}, whose variables cannot be found", code.co_name
                )


def _face_of(thing: Any) -> set[str]:
    """Return the names of an object's attributes and properties."""
    members = (pair for base in type(thing).__mro__ for pair in vars(base).items())
    return {*getattr(thing, "__dict__", ()), *(name for name, x in members if type(x) is property)}


def _only_computes(thing: Any) -> bool:
    """Return false for a library's class or function that has effects, or hidden inputs."""
    return not is_from_a_library(thing) or is_pure(str(thing.__module__))

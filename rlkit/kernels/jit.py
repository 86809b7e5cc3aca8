"""The one way that rlkit compiles a function."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any, TypeVar, cast

import numba
from filelock import FileLock
from numba.core import event
from numba.core.caching import FunctionCache

from rlkit.errors import warn_once

Function = TypeVar("Function", bound=Callable[..., Any])

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_DIGEST = hashlib.sha256(_SOURCES).hexdigest()[:8]

_uncached: set[str] = set()
_COMPILING = event.TimingListener()
event.register("numba:compiler_lock", _COMPILING)  # held for loading from the cache as well


def clock() -> float:
    """Seconds, not counting compilation, which would make a sweep's first jobs look slow."""
    return perf_counter() - (_COMPILING.duration if _COMPILING.done else 0)


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. A kernel cannot allocate: callers bring scratch."""
    # Fused multiply-adds only: NaN must spread and be seen.
    return _compiled(function, {"contract"})


def reordering_kernel(function: Function) -> Function:
    """The same for a sum, which vectorises only if it may be added up in another order."""
    return _compiled(function, {"contract", "reassoc"})


def view_kernel(function: Function) -> Function:
    """For one that returns a view, which without reference counts it can do only if inlined."""
    return _compiled(function, {"contract"}, inline="always")


def _compiled(function: Function, liberties: set[str], inline: str = "never") -> Function:
    # Numba watches only the function's own file, so after an upgrade it would go on running old
    # copies of the kernels that this one calls. The name selects the cache file.
    function.__qualname__ += f"_{_DIGEST}"
    compile_ = numba.njit(
        nogil=True,
        error_model="numpy",  # a check for division by zero would stop loops from vectorising
        fastmath=liberties,
        inline=inline,
        no_cfunc_wrapper=True,
        no_cpython_wrapper=function.__name__.startswith("_"),  # Python never calls those
        _nrt=False,  # no reference counting on every slice
    )
    dispatcher = compile_(function)
    try:
        dispatcher._cache = _SharedCache(function)
    except RuntimeError:  # numba has found nowhere to write
        _uncached.add(function.__name__)
    return cast(Function, dispatcher)


class _SharedCache(FunctionCache):  # type: ignore[misc]
    def save_overload(self, signature: Any, compiled: Any) -> None:
        # Two processes that save at once can give different code the same file name.
        try:
            with FileLock(Path(self.cache_path, "rlkit.lock")):
                super().save_overload(signature, compiled)
        except OSError as error:
            warn_once(f"Notice: kernels cannot be kept in {self.cache_path}: {error.strerror}.")


def compilation_notice() -> str:
    later = "To keep them, set NUMBA_CACHE_DIR." if _uncached else "Later runs reuse them."
    return f"Compiling kernels. {later}"


@contextmanager
def on_first_compilation(announce: Callable[[], None]) -> Iterator[None]:
    """Call `announce` if the block has to compile a kernel, and not if the cache has them all."""
    pending = [announce]

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, compilation: Any) -> None:
            if pending and compilation.data["dispatcher"].__module__.startswith(__package__):
                pending.pop()()

        def on_end(self, compilation: Any) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield

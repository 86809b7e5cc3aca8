"""What a job leaves in its process, which the next one must not find.

Libraries and compiled code stay loaded. The settings that they keep for the whole process are put
back, and the user's modules are unloaded, so that the next job imports them anew.
"""

import gc
import os
import sys
import warnings
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from importlib.machinery import ModuleSpec, PathFinder
from operator import attrgetter
from pathlib import Path
from types import FunctionType
from typing import Any

import gymnasium as gym
import numpy as np
import psutil
from numpy.random import mtrand

from rlkit.importing import own_modules

_MOST_GROWTH = 2**30
_CACHED_FUNCTION = type(cache(print))
_OF_TORCH = "torch", "_remote_module_non_scriptable"
"""Some modules of these have files that are not among the installed ones."""
_TORCH_SETTINGS = (
    *("num_threads", "default_dtype", "grad_enabled", "anomaly_enabled"),
    *("float32_matmul_precision", "deterministic_debug_mode"),
)
_TORCH_FLAGS = (
    *(f"backends.cudnn.{x}" for x in ("enabled", "benchmark", "deterministic", "allow_tf32")),
    *("backends.fp32_precision", "backends.mkldnn.enabled"),
    "distributions.Distribution._validate_args",
)


class Leftovers:
    """Those of one process's jobs."""

    def __init__(self) -> None:
        self._modules: set[str] | None = None
        """The latest job's, or None if there has been none."""
        self._caches: weakref.WeakSet[Any] = weakref.WeakSet()
        self._first_size = 0

    @contextmanager
    def of_a_job(self) -> Iterator[None]:
        """Settings go back at once, since Hydra reads them between jobs."""
        before = set(sys.modules)
        try:
            with _settings_put_back():
                yield
        finally:
            self._modules = _users_modules(sys.modules.keys() - before)

    def remove(self) -> str | None:
        """Return why the process is not as good as new, if it is not."""
        if (modules := self._modules) is None:
            return None
        for name in modules:
            if not str(sys.modules[name].__file__).endswith(".py"):
                return f"{name} is compiled, and cannot be unloaded"
        if not self._first_size:
            gc.unfreeze()  # frozen objects are not listed
        self._caches.update(each for each in gc.get_objects() if type(each) is _CACHED_FUNCTION)
        for function in [each for each in self._caches if _holds(each, modules)]:
            function.cache_clear()
        function = None  # it may be the user's
        marks = {name: _unload(name) for name in sorted(modules)}
        gc.collect()
        # Code that is still reachable has been left somewhere: as a patch, a hook or a thread.
        if held := [name for name, mark in marks.items() if mark() is not None]:
            return f"a library or a thread holds on to code of {held[0]}"
        size = psutil.Process().memory_info().rss
        if not self._first_size:
            self._first_size = size
            gc.freeze()  # what is left stays for good, and would slow every later collection
        if (growth := size - self._first_size) > _MOST_GROWTH:
            return f"earlier jobs have left {growth / 1e9:.1f} GB in memory"
        return None


def _users_modules(new: set[str]) -> set[str]:
    """Return those that are not installed, and installed packages of envs that are all Python."""
    found = {name: getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in new}
    files = {name: file for name, file in found.items() if isinstance(file, str)}
    compiled = {_package(name) for name, file in files.items() if not file.endswith(".py")}
    of_envs = {_package(each.__module__) for each in _subclasses(gym.Env)} & new - compiled
    own = {name for name in own_modules() if _package(name) not in _OF_TORCH}
    return {name for name in files if name in own or _package(name) in of_envs}


def _package(module: str) -> str:
    return module.partition(".")[0]


def _subclasses(cls: type) -> list[type]:
    children: list[type] = cls.__subclasses__()
    return [cls, *(each for child in children for each in _subclasses(child))]


def _holds(holder: object, modules: Collection[str], depth: int = 0) -> bool:
    """Return whether a cache's keys or results are classes or functions of these modules."""
    if issubclass(kind := type(holder), type | FunctionType):
        return holder.__module__ in modules
    is_a_part = kind is tuple or (depth < 2 and kind in (dict, _CACHED_FUNCTION))
    parts = gc.get_referents(holder) if is_a_part and modules else ()
    return any(_holds(part, modules, depth + 1) for part in parts)


def _unload(name: str) -> Callable[[], object]:
    """Return a weak reference that lives for as long as the module's globals do."""
    module, (parent, _, own) = sys.modules.pop(name), name.rpartition(".")
    getattr(sys.modules.get(parent), "__dict__", {}).pop(own, None)
    for env_id, spec in list(gym.registry.items()):
        maker = getattr(spec.entry_point, "func", spec.entry_point)
        source = maker.partition(":")[0] if isinstance(maker, str) else maker and maker.__module__
        if f"{source}.".startswith(f"{name}."):
            del gym.registry[env_id]
    return weakref.ref(vars(module).setdefault("__unloaded__", set()))


@contextmanager
def _settings_put_back() -> Iterator[None]:
    environment, path, filters = dict(os.environ), sys.path[:], list(warnings.filters)
    with ExitStack() as stack:
        stack.callback(os.chdir, Path.cwd())
        stack.callback(np.seterr, **np.geterr())
        stack.callback(mtrand.set_bit_generator, mtrand.get_bit_generator())
        if "torch" in sys.modules:
            _note_torch(stack)
        else:  # a plan has no need of it, and some simulators must be imported before it
            sys.meta_path.insert(0, finder := _AfterTorch(partial(_note_torch, stack)))
            stack.callback(sys.meta_path.remove, finder)
        try:
            yield
        finally:
            for name in os.environ.keys() - environment.keys():
                del os.environ[name]
            os.environ.update(environment.items() - os.environ.items())
            # A library that stays loaded keeps the paths and the filters that it has added.
            sys.path[:] = [each for each in sys.path if each in path or "-packages" in str(each)]
            for each in [x for x in warnings.filters if x[0] == "error" and x not in filters]:
                warnings.filters.remove(each)  # type: ignore[attr-defined]


def _note_torch(stack: ExitStack) -> None:
    torch = sys.modules["torch"]
    stack.callback(torch.set_flush_denormal, False)
    if torch.get_default_device().type == "cpu":
        stack.callback(_clear_default_device, torch)
    with warnings.catch_warnings(action="ignore"):  # torch 2.9 deprecates some of these
        for name in _TORCH_SETTINGS:
            value = (getattr(torch, f"get_{name}", None) or getattr(torch, f"is_{name}"))()
            stack.callback(getattr(torch, f"set_{name}"), value)
        for path, _, name in (each.rpartition(".") for each in _TORCH_FLAGS):
            if hasattr(owner := attrgetter(path)(torch), name):
                stack.callback(setattr, owner, name, getattr(owner, name))


def _clear_default_device(torch: Any) -> None:
    torch.set_default_device(None)
    if torch.__version__ < "2.13":  # `get_default_device` can fail on the None that is left here
        del torch._GLOBAL_DEVICE_CONTEXT.device_context


class _AfterTorch:
    """An import hook that calls a function once torch is loaded, before its importer goes on."""

    def __init__(self, then: Callable[[], None]) -> None:
        self._then = then

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != "torch" or not (spec := PathFinder.find_spec(name)):
            return None
        loader: Any = spec.loader
        load = loader.exec_module
        loader.exec_module = lambda module: (load(module), self._then())
        return spec

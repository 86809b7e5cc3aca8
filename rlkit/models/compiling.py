"""A step's operations as one compiled function."""

import hashlib
import warnings
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from llvmlite.binding import get_host_cpu_name
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx

from rlkit.atomic import write_atomically
from rlkit.errors import warn_once

# With torch's own random numbers, the result is the eager one. Before 2.13, torch may reorder the
# draws.
_OPTIONS: Any = {"fallback_random": True}


class TracedStep:
    """Making it runs the step once, and notes its operations, backward ones included."""

    def __init__(self, step: Callable[[], None]) -> None:
        traced = make_fx(lambda: step())()
        # A compiler may lay an operation's result out otherwise, so that no view of it is possible.
        for view in (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default):
            for node in traced.graph.find_nodes(op="call_function", target=view):
                node.target = torch.ops.aten.reshape.default
        self._storages = _make_storages_the_inputs(traced)
        self._module = fx.GraphModule(traced, traced.graph)  # without the tensors that it held

    def just_in_time(self) -> Callable[[], Any]:
        compiled = torch.compile(self._module.forward, dynamic=False, options=_OPTIONS)
        return partial(torch.no_grad()(compiled), *self._storages)

    def ahead_of_time(self) -> Callable[[], Any]:
        """One C++ function with no Python between its operations, which later runs only load."""
        from torch._inductor.runtime.cache_dir_utils import cache_dir

        path = Path(cache_dir(), f"rlkit-{self._digest()}.pt2")
        if not path.exists():
            warn_once("Compiling for compile=true. Later runs reuse the result.")
            with torch.no_grad(), warnings.catch_warnings(action="ignore"):
                program = torch.export.export(self._module, tuple(self._storages))
                with TemporaryDirectory() as directory:
                    built = torch._inductor.aoti_compile_and_package(
                        program,
                        package_path=f"{directory}/step.pt2",
                        inductor_configs=dict(_OPTIONS),
                    )
                    write_atomically(path, Path(built).read_bytes())
        return partial(torch._inductor.aoti_load_package(str(path)).loader.run, self._storages)

    def _digest(self) -> str:
        """Of all that the compiled code depends on."""
        inputs = [(storage.shape, storage.dtype) for storage in self._storages]
        held = [
            attrgetter(n.target)(self._module) for n in self._module.graph.find_nodes(op="get_attr")
        ]
        machine = torch.__version__, get_host_cpu_name(), torch.get_num_threads()
        return hashlib.sha256(
            repr((self._module.code, inputs, held, machine)).encode()
        ).hexdigest()[:32]


def _make_storages_the_inputs(module: fx.GraphModule) -> list[Tensor]:
    """Turn the tensors that a graph holds into views of its arguments, and return those.

    Parameters are views of a flat buffer, which the optimizer writes. A compiler that did not know
    this would be free to read them before that write.
    """
    graph, first = module.graph, next(iter(module.graph.nodes))
    inputs: dict[tuple[int, torch.dtype], tuple[fx.Node, Tensor]] = {}
    for node in graph.find_nodes(op="get_attr"):
        held = attrgetter(node.target)(module)
        if not isinstance(held, Tensor) or not held.numel():
            continue
        storage = held.untyped_storage()
        if (key := (storage.data_ptr(), held.dtype)) not in inputs:
            with graph.inserting_before(first):
                whole = held.detach().new_empty(0).set_(storage)
                inputs[key] = graph.placeholder(f"storage_{len(inputs)}"), whole
        source, start, shape = inputs[key][0], held.storage_offset(), list(held.shape)
        with graph.inserting_after(node):
            view = graph.call_function(_view, (source, start, shape, held.stride()))
        node.replace_all_uses_with(view)
    graph.eliminate_dead_code(lambda node: node.op != "get_attr")
    module.recompile()
    return [whole for _, whole in inputs.values()]


def _view(whole: Tensor, start: int, shape: list[int], strides: tuple[int, ...]) -> Tensor:
    view = whole.as_strided(shape, strides, start)
    # Writes through a slice compile to far better code.
    return whole[start : start + view.numel()].view(shape) if view.is_contiguous() else view

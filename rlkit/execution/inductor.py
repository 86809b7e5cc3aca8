"""`compile=true` on a GPU: Inductor fuses a step's operations, inside its CUDA graph."""

from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx

from rlkit.execution.obstacles import CaptureError, gist
from rlkit.execution.recording import Step

# With torch's own random numbers, the result is the eager one. Before 2.13, torch may reorder the
# draws.
_OPTIONS: Any = {"fallback_random": True}


class CompiledStep:
    """A step that Inductor compiles.

    Its first call traces the step, backward pass included, and its second compiles that.
    """

    def __init__(self, step: Step) -> None:
        self._step = step
        self._compiled: Any = None

    def __call__(self) -> None:
        if self._compiled is None:
            self._trace()
            return
        try:
            with torch.no_grad():
                self._compiled(*self._storages)
        except torch._dynamo.exc.TorchDynamoException as error:
            raise CaptureError(f"torch.compile says '{gist(error)}'") from None

    def _trace(self) -> None:
        traced = make_fx(lambda: self._step())()
        # A compiler may lay an operation's result out otherwise, so that no view of it is possible.
        for view in (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default):
            for node in traced.graph.find_nodes(op="call_function", target=view):
                node.target = torch.ops.aten.reshape.default
        self._storages = _make_storages_the_inputs(traced)
        module = fx.GraphModule(traced, traced.graph)  # without the tensors that it held
        self._compiled = torch.compile(module.forward, dynamic=False, options=_OPTIONS)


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

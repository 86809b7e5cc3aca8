"""The tensors that a loss would give gradients to."""

from collections.abc import Iterator

from torch import Tensor


def leaves_of(loss: Tensor) -> Iterator[Tensor]:
    if loss.is_leaf and loss.requires_grad:
        yield loss
    seen, pending = set(), [loss.grad_fn]
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable

"""Follows losses to parameters that no network has, so that none is left untrained."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from rlkit.errors import TrainingError


class StrayParameters:
    """Checks that the user's own optimizer trains what a loss reaches outside the networks."""

    def __init__(self) -> None:
        self.found_by: set[str] = set()
        """Whose losses have any."""
        self._watched: dict[Tensor, tuple[str, Tensor]] = {}
        """Each with whose loss it is in, and the value that it had."""
        self._trained_elsewhere: set[Tensor] = set()

    def watch(self, who: str, leaves: Iterable[Tensor]) -> None:
        for parameter in (leaf for leaf in leaves if isinstance(leaf, nn.Parameter)):
            self.found_by.add(who)
            if parameter not in self._trained_elsewhere and parameter not in self._watched:
                self._watched[parameter] = who, parameter.detach().clone()

    def require_trained(self) -> None:
        """Called between iterations, when an optimizer of the user's has had every chance."""
        watched, self._watched = self._watched, {}
        moved = {who for p, (who, before) in watched.items() if not torch.equal(p, before)}
        self._trained_elsewhere.update(watched)
        who = min({who for who, _ in watched.values()} - moved, default=None)
        if who is not None:
            raise TrainingError(
                f"{who} depends on parameters which nothing trains. To have them trained and "
                'saved, give their module to run.add_network("name", module), in an algorithm\'s '
                "constructor or a callback's on_run_start. If they are meant to stay, call "
                "requires_grad_(False) on it."
            )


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

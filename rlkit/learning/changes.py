"""Notices what a user's code has changed in a learner's networks between two updates."""

from collections.abc import Sequence
from typing import Any

from rlkit.execution.python_state import hooked_module, python_state
from rlkit.learning.networks import Networks
from rlkit.models.modes import FrozenLayers
from rlkit.models.network import PolicyNetwork


class Changes:
    """Watches networks for new hooks, frozen parameters and changed attributes."""

    def __init__(self, model: PolicyNetwork, networks: Networks, others: Sequence[object]) -> None:
        """`others` have attributes that a step may read: the algorithm, and some callbacks."""
        self._model, self._networks, self._others = model, networks, others
        self._frozen_layers = FrozenLayers()
        model.revision.has_hooks = self.was_built_with_hooks = hooked_module([model]) is not None
        self._known: tuple[list[Any], list[Any] | None] = python_state([model]), None

    @property
    def hooked(self) -> str | None:
        return hooked_module(self._modules())

    def watched(self) -> list[object]:
        return [*self._modules(), *self._others]

    def accept(self) -> None:
        """Take the present state as known. What a step does to itself is no change."""
        self._known = self._state()

    def follow(self) -> bool:
        """Bring modes and actors up to date. Return true the first time, and after a change."""
        if (state := self._state()) == self._known:
            return False
        model = self._model
        if state[0] != self._known[0]:
            model.note_change()
            model.revision.has_hooks = hooked_module([model]) is not None
        self._frozen_layers.follow(*self._networks.trained)
        self.accept()
        return True

    def _modules(self) -> list[Any]:
        targets = (target.module for target in self._networks.targets.values())
        return [*self._networks.trained, *targets]

    def _state(self) -> tuple[list[Any], list[Any]]:
        model, *added = self._modules()
        return python_state([model]), python_state([*added, *self._others])

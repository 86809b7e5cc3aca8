"""Notices what a user's code has changed in a learner's networks between two updates."""

from torch import nn

from rlkit.execution.python_state import hooked_module, python_state
from rlkit.learning.networks import Networks
from rlkit.models.modes import FrozenLayers
from rlkit.models.network import PolicyNetwork


class Changes:
    """Watches networks for new hooks, frozen parameters and changed attributes."""

    def __init__(self, model: PolicyNetwork, networks: Networks) -> None:
        self._model, self._networks = model, networks
        self._frozen_layers = FrozenLayers()
        model.revision.has_hooks = self.was_built_with_hooks = hooked_module([model]) is not None
        self._known: list[object] = [python_state(model), None]

    @property
    def hooked(self) -> str | None:
        return hooked_module(self.modules())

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

    def modules(self) -> list[nn.Module]:
        targets = (target.module for target in self._networks.targets.values())
        return [*self._networks.trained, *targets]

    def _state(self) -> list[object]:
        return list(map(python_state, self.modules()))

"""Follows added losses to the parameters that they depend on, so that none is left untrained."""

import torch
from torch import Tensor

from rlkit.errors import TrainingError
from rlkit.execution.obstacles import note_obstacle
from rlkit.learning.networks import Network, Networks, leaves_of


class LossParameters:
    """Finds the parameters that added losses depend on, and checks that they are trained."""

    def __init__(self, networks: Networks) -> None:
        self._networks = networks
        self._reached: list[Network] = []
        self._followed: set[str] = set()
        self._strays: dict[Tensor, tuple[str, Tensor]] = {}
        """Those that no network has, with whose loss they are in and the value that they had."""
        self._trained_elsewhere: set[Tensor] = set()

    @property
    def joining(self) -> list[Network]:
        """The added networks that take their step with the policy's, since nobody steps them."""
        return [network for network in self._reached if not network.is_stepped_by_its_owner]

    def follow(self, who: str, term: Tensor) -> None:
        """Once in an iteration for each loss."""
        if self._strays or self._trained_elsewhere:
            note_obstacle(f"{who} has a loss on parameters that were not given to run.add_network.")
        if who in self._followed:
            return
        self._followed.add(who)
        leaves = list(leaves_of(term))
        owners = map(self._networks.owner_of, leaves)
        is_idle = all(owner is not None and owner.is_stepped_by_its_owner for owner in owners)
        if is_idle and not self._networks.has_frozen_parameters:
            raise TrainingError(
                f"{who} has a loss that reaches no parameter which it could train. Look for a "
                "detach() or a no_grad() on the way, or return None. A network that has its own "
                "step() takes no gradient from it."
            )
        for parameter in leaves:
            if parameter in self._networks.optimizer.parameters.offsets:
                continue
            if (owner := self._networks.owner_of(parameter)) is not None:
                if owner not in self._reached:
                    self._reached.append(owner)
            elif (
                isinstance(parameter, torch.nn.Parameter)
                and parameter not in self._trained_elsewhere
            ):
                self._strays.setdefault(parameter, (who, parameter.detach().clone()))

    def start_iteration(self) -> None:
        """Check that every added loss's parameters have been trained.

        By now, a callback that has an optimizer of its own has had every chance to use it.
        """
        strays, self._strays, self._followed = self._strays, {}, set()
        moved = {who for p, (who, before) in strays.items() if not torch.equal(p, before)}
        self._trained_elsewhere.update(strays)
        who = min({who for who, _ in strays.values()} - moved, default=None)
        if who is not None:
            raise TrainingError(
                f"{who} has a loss that depends on parameters which nothing trains. To have them "
                'trained and saved, give their module to run.add_network("name", module) in '
                "on_run_start. If they are meant to stay, call requires_grad_(False) on it."
            )

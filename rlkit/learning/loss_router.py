"""Decides which networks a loss trains, and steps their optimizers."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from rlkit.errors import TrainingError
from rlkit.execution.obstacles import note_obstacle
from rlkit.learning.group import LearnerGroup
from rlkit.learning.optimizer import FlatOptimizer
from rlkit.messages import logger

_POLICY_LOSS = "The loss that was given to run.step"


class LossRouter:
    """A loss trains the network that it is given to, and each other one that it reaches.

    That leaves out the policy, and any network that is held, frozen, or has a `step` of its own.
    The last is known only once that is called, which may be later in the same update. So the first
    step that a network owes to another's loss is put off until `settle`.
    """

    def __init__(self, policy: FlatOptimizer, group: LearnerGroup, is_strict: bool) -> None:
        self._policy, self._group, self._is_strict = policy, group, is_strict
        self.added: dict[str, FlatOptimizer] = {}
        self.heads: list[str] = []
        """Those that always take their step with the policy's."""
        self.in_targets: set[Tensor] = set()
        self.roles: dict[str, Literal["own loss", "follower"]] = {}
        """How each network has been trained so far."""
        self.on_change: Callable[[], None] = lambda: None
        """Called when the same step will make other tensor operations from now on."""
        self.reaches_the_policy: str | None = None
        """A network whose own loss does, and does not train it."""
        self._put_off: dict[str, Tensor] = {}
        """The gradients of the first steps."""
        self._strays = _StrayParameters()
        self._inspected: set[str] = set()
        self._has_stepped_the_policy = False

    def start_iteration(self) -> None:
        self._inspected = set()
        self._strays.require_trained()

    def step_policy(self, loss: Tensor, weights: Tensor) -> Tensor:
        """Take one optimizer step on the weighted sum of `loss`, and return the gradient's norm."""
        followers, heads = self._followers_of(loss), [self.added[name] for name in self.heads]
        if not self._has_stepped_the_policy:
            _require_reach(_POLICY_LOSS, loss, [self._policy, *heads], followers)
            self._has_stepped_the_policy = True
        self._inspect(_POLICY_LOSS, loss)
        if _POLICY_LOSS in self._strays.found_by:
            note_obstacle("a loss depends on parameters that were not given to run.add_network.")
        others = [*heads, *(self.added[name] for name in followers)]
        _backward(_POLICY_LOSS, self._policy, loss, weights, others, own_only=False)
        # Whatever its own rows have reached, each learner has to make the same exchanges.
        for name in self._free() if self._group.size > 1 else ():
            self._group.sum(gradient := self.added[name].parameters.grad)
            if name not in followers:
                gradient.zero_()
        for head in heads:
            self._group.sum(head.parameters.grad)
            head.step()
        self._step_followers(followers)
        return self._policy.step()

    def step_network(self, name: str, loss: Tensor, weights: Tensor | None) -> Tensor:
        """Do the same for an added network."""
        optimizer, what = self.added[name], f"The loss that was given to the network '{name}'"
        if self.roles.get(name) != "own loss":
            _require_reach(what, loss, [optimizer])
            self._give_its_own_loss(name)
        if not self._policy.parameters.offsets.keys().isdisjoint(self._inspect(what, loss)):
            self.reaches_the_policy = name
        followers = self._followers_of(loss)
        optimizer.parameters.grad.zero_()
        others = [self.added[follower] for follower in followers]
        _backward(what, optimizer, loss, weights, others, own_only=True)
        self._step_followers(followers)
        return optimizer.step()

    def check_term(self, who: str, term: Tensor) -> None:
        """Refuse a term of a callback or a model that can train nothing."""
        what = f"{who} has a loss that"
        if what in self._inspected:
            return
        own = [self.added[name] for name, role in self.roles.items() if role == "own loss"]
        leaves = self._inspect(what, term)
        is_idle = all(any(leaf in each.parameters.offsets for each in own) for leaf in leaves)
        if is_idle and not _has_frozen_parameters([self._policy, *self.added.values()]):
            raise TrainingError(
                f"{what} reaches no parameter which it could train. Look for a detach() or a "
                "no_grad() on the way, or return None. A network that has its own step() takes no "
                "gradient from it."
            )

    def settle(self, names: Collection[str] | None = None) -> None:
        """Take the steps that were put off, of all networks or of these."""
        for name in [name for name in self._put_off if names is None or name in names]:
            self.added[name].parameters.grad.copy_(self._put_off.pop(name))
            self.added[name].step()
            self.roles[name] = "follower"

    def _free(self) -> list[str]:
        """Return the networks that another's loss may train."""
        return [n for n in self.added if self.roles.get(n) != "own loss" and n not in self.heads]

    def _followers_of(self, loss: Tensor) -> list[str]:
        if not (free := self._free()):
            return []
        reached = {leaf for leaf in _leaves_of(loss) if leaf.requires_grad}
        followers = [n for n in free if not reached.isdisjoint(self.added[n].parameters.offsets)]
        self.settle(followers)
        return followers

    def _step_followers(self, followers: Sequence[str]) -> None:
        for name in followers:
            optimizer = self.added[name]
            if name in self.roles:
                optimizer.step()
            else:
                self._put_off[name] = optimizer.parameters.grad.clone()
                optimizer.parameters.grad.zero_()
                self.on_change()

    def _give_its_own_loss(self, name: str) -> None:
        self._put_off.pop(name, None)
        if self.roles.get(name) == "follower":
            problem = (
                f"the network '{name}' has its own step() only now, and until now was trained by "
                "other losses that reached it. To keep those out, call it inside its held()."
            )
            if self._is_strict:
                raise TrainingError(f"With strict=true this is an error: {problem}")
            logger.warning(problem)
            self.on_change()
        self.roles[name] = "own loss"

    def _inspect(self, what: str, loss: Tensor) -> list[Tensor]:
        """Once in an iteration for each loss, watch for strays and return what it reaches."""
        if what in self._inspected:
            return []
        self._inspected.add(what)
        leaves = list(_leaves_of(loss))
        known = self.in_targets.union(
            *(each.parameters.offsets for each in (self._policy, *self.added.values()))
        )
        self._strays.watch(what, (leaf for leaf in leaves if leaf not in known))
        return leaves


def _has_frozen_parameters(optimizers: Sequence[FlatOptimizer]) -> bool:
    return not all(p.requires_grad for each in optimizers for p in each.parameters.offsets)


def _require_reach(
    what: str, loss: Tensor, optimizers: Sequence[FlatOptimizer], followers: Sequence[str] = ()
) -> None:
    wanted = {parameter for optimizer in optimizers for parameter in optimizer.parameters.offsets}
    if wanted.isdisjoint(_leaves_of(loss)) and not (
        followers or _has_frozen_parameters(optimizers)
    ):
        raise TrainingError(
            f"{what} reaches none of its parameters, so it would train nothing. Look for a "
            "detach(), a no_grad() or a held() on the way."
        )


def _backward(
    what: str,
    optimizer: FlatOptimizer,
    loss: Tensor,
    weights: Tensor | None,
    others: Sequence[FlatOptimizer],
    own_only: bool,
) -> None:
    try:
        optimizer.backward(loss, weights, own_only, others)
    except RuntimeError as error:
        if "backward through the graph a second time" not in str(error):
            raise
        raise TrainingError(
            f"{what} has been used by an earlier step, in whole or in part. One step trains every "
            "network that its loss reaches, so give the loss once, to run.step if it is to train "
            "the policy. For two separate steps, detach what they share or compute it twice."
        ) from None


class _StrayParameters:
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


def _leaves_of(loss: Tensor) -> Iterator[Tensor]:
    if loss.is_leaf and loss.requires_grad:
        yield loss
    seen, pending = set(), [loss.grad_fn]
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable

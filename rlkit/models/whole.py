"""Models that bring their own heads, state and distribution."""

from collections.abc import Callable, Mapping
from operator import itemgetter
from types import MappingProxyType
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from rlkit.data.views import View
from rlkit.envs.spaces.actions import ActionCodec
from rlkit.envs.spaces.nested import map_leaves
from rlkit.errors import ConfigError
from rlkit.models.body import Body, check_shape
from rlkit.models.distributions import Distribution, standard_distribution
from rlkit.models.feed import in_precision
from rlkit.models.stored_features import StoredFeatures, mark_results, tensors_on


class Model(nn.Module):
    """The base class of custom models that have their own heads and state.

    It is written for a single step. rlkit unrolls it over sequences, and puts `initial_state` back
    wherever an episode starts.
    """

    views: Mapping[str, View] = MappingProxyType({})
    """More inputs, by name. Those that cannot be known when acting reach only `loss`."""
    distribution: Callable[[Tensor], Distribution] | None = None
    """A `Distribution` subclass, if the action space's standard one will not do."""
    capturable: ClassVar[bool | None] = None
    """False never captures it. True makes it a notice if it cannot be captured."""
    is_whole_model: ClassVar[bool] = True
    is_recurrent: ClassVar[bool] = False
    _has_loss: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.is_recurrent = cls.initial_state is not Model.initial_state
        cls._has_loss = cls.loss is not Model.loss

    def initial_state(self) -> Tensor | None:
        """Return the state at an episode's start, with no batch axis. Override it for memory."""
        return None

    def forward(
        self, inputs: Mapping[str, Any], state: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the distribution's parameters [rows, P], the value [rows] and the next state."""
        raise NotImplementedError(f"{type(self).__name__} needs a forward(inputs, state) method")

    def loss(
        self, inputs: Mapping[str, Any], distribution: Distribution, value: Tensor
    ) -> Tensor | None:
        """Return a term to add to the algorithm's loss, with one value for each row.

        A tensor that `forward` has stored on `self`, with a value for each row, has these rows.
        """
        return None


class Unrolled(Body):
    """A user's recurrent model, called once for each step of a sequence."""

    def __init__(self, model: Model, actions: ActionCodec, who: str, precision: str) -> None:
        super().__init__()
        self.model, self._who, self._precision = model, who, precision
        self.views = dict(model.views)
        self.distribution = model.distribution or standard_distribution(actions)
        self._width = None if model.distribution else actions.parameters
        self._checked = False
        self.has_loss, self._stored = model._has_loss, StoredFeatures()
        if (initial := model.initial_state()) is not None:
            if not isinstance(initial, Tensor):
                raise ConfigError(
                    f"{who}: initial_state should return one tensor. Stack its parts."
                )
            self.state_view, self.state_shape = View("state", -1), tuple(initial.shape)

    def forward(
        self, inputs: Mapping[str, Any], age: Tensor, state: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
        """The fourth result is what the model has stored for its loss."""
        before = tensors_on(self.model) if self.has_loss and torch.is_grad_enabled() else None

        def step(inputs: Mapping[str, Any], state: Tensor | None, rows: int, t: int) -> Any:
            outputs = self._step(inputs, state, rows)
            if before is not None and t == 0:
                self._stored.find(self.model, before, rows)
            return *outputs, None if before is None else self._stored.take(self.model)

        if state is None:
            params, value, _, stored = step(inputs, None, age.numel(), 0)
            return params, value, None, stored
        initial, (length, batch) = self._initial_state(age.device), age.shape
        starts = (age == 0).view(length, batch, *[1] * initial.ndim)
        steps = []
        for t in range(length):
            now = map_leaves(itemgetter(slice(t * batch, (t + 1) * batch)), dict(inputs))
            steps.append(step(now, initial.where(starts[t], state), batch, t))
            state = steps[-1][2]
        *outputs, each_stored = zip(*steps, strict=True)
        params, values, states = map(torch.cat, outputs)
        stored = None if each_stored[0] is None else torch.cat(each_stored)
        if before is not None:
            mark_results(params, values, stored)
        return params, values, states.detach(), stored

    def loss(
        self,
        inputs: Mapping[str, Any],
        distribution: Distribution,
        value: Tensor,
        features: Tensor | None,
    ) -> Tensor | None:
        if features is not None:
            self._stored.put_back(self.model, features)
        loss = self.model.loss(inputs, distribution, value)
        if self.state_view and isinstance(loss, Tensor) and not self._stored.is_checked:
            self._stored.is_checked = True
            if self._stored.bypassed_by(self.model, loss, [distribution.params, value]):
                raise ConfigError(
                    f"{self._who}: loss reads something that forward kept, which covers one step "
                    "of each sequence. Keep it in an attribute of its own, as one tensor with a "
                    "value for each row, such as self.features = state. In loss, that attribute "
                    "has the rows of all steps."
                )
        return loss

    def _initial_state(self, device: torch.device) -> Tensor:
        with device:  # so that a plain `torch.zeros` makes it where a graph can hold it
            initial = self.model.initial_state()
        assert initial is not None
        return initial.to(device)

    def _step(self, inputs: Mapping[str, Any], state: Tensor | None, rows: int) -> Any:
        if self._checked:
            return in_precision(self._precision, self.model, inputs, state)
        self._checked = True
        result = self.model(_TrialInputs(inputs, self.views, self._who), state)
        if not isinstance(result, tuple) or len(result) != 3:
            raise ConfigError(
                f"{self._who}: forward should return (parameters, value, next state)."
            )
        check_shape(self._who, "distribution parameters", result[0], (rows, self._width))
        check_shape(self._who, "value", result[1], (rows,))
        if state is not None:
            check_shape(self._who, "next state", result[2], tuple(state.shape))
        return result


class _TrialInputs(dict[str, Any]):
    """The inputs of the trial step, which explain a view that is missing from them."""

    def __init__(self, inputs: Mapping[str, Any], views: Mapping[str, View], who: str) -> None:
        super().__init__(inputs)
        self._views, self._who = views, who

    def __missing__(self, name: str) -> None:
        if name not in self._views:
            raise KeyError(name)
        raise ConfigError(
            f"{self._who} reads the view '{name}' in forward, but {self._views[name]} cannot be "
            "known when the action is chosen. Read it in the model's loss method."
        )

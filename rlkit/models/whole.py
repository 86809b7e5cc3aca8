"""Models that bring their own heads, state and distribution."""

from collections.abc import Callable, Iterable, Mapping
from operator import itemgetter
from types import MappingProxyType
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from rlkit.data.views import View
from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.nested import at, map_leaves
from rlkit.errors import ConfigError
from rlkit.models.body import Body, centred, check_shape
from rlkit.models.chain_heads import LEGAL
from rlkit.models.distributions import ILLEGAL_LOGIT, Distribution
from rlkit.models.feed import in_precision
from rlkit.models.heads import Heads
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
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Return the outputs [rows, `spec.num_outputs`], the value [rows] and the next state.

        Only an actor-critic and `algorithm.dueling` read the value. Otherwise it may be None.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a forward(inputs, state) method")

    def loss(
        self, inputs: Mapping[str, Any], distribution: Distribution, value: Tensor
    ) -> Tensor | None:
        """Return a term to add to the algorithm's loss, with one value for each row.

        A tensor that `forward` has stored on `self`, with a value for each row, has these rows.
        """
        return None

    def critic_parameters(self) -> Iterable[Tensor]:
        """Return those that only the value uses, for `optimizer.critic_lr`."""
        return ()


class Unrolled(Body):
    """A user's whole model, called once for each step of a sequence."""

    def __init__(self, model: Model, heads: Heads, env: EnvInfo, who: str, precision: str) -> None:
        super().__init__()
        self.model, self._who, self._precision = model, who, precision
        self._take(heads, env.actions, env.chain)
        self.views, self._pointed = dict(model.views), [*env.observations.pointed.values()]
        self.distribution = model.distribution or self.distribution
        self._width = None if model.distribution or env.chain else heads.outputs
        self._is_a_critic = heads.spec.value == "head"
        self.has_central_critic = self._is_a_critic and env.state_size > 0
        self._checked = False
        self.has_loss, self._stored = model._has_loss, StoredFeatures()
        if (initial := model.initial_state()) is not None:
            if not isinstance(initial, Tensor):
                raise ConfigError(
                    f"{who}: initial_state should return one tensor. Stack its parts."
                )
            self.state_view, self.state_shape = View("state", -1), tuple(initial.shape)

    def critic_parameters(self) -> list[Tensor]:
        return list(self.model.critic_parameters()) if self._is_a_critic else []

    def forward(
        self, inputs: Mapping[str, Any], age: Tensor, state: Tensor | None
    ) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]:
        """The fourth result is what the model has stored for its loss."""
        own = {name: x for name, x in inputs.items() if name != LEGAL}
        outputs, value, states, stored = self._unroll(own, age, state)
        legal = None
        for path in self._pointed:
            present = at(inputs["obs"], path)["mask"]
            check_shape(self._who, "scores of the items", outputs, tuple(present.shape))
            legal = inputs[LEGAL]([], present)
        if self.heads.dueling:
            outputs = centred(outputs, value[:, None], legal)
        outputs = outputs if legal is None else outputs.where(legal, ILLEGAL_LOGIT)
        params = self.heads(outputs, self.exploration)
        return params, value if self._is_a_critic else None, states, stored

    def _unroll(self, inputs: dict[str, Any], age: Tensor, state: Tensor | None) -> Any:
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
            now = map_leaves(itemgetter(slice(t * batch, (t + 1) * batch)), inputs)
            steps.append(step(now, initial.where(starts[t], state), batch, t))
            state = steps[-1][2]
        params, values, states, stored = (
            None if each[0] is None else torch.cat(each) for each in zip(*steps, strict=True)
        )
        assert states is not None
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
        if self.heads.dueling and result[1] is None:
            raise ConfigError(
                f"{self._who} returns no value, which algorithm.dueling=true adds to its centred "
                "outputs. Return one, or set algorithm.dueling=false."
            )
        if self._is_a_critic or result[1] is not None:
            check_shape(self._who, "value", result[1], (rows,))
        if state is not None:
            check_shape(self._who, "next state", result[2], tuple(state.shape))
        if "global_state" in inputs:
            self._require_a_blind_policy(inputs, state)
        return result

    def _require_a_blind_policy(self, inputs: Mapping[str, Any], state: Tensor | None) -> None:
        """Take two steps, since a memory could carry the global state to the second."""

        def outputs(shift: int) -> Tensor:
            shifted = {**inputs, "global_state": inputs["global_state"] + shift}
            first, _, later = self.model(shifted, state)
            return torch.cat([first, self.model(shifted, later)[0]])

        if not torch.allclose(outputs(0), outputs(1), rtol=0, atol=1e-7, equal_nan=True):
            raise ConfigError(
                f"{self._who}: its outputs depend on global_state, which a deployed policy does "
                "not get. Read that only for the value."
            )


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

"""The networks of algorithms that learn from replay."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rlkit.config.schema import ModelConfig
from rlkit.data.views import View
from rlkit.envs.spaces.actions import ActionCodec
from rlkit.models.body import Body
from rlkit.models.chain_heads import Pointer
from rlkit.models.distributions import ILLEGAL_LOGIT, Categorical
from rlkit.models.encoders import Encoders
from rlkit.models.exploration import EpsilonGreedy, EpsilonGreedyOverItems, Noisy, Squashed
from rlkit.models.layers import Dense
from rlkit.models.state_dependent import NoiseWeights, SquashedStateDependent
from rlkit.models.trunk import MakeMemory, Trunk, trunk_views

LOG_STD_RANGE = -20, 2
_MEAN_RANGE = -2, 2  # beyond it tanh is so flat that gSDE's gradients grow without bound


class _Headed(Trunk, Body):
    """A trunk, the layers after it, and one head."""

    columns: tuple[str, ...] = ()
    exploration: Tensor

    def __init__(
        self,
        encoders: Encoders,
        actions: ActionCodec,
        make_memory: MakeMemory | None,
        outputs: int,
        gain: float,
    ) -> None:
        config = encoders.config
        super().__init__(encoders.reading(config.policy_inputs), actions, make_memory)
        self.views = trunk_views(config)
        self.head = _dense(self.width, config.post_fcnet_hiddens, config).with_head(outputs, gain)
        self.register_buffer("exploration", torch.ones(()))
        if self.memory is not None:
            self.state_view = View("state", self.memory.state_shift)
            self.state_shape = (self.memory.state_width,)

    def forward(
        self, inputs: Mapping[str, Any], age: Tensor, state: Tensor | None
    ) -> tuple[Tensor, None, Tensor | None]:
        features, states = self.encode(inputs, age, state)
        return self._parameters_for(features), None, states

    def _parameters_for(self, features: Tensor) -> Tensor:
        return self._parameters_from(self.head(features))

    def _parameters_from(self, outputs: Tensor) -> Tensor:
        return outputs


class QValues(_Headed):
    """A Q-network. With `dueling`, Q = V + A - mean(A) (arXiv:1511.06581)."""

    columns = ("value",)
    distribution = EpsilonGreedy
    values_its_actions = True

    def __init__(
        self, encoders: Encoders, actions: ActionCodec, memory: MakeMemory | None, dueling: bool
    ) -> None:
        super().__init__(encoders, actions, memory, actions.choices[0] + dueling, gain=1.0)
        self.dueling = dueling

    def value_from(self, params: Tensor) -> Tensor:
        return params[:, :-1].amax(1)

    def _parameters_from(self, outputs: Tensor) -> Tensor:
        if self.dueling:
            advantages, value = outputs.split([outputs.shape[1] - 1, 1], 1)
            outputs = advantages + (value - advantages.mean(1, keepdim=True))
        return torch.cat([outputs, self.exploration.expand(outputs.shape[0], 1)], 1)


class ItemQValues(QValues):
    """A Q-value for each item that the action can point at."""

    distribution = EpsilonGreedyOverItems

    def __init__(
        self, encoders: Encoders, actions: ActionCodec, memory: MakeMemory | None, dueling: bool
    ) -> None:
        _Headed.__init__(self, encoders, actions, memory, outputs=1, gain=1.0)
        reading = encoders.reading(encoders.config.policy_inputs)
        (example,) = reading.example_candidates(self.encoder).values()
        context: Any = self.head.layers[-1].in_features
        widths = example.features.shape[2], context, encoders.config.item_width
        self.pointer, self.dueling = Pointer(*widths, gain=1.0), dueling

    def forward(
        self, inputs: Mapping[str, Any], age: Tensor, state: Tensor | None
    ) -> tuple[Tensor, None, Tensor | None]:
        features, states, options = self.encode_with_options(inputs, age, state)
        assert options is not None
        (items,), context = options.candidates.values(), self.head.hidden(features)
        legal, q = options.legal([], items.part["mask"]), self.pointer(items.features, context)
        if self.dueling:
            q = q - q.where(legal, 0).sum(1, keepdim=True) / legal.sum(1, keepdim=True)
        q = (q + self.head.layers[-1](context)).where(legal, ILLEGAL_LOGIT)
        return torch.cat([q, self.exploration.expand(q.shape[0], 1)], 1), None, states


class SquashedActor(_Headed):
    """A Gaussian policy whose samples are squashed by tanh, as in SAC."""

    distribution = Squashed

    def __init__(self, encoders: Encoders, actions: ActionCodec, memory: MakeMemory | None) -> None:
        super().__init__(encoders, actions, memory, 2 * actions.continuous, gain=0.01)

    def _parameters_from(self, outputs: Tensor) -> Tensor:
        mean, log_std = outputs.chunk(2, 1)
        return torch.cat([mean, log_std.clamp(*LOG_STD_RANGE)], 1)


class CategoricalActor(_Headed):
    """A categorical policy without a value head."""

    distribution = Categorical

    def __init__(self, encoders: Encoders, actions: ActionCodec, memory: MakeMemory | None) -> None:
        super().__init__(encoders, actions, memory, actions.choices[0], gain=0.01)


class StateDependentActor(_Headed):
    """A squashed policy with gSDE, whose noise trains the features too."""

    def __init__(self, encoders: Encoders, actions: ActionCodec, memory: MakeMemory | None) -> None:
        super().__init__(encoders, actions, memory, actions.continuous, gain=0.01)
        width: Any = self.head.layers[-1].in_features
        self.noise = NoiseWeights(width, actions.continuous, encoders.config.log_std_init)
        self.distribution = partial(SquashedStateDependent, self.noise)

    def _parameters_for(self, features: Tensor) -> Tensor:
        features = self.head.hidden(features)
        return self.noise(self.head.layers[-1](features).clamp(*_MEAN_RANGE), features)


class DeterministicActor(_Headed):
    """A policy that outputs one bounded action, as in TD3."""

    distribution = Noisy

    def __init__(
        self, encoders: Encoders, actions: ActionCodec, memory: MakeMemory | None, gain: float
    ) -> None:
        super().__init__(encoders, actions, memory, actions.continuous, gain)

    def _parameters_from(self, outputs: Tensor) -> Tensor:
        return torch.cat([outputs, self.exploration.log().expand_as(outputs)], 1)


class Critic(Trunk):
    """A critic `(inputs, action) -> value [rows]`, or [rows, `outputs`], with its own trunk.

    The action joins the observation, or follows a memory, which holds only what has happened.
    """

    def __init__(
        self,
        encoders: Encoders,
        actions: ActionCodec,
        make_memory: MakeMemory | None,
        outputs: int | None = None,
        takes_action: bool | str = True,
    ) -> None:
        config, action_width = encoders.config, actions.width if takes_action else 0
        if takes_action == "features":
            action_width = sum(actions.choices) + actions.continuous
        joined = 0 if make_memory else action_width
        super().__init__(encoders.reading(config.value_inputs), actions, make_memory, joined)
        hiddens = config.post_fcnet_hiddens or (config.fcnet_hiddens if make_memory else ())
        after = _dense(self.width + action_width - joined, hiddens, config)
        self.head, self._has_one_output = after.with_head(outputs or 1, gain=1.0), outputs is None

    def forward(self, inputs: Mapping[str, Any], action: Tensor | None = None) -> Tensor:
        action = None if action is None else action.float().view(len(action), -1)
        if (memory := self.memory) is None:
            features = self.encode(inputs, joined=action)[0]
        else:
            drawn = inputs["sequences"].afresh()
            state = drawn.first_state(self.encode, memory.state_shift, (memory.state_width,))
            features = self.encode(drawn.inputs, drawn.age, state)[0].index_select(
                0, drawn.position
            )
            features = features if action is None else torch.cat([features, action], 1)
        return self.head(features).squeeze(1) if self._has_one_output else self.head(features)


class Ensemble(nn.ModuleList):
    """Critics side by side: `(inputs, action) -> value [critics, rows]`."""

    def forward(self, inputs: Mapping[str, Any], action: Tensor | None = None) -> Tensor:
        return torch.stack([critic(inputs, action) for critic in self])


def _dense(fan_in: int, hiddens: Sequence[int], config: ModelConfig) -> Dense:
    return Dense(fan_in, hiddens, config.fcnet_activation, config.layer_norm)

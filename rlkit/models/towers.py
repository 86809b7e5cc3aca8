"""The networks that rlkit puts together from a trunk and the layers after it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rlkit.config.schema import ModelConfig
from rlkit.data.views import View
from rlkit.models.body import Body, centred
from rlkit.models.chain import Chain
from rlkit.models.chain_heads import ChainHeads, Options, Pointer
from rlkit.models.distributions import ILLEGAL_LOGIT
from rlkit.models.encoders import Encoders
from rlkit.models.exploration import NoiseWeights, Squashed, SquashedStateDependent, StateDependent
from rlkit.models.heads import Heads
from rlkit.models.layers import Dense, orthogonal
from rlkit.models.trunk import Trunk

_MEAN_RANGE = -2, 2  # beyond it tanh is so flat that gSDE's gradients grow without bound


class _Standard(Body):
    """A body whose last layer is rlkit's. Log deviations and gSDE's noise are beside that layer."""

    log_std: Tensor | None
    noise: NoiseWeights | None

    def _fit(self, heads: Heads, encoders: Encoders) -> int:
        """Take the heads, and return how wide the last layer is."""
        self._take(heads, encoders.actions, encoders.chain)
        config, continuous = encoders.config, encoders.actions.continuous
        past = zip(("action", "reward"), config.past_steps, strict=True)
        views = {f"past_{of}s": View(of, range(-count, 0)) for of, count in past if count}
        self.views, self.log_std, self.noise = {**encoders.feed.views, **views}, None, None
        if config.use_sde:
            return continuous
        if heads.free_deviations and continuous and not encoders.chain:
            self.log_std = nn.Parameter(torch.full((continuous,), config.log_std_init))
            return heads.outputs - continuous + heads.dueling
        return heads.outputs + heads.dueling

    def _add_noise(self, features: int, encoders: Encoders) -> None:
        if (config := encoders.config).use_sde:
            self._is_squashed = self.distribution is Squashed
            self.noise = NoiseWeights(features, encoders.actions.continuous, config.log_std_init)
            kind = SquashedStateDependent if self._is_squashed else StateDependent
            self.distribution = partial(kind, self.noise)

    def _params(self, outputs: Tensor, features: Tensor) -> Tensor:
        """Return the distribution's parameters, from what the last layer gave and was given."""
        if self.noise is not None:
            if self._is_squashed:  # whose noise trains the features too
                return self.noise(outputs.clamp(*_MEAN_RANGE), features)
            return self.noise(outputs, features.detach())
        if self.heads.dueling:
            outputs = centred(*outputs.split([outputs.shape[1] - 1, 1], 1))
        if self.log_std is not None:
            outputs = torch.cat([outputs, self.log_std.expand(outputs.shape[0], -1)], -1)
        return self.heads(outputs, self.exploration)


class ActorCritic(_Standard):
    """A policy head and a value head, on separate or shared towers."""

    def __init__(self, heads: Heads, encoders: Encoders, state_size: int, gain: float) -> None:
        """With a global state, the value function sees it besides the observation."""
        super().__init__()
        outputs, config, chain = self._fit(heads, encoders), encoders.config, encoders.chain
        self.has_central_critic, hiddens = state_size > 0, config.post_fcnet_hiddens
        for_policy = encoders.reading(config.policy_inputs)
        self.trunk, self.value_trunk = Trunk(for_policy), None
        if not config.shares_trunk:
            for_value = replace(encoders.reading(config.value_inputs), chain=None)
            self.value_trunk = Trunk(for_value, state_size)
        self.post, self.value_post = _dense(self.trunk.width, hiddens, config), None
        if not config.vf_share_layers:
            self.value_post = _dense((self.value_trunk or self.trunk).width, hiddens, config)
        self.policy_head: nn.Module
        if chain is None:
            self.policy_head = orthogonal(nn.Linear(self.post.width, outputs), gain)
        else:
            examples = for_policy.example_candidates(self.trunk.encoder)
            self.policy_head = ChainHeads(chain, self.post.width, examples, config)
            self.distribution = partial(Chain.from_params, chain)
        self.value_head = orthogonal(nn.Linear((self.value_post or self.post).width, 1), gain=1.0)
        self.value_features = self.value_head.in_features
        self._add_noise(self.post.width, encoders)
        if (memory := self.trunk.memory) is not None:
            self.state_view = View("state", memory.state_shift)
            self.state_shape = (memory.state_width * (1 if config.shares_trunk else 2),)

    def critic_parameters(self) -> list[Tensor]:
        own = self.value_trunk, self.value_post, self.value_head
        return [parameter for part in own if part is not None for parameter in part.parameters()]

    def forward(
        self, inputs: Mapping[str, Any], age: Tensor, state: Tensor | None
    ) -> tuple[Any, Tensor, Tensor | None, Tensor]:
        """For an action chain, the first result is a `Conditional`, and not parameters."""
        if self.value_trunk is None:
            features, states, options = self.trunk(inputs, age, state)
            for_value = features
        else:
            own, critics = (None, None) if state is None else state.chunk(2, -1)
            features, states, options = self.trunk(inputs, age, own)
            joined = inputs["global_state"] if self.has_central_critic else None
            for_value, critics, _ = self.value_trunk(inputs, age, critics, joined)
            states = None if critics is None else torch.cat([states, critics], -1)
        features = self.post(features)
        value_features = features if self.value_post is None else self.value_post(for_value)
        value = self.value_head(value_features).squeeze(-1)
        if options is not None:
            return partial(self.policy_head, features, options), value, states, value_features
        return self._params(self.policy_head(features), features), value, states, value_features


class _Tower(Trunk):
    """A trunk, the layers after it, and one head. For an action that points, it scores items."""

    def _add_head(self, after: Dense, outputs: int, encoders: Encoders, gain: float) -> None:
        self.context_width = after.width
        self.head = after.with_head(1 if encoders.chain else outputs, gain)
        if encoders.chain:
            (example,) = encoders.example_candidates(self.encoder).values()
            widths = example.features.shape[2], self.context_width, encoders.config.item_width
            self.pointer = Pointer(*widths, gain)

    def _scores(self, features: Tensor, options: Options, dueling: bool) -> tuple[Tensor, Tensor]:
        """Return each item's, and which items are legal. The head adds the same to them all."""
        (items,), context = options.candidates.values(), self.head.hidden(features)
        legal, scores = options.legal([], items.part["mask"]), self.pointer(items.features, context)
        shared = self.head.layers[-1](context)
        return centred(scores, shared, legal) if dueling else scores + shared, legal


class Actor(_Tower, _Standard):
    """A policy with no value head."""

    def __init__(self, heads: Heads, encoders: Encoders, gain: float) -> None:
        config = encoders.config
        super().__init__(encoders := encoders.reading(config.policy_inputs))
        after = _dense(self.width, config.post_fcnet_hiddens, config)
        self._add_head(after, self._fit(heads, encoders), encoders, gain)
        self._add_noise(self.context_width, encoders)
        if self.memory is not None:
            self.state_view = View("state", self.memory.state_shift)
            self.state_shape = (self.memory.state_width,)

    def forward(
        self, inputs: Mapping[str, Any], age: Tensor, state: Tensor | None
    ) -> tuple[Tensor, None, Tensor | None]:
        features, states, options = self.encode(inputs, age, state)
        if options is None:
            features = self.head.hidden(features)
            return self._params(self.head.layers[-1](features), features), None, states
        scores, legal = self._scores(features, options, self.heads.dueling)
        return self.heads(scores.where(legal, ILLEGAL_LOGIT), self.exploration), None, states


class Critic(_Tower):
    """A critic `(inputs, action) -> value [rows]`, or [rows, `outputs`], with its own trunk.

    The action joins the observation, or follows a memory, which holds only what has happened.
    """

    def __init__(
        self, encoders: Encoders, outputs: int | str | None, takes_action: bool | str
    ) -> None:
        config, actions, has_memory = encoders.config, encoders.actions, bool(encoders.memory)
        action_width = actions.features if takes_action == "features" else actions.width
        action_width *= bool(takes_action)
        joined = 0 if has_memory else action_width
        encoders = encoders.reading(config.value_inputs)
        encoders = encoders if outputs == "actions" else replace(encoders, chain=None)
        super().__init__(encoders, joined)
        hiddens = config.post_fcnet_hiddens or (config.fcnet_hiddens if has_memory else ())
        after = _dense(self.width + action_width - joined, hiddens, config)
        width = actions.features if outputs == "actions" else int(outputs or 1)
        self._add_head(after, width, encoders, gain=1.0)
        self._has_one_output = outputs is None

    def forward(self, inputs: Mapping[str, Any], action: Tensor | None = None) -> Tensor:
        action = None if action is None else action.float().view(len(action), -1)
        if (memory := self.memory) is None:
            features, _, options = self.encode(inputs, joined=action)
            if options is not None:
                return self._scores(features, options, dueling=False)[0]
        else:
            drawn = inputs["sequences"].afresh()
            layout = memory.state_shift, (memory.state_width,)
            state = drawn.first_state(lambda *x: self.encode(*x)[1], *layout)
            features, _, options = self.encode(drawn.inputs, drawn.age, state)
            if options is not None:
                scores = self._scores(features, options, dueling=False)[0]
                return scores.index_select(0, drawn.position)
            features = features.index_select(0, drawn.position)
            features = features if action is None else torch.cat([features, action], 1)
        return self.head(features).squeeze(1) if self._has_one_output else self.head(features)


class Ensemble(nn.ModuleList):
    """Critics side by side: `(inputs, action) -> value [critics, rows]`."""

    def forward(self, inputs: Mapping[str, Any], action: Tensor | None = None) -> Tensor:
        return torch.stack([critic(inputs, action) for critic in self])


def _dense(fan_in: int, hiddens: Sequence[int], config: ModelConfig) -> Dense:
    return Dense(fan_in, hiddens, config.fcnet_activation, config.layer_norm)

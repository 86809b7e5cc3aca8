"""The standard model: encoder, optional memory, optional MLP after it, heads."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rlkit.config.schema import ModelConfig
from rlkit.data.views import View
from rlkit.envs.spaces.actions import ActionCodec
from rlkit.models.body import Body
from rlkit.models.chain import Chain
from rlkit.models.chain_heads import ChainHeads, Options
from rlkit.models.distributions import Distribution, standard_distribution
from rlkit.models.encoders import Encoders
from rlkit.models.layers import Dense, orthogonal
from rlkit.models.state_dependent import NoiseWeights, StateDependent
from rlkit.models.trunk import MakeMemory, Trunk, trunk_views


class ActorCritic(Body):
    """A policy head and a value head, on separate or shared towers."""

    def __init__(
        self,
        encoders: Encoders,
        actions: ActionCodec,
        config: ModelConfig,
        global_state_size: int,
        make_memory: MakeMemory | None,
        custom: tuple[type[Distribution], int] | None,
        head_gain: float,
    ) -> None:
        """With a global state, the value function sees it besides the observation.

        A `custom` distribution comes with the number of its parameters, which are all outputs.
        """
        super().__init__()
        self.has_central_critic = global_state_size > 0
        self.distribution = custom[0] if custom else standard_distribution(actions)
        self.views = trunk_views(config)
        outputs = custom[1] if custom else sum(actions.choices) + actions.continuous

        def dense(trunk: Trunk) -> Dense:
            return Dense(
                trunk.width, config.post_fcnet_hiddens, config.fcnet_activation, config.layer_norm
            )

        for_policy = encoders.reading(config.policy_inputs)
        self.trunk, self.value_trunk = Trunk(for_policy, actions, make_memory), None
        if not config.shares_trunk:
            for_value = replace(encoders.reading(config.value_inputs), chain=None)
            self.value_trunk = Trunk(for_value, actions, make_memory, global_state_size)
        self.post = dense(self.trunk)
        self.value_post = None if config.vf_share_layers else dense(self.value_trunk or self.trunk)
        self._chain = encoders.chain
        self.policy_head: nn.Module
        if self._chain is None:
            self.policy_head = orthogonal(nn.Linear(self.post.width, outputs), head_gain)
        else:
            examples = for_policy.example_candidates(self.trunk.encoder)
            self.policy_head = ChainHeads(self._chain, self.post.width, examples, config)
            self.distribution = partial(Chain.from_params, self._chain)
        self.value_head = orthogonal(nn.Linear((self.value_post or self.post).width, 1), gain=1.0)
        self.value_features = self.value_head.in_features
        self.log_std = self.noise = None
        if config.use_sde:
            self.noise = NoiseWeights(self.post.width, outputs, config.log_std_init)
            self.distribution = partial(StateDependent, self.noise)
        elif actions.continuous and not (custom or self._chain):
            self.log_std = nn.Parameter(torch.full((actions.continuous,), config.log_std_init))
        is_entangled = config.shares_trunk or make_memory or global_state_size or self._chain
        self.has_separate_critic = not is_entangled
        if (memory := self.trunk.memory) is not None:
            self.state_view = View("state", memory.state_shift)
            self.state_shape = (memory.state_width * (1 if config.shares_trunk else 2),)

    def critic_parameters(self) -> list[Tensor]:
        own = self.value_trunk, self.value_post, self.value_head
        return [parameter for part in own if part is not None for parameter in part.parameters()]

    def forward(
        self, inputs: Mapping[str, Any], age: Tensor, state: Tensor | None
    ) -> tuple[Any, Tensor, Tensor | None, Tensor]:
        """Run the network.

        For an action chain, the first result is a `Conditional`, not parameters.
        """
        features, value_features, states, options = self.features(inputs, age, state)
        value = self.value_head(value_features).squeeze(-1)
        if options is not None:
            return partial(self.policy_head, features, options), value, states, value_features
        return self._params(features), value, states, value_features

    def policy_alone(self, inputs: Mapping[str, Any]) -> Tensor:
        return self._params(self.post(self.trunk(inputs)[0]))

    def value_alone(self, inputs: Mapping[str, Any]) -> Tensor:
        assert self.value_trunk is not None
        assert self.value_post is not None
        return self.value_head(self.value_post(self.value_trunk(inputs)[0])).squeeze(-1)

    def _params(self, features: Tensor) -> Tensor:
        params = self.policy_head(features)
        if self.log_std is not None:
            return torch.cat([params, self.log_std.expand(params.shape[0], -1)], -1)
        return params if self.noise is None else self.noise(params, features.detach())

    def features(
        self, inputs: Mapping[str, Any], age: Tensor, state: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None, Options | None]:
        """Return what the two heads are given, the states, and an action chain's options."""
        if self.value_trunk is None:
            features, states, options = self.trunk(inputs, age, state)
            value_features = features
        else:
            own, critics = (None, None) if state is None else state.chunk(2, -1)
            features, states, options = self.trunk(inputs, age, own)
            joined = inputs["global_state"] if self.has_central_critic else None
            value_features, critics, _ = self.value_trunk(inputs, age, critics, joined)
            states = None if critics is None else torch.cat([states, critics], -1)
        features = self.post(features)
        value_features = features if self.value_post is None else self.value_post(value_features)
        return features, value_features, states, options

"""The standard model: encoder, optional memory, optional MLP after it, heads."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rlkit.config.schema import ModelConfig
from rlkit.data.views import View, mask_name
from rlkit.envs.spaces.actions import ActionCodec
from rlkit.models.body import Body
from rlkit.models.distributions import Distribution, standard_distribution
from rlkit.models.encoders import Encoders, frame_views
from rlkit.models.layers import Dense, orthogonal
from rlkit.models.memory import Memory

MakeMemory = Callable[[int], Memory]


class Trunk(nn.Module):
    """An encoder, and the memory that reads it together with `extra` more features."""

    def __init__(
        self, encoders: Encoders, joined: int, extra: int, make_memory: MakeMemory | None
    ) -> None:
        super().__init__()
        self._feed = encoders.feed
        self.encoder, width = encoders.make(joined)
        self.memory = make_memory and make_memory(width + extra)
        self.width: int = width if self.memory is None else self.memory.width

    def forward(
        self,
        inputs: Mapping[str, Any],
        extras: list[Tensor],
        age: Tensor,
        state: Tensor | None,
        joined: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        features = self._feed(self.encoder, inputs, joined)
        if self.memory is None:
            return features, None
        if extras:
            features = torch.cat([features, *extras], 1)
        output, states = self.memory(features.unflatten(0, age.shape), age, state)
        return output.flatten(0, 1), states.flatten(0, 1)


class ActorCritic(Body):
    def __init__(
        self,
        encoders: Encoders,
        actions: ActionCodec,
        config: ModelConfig,
        global_state_size: int,
        make_memory: MakeMemory | None,
        custom: tuple[type[Distribution], int] | None,
    ) -> None:
        """With a global state, the value function sees it besides the observation.

        A `custom` distribution comes with the number of its parameters, which are all outputs.
        """
        super().__init__()
        self.has_central_critic = global_state_size > 0
        self._actions = actions
        self.distribution = custom[0] if custom else standard_distribution(actions)
        past_actions, past_rewards = config.past_steps
        views = {
            "past_actions": ("action", past_actions, range(-past_actions, 0)),
            "past_rewards": ("reward", past_rewards, range(-past_rewards, 0)),
        }
        self.views = {name: View(of, span) for name, (of, used, span) in views.items() if used}
        self.views = frame_views(config) | self.views
        action_features = sum(actions.choices) + actions.continuous
        outputs = custom[1] if custom else action_features

        def trunk(keys: tuple[str, ...] | None, joined: int = 0) -> Trunk:
            extra = past_actions * action_features + past_rewards
            return Trunk(encoders.reading(keys), joined, extra, make_memory)

        def dense(trunk: Trunk) -> Dense:
            return Dense(
                trunk.width, config.post_fcnet_hiddens, config.fcnet_activation, config.layer_norm
            )

        self.trunk = trunk(config.policy_inputs)
        self.value_trunk = (
            None if config.shares_trunk else trunk(config.value_inputs, global_state_size)
        )
        self.post = dense(self.trunk)
        self.value_post = None if config.vf_share_layers else dense(self.value_trunk or self.trunk)
        # A small gain starts the policy out close to uniform, or centred.
        self.policy_head = orthogonal(nn.Linear(self.post.width, outputs), gain=0.01)
        self.value_head = orthogonal(nn.Linear((self.value_post or self.post).width, 1), gain=1.0)
        self.value_features = self.value_head.in_features
        self.log_std = None
        if actions.continuous and not custom:
            self.log_std = nn.Parameter(torch.full((actions.continuous,), config.log_std_init))
        if (memory := self.trunk.memory) is not None:
            self.state_view = View("state", memory.state_shift)
            self.state_shape = (memory.state_width * (1 if config.shares_trunk else 2),)

    def forward(
        self, inputs: Mapping[str, Any], age: Tensor, state: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None, Tensor]:
        features, value_features, states = self.features(inputs, age, state)
        params = self.policy_head(features)
        if self.log_std is not None:
            params = torch.cat([params, self.log_std.expand(params.shape[0], -1)], -1)
        return params, self.value_head(value_features).squeeze(-1), states, value_features

    def features(
        self, inputs: Mapping[str, Any], age: Tensor, state: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """What the two heads are given, and the states."""
        extras = self._past_steps(inputs)
        if self.value_trunk is None:
            features, states = self.trunk(inputs, extras, age, state)
            value_features = features
        else:
            own, critics = (None, None) if state is None else state.chunk(2, -1)
            features, states = self.trunk(inputs, extras, age, own)
            joined = inputs["global_state"] if self.has_central_critic else None
            value_features, critics = self.value_trunk(inputs, extras, age, critics, joined)
            states = None if critics is None else torch.cat([states, critics], -1)
        features = self.post(features)
        value_features = features if self.value_post is None else self.value_post(value_features)
        return features, value_features, states

    def _past_steps(self, inputs: Mapping[str, Any]) -> list[Tensor]:
        extras = [inputs["past_rewards"]] if "past_rewards" in self.views else []
        if "past_actions" in self.views:
            happened, choices = inputs[mask_name("past_actions")], self._actions.choices
            actions = inputs["past_actions"].reshape(*happened.shape, -1)
            one_hots = [
                actions[..., index, None] == torch.arange(count, device=actions.device)
                for index, count in enumerate(choices)
            ]
            features = torch.cat([*one_hots, actions[..., len(choices) :].float()], -1)
            extras.append((features * happened[..., None]).flatten(1))
        return extras

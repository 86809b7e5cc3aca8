"""The trunk of every built-in network: an encoder, and any memory after it."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rlkit.data.views import mask_name
from rlkit.envs.spaces.nested import leaves
from rlkit.models.chain_heads import LEGAL, Options
from rlkit.models.encoders import Encoders, candidates_in, split_output
from rlkit.models.feed import in_precision


class Trunk(nn.Module):
    """An encoder, and any memory and layers after it.

    Its memory reads the encoder's features, and any previous rewards and actions.
    """

    def __init__(self, encoders: Encoders, joined: int = 0) -> None:
        """With `joined`, the encoder also takes a vector that long."""
        super().__init__()
        self._feed, self._choices = encoders.feed, encoders.actions.choices
        self._past_actions, self._past_rewards = encoders.config.past_steps
        self.encoder, width = encoders.make(joined)
        self.input_shapes = [shape for _, shape in leaves(encoders.spec.observation_shape)]
        self.input_shapes += [(joined,)] if joined else []
        self._pointed = encoders.pointed if encoders.chain else None
        past = self._past_actions * encoders.actions.features + self._past_rewards
        self.memory = encoders.memory and encoders.memory(width + past)
        self.width: int = width if self.memory is None else self.memory.width

    def encode(
        self,
        inputs: Mapping[str, Any],
        age: Tensor | None = None,
        state: Tensor | None = None,
        joined: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None, Options | None]:
        """Return the features and the states, and what the heads of any action chain need."""
        seen, options = self._feed(inputs), None
        given = seen if joined is None else [seen, joined]
        features, items = split_output(in_precision(self._feed.precision, self.encoder, given))
        if self._pointed is not None:
            options = Options(candidates_in(seen, items, self._pointed), inputs[LEGAL])
        if self.memory is None:
            return features, None, options
        assert age is not None
        if past := self._past_steps(inputs):
            features = torch.cat([features, *past], 1)
        output, states = self.memory(features.unflatten(0, age.shape), age, state)
        return output.flatten(0, 1), states.flatten(0, 1), options

    forward: Callable[..., Any] = encode

    def _past_steps(self, inputs: Mapping[str, Any]) -> list[Tensor]:
        past = [inputs["past_rewards"]] if self._past_rewards else []
        if self._past_actions:
            happened, choices = inputs[mask_name("past_actions")], self._choices
            actions = inputs["past_actions"].reshape(*happened.shape, -1)
            one_hots = [
                actions[..., index, None] == torch.arange(count, device=actions.device)
                for index, count in enumerate(choices)
            ]
            features = torch.cat([*one_hots, actions[..., len(choices) :].float()], -1)
            past.append((features * happened[..., None]).flatten(1))
        return past

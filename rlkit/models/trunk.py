"""The trunk of every built-in network: an encoder, and any memory after it."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rlkit.config.schema import ModelConfig
from rlkit.data.views import View, mask_name
from rlkit.envs.spaces.actions import ActionCodec
from rlkit.envs.spaces.nested import leaves
from rlkit.models.chain_heads import LEGAL, Options
from rlkit.models.encoders import Encoders, candidates_in, frame_views, split_output
from rlkit.models.memory import Memory

MakeMemory = Callable[[int], Memory]


def trunk_views(config: ModelConfig) -> dict[str, View]:
    counts = zip(("action", "reward"), config.past_steps, strict=True)
    past = {f"past_{of}s": View(of, range(-count, 0)) for of, count in counts if count}
    return frame_views(config) | past


class Trunk(nn.Module):
    """An encoder, and any memory and layers after it.

    Its memory reads the encoder's features, and any previous rewards and actions.
    """

    def __init__(
        self,
        encoders: Encoders,
        actions: ActionCodec,
        make_memory: MakeMemory | None,
        joined: int = 0,
    ) -> None:
        """With `joined`, the encoder also takes a vector that long."""
        super().__init__()
        self._feed, self._choices = encoders.feed, actions.choices
        self._past_actions, self._past_rewards = encoders.config.past_steps
        self.encoder, width = encoders.make(joined)
        self.input_shapes = [shape for _, shape in leaves(encoders.spec.observation_shape)]
        self.input_shapes += [(joined,)] if joined else []
        self._pointed = encoders.pointed_paths()
        per_action = sum(actions.choices) + actions.continuous
        self.past_width = self._past_actions * per_action + self._past_rewards
        self.memory = make_memory and make_memory(width + self.past_width)
        self.width: int = width if self.memory is None else self.memory.width

    def encode(
        self,
        inputs: Mapping[str, Any],
        age: Tensor | None = None,
        state: Tensor | None = None,
        joined: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the features and the states, for a body's arguments."""
        return self.encode_with_options(inputs, age, state, joined)[:2]

    def encode_with_options(
        self,
        inputs: Mapping[str, Any],
        age: Tensor | None = None,
        state: Tensor | None = None,
        joined: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None, Options | None]:
        """Encode the inputs, and also return what the heads of an action chain need, if any."""
        features, items = split_output(self._feed(self.encoder, inputs, joined))
        options = None
        if LEGAL in inputs:
            options = Options(candidates_in(inputs["obs"], items, self._pointed), inputs[LEGAL])
        if self.memory is None:
            return features, None, options
        assert age is not None
        if past := self._past_steps(inputs):
            features = torch.cat([features, *past], 1)
        output, states = self.memory(features.unflatten(0, age.shape), age, state)
        return output.flatten(0, 1), states.flatten(0, 1), options

    forward: Callable[..., Any] = encode_with_options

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

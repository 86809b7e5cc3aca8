"""Builds policy networks and critics from the `model` keys."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from rlkit.config.schema import Config
from rlkit.data.views import View
from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.collections import Collection
from rlkit.envs.spaces.nested import map_leaves
from rlkit.envs.spaces.parts import Part
from rlkit.errors import ConfigError
from rlkit.execution.host import on_the_host, threads
from rlkit.importing import check_options, import_object, own_copy
from rlkit.job import PolicyJob
from rlkit.models.body import PROBE_ROWS, Body, check_shape
from rlkit.models.encoders import Encoders
from rlkit.models.feed import Feed
from rlkit.models.heads import Heads, ModelSpec
from rlkit.models.memory import Memory
from rlkit.models.modes import in_eval_mode, start_training
from rlkit.models.network import PolicyNetwork
from rlkit.models.obs_filter import ObservationFilter
from rlkit.models.towers import Actor, ActorCritic, Critic
from rlkit.models.whole import Unrolled
from rlkit.planning.model import encoder_name
from rlkit.plugins.parts import ModelParts
from rlkit.plugins.registry import Registry


class ModelFactory:
    """Builds a policy's networks from its config and the registered parts."""

    def __init__(
        self, config: Config, env: EnvInfo, parts: ModelParts, views: Mapping[str, View] = {}
    ) -> None:
        """Its encoders read these `views` besides the observation."""
        self._parts, registered = parts, parts.encoder.load("model.custom_model")
        self._config, self._env = config, env
        self._is_whole = getattr(getattr(registered, "func", registered), "is_whole_model", False)
        if isinstance(registered, nn.Module):
            registered = _copier(registered)
        model, name = config.model, encoder_name(config.model, env)
        options, self._who = model.custom_model_config, f"model.custom_model={name}"
        if model.custom_model is None:
            options = {"hiddens": model.fcnet_hiddens, "activation": model.fcnet_activation}
            options |= {"layer_norm": True} if model.layer_norm else {}
            options |= {"filters": model.conv_filters, "config": model} if name != "mlp" else {}
        check_options(registered, options, "model.custom_model_config", positional=1)

        def make(spec: ModelSpec) -> Any:
            # A list may be how the model reports back.
            return registered(spec, **own_copy(options, lists=False))

        shape, pointed = self._shape_of(View("obs")), env.observations.pointed
        feed = Feed(config.precision, env.actions, views, follow=bool(views))
        if views:
            shape = [shape, *map(self._shape_of, views.values())]
            pointed = {name: (0, *path) for name, path in pointed.items()}
        elif (count := model.frame_stack) > 1 and not self._is_whole:
            frames = View("obs", range(1 - count, 1))
            shape, feed = self._shape_of(frames), replace(feed, views={"frames": frames})
            pointed = {name: (*path, count - 1) for name, path in pointed.items()}
        spaces = env.observation_space, env.action_space
        spec = ModelSpec(shape, *spaces, env.actions.parameters, env.state_size)
        memory = self._memory if parts.memory else None
        self._encoders = Encoders(make, spec, model, self._who, feed, memory, env.chain, pointed)

    @classmethod
    def for_policy(cls, policy: PolicyJob) -> Self:
        return cls(policy.config, policy.spec.env, policy.parts)

    def for_critics_of(self, network: PolicyNetwork) -> "ModelFactory":
        """A whole model's critics are built-in. They read its views, and remember if it does."""
        if not self._is_whole:
            return self
        own: Any = {"custom_model": None, "memory": "gru" if network.is_recurrent else None}
        model = replace(self._config.model, **own, frame_stack=1, memory_config={})
        parts = ModelParts.find(model, "categorical", self._env, Registry())
        config = replace(self._config, model=model)
        return ModelFactory(config, self._env, parts, network.input_views)

    def network(self) -> PolicyNetwork:
        body = self.body()
        network = PolicyNetwork(self._filter(), body, self._env, self._who)
        network.is_recordable &= self._config.fast_path
        if (keys := self._config.model.policy_inputs) is not None:
            network.privileged = tuple(k for k in self._env.observations.tree if k not in keys)
        return network

    def critic(
        self,
        reads_sequences: bool,
        outputs: int | str | None = None,
        takes_action: bool | str = True,
    ) -> Critic:
        if isinstance(outputs, str) and (outputs, takes_action) != ("actions", False):
            raise ValueError("A critic's outputs are a number, or 'actions' if it takes no action.")
        encoders = self._encoders if reads_sequences else replace(self._encoders, memory=None)
        with on_the_host():
            critic = Critic(encoders, outputs, takes_action)
        start_training(critic)
        return critic

    def body(self) -> Body:
        heads, encoders = self._heads(), self._encoders
        if self._is_whole:
            return self._unrolled(heads)
        # A small gain starts a policy out close to uniform, or centred, so that it explores. One
        # that only imitates need not, and its memory would get too little of the gradient.
        gain = 1.0 if encoders.memory and self._config.data.is_only_source else 0.01
        gain = gain if heads.gain is None else heads.gain
        if heads.spec.value == "head":
            return ActorCritic(heads, encoders, self._env.state_size, gain)
        return Actor(heads, encoders, gain)

    def _heads(self) -> Heads:
        spec, who = self._parts.heads.as_heads(), f"The heads {self._parts.heads.name}"
        if custom := self._parts.custom_distribution(self._env):
            heads = Heads(custom[1], custom[0])
        else:
            make = import_object(spec.make, who) if isinstance(spec.make, str) else spec.make
            if not isinstance(heads := make(self._encoders.spec, self._config), Heads):
                raise ConfigError(f"{who} should be a subclass of rlkit.Heads.")
        heads.spec = replace(spec, make="")
        return heads

    def _unrolled(self, heads: Heads) -> Unrolled:
        config, who = self._config, self._who
        model = self._encoders.registered(replace(self._encoders.spec, num_outputs=heads.outputs))
        if model.distribution and (self._parts.distribution or not heads.spec.is_standard):
            other = f"model.distribution={config.model.distribution}"
            other = other if self._parts.distribution else f"algorithm.name={config.algorithm.name}"
            raise ConfigError(f"{who} has a distribution of its own, as has {other}. Remove one.")
        body = Unrolled(model, heads, self._env, who, config.precision)
        if config.optimizer.critic_lr and heads.spec.value and not body.critic_parameters():
            raise ConfigError(
                f"optimizer.critic_lr needs a critic with layers of its own, and {who} names none. "
                "Give it a critic_parameters method, or set only optimizer.lr."
            )
        return body

    def _shape_of(self, view: View) -> Any:
        """Return that of what an encoder gets of a view."""
        count, env = view.shifts.size, self._env
        if view.column != "obs":
            return (count * (env.actions.features if view.column == "action" else 1),)

        def shape_of(part: Part | Collection) -> Any:
            if isinstance(part, Collection):
                return [part.shape] * count if view.shifts.ndim else part.shape
            first, *rest = part.shape_as_input(self._config.model.image_channels)
            return count * first, *rest

        return map_leaves(shape_of, env.observations.tree)

    def _memory(self, features: int) -> Memory:
        assert self._parts.memory is not None
        model, make = self._config.model, self._parts.memory.load("model.memory")
        options = {} if model.use_lstm or model.use_attention else own_copy(model.memory_config)
        check_options(make, options, "model.memory_config", positional=2)
        memory, who = make(features, model, **options), model.memory_setting
        if not (isinstance(memory, Memory) and {"width", "state_width"} <= {*dir(memory)}):
            raise ConfigError(f"{who} should be an rlkit.Memory that sets width and state_width.")
        shifts = np.shape(memory.state_shift)
        state = torch.zeros(PROBE_ROWS, *shifts, memory.state_width)
        with torch.no_grad(), in_eval_mode(memory.modules()):
            blank = torch.zeros(1, PROBE_ROWS, features), torch.zeros(1, PROBE_ROWS).int(), state
            output, states = memory(*blank)
        check_shape(who, "output", output[0], (PROBE_ROWS, memory.width))
        check_shape(who, "state", states[0], (PROBE_ROWS, memory.state_width))
        return memory

    def _filter(self) -> ObservationFilter:
        normalize, channels = self._config.env.normalize_obs, self._config.model.image_channels
        return ObservationFilter(self._env.observations, normalize, channels)


def build_network(policy: PolicyJob, device: str) -> PolicyNetwork:
    # The initial weights would otherwise depend on the number of threads, and on the device.
    with threads(1), on_the_host():
        network = ModelFactory.for_policy(policy).network().to(device)
    if policy.config.data.record:
        network.keep_propensities()
    return network


def _copier(module: nn.Module) -> Callable[[ModelSpec], nn.Module]:
    """Return a factory that copies a ready-made module, so that each tower gets its own."""

    def copy_of_the_model(spec: ModelSpec) -> nn.Module:
        return deepcopy(module)

    return copy_of_the_model

"""Builds policy networks and critics from the `model` keys."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from rlkit.config.schema import Config, ModelConfig
from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.collections import Collection
from rlkit.envs.spaces.nested import map_leaves
from rlkit.envs.spaces.parts import Part
from rlkit.errors import ConfigError
from rlkit.execution.host import on_the_host, threads
from rlkit.importing import check_options, own_copy
from rlkit.job import PolicyJob
from rlkit.models.actor_critic import ActorCritic
from rlkit.models.body import PROBE_ROWS, Body, check_shape
from rlkit.models.encoders import Encoders
from rlkit.models.feed import Feed
from rlkit.models.memory import Memory
from rlkit.models.modes import in_eval_mode, start_training
from rlkit.models.network import PolicyNetwork
from rlkit.models.obs_filter import ObservationFilter
from rlkit.models.replay_bodies import (
    CategoricalActor,
    Critic,
    DeterministicActor,
    ItemQValues,
    QValues,
    SquashedActor,
    StateDependentActor,
)
from rlkit.models.spec import ModelSpec
from rlkit.models.whole import Unrolled
from rlkit.planning.algorithm import PolicyKind
from rlkit.planning.model import encoder_name
from rlkit.plugins.parts import ModelParts


class ModelFactory:
    """Builds a policy's networks from its config and the registered parts."""

    def __init__(self, config: Config, env: EnvInfo, parts: ModelParts) -> None:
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

        frames = 1 if self._is_whole else model.frame_stack
        shape = map_leaves(partial(_input_shape, model, frames), env.observations.tree)
        spec = ModelSpec(shape, env.observation_space, env.action_space, env.actions.parameters)
        feed = Feed(None, config.precision)

        def make(spec: ModelSpec) -> Any:
            # A list may be how the model reports back.
            return registered(spec, **own_copy(options, lists=False))

        self._make_whole: Callable[[], Any] = partial(make, spec)
        self._encoders = Encoders(make, spec, model, self._who, feed, env.chain)

    @classmethod
    def for_policy(cls, policy: PolicyJob) -> Self:
        return cls(policy.config, policy.spec.env, policy.parts)

    def network(self, kind: PolicyKind) -> PolicyNetwork:
        body = self.body(kind)
        network = PolicyNetwork(self._filter(), body, self._env, self._who)
        network.is_recordable &= self._config.fast_path
        if (keys := self._config.model.policy_inputs) is not None:
            network.privileged = tuple(k for k in self._env.observations.tree if k not in keys)
        return network

    def critic(
        self, reads_sequences: bool, outputs: int | None = None, takes_action: bool | str = True
    ) -> Critic:
        memory = self._memory if reads_sequences and self._parts.memory else None
        with on_the_host():
            critic = Critic(self._encoders, self._env.actions, memory, outputs, takes_action)
        start_training(critic)
        return critic

    def body(self, kind: PolicyKind) -> Body:
        config, actions = self._config, self._env.actions
        if self._is_whole:
            return Unrolled(self._make_whole(), actions, self._who, config.precision)
        memory = self._memory if self._parts.memory else None
        parts = self._encoders, actions, memory
        # A small gain starts a policy out close to uniform, or centred, so that it explores. One
        # that only imitates need not, and its memory would get too little of the gradient.
        gain = 1.0 if memory and config.data.is_only_source else 0.01
        match kind:
            case "q" if self._env.chain:
                return ItemQValues(*parts, config.algorithm.dueling)
            case "q":
                return QValues(*parts, config.algorithm.dueling)
            case "squashed":
                return (StateDependentActor if config.model.use_sde else SquashedActor)(*parts)
            case "categorical":
                return CategoricalActor(*parts)
            case "deterministic":
                return DeterministicActor(*parts, gain)
        custom = self._parts.custom_distribution(self._env)
        return ActorCritic(
            self._encoders, actions, config.model, self._env.state_size, memory, custom, gain
        )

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
        network = ModelFactory.for_policy(policy).network(policy.algorithm.policy).to(device)
    if policy.config.data.record:
        network.keep_propensities()
    return network


def _input_shape(model: ModelConfig, frames: int, part: Part | Collection) -> Any:
    if isinstance(part, Collection):
        return part.shape
    first, *rest = part.shape_as_input(model.image_channels)
    return frames * first, *rest


def _copier(module: nn.Module) -> Callable[[ModelSpec], nn.Module]:
    """Return a factory that copies a ready-made module, so that each tower gets its own."""

    def copy_of_the_model(spec: ModelSpec) -> nn.Module:
        return deepcopy(module)

    return copy_of_the_model

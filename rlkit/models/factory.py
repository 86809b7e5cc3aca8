"""From a model's config to an agent."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from rlkit.config.schema import Config
from rlkit.envs.info import EnvInfo
from rlkit.envs.nested import map_leaves
from rlkit.errors import ConfigError
from rlkit.importing import check_options
from rlkit.models.actor_critic import ActorCritic
from rlkit.models.agent import Agent
from rlkit.models.body import Body
from rlkit.models.obs_filter import ObservationFilter
from rlkit.models.spec import ModelSpec
from rlkit.models.whole import Model, Unrolled
from rlkit.planning.model import encoder_name


def make_agent(config: Config, env: EnvInfo, registered: Callable[..., Any]) -> Agent:
    """`registered` is the encoder or whole model that `encoder_name` names."""
    model, name = config.model, encoder_name(config.model, env)
    options, who = model.custom_model_config, f"model.custom_model={name}"
    if model.custom_model is None:
        options = {"hiddens": model.fcnet_hiddens, "activation": model.fcnet_activation}
        options |= {"filters": model.conv_filters} if name == "cnn" else {}
    check_options(registered, options, "model.custom_model_config", positional=1)
    is_whole = getattr(registered, "is_whole_model", False)

    obs_filter = ObservationFilter(env.observations, config.env.normalize_obs, model.image_channels)
    frames = 1 if is_whole else model.frame_stack
    sample = obs_filter.unpack(torch.zeros(env.observations.features))
    shape = map_leaves(lambda part: (frames * len(part), *part.shape[1:]), sample)
    spec = ModelSpec(shape, env.observation_space, env.action_space, env.actions.parameters)
    make = partial(registered, spec, **options)

    def make_encoder() -> Any:
        if isinstance(encoder := make(), Model):
            raise ConfigError(f"{who} returns an rlkit.Model. Register the class itself.")
        return encoder

    if is_whole:
        body: Body = Unrolled(make(), env.actions, who)
    else:
        body = ActorCritic(make_encoder, shape, env.actions, model, config.fast_path)
    return Agent(obs_filter, body, env, who)

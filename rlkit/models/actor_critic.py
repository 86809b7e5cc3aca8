"""Encoders and heads, put together."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from rlkit.config.schema import ModelConfig
from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces import DiscreteActions
from rlkit.errors import ConfigError
from rlkit.models.distributions import Categorical, Distribution, Gaussian
from rlkit.models.mlp import orthogonal_linear
from rlkit.models.obs_filter import ObservationFilter

_PROBE_ROWS = 3


class ActorCritic(nn.Module):
    """Maps stored observations [rows, ...] to an action distribution and a value for each row."""

    def __init__(
        self,
        make_encoder: Callable[[], nn.Module],
        env: EnvInfo,
        config: ModelConfig,
        normalize_obs: bool,
    ) -> None:
        super().__init__()
        self.filter = ObservationFilter(env.observations, normalize_obs)
        self.encoder = make_encoder()
        features = _count_features(self.encoder, env, config.custom_model)
        self.value_encoder = None if config.vf_share_layers else make_encoder()
        self.distribution: type[Distribution]
        if isinstance(env.actions, DiscreteActions):
            outputs, self.distribution, self.log_std = env.actions.count, Categorical, None
        else:
            outputs, self.distribution = env.actions.shape[0], Gaussian
            self.log_std = nn.Parameter(torch.full((outputs,), config.log_std_init))
        self.param_count = outputs if self.log_std is None else 2 * outputs
        # A small gain starts the policy out close to uniform, or centred.
        self.policy_head = orthogonal_linear(features, outputs, gain=0.01)
        self.value_head = orthogonal_linear(features, 1, gain=1.0)
        # For good: with dropout or batch statistics, the policy trained is not the one that acted.
        self.eval()

    def forward(self, obs: Tensor) -> tuple[Distribution, Tensor]:
        inputs = self.filter(obs)
        features = self.encoder(inputs)
        value_features = features if self.value_encoder is None else self.value_encoder(inputs)
        return self._distribution(features), self.value_head(value_features).squeeze(-1)

    def policy(self, obs: Tensor) -> Distribution:
        return self._distribution(self.encoder(self.filter(obs)))

    def value(self, obs: Tensor) -> Tensor:
        encoder = self.encoder if self.value_encoder is None else self.value_encoder
        value = self.value_head(encoder(self.filter(obs)))
        return value.squeeze(-1)

    @property
    def device(self) -> torch.device:
        return self.filter.shift.device

    def _distribution(self, features: Tensor) -> Distribution:
        params = self.policy_head(features)
        if self.log_std is not None:
            params = torch.cat([params, self.log_std.expand_as(params)], -1)
        return self.distribution(params)


def _count_features(encoder: nn.Module, env: EnvInfo, name: str | None) -> int:
    if not isinstance(encoder, nn.Module):
        raise ConfigError(
            f"model.custom_model={name} made a {type(encoder).__name__}, not a torch.nn.Module."
        )
    inputs = torch.zeros(_PROBE_ROWS, *env.observations.shape)
    with torch.no_grad():
        output = encoder.eval()(inputs)
    if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != _PROBE_ROWS:
        got = list(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise ConfigError(
            f"model.custom_model={name} turned observations {list(inputs.shape)} into {got}. "
            f"It should return one tensor of features, [{_PROBE_ROWS}, any width]."
        )
    return output.shape[1]

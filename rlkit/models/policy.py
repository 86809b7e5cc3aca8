"""A trained model, as its users call it."""

from typing import Any

import numpy as np
import torch

from rlkit.envs.info import EnvInfo
from rlkit.models.actor_critic import ActorCritic


class Policy:
    """Takes one observation as the env gives it, and returns an action as the env takes it."""

    def __init__(self, model: ActorCritic, env: EnvInfo) -> None:
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self._model = model
        self._env = env
        self._rng = np.random.default_rng()

    @torch.inference_mode()
    def act(self, observation: Any, *, deterministic: bool = True) -> Any:
        """The most likely action, or with `deterministic=False` a sampled one."""
        distribution = self._model.policy(self._row(observation))
        if deterministic:
            action = distribution.mode()
        else:
            noise = distribution.noise(self._rng, 1, self._model.param_count)
            action = distribution.sample(torch.from_numpy(noise).to(self._model.device))
        return self._env.actions.decode(action.cpu().numpy())[0]

    @torch.inference_mode()
    def value(self, observation: Any) -> float:
        """The critic's estimate, in scaled units if `env.normalize_reward` was on."""
        return self._model.value(self._row(observation)).item()

    def _row(self, observation: Any) -> torch.Tensor:
        codec = self._env.observations
        row = codec.encode(observation).astype(codec.dtype)[None]
        return torch.from_numpy(row).to(self._model.device)

"""Running the model without gradients, on NumPy arrays, for the sampler."""

from abc import ABC, abstractmethod

import numpy as np
import torch

from rlkit.data.tape import Column
from rlkit.envs.spaces import ActionCodec
from rlkit.kernels import acting
from rlkit.models.actor_critic import ActorCritic
from rlkit.models.compiled import CompiledNetwork

_VALUE_CHUNK_BYTES = 2**23


class Actor(ABC):
    def __init__(self, model: ActorCritic, actions: ActionCodec, rng: np.random.Generator) -> None:
        self.model = model
        self.rng = rng
        self.columns = {
            "action": Column(actions.shape, actions.dtype),
            "logp": Column((), np.float32),
            "dist_params": Column((model.param_count,), np.float32),
        }
        """What `act` returns, for the tape."""

    @abstractmethod
    def refresh(self) -> None:
        """Called before each batch, since the model may have changed."""

    @abstractmethod
    def act(self, obs: np.ndarray) -> dict[str, np.ndarray]: ...

    @abstractmethod
    def values(self, obs: np.ndarray) -> np.ndarray: ...


class TorchActor(Actor):
    def refresh(self) -> None:
        """This actor runs the model itself."""

    @torch.inference_mode()
    def act(self, obs: np.ndarray) -> dict[str, np.ndarray]:
        if len(obs) == 0:
            return {name: np.empty((0, *c.shape), c.dtype) for name, c in self.columns.items()}
        distribution = self.model.policy(self._tensor(obs))
        noise = distribution.noise(self.rng, len(obs), self.model.param_count)
        action = distribution.sample(self._tensor(noise))
        return {
            "action": action.cpu().numpy(),
            "logp": distribution.log_prob(action).cpu().numpy(),
            "dist_params": distribution.params.cpu().numpy(),
        }

    @torch.inference_mode()
    def values(self, obs: np.ndarray) -> np.ndarray:
        values = np.empty(len(obs), np.float32)
        rows = max(1, _VALUE_CHUNK_BYTES // max(obs[:1].nbytes, 1024))
        for start in range(0, len(obs), rows):
            chunk = self._tensor(obs[start : start + rows])
            values[start : start + rows] = self.model.value(chunk).cpu().numpy()
        return values

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.model.device)


class KernelActor(Actor):
    def __init__(
        self,
        model: ActorCritic,
        actions: ActionCodec,
        rng: np.random.Generator,
        compiled: CompiledNetwork,
    ) -> None:
        super().__init__(model, actions, rng)
        self._compiled = compiled
        self._is_discrete = model.log_std is None
        self._action_width = actions.shape[0] if actions.shape else 1
        self._tile_rows = np.arange(compiled.tile_size)
        self._obs_width = len(compiled.net.obs_shift)

    def refresh(self) -> None:
        self._compiled.refresh()

    def act(self, obs: np.ndarray) -> dict[str, np.ndarray]:
        rows, width = len(obs), self.model.param_count
        noise = self.model.distribution.noise(self.rng, rows, width)
        action = np.empty((rows, self._action_width), np.float32)
        logp, params = np.empty(rows, np.float32), np.empty((rows, width), np.float32)
        obs = obs.reshape(rows, self._obs_width)
        acting.act(self._compiled.net, obs, self._tile_rows, noise, action, logp, params)
        if self._is_discrete:
            action = action[:, 0].astype(np.int64)
        return {"action": action, "logp": logp, "dist_params": params}

    def values(self, obs: np.ndarray) -> np.ndarray:
        values = np.empty(len(obs), np.float32)
        obs = obs.reshape(len(obs), self._obs_width)
        acting.predict_values(self._compiled.net, obs, self._tile_rows, values)
        return values

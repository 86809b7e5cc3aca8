"""Gymnasium's CartPole-v1, written in torch for any number of copies on any device."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

_GRAVITY, _PUSH, _SECONDS = 9.8, 10.0, 0.02
_POLE_MASS, _TOTAL_MASS, _HALF_POLE = 0.1, 1.1, 0.5
_TRACK_LIMIT, _ANGLE_LIMIT, _START_SPREAD = 2.4, math.radians(12), 0.05


class TensorCartPole(VectorEnv[Any, Any, Any]):
    """CartPole on torch tensors.

    It draws from torch's global generator, which rlkit seeds and a CUDA graph can advance.
    """

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP, "cuda_graph": True}  # noqa: RUF012

    def __init__(self, num_envs: int, device: str, max_episode_steps: int = 500) -> None:
        self.num_envs, self._longest = num_envs, max_episode_steps
        bound = np.array([2 * _TRACK_LIMIT, np.inf, 2 * _ANGLE_LIMIT, np.inf], np.float32)
        self.single_observation_space = spaces.Box(-bound, bound)
        self.single_action_space = spaces.Discrete(2)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.state = torch.zeros(num_envs, 4, device=device)
        self._age = torch.zeros(num_envs, dtype=torch.int64, device=device)
        self._reward = torch.ones(num_envs, device=device)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Tensor, dict[str, Any]]:
        self._age.zero_()
        return self.state.uniform_(-_START_SPREAD, _START_SPREAD), {}

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, dict[str, Any]]:
        _, speed, angle, spin = self.state.unbind(1)
        cos, sin, lever = angle.cos(), angle.sin(), _POLE_MASS * _HALF_POLE / _TOTAL_MASS
        push = (2 * actions - 1) * (_PUSH / _TOTAL_MASS) + lever * spin.square() * sin
        inertia = _HALF_POLE * 4 / 3 - lever * cos.square()
        turning = (_GRAVITY * sin - cos * push) / inertia
        change = torch.stack([speed, push - lever * turning * cos, spin, turning], 1)
        reached = self.state.add(change, alpha=_SECONDS)

        terminated = (reached[:, 0].abs() > _TRACK_LIMIT) | (reached[:, 2].abs() > _ANGLE_LIMIT)
        truncated = self._age.add_(1) >= self._longest
        ended = terminated | truncated
        self._age.masked_fill_(ended, 0)
        fresh = torch.empty_like(reached).uniform_(-_START_SPREAD, _START_SPREAD)
        self.state.copy_(fresh.where(ended[:, None], reached))
        return self.state, self._reward, terminated, truncated, {"final_obs": reached}

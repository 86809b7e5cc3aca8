"""Reward scaling and advantages, as `postprocess` has them, for a batch on the device."""

from typing import Any

import torch

from rlkit.learning.normalizers import REWARD_LIMIT
from rlkit.learning.postprocess import Postprocessor
from rlkit.models.tensor_batch import scan


class TensorPostprocessor(Postprocessor):
    _carried: Any = 0

    def add_advantages(self, batch: Any) -> None:
        gamma, reward, value = self._config.gamma, batch.by_step("reward"), batch.by_step("value")
        if self.reward_scaler is not None:
            decay, returns = gamma * (batch.by_step("age") > 0).double(), reward.clone()
            returns[0] += decay[0] * self._carried
            returns = scan(returns, decay)
            self._carried = returns[-1]
            moments = self.reward_scaler.moments
            moments.update(returns.flatten())
            reward = (reward / float(moments.std)).clamp(-REWARD_LIMIT, REWARD_LIMIT)
        delta = reward + gamma * batch.by_step("next_value") - value
        decay = gamma * self._gae_lambda * (1 - batch.by_step("last"))
        advantage = scan(delta.flip(0), decay.flip(0)).flip(0)
        batch["value_target"] = (advantage + value).flatten().float()
        if self._config.normalize_advantages and batch.size > 1:
            deviation, mean = torch.std_mean(advantage)
            advantage = (advantage - mean) / (deviation + 1e-8)
        batch["advantage"] = advantage.flatten().float()

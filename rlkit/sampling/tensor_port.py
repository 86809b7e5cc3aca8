"""The port of a tensor env, whose buffers are tensors on its device."""

from typing import Any

import torch
from torch import Tensor

from rlkit.envs.info import EnvInfo
from rlkit.envs.reports import SUCCESS_KEYS
from rlkit.envs.vector.calls import ASK_FOR_MASKS, Call
from rlkit.envs.vector.gym import call_batched
from rlkit.envs.vector.port import Port, close_env
from rlkit.envs.vector.tensors import as_tensors, final_observations, needs_final, step_entry
from rlkit.errors import TrainingError
from rlkit.models.codecs import TensorCodecs
from rlkit.seeding import seed_torch


class TensorPort(Port):
    """All of its copies take every step. It reads no tensor, so a step can be recorded."""

    buffers: Any

    def __init__(self, env: EnvInfo, buffers: Any, envs: Any) -> None:
        super().__init__(env, buffers, keeps_infos=False)
        self.envs, self._device, buffers.stepped[:] = envs, buffers.obs.device, True
        self._codecs = TensorCodecs(env, buffers.copies, self._device)
        self.expects_finals = env.traits.gives_final_obs
        self.has_missed_a_final = torch.zeros((), dtype=torch.bool, device=self._device)

    def reset(self, seed: int) -> None:
        seed_torch(seed, str(self._device))
        observations = self.envs.reset(seed=seed)[0]
        self.buffers.obs.copy_(self._codecs.encode(observations, self._masks()))

    def step(self) -> None:
        buffers = self.buffers
        actions = as_tensors(buffers.actions, self.env.action_space, buffers.reward)
        observations, *results, info = self.envs.step(actions)
        kept = buffers.reward, buffers.terminated, buffers.truncated
        for buffer, result in zip(kept, results, strict=True):
            buffer.copy_(result.reshape(buffers.copies))
        masks = self._masks()
        if (final := final_observations(info)) is not None:
            buffers.final_obs.copy_(self._codecs.encode(final, masks))
        else:  # the last observation stands in
            buffers.final_obs.copy_(buffers.obs)
            self.has_missed_a_final |= needs_final(self.env, *kept[1:]).any()
        buffers.obs.copy_(self._codecs.encode(observations, masks))
        self._report_all(info, buffers.terminated | buffers.truncated)

    def call(self, call: Call) -> list[Any]:
        return call_batched(self.envs, call)

    def close(self) -> None:
        close_env(self.envs)

    def _report_all(self, info: Any, ended: Tensor) -> None:
        self.reader.note_names(info)
        for index, key in enumerate(self.env.info_keys):
            entry = step_entry(info, key, ended)
            if entry is not None and not (torch.is_tensor(entry) and entry.numel() == len(ended)):
                raise TrainingError(f"The tensor env's info.{key} is not a number for each copy.")
            self.buffers.reported[:, index] = 0 if entry is None else entry.reshape(-1)
        for key in reversed(SUCCESS_KEYS):
            if torch.is_tensor(entry := step_entry(info, key, ended)) and entry.numel() == len(
                ended
            ):
                self.buffers.success.copy_(entry.reshape(-1))

    def _masks(self) -> Tensor | None:
        return ASK_FOR_MASKS.on(self.envs) if self.env.has_separate_masks else None

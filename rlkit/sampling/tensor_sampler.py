"""Sampling from an env on the model's device. Only a few statistics ever reach the host."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from rlkit.data.batch import Batch
from rlkit.envs.spaces.actions import Choices
from rlkit.envs.vector.calls import Call
from rlkit.envs.vector.gym import call_batched
from rlkit.errors import TrainingError
from rlkit.job import Job
from rlkit.models.distributions import Categorical, Gaussian
from rlkit.models.graphs import Recorder, Step
from rlkit.models.tensor_batch import TensorBatch
from rlkit.planning.budget import Progress
from rlkit.plugins.metrics import EPISODE_WINDOW
from rlkit.sampling.collector import Collector
from rlkit.sampling.episodes import Episode
from rlkit.sampling.rollout import Poll
from rlkit.sampling.sampler import Sample, Sampler
from rlkit.seeding import env_seed, seed_torch


class TensorSampler(Sampler):
    """The collector lends its model and its episode statistics. Its tape stays empty."""

    def __init__(self, job: Job, collectors: Sequence[Collector], progress: Progress) -> None:
        super().__init__(job, collectors, progress)
        (collector,), plan = collectors, self._plan
        self._model = collector.actor.model
        self._policy, device, copies = collector.spec.name, self._model.device, plan.env_copies
        ((_, self._actions),) = collector.spec.env.actions.leaves
        if not isinstance(self._actions, Choices):
            bounds = (getattr(self._actions, name) for name in ("centre", "radius", "low", "high"))
            self._bounds = [
                torch.tensor(bound, dtype=torch.float32, device=device) for bound in bounds
            ]
        columns = self._model.tape_columns
        self._tape = {
            name: torch.zeros(
                plan.share,
                copies,
                *shape,
                dtype=getattr(torch, np.dtype(dtype).name),
                device=device,
            )
            for name, (shape, dtype) in (columns | {"final_obs": columns["obs"]}).items()
        }
        self._tape["return"] = torch.zeros_like(self._tape["reward"], dtype=torch.float64)
        self._obs, self._age, self._return = (
            self._tape[n][0].clone() for n in ("obs", "age", "return")
        )
        self._step = torch.zeros(1, dtype=torch.int64, device=device)
        steps = torch.arange(1, plan.share + 1, device=device)[:, None]
        self._cuts = (steps % (plan.fragment_length or plan.share) == 0) | (steps == plan.share)
        self._run_tick: Step = self._tick
        if job.plan.paths.actor == "cuda_graph":
            record = Recorder("The env's step", device, False, True, job.config.strict)
            self._run_tick = record(self._tick)
        self._ended = 0
        self._envs = job.source.make_batched(copies)
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._restart()
            on_failure.pop_all()

    def close(self) -> None:
        self._envs.close()

    def _call(self, call: Call) -> list[Any]:
        return call_batched(self._envs, call)

    def _restart(self) -> None:
        seed = env_seed(self._job.config.seed, self._progress.iterations, 0, 0)
        seed_torch(seed, str(self._model.device))
        self._obs.copy_(self._checked(self._envs.reset(seed=seed)[0]))
        self._age.zero_()
        self._return.zero_()

    @torch.no_grad()
    def _collect(self, poll: Poll) -> Sample:
        tape = self._tape
        self._step.zero_()
        for _ in range(self._plan.share):
            self._run_tick()
        for name in ("obs", "final_obs", "reward"):
            if not tape[name].isfinite().all():
                raise TrainingError(
                    f"The tensor env's {name} is not finite. Nothing trained on it."
                )
        ended = tape["terminated"] | tape["truncated"]
        self._count_episodes(ended)
        next_value = torch.cat([tape["value"][1:], self._value(self._obs)[None]])
        cut_short = (tape["truncated"] & ~tape["terminated"]).nonzero(as_tuple=True)
        if len(cut_short[0]):
            next_value[cut_short] = self._value(tape["final_obs"][cut_short])
        more = {"next_value": next_value * ~tape["terminated"], "last": ended | self._cuts}
        batch = TensorBatch({name: tape[name] for name in self._model.tape_columns} | more)
        return Sample({self._policy: cast(Batch, batch)}, batch.size)

    def take_metrics(self) -> dict[str, float]:
        return {
            **self.episodes.metrics(),
            "batch/fragment_length": int(self._cuts.int().argmax()) + 1,
            "batch/episodes": self._ended,
            "batch/surplus": 0,
        }

    def _tick(self) -> None:
        distribution, value, _ = self._model({"obs": self._obs, "age": self._age})
        assert isinstance(distribution, Categorical | Gaussian)
        action = distribution.sample_on_device()
        logp, params = distribution.log_prob(action), distribution.params
        self._write(
            obs=self._obs, age=self._age, action=action, logp=logp, dist_params=params, value=value
        )
        obs, reward, terminated, truncated, info = self._envs.step(self._decode(action))
        self._return += reward
        final = {"final_obs": info["final_obs"], "return": self._return}
        self._write(reward=reward, terminated=terminated, truncated=truncated, **final)
        ended = terminated | truncated
        self._obs.copy_(obs)
        self._age.add_(1).masked_fill_(ended, 0)
        self._return.masked_fill_(ended, 0)
        self._step += 1

    def _write(self, **row: Any) -> None:
        for name, values in row.items():
            column = self._tape[name]
            column.index_copy_(0, self._step, values[None].to(column.dtype))

    def _decode(self, action: Tensor) -> Tensor:
        part = self._actions
        if isinstance(part, Choices):
            return action + int(part.start[0])
        centre, radius, low, high = self._bounds
        scaled = centre.addcmul(radius, action)
        scaled = scaled.round() if part.is_integer else scaled
        return scaled.clamp(low, high).view(-1, *part.space.shape)

    def _value(self, obs: Tensor) -> Tensor:
        return self._model({"obs": obs, "age": obs.new_zeros(len(obs))}).value

    def _count_episodes(self, ended: Tensor) -> None:
        where = ended.flatten().nonzero()[:, 0]
        self._ended = len(where)
        latest = (
            self._tape[name].flatten()[where[-EPISODE_WINDOW:]].tolist()
            for name in ("return", "age")
        )
        played = [Episode(0, total, age + 1, False, {}) for total, age in zip(*latest, strict=True)]
        self.episodes.adopt(played, 0)

    def _checked(self, obs: Any) -> Tensor:
        got = f"{list(obs.shape)} on {obs.device}" if torch.is_tensor(obs) else type(obs).__name__
        if got != (wanted := f"{list(self._obs.shape)} on {self._obs.device}"):
            raise TrainingError(
                f"The tensor env's reset returned {got}, and not a tensor {wanted}."
            )
        return obs

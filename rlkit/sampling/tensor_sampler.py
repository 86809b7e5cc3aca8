"""The sampler of an env on the model's device. Only a few statistics ever reach the host."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, cast

import torch
from torch import Tensor

from rlkit.data.batch import Batch
from rlkit.envs.reports import SUCCESS_KEYS, InfoReader
from rlkit.envs.vector.base import close_env
from rlkit.envs.vector.calls import Call
from rlkit.envs.vector.gym import call_batched
from rlkit.envs.vector.tensors import (
    final_observations,
    step_entry,
    warn_of_missing_final_observations,
)
from rlkit.errors import TrainingError
from rlkit.execution.recording import Step
from rlkit.job import Job
from rlkit.models.arrays import EpisodeSums
from rlkit.models.recorders import acting_recorder
from rlkit.planning.budget import Progress
from rlkit.plugins.metrics import EPISODE_WINDOW
from rlkit.sampling.collector import Collector
from rlkit.sampling.rollout import Poll
from rlkit.sampling.sampler import Sample, Sampler
from rlkit.sampling.tensor_batch import TensorBatch
from rlkit.sampling.tensor_codecs import TensorCodecs
from rlkit.sampling.tensor_tape import TensorTape
from rlkit.seeding import env_seed, seed_torch


class TensorSampler(Sampler):
    """The collector lends its model, its views and its episodes. Its own tape stays empty."""

    def __init__(self, job: Job, collectors: Sequence[Collector], progress: Progress) -> None:
        super().__init__(job, collectors, progress)
        (self._collector,), plan = collectors, self._plan
        model = self._model = self._collector.actor.model
        columns = model.tape_columns | {"final_obs": model.tape_columns["obs"]}
        columns["success"] = columns["reward"]
        views = [*self._collector.views.values(), *model.acting_views.values()]
        self._tape = TensorTape(columns, views, plan.env_copies, plan.share, model.device)
        self._codecs = TensorCodecs(job.env, plan.env_copies, model.device)
        self._action = self._codecs.decode(self._tape.read("action"))
        summed = {"returns": "reward"} | {name: name for name in job.env.info_columns}
        self._sums = {name: EpisodeSums(plan.env_copies, 1, of) for name, of in summed.items()}
        self._reader, self._has_success = InfoReader(job.env.info_keys, False, False), False
        self._missed_a_final = torch.zeros((), dtype=torch.bool, device=model.device)
        self._expects_finals = job.env.gives_final_obs
        self._steps_left = 0

        self._envs = job.source.make_batched(plan.env_copies)
        (policy,), watched = job.policies.values(), [model, self._envs][: 1 + job.env.capturable]
        self.recorder = acting_recorder(policy, model.device, lambda: watched)
        self._record_steps()
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._restart()
            on_failure.pop_all()

    def take_metrics(self) -> dict[str, float]:
        counts, self.counts = self.counts, Counter()
        return {**self.episodes.metrics(), **counts, "batch/surplus": 0}

    def close(self) -> None:
        close_env(self._envs)

    @property
    def _keeps_its_envs(self) -> bool:
        return True

    def _call(self, call: Call) -> list[Any]:
        self.recorder.note_change()
        return call_batched(self._envs, call)

    def _record_steps(self) -> None:
        model = self._model
        self._revision = model.revision.number
        self._choose: Step = self._act
        self._advance: Step = self._tick
        if model.revision.has_hooks:
            return
        if self._job.env.capturable:
            self._advance = self.recorder(self._tick)
        else:  # a simulator's step runs as it is
            self._choose = self.recorder(self._act)

    def _restart(self) -> None:
        seed = env_seed(self._job.config.seed, self._progress.iterations, 0, 0)
        seed_torch(seed, str(self._model.device))
        observations = self._envs.reset(seed=seed)[0]
        self.recorder.note_change()
        self._steps_left = 0
        self._tape.cursor.fill_(self._tape.end)
        obs = self._codecs.encode(observations, self._masks())
        self._tape.write({"obs": obs, "age": torch.zeros_like(self._tape.lanes)})

    @torch.no_grad()
    def _collect(self, poll: Poll) -> Sample:
        tape, plan = self._tape, self._plan
        if self._revision != self._model.revision.number:
            self._record_steps()
        if not self._steps_left:
            tape.open_batch()
            self.recorder.note_pause()
            self._steps_left = tape.steps
        while self._steps_left:
            poll()
            self._advance()
            self._steps_left -= 1
        self._check()
        batch = TensorBatch(tape, plan.fragment_length or tape.steps, self._collector.views)
        self._count_episodes(batch)
        self.counts["batch/fragment_length"] = batch.longest_fragment
        if self._collector.bootstraps:
            self._bootstrap(batch)
        return Sample({self._collector.spec.name: cast(Batch, batch)}, batch.size)

    def _tick(self) -> None:
        tape, device = self._tape, self._model.device
        self._choose()
        observations, *results, info = self._envs.step(self._action.clone())
        reward, terminated, truncated = (x.to(device).reshape(len(tape.lanes)) for x in results)
        terminated, truncated, masks = terminated.bool(), truncated.bool(), self._masks()
        if (final := final_observations(info)) is not None:
            final = self._codecs.encode(final, masks, is_final=True)
        else:  # the last observation stands in
            final = tape.read("obs")
            self._missed_a_final |= (truncated & ~terminated).any()
        age = (tape.read("age") + 1).masked_fill_(terminated | truncated, 0)
        flags = {"terminated": terminated, "truncated": truncated}
        tape.write({"reward": reward, "final_obs": final, **flags})
        self._write_reports(info, terminated | truncated)
        tape.cursor += 1
        tape.write({"obs": self._codecs.encode(observations, masks), "age": age})

    def _write_reports(self, info: Any, ended: Tensor) -> None:
        env, row = self._job.env, {}
        self.episodes.info_names |= self._reader.new_names(info)
        for key, column in zip(env.info_keys, env.info_columns, strict=True):
            entry = step_entry(info, key, ended)
            row[column] = torch.zeros_like(ended) if entry is None else entry
        for key in reversed(SUCCESS_KEYS):
            if torch.is_tensor(entry := step_entry(info, key, ended)) and len(entry) == len(ended):
                row["success"], self._has_success = entry, True
        for name, entry in row.items():
            if not torch.is_tensor(entry) or entry.numel() != len(ended):
                raise TrainingError(f"The tensor env's {name} is not a number for each copy.")
            self._tape.write({name: entry.to(ended.device).reshape(-1)})

    def _act(self) -> None:
        tape, model = self._tape, self._model
        now = tape.cursor, tape.lanes, tape.read("obs"), tape.read("age")
        output = model(tape.acting_inputs(model.acting_views, *now))
        row = model.row_of(output, cast(Any, output.distribution).sample_on_device())
        tape.write(row)
        self._action.copy_(self._codecs.decode(row["action"]))

    def _masks(self) -> Tensor | None:
        is_asked = self._job.env.has_mask_method and not self._job.env.observations.has_mask_key
        return Call("action_masks", (), {}).on(self._envs) if is_asked else None

    def _bootstrap(self, batch: TensorBatch) -> None:
        next_value = batch["value"].roll(-1)
        ends, inputs = batch.inputs_after(self._model.acting_views)
        if len(ends):
            next_value[ends] = self._model(inputs).value
        batch["next_value"] = next_value.masked_fill_(batch["terminated"], 0)

    def _count_episodes(self, batch: TensorBatch) -> None:
        """In the order in which they ended."""
        in_time = torch.arange(batch.size, device=batch.lanes.device).view(len(batch.counts), -1).T
        ends = in_time[batch.episode_ends[in_time]]
        by_row = {name: sums.of(batch) for name, sums in self._sums.items()}
        by_row |= {"successes": batch["success"]} if self._has_success else {}
        by_row["lengths"], latest = batch["age"] + 1, ends[-EPISODE_WINDOW:]
        self.episodes.score({name: values[latest].tolist() for name, values in by_row.items()})
        self.counts["batch/episodes"] += len(ends)

    def _check(self) -> None:
        """With one read from the device."""
        tape, codec, obs_filter = self._tape, self._job.env.observations, self._model.filter
        seen = tape.columns["obs"][tape.first :].flatten(0, 1)
        final = tape.in_batch("final_obs").flatten(0, 1)
        is_read = tape.in_batch("truncated").flatten()[:, None]
        faults = {
            "observation is not finite, or not in its space": ~obs_filter.floats(seen).isfinite(),
            "final observation is not finite": ~obs_filter.floats(final).isfinite() & is_read,
        }
        for name in ("reward", *self._job.env.info_columns):
            faults[f"{name} is not finite"] = ~tape.in_batch(name).isfinite()
        if codec.mask_size:
            faults["action mask leaves no legal action"] = ~obs_filter.legal_actions(seen).any(1)
        found = [*(fault.any() for fault in faults.values()), self._missed_a_final]
        *are_so, has_missed_a_final = torch.stack(found).tolist()
        for fault, is_so in zip(faults, are_so, strict=True):
            if is_so:
                raise TrainingError(f"The tensor env's {fault}. Nothing trained on it.")
        if has_missed_a_final and self._expects_finals:
            self._expects_finals = False
            warn_of_missing_final_observations()

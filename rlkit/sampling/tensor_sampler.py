"""The sampler of an env on the model's device. Only a few statistics ever reach the host."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from rlkit.data.views import acting_inputs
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
from rlkit.execution.readback import read_together
from rlkit.execution.recording import Step
from rlkit.job import Job
from rlkit.models.arrays import EpisodeSums
from rlkit.models.network import Output
from rlkit.models.recorders import acting_recorder, on_fallback
from rlkit.planning.budget import Progress
from rlkit.plugins.metrics import EPISODE_WINDOW
from rlkit.sampling.collector import Collector
from rlkit.sampling.rollout import Poll
from rlkit.sampling.sampler import Sample, Sampler
from rlkit.sampling.tensor_codecs import TensorCodecs
from rlkit.sampling.tensor_tape import TensorBatch, TensorTape
from rlkit.seeding import env_seed, seed_torch

_MOST_STEPS_IN_A_GRAPH, _MOST_PARTS = 256, 32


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
        self._layout = self._tape.layout(plan.fragment_length)
        self._codecs = TensorCodecs(job.env, plan.env_copies, model.device)
        self._action = self._codecs.decode(self._tape.read("action"))
        summed = {"returns": "reward"} | {name: name for name in job.env.info_columns}
        self._sums = {name: EpisodeSums(plan.env_copies, 1, of) for name, of in summed.items()}
        self._reader, self._has_success = InfoReader(job.env.info_keys, False, False), False
        self._missed_a_final = torch.zeros((), dtype=torch.bool, device=model.device)
        self._expects_finals = job.env.gives_final_obs
        self._steps_left = 0

        self._envs = job.source.make_batched(plan.env_copies)
        (self._policy,), watched = (
            job.policies.values(),
            [model, self._envs][: 1 + job.env.capturable],
        )
        self.recorder = acting_recorder(self._policy, model.device, lambda: watched)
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

    def free(self) -> None:
        super().free()
        self.recorder.close()
        del self._envs, self._tape, self._layout, self._advance, self._choose, self._add_values

    @property
    def _keeps_its_envs(self) -> bool:
        return True

    def _call(self, call: Call) -> list[Any]:
        self.recorder.note_change()
        return call_batched(self._envs, call)

    def _record_steps(self) -> None:
        model = self._model
        self._choose: Step = self._act
        self._advance: Callable[[int], None] = self._tick_eagerly
        self._add_values: Step | None = None
        self._stride = 1
        """How many steps are taken between two looks for a signal."""
        if self._job.env.capturable:
            steps = self._tape.steps
            self._stride = max(n for n in range(1, _MOST_STEPS_IN_A_GRAPH + 1) if steps % n == 0)
            self._advance = self.recorder(self._tick, in_a_row=self._stride)
        else:  # a simulator's step runs as it is
            self._choose = self.recorder(self._act)
        reads_values = any(view.column == "value" for view in model.acting_views.values())
        if model.body.has_separate_critic and not reads_values:
            rows = getattr(self._policy.plan.learning, "minibatch_size", 1)
            self._add_values = self.recorder(partial(self._value_batch, rows))

    def _restart(self) -> None:
        seed = env_seed(self._job.config.seed, self._progress.iterations, 0, 0)
        seed_torch(seed, str(self._model.device))
        observations = self._envs.reset(seed=seed)[0]
        self.recorder.note_change()
        self._steps_left = 0
        self._tape.row.fill_(self._tape.end)
        obs = self._codecs.encode(observations, self._masks())
        self._tape.write_row({"obs": obs, "age": torch.zeros_like(self._tape.every_lane)})

    @torch.no_grad()
    def _collect(self, poll: Poll) -> Sample:
        tape = self._tape
        if not self._steps_left:
            tape.open_batch()
            self.recorder.note_pause()
            self.recorder.look_again()
            self.recorder.on_fallback = on_fallback(self._policy, self._model.revision.has_hooks)
            self._steps_left = tape.steps
        while self._steps_left:
            poll()
            count = min(self._stride, self._steps_left)
            self._advance(count)
            self._steps_left -= count
        if self._add_values is not None:
            self._add_values()
        batch = TensorBatch(tape, self._layout, self._collector.views)
        self._take_stock(batch)
        if self._collector.bootstraps:
            model = self._model
            batch["next_value"] = batch.next_values(
                batch["value"], model.acting_views, lambda inputs: model(inputs).value
            )
        return Sample({self._collector.spec.name: batch}, batch.size)

    def _tick_eagerly(self, count: int) -> None:
        for _ in range(count):
            self._tick()

    def _tick(self) -> None:
        tape, device = self._tape, self._model.device
        self._choose()
        observations, *results, info = self._envs.step(self._action.clone())
        reward, terminated, truncated = (x.to(device).reshape(tape.lanes) for x in results)
        terminated, truncated, masks = terminated.bool(), truncated.bool(), self._masks()
        if (final := final_observations(info)) is not None:
            final = self._codecs.encode(final, masks, is_final=True)
        else:  # the last observation stands in
            final = tape.read("obs")
            self._missed_a_final |= (truncated & ~terminated).any()
        age = (tape.read("age") + 1).masked_fill_(terminated | truncated, 0)
        flags = {"terminated": terminated, "truncated": truncated}
        tape.write_row({"reward": reward, "final_obs": final, **flags})
        self._write_reports(info, terminated | truncated)
        tape.row += 1
        tape.write_row({"obs": self._codecs.encode(observations, masks), "age": age})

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
            self._tape.write_row({name: entry.to(ended.device).reshape(-1)})

    def _act(self) -> None:
        tape, model = self._tape, self._model
        now: Any = tape.every_lane, tape.row, tape.read("obs"), tape.read("age")
        inputs: Any = acting_inputs(tape, model.acting_views, *now)
        if self._add_values is None:
            output = model(inputs)
        else:
            output = Output(model.policy_alone(inputs), cast(Any, None), None)
        row = model.row_of(output, cast(Any, output.distribution).sample_on_device())
        tape.write_row({name: values for name, values in row.items() if values is not None})
        self._action.copy_(self._codecs.decode(row["action"]))

    def _value_batch(self, most_rows: int) -> None:
        """Run the critic on the batch, in parts that take no more memory than a minibatch."""
        tape, model = self._tape, self._model
        steps = max(-(-most_rows // tape.lanes), -(-tape.steps // _MOST_PARTS))
        for first in range(tape.first, tape.end, steps):
            span = slice(first * tape.lanes, min(first + steps, tape.end) * tape.lanes)
            slots = torch.arange(span.start, span.stop, device=model.device)
            rows: Any = [tape.columns[name][span] for name in ("obs", "age")]
            places: Any = (slots % tape.lanes, slots // tape.lanes)
            inputs: Any = acting_inputs(tape, model.acting_views, *places, *rows)
            tape.columns["value"][span] = model.value_alone(inputs)

    def _masks(self) -> Tensor | None:
        is_asked = self._job.env.has_mask_method and not self._job.env.observations.has_mask_key
        return Call("action_masks", (), {}).on(self._envs) if is_asked else None

    def _take_stock(self, batch: TensorBatch) -> None:
        """Check the batch and score its episodes, with one read from the device."""
        faults, (ended, scores) = self._faults(), self._latest_episodes(batch)
        counts = {"ended": ended, "loose": batch.is_a_loose_end.sum()}
        counts["missed a final"] = self._missed_a_final
        found = read_together(faults | scores | counts, self._model.device)
        fault = next((fault for fault in faults if found[fault]), None)
        if fault is not None:
            raise TrainingError(f"The tensor env's {fault}. Nothing trained on it.")
        if found["missed a final"] and self._expects_finals:
            self._expects_finals = False
            warn_of_missing_final_observations()
        batch.loose_end_count, episodes = int(found["loose"]), int(found["ended"])
        real = slice(max(0, EPISODE_WINDOW - episodes), None)
        self.episodes.score({name: found[name][real].tolist() for name in scores})
        self.counts["batch/episodes"] += episodes
        self.counts["batch/fragment_length"] = batch.longest_fragment

    def _latest_episodes(self, batch: TensorBatch) -> tuple[Tensor, dict[str, Tensor]]:
        """Return how many ended, and a window of scores that ends with the latest episode's."""
        tape = self._tape
        so_far = (tape.in_batch("terminated") | tape.in_batch("truncated")).flatten().cumsum(0)
        wanted = so_far[-1] + torch.arange(1 - EPISODE_WINDOW, 1, device=so_far.device)
        places = torch.searchsorted(so_far, wanted)
        steps, lanes = places // tape.lanes, places % tape.lanes
        rows = lanes * tape.steps + steps
        scores = {name: sums.of(batch)[rows] for name, sums in self._sums.items()}
        scores["lengths"] = tape.in_batch("age")[steps, lanes] + 1
        if self._has_success:
            scores["successes"] = tape.in_batch("success")[steps, lanes]
        return so_far[-1], scores

    def _faults(self) -> dict[str, Tensor]:
        tape, codec, obs_filter = self._tape, self._job.env.observations, self._model.filter
        seen = tape.by_step["obs"][tape.first :].flatten(0, 1)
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
        return {fault: where.any() for fault, where in faults.items()}

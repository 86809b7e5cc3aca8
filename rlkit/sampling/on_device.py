"""Sampling from a tensor env: the same tick, on the device. Only statistics reach the host."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlkit.data.batch import Batch, layout_of
from rlkit.envs.vector.calls import Call, CallLog
from rlkit.envs.vector.tensors import do_without_final_observations
from rlkit.errors import TrainingError
from rlkit.execution.readback import read_together
from rlkit.execution.twins import move_to
from rlkit.job import Job
from rlkit.models.codecs import ActionWriter
from rlkit.models.recorders import acting_recorder
from rlkit.planning.budget import Progress
from rlkit.plugins.metrics import EPISODE_WINDOW
from rlkit.sampling import checks
from rlkit.sampling.actors import choose
from rlkit.sampling.collector import Collector
from rlkit.sampling.driver import Poll
from rlkit.sampling.episodes import CLOCK, LANE, Episodes
from rlkit.sampling.rollout import Filled
from rlkit.sampling.sampler import Sampler
from rlkit.sampling.tensor_batch import TensorBatch, layout_on
from rlkit.sampling.tensor_port import TensorPort
from rlkit.sampling.tick import Tick
from rlkit.seeding import env_seed

_MOST_STEPS_IN_A_GRAPH = 256


class DeviceRollout:
    """A rollout in which every copy takes its share, so that no quota has to be read back."""

    def __init__(
        self,
        job: Job,
        collectors: Sequence[Collector],
        episodes: Episodes,
        first_iteration: int,
        calls: CallLog,
    ) -> None:
        (self._collector,), (policy,) = collectors, job.policies.values()
        self._job, self._model, plan = job, self._collector.actor.model, job.plan.sampling
        self._share, device = plan.share, self._model.device
        self._kept, self._steps_left = np.full(plan.env_copies, plan.share), 0
        self._layout = layout_on(layout_of(self._kept.tobytes(), plan.fragment_length), device)
        self._collector.reserve(plan.share, plan.share)
        episodes.log = np.zeros((plan.share + 1, *episodes.log.shape[1:]))
        tick = self.tick = Tick(job.env, collectors, episodes, explore=True, is_recorded=False)
        tick.decoder = ActionWriter(job.env.actions, device, np.float32)
        move_to(tick, device)
        self.port = TensorPort(job.env, tick.buffers, job.source.make_batched(plan.env_copies))
        watched = [self._model, self.port.envs][: 1 + job.env.traits.capturable]
        eager = acting_recorder(policy, device, tuple)
        self.recorder = getattr(self._collector.actor, "recorder", eager)
        self.recorder.owners = lambda: watched
        self._stride = 1
        """How many steps are taken between two looks for a signal."""
        if job.env.traits.capturable:
            self._stride = max(
                n for n in range(1, _MOST_STEPS_IN_A_GRAPH + 1) if plan.share % n == 0
            )
            self._advance: Callable[[int], None] = self.recorder(self._whole_tick, self._stride)
        else:  # a simulator's step runs as it is
            self._halves = self.recorder(self._act), self.recorder(self._record)
            self._advance = self._tick_around_the_step
        with ExitStack() as on_failure:
            on_failure.callback(self.port.close)
            self.reset(first_iteration)
            on_failure.pop_all()

    def reset(self, iteration: int) -> None:
        self.port.reset(env_seed(self._job.config.seed, iteration, 0, 0))
        self.recorder.note_change()
        collector, self._steps_left = self._collector, 0
        collector.episodes.restart(slice(None))
        collector.episodes.logged.zero_()  # type: ignore[attr-defined]
        first = {"obs": self.tick.buffers.obs, "age": collector.episodes.age}
        collector.tape.write(collector.slots(), first)

    @torch.no_grad()
    def fill(self, size: int, poll: Poll) -> Filled:
        self._steps_left = self._steps_left or self._share
        while self._steps_left:
            poll()
            self._advance(count := min(self._stride, self._steps_left))
            self._steps_left -= count
        return Filled([self._kept], size, 0, size, 0)

    @torch.no_grad()
    def batch(self) -> Batch:
        collector, model = self._collector, self._model
        parts = collector.tape, collector.places, self._kept, self._layout, collector.views
        self._take_stock(batch := TensorBatch(*parts))
        if collector.bootstraps:
            batch["next_value"] = batch.next_values(
                batch["value"], model.acting_views, lambda inputs: model(inputs).value
            )
        return batch

    def call(self, call: Call) -> list[Any]:
        self.recorder.note_change()
        return self.port.call(call)

    def metrics(self) -> dict[str, float]:
        return {"sampler/restarts": 0}

    def close(self) -> None:
        self.port.close()

    def _whole_tick(self) -> None:
        self._act()
        self.port.step()
        self._record()

    def _tick_around_the_step(self, count: int) -> None:
        for _ in range(count):
            self._halves[0]()
            self.port.step()
            self._halves[1]()

    def _act(self) -> None:
        collector, model = self._collector, self._model
        output = model(inputs := collector.inputs(collector.lanes, explore=True))
        if collector.actor.takes_noise:
            row = choose(model, output, inputs)
        else:
            row = model.row_of(output, output.distribution.sample_on_device())
        collector.tape.write(collector.slots(), row)
        self.tick.hand_over()

    def _record(self) -> None:
        """Faults are looked for once in a batch, which takes fewer operations."""
        self._collector.record(self.tick.outcomes()[0], self._collector.taken)

    def _take_stock(self, batch: TensorBatch) -> None:
        """Check the batch and take its latest episodes, with one read from the device."""
        episodes, faults = self._collector.episodes, self._faults(batch)
        log: Any = episodes.log
        is_logged = torch.arange(len(log), device=log.device)[:, None] < episodes.logged
        order = (log[..., CLOCK] * log.shape[1] + log[..., LANE]).where(is_logged, -1).flatten()
        counts = {"ended": episodes.logged.sum(), "loose": batch.loose_ends().sum()}
        latest = log.flatten(0, 1)[order.topk(min(EPISODE_WINDOW, len(order))).indices]
        others = {"latest": latest, "missed a final": self.port.has_missed_a_final}
        found = read_together(faults | counts | others, log.device)
        for fault in (fault for fault in faults if found[fault]):
            raise TrainingError(f"The tensor env's {fault}. Nothing trained on it.")
        if found["missed a final"]:
            do_without_final_observations(self._job.env, self.port.expects_finals)
            self.port.expects_finals = False
        batch.loose_end_count, ended = int(found["loose"]), int(found["ended"])
        episodes.logged.zero_()  # type: ignore[attr-defined]
        episodes.taken.append((found["latest"][:ended], ()))
        episodes.finished += ended - len(episodes.taken[-1][0])
        episodes.info_names |= self.port.reader.names

    def _faults(self, batch: TensorBatch) -> dict[str, Tensor]:
        codec, reached = self._collector.codec, batch.reached()["obs"]
        faults = {
            "observation is not finite, or not in its space": checks.not_finite(batch["obs"], codec)
            | (checks.not_finite(reached, codec) & ~batch["truncated"]),
            "final observation is not finite": checks.not_finite(reached, codec),
        }
        for name in ("reward", *self._job.env.info_columns):
            faults[f"{name} is not finite"] = checks.not_usable(batch[name])
        if codec.mask_size:
            faults["action mask leaves no legal action"] = checks.dead_ends(batch["obs"], codec)
        return {fault: where.any() for fault, where in faults.items()}


class DeviceSampler(Sampler):
    """The sampler of an env that may not be made twice, and so is only ever reset."""

    _rollouts: DeviceRollout

    def __init__(self, job: Job, collectors: Sequence[Collector], progress: Progress) -> None:
        super().__init__(job, collectors, progress, DeviceRollout)

    @property
    def _keeps_its_envs(self) -> bool:
        return True

    def free(self) -> None:
        self._rollouts.recorder.close()
        vars(self._rollouts).clear()
        super().free()

    def _restart(self) -> None:
        self._rollouts.reset(self._progress.iterations)
        self._ended_before = None

    def _cut(self, collector: Collector, counts: np.ndarray) -> Batch:
        return self._rollouts.batch()

"""`sampler.overlap=true`: the next batch is sampled while this one trains."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any

import torch

from rlkit.envs.vector.calls import Call
from rlkit.execution.cuda_graph import CAPTURING
from rlkit.interrupts import Interrupted
from rlkit.job import Job
from rlkit.models.network import PolicyNetwork
from rlkit.planning.budget import Progress
from rlkit.sampling.actors import Actor
from rlkit.sampling.collector import Collector
from rlkit.sampling.driver import Poll
from rlkit.sampling.sampler import OpenRollouts, Sample, Sampler

_POLL_S, _CLOSE_TIMEOUT_S = 0.02, 2


class OverlappingSampler(Sampler):
    """A sampler that works in a thread while the learner trains.

    Its actors have copies of the networks, which change only when a batch is handed over.

    A thread fills the tapes and does nothing else. Batches are cut, and episodes scored, at the
    hand-over. So nothing depends on which of the two threads is faster.
    """

    def __init__(
        self,
        job: Job,
        collectors: Sequence[Collector],
        progress: Progress,
        open_rollouts: OpenRollouts,
        trained: Mapping[str, PolicyNetwork],
    ) -> None:
        super().__init__(job, collectors, progress, open_rollouts)
        self._trained = trained
        self._steps_in_iteration = self._lag = 0
        """The lag is that of the batch which is handed over next."""
        self._failure: BaseException | None = None
        self._is_idle, self._should_pause = Event(), Event()
        self._is_idle.set()
        # One thread for good: a worker that it replaces would die with it. It is a daemon because
        # an env may hang.
        self._orders: SimpleQueue[bool] = SimpleQueue()
        Thread(target=self._serve, daemon=True).start()

    def settle(self, poll: Poll = lambda: None) -> None:
        try:
            while not self._is_idle.wait(_POLL_S):
                poll()
        except KeyboardInterrupt as interruption:
            self._should_pause.set()
            if getattr(interruption, "is_a_pause", False):
                self._is_idle.wait()
            raise

    def take_metrics(self) -> dict[str, float]:
        self._steps_in_iteration = 0
        return super().take_metrics()

    def pause_envs(self) -> None:
        if self._is_idle.is_set():  # or else no code can count on what the envs hold
            super().pause_envs()

    def close(self) -> None:
        self._should_pause.set()
        self._orders.put(False)
        self._is_idle.wait(_CLOSE_TIMEOUT_S)
        super().close()

    def _collect(self, poll: Poll) -> Sample:
        self.settle(poll)
        self._raise_any_failure()
        if not self._lag:
            self._copy_weights()
        sample = super()._collect(poll)
        for policy, batch in sample.batches.items():
            batch.policy_lag = self._lag
            replays = bool(self._job.policies[policy].algorithm.replay)
            batch.detach(self._trained[policy].body.state_view, replays)
        self.counts["batch/policy_lag"], self._lag = self._lag, 1
        self._copy_weights()
        if not self._may_be_the_last(sample):  # or else the next is sampled if asked for
            self._should_pause.clear()
            self._is_idle.clear()
            self._orders.put(True)
        return sample

    def _may_be_the_last(self, sample: Sample) -> bool:
        plan, now = self._job.plan, self._progress
        self._steps_in_iteration += sample.env_steps
        ends_one = not plan.replays or self._steps_in_iteration >= plan.steps_per_iteration
        timesteps = now.timesteps + sample.env_steps
        after = replace(now, iterations=now.iterations + ends_one, timesteps=timesteps)
        return plan.budget.reached(after, None) is not None

    def _call(self, call: Call) -> list[Any]:
        self.settle()
        return super()._call(call)

    def _restart(self) -> None:
        self.settle()
        self._failure = None
        super()._restart()

    def _raise_any_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def _copy_weights(self) -> None:
        for collector, model in zip(self.collectors, self._trained.values(), strict=False):
            if collector.actor.model.revision != model.revision:
                self._replace(collector.actor, model)
            collector.actor.model.load_state_dict(model.state_dict())
        if (device := self.collectors[0].actor.model.device).type == "cuda":
            torch.cuda.current_stream(device).synchronize()

    def _replace(self, old: Actor, model: PolicyNetwork) -> None:
        """Copy a network whose hooks or attributes have changed."""
        new = old.on(model.copy())
        for collector in self.collectors:
            collector.actor = new if collector.actor is old else collector.actor

    def _serve(self) -> None:
        device = self.collectors[0].actor.model.device
        # On the learner's stream, every action would wait for the updates that are queued there.
        is_cuda = device.type == "cuda"
        # Acting, a tensor env or an opponent may use the GPU, so a capture waits for the batch.
        is_graphed = any(p.plan.paths.learner == "cuda_graph" for p in self._job.trained_policies)
        with torch.cuda.stream(torch.cuda.Stream(device, -1)) if is_cuda else nullcontext():
            while self._orders.get():
                try:
                    with suppress(Interrupted), CAPTURING if is_graphed else nullcontext():
                        self._fill(self._pause_if_asked)
                except BaseException as error:
                    self._failure = error
                self._is_idle.set()

    def _pause_if_asked(self) -> None:
        if self._should_pause.is_set():
            raise Interrupted(0, is_a_pause=True)

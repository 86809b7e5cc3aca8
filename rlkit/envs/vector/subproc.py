"""The port of env copies in worker processes. The model stays here, so no result changes."""

import math
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from time import perf_counter
from typing import Any

import cloudpickle
import numpy as np

from rlkit.config.schema import SamplerConfig
from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.nested import leaves
from rlkit.envs.vector.buffers import Buffers
from rlkit.envs.vector.calls import Call, CallLog
from rlkit.envs.vector.channel import Channel, with_a_message
from rlkit.envs.vector.copies import CopiesPort
from rlkit.envs.vector.port import WAIT_S, BadStepError, PacedPort
from rlkit.envs.vector.shared_memory import create_shared_file, handle_of, map_shared_file
from rlkit.envs.vector.worker import Assignment, open_envs, step_envs
from rlkit.envs.vector.worker_failures import Restarts, WorkerError, WorkerLostError, worker_name
from rlkit.errors import ConfigError, RlkitError
from rlkit.processes import kill_with_children, start_connected

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), "1"
)
_EXIT_GRACE_S = 2
# Acting twice costs more than waiting for a worker that answers as quickly as this.
_QUICK_S = 0.002


class _Worker:
    def __init__(self, assignment: Assignment, shared_file: int) -> None:
        try:
            pickled = cloudpickle.dumps(assignment)
        except (TypeError, pickle.PicklingError) as error:
            raise ConfigError(
                f"sampler.num_workers: the env cannot be sent to a worker ({error}). Put it in a "
                "module, with plain env.kwargs, or set sampler.num_workers=0."
            ) from None
        process, end = start_connected(
            *("-m", "rlkit.envs.vector.worker", shared_file, os.getpid()),
            handles=[shared_file],
            env=ONE_THREAD | dict(os.environ),
        )
        self.process, self._is_stopped = process, False
        self.channel = Channel(end, lambda: process.poll() is not None)
        self.is_starting = self.is_quick = True
        self.asked_at = perf_counter()
        self.send(pickle.dumps(sys.path))
        self.send(pickled)

    def send(self, message: bytes) -> None:
        with suppress(ConnectionError):  # `receive` finds out
            self.channel.send(message)
        self.asked_at = perf_counter()

    def receive(self, timeout: float | None, lingers: bool = False) -> Any:
        """Wait for the worker's answer. The `timeout` counts from when it was asked."""
        try:
            left = timeout and max(0, self.asked_at + timeout - perf_counter())
            answer = self.channel.receive(left, lingers)
        except TimeoutError:
            raise WorkerLostError(f"did not answer in {timeout:g} s (sampler.timeout_s)") from None
        except (EOFError, ConnectionError):
            code = self.stop(_EXIT_GRACE_S)
            ending = f"was killed by {signal.Signals(-code).name}" if code < 0 else None
            raise WorkerLostError(ending or f"exited with code {code}") from None
        return pickle.loads(answer) if answer else ({}, ())

    def stop(self, grace: float) -> int:
        self.channel.close()
        if not self._is_stopped:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(grace)
            kill_with_children(self.process)
            self._is_stopped = True
        return self.process.wait()


class WorkersPort(PacedPort):
    """A worker steps its copies in turn and answers once, so they wait for each other alone."""

    def __init__(
        self,
        env: EnvInfo,
        buffers: Buffers,
        keeps_infos: bool,
        make: Callable[[int], Any],
        seed_of: Callable[[int, int], int],
        config: SamplerConfig,
        spans: list[range],
        calls: CallLog,
    ) -> None:
        """`seed_of(copy, restarts)` seeds an env copy.

        `spans` has each worker's copies. This process steps any that come before them.
        """
        super().__init__(env, buffers, keeps_infos)
        self._make, self._seed_of, self._config, self._calls = make, seed_of, config, calls
        self._spans, self._copies = spans, np.arange(buffers.copies)
        self._bounds = np.array([0, *(span.start for span in spans), buffers.copies])
        self._own: CopiesPort | None = None
        self._file = create_shared_file(env, buffers.copies)
        self._shared = shared = map_shared_file(self._file.fileno(), env, buffers.copies)
        pairs = zip(leaves(buffers.actions), leaves(shared.actions), strict=True)
        self._actions = [(own, theirs) for (_, own), (_, theirs) in pairs]
        self._busy: dict[int, list[int]] = {}
        """By worker, the copies that it is stepping."""
        self._arrived: list[int] = []
        """Copies whose steps are in shared memory, and have not been received."""
        self._lost: list[int] = []
        self._restarts = Restarts(config)
        self._workers: list[_Worker] = []
        try:
            for index in range(len(spans)):
                self._workers.append(self._launch(index))
                self._busy[index] = []
            if own := range(spans[0].start):
                self._own = open_envs(self._assignment(own), self._shared)
            self.await_workers()
            self._take(np.arange(spans[0].start))  # takes every copy's first observation
        except BaseException:
            self.close()
            raise

    @property
    def restarts(self) -> int | None:
        return self._restarts.count

    def step(self) -> None:
        self.send()
        self.await_workers()
        copies, self._arrived = np.array(self._arrived, int), []
        self._take(copies)

    def send(self) -> None:
        buffers, copies = self.buffers, self.buffers.acting.nonzero()[0]
        places = self._places(copies)
        for own, theirs in self._actions:
            theirs[places] = own[places]
        self.under_way[places], buffers.ready[places], buffers.stepped[:] = True, False, False
        ends, listed = copies.searchsorted(self._bounds).tolist(), copies.tolist()
        for index, (first, last) in enumerate(pairwise(ends[1:])):
            if last > first:
                span = slice(self._spans[index].start, self._spans[index].stop)
                self._shared.acting[span] = buffers.acting[span]
                self._busy[index] = listed[first:last]
                self._workers[index].send(b"")
        if self._own and ends[1]:
            self._own.buffers.acting[:] = buffers.acting[: self._own.buffers.copies]
            self._note(listed[: ends[1]], 0, step_envs(self._own))

    def receive(self) -> None:
        for index in [index for index in self._busy if self._workers[index].is_quick]:
            worker = self._workers[index]
            left = max(0, worker.asked_at + _QUICK_S - perf_counter())
            if worker.channel.has_a_message(left, lingers=self._own is not None and left > 0):
                self._hear(index)
        if self._busy:
            self._hear_any(0 if self._arrived or self._lost else WAIT_S)
        most = self.most_received
        copies, self._arrived = np.array(self._arrived[:most], int), self._arrived[most:]
        self._take(copies)

    def call(self, call: Call) -> list[Any]:
        message = call.pickled()
        self.await_workers()
        for worker in self._workers:
            worker.send(message)
        # All are heard before any error is raised, or the next step would get these answers.
        answers = [worker.receive(self._config.timeout_s) for worker in self._workers]
        theirs = [each for pair in enumerate(answers) for each in self._unless_an_error(*pair)]
        return self._own.call(call) + theirs if self._own else theirs

    def close(self) -> None:
        for worker in self._workers:
            worker.channel.close()
        if self._own:
            self._own.close()
        deadline = perf_counter() + _EXIT_GRACE_S
        for worker in self._workers:
            worker.stop(max(0, deadline - perf_counter()))
        self._file.close()

    def _launch(self, index: int) -> _Worker:
        return _Worker(self._assignment(self._spans[index]), handle_of(self._file))

    def _assignment(self, copies: range) -> Assignment:
        seeds = [self._seed_of(copy, self._restarts.count) for copy in copies]
        envs = self._make, self.env, self.buffers.copies, copies.start, seeds
        return Assignment(*envs, self.keeps_infos, self._calls.to_repeat())

    def await_workers(self) -> None:
        while self._busy:
            self._hear(next(iter(self._busy)))

    def _hear_any(self, wait_s: float) -> None:
        """Hear the workers that have answered, or have run out of time."""
        answered = with_a_message([self._workers[index].channel for index in self._busy], wait_s)
        now = perf_counter()
        for index in list(self._busy):
            worker = self._workers[index]
            is_late = now - worker.asked_at > (self._timeout_of(worker) or math.inf)
            has_ended = wait_s and not answered and worker.channel.has_ended()
            if is_late or has_ended or worker.channel in answered:
                self._hear(index)

    def _hear(self, index: int) -> None:
        """Wait for a worker's answer. If it fails, start another, which is then busy."""
        worker, span = self._workers[index], self._spans[index]
        try:
            answer = worker.receive(self._timeout_of(worker), lingers=self._own is not None)
            may_replace = self._config.on_env_error == "replace" and not worker.is_starting
            if isinstance(answer, str) and may_replace:
                raise WorkerLostError(f"raised:\n\n{answer}\nIts episodes are not scored")
        except WorkerLostError as loss:
            worker.stop(grace=0)
            self._restarts.use(f"{worker_name(index, span)} {loss}.")
            self._workers[index] = self._launch(index)
            return
        news, stepped = self._unless_an_error(index, answer), self._busy.pop(index)
        worker.is_quick = perf_counter() - worker.asked_at < _QUICK_S
        if worker.is_starting:
            worker.is_starting = False
            self._lost += span
        else:
            self._note(stepped, span.start, news)

    def _timeout_of(self, worker: _Worker) -> float | None:
        return self._restarts.start_timeout if worker.is_starting else self._config.timeout_s

    def _note(self, stepped: list[int], first_copy: int, news: tuple[Any, Any]) -> None:
        self._arrived += stepped
        for copy, info in news[0].items():
            self.final_infos[first_copy + copy] = info
        self.reader.names.update(news[1])

    def _take(self, copies: np.ndarray) -> None:
        """Take these copies' steps out of shared memory, and the news of any that were lost."""
        shared, buffers, lost, self._lost = self._shared, self.buffers, self._lost, []
        places, changed = self._places(copies), np.union1d(copies, lost) if lost else copies
        self._copy_rows(shared.obs, buffers.obs, changed.astype(int, copy=False))
        buffers.stepped[:] = False
        buffers.stepped[places], buffers.reward[places] = True, shared.reward[places]
        buffers.terminated[places] = terminated = shared.terminated[places]
        buffers.truncated[places] = truncated = shared.truncated[places]
        if self.reader.keys:
            buffers.reported[places] = shared.reported[places]
        if np.count_nonzero(has_ended := terminated | truncated):
            ended = self._copies[places][has_ended]
            buffers.success[ended] = shared.success[ended]
            self._copy_rows(shared.final_obs, buffers.final_obs, ended)
        self.under_way[places] = False
        if lost:
            self.under_way[lost] = buffers.stepped[lost] = False
        np.logical_not(self.under_way, out=buffers.ready)
        for group in [*self._busy.values(), self._arrived] if self._busy or self._arrived else ():
            for index in set(self._bounds.searchsorted(group, "right").tolist()):
                buffers.ready[self._bounds[index - 1] : self._bounds[index]] = False
        if lost:
            self.on_lost(np.unique(lost))

    def _copy_rows(self, source: np.ndarray, target: np.ndarray, copies: np.ndarray) -> None:
        if not (codec := self.env.observations).is_ragged:
            places = self._places(copies)
            target[places] = source[places]
            return
        for copy in copies.tolist():
            codec.put(target, copy, source[copy])

    def _places(self, copies: np.ndarray) -> np.ndarray | slice:
        return slice(None) if len(copies) == self.buffers.copies else copies

    def _unless_an_error(self, index: int, answer: Any) -> Any:
        if isinstance(answer, BadStepError):
            raise BadStepError(self._spans[index].start + (answer.copy or 0), answer.problem)
        if isinstance(answer, RlkitError):
            raise answer
        if isinstance(answer, str):
            raise WorkerError(f"{worker_name(index, self._spans[index])} raised:\n\n{answer}")
        return answer

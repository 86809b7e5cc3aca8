"""Env copies in worker processes. The model stays here, so the split changes no result."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from multiprocessing import Pipe
from time import monotonic
from typing import Any

import cloudpickle
import numpy as np

from rlkit.config.schema import SamplerConfig
from rlkit.envs.info import EnvInfo
from rlkit.envs.vector.base import BadStepError, StepResult
from rlkit.envs.vector.calls import Call, CallLog
from rlkit.envs.vector.channel import Channel
from rlkit.envs.vector.shared_memory import create_shared_file, map_shared_file
from rlkit.envs.vector.sync import SyncVecEnv
from rlkit.envs.vector.worker import Assignment, open_envs, step_envs
from rlkit.envs.vector.worker_failures import Restarts, WorkerError, WorkerLostError, worker_name
from rlkit.errors import ConfigError, RlkitError

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), "1"
)
_EXIT_GRACE_S = 2


class _Worker:
    def __init__(self, assignment: Assignment, shared_file: int) -> None:
        try:
            pickled = cloudpickle.dumps(assignment)
        except (TypeError, pickle.PicklingError) as error:
            raise ConfigError(
                f"sampler.num_workers: the env cannot be sent to a worker ({error}). Put it in a "
                "module, with plain env.kwargs, or set sampler.num_workers=0."
            ) from None
        self.connection, theirs = Pipe()
        self._channel = Channel(self.connection)
        with theirs:
            numbers = theirs.fileno(), shared_file, os.getpid()
            # A fresh interpreter: a fork would copy CUDA's state, and multiprocessing's spawn
            # would run the user's script again.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "rlkit.envs.vector.worker", *map(str, numbers)],
                stdin=subprocess.DEVNULL,
                pass_fds=numbers[:2],
                env=_ONE_THREAD | dict(os.environ),
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
        self.send(pickle.dumps(sys.path))
        self.send(pickled)

    def send(self, message: bytes) -> None:
        with suppress(ConnectionError):  # `receive` finds out
            self._channel.send(message)

    def receive(self, timeout: float | None, lingers: bool = False) -> Any:
        try:
            answer = self._channel.receive(timeout, lingers)
        except TimeoutError:
            raise WorkerLostError(f"did not answer in {timeout:g} s (sampler.timeout_s)") from None
        except (EOFError, ConnectionError):
            code = self.stop(_EXIT_GRACE_S)
            ending = f"was killed by {signal.Signals(-code).name}" if code < 0 else None
            raise WorkerLostError(ending or f"exited with code {code}") from None
        return pickle.loads(answer) if answer else ({}, ())

    def stop(self, grace: float) -> int:
        self.connection.close()
        if self.process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(grace)
            # With any simulator that it started.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        return self.process.wait()


class SubprocVecEnv:
    def __init__(
        self,
        make: Callable[[int], Any],
        seed_of: Callable[[int, int], int],
        info: EnvInfo,
        keep_infos: bool,
        config: SamplerConfig,
        spans: list[range],
        calls: CallLog,
    ) -> None:
        """`seed_of(copy, restarts)` seeds an env copy.

        `spans` has each worker's copies. This process steps any that come before them.
        """
        self._make, self._seed_of, self._info = make, seed_of, info
        self._keep_infos, self._config, self._calls = keep_infos, config, calls
        self._spans, copies = spans, spans[-1].stop
        self._bounds = np.array([0, *(span.start for span in spans), copies])
        self._own: tuple[SyncVecEnv, dict[str, np.ndarray]] | None = None
        self._file = create_shared_file(info, copies)
        self._shared = map_shared_file(self._file.fileno(), info, copies)
        self.obs = self._shared["obs"]
        self.ready = np.ones(copies, bool)
        self._restarts = Restarts(config)
        self._workers: list[_Worker] = []
        try:
            for index in range(len(spans)):
                self._workers.append(self._launch(index))
            if own := range(spans[0].start):
                self._own = open_envs(self._assignment(own), self._shared)
            for index in range(len(spans)):
                self._answer(index, self._restarts.start_timeout)
        except BaseException:
            self.close()
            raise

    @property
    def restarts(self) -> int | None:
        return self._restarts.count

    def step(self, copies: np.ndarray, actions: np.ndarray) -> StepResult:
        shared = self._shared
        shared["acting"][:] = False
        shared["acting"][copies] = True
        shared["action"][copies] = actions
        _, own, *ends = copies.searchsorted(self._bounds).tolist()
        busy = [index for index, (a, b) in enumerate(pairwise((own, *ends))) if b > a]
        for index in busy:
            self._workers[index].send(b"")
        final_info, own_names = step_envs(*self._own) if self._own and own else ({}, ())
        lost: list[int] = []
        names = list(own_names)
        for index in busy:
            span, news = self._spans[index], self._answer(index, self._config.timeout_s)
            if news is None:
                lost += span
                shared["truncated"][span.start : span.stop] = False
            else:
                final_info |= {span.start + copy: info for copy, info in news[0].items()}
                names += news[1]
        terminated, truncated = shared["terminated"][copies], shared["truncated"][copies]
        wanted = np.where(terminated, self._info.keeps_terminal_obs, truncated)
        trimmed = self._info.observations.trimmed
        final_obs = {c: trimmed(shared["final_obs"][c]).copy() for c in copies[wanted].tolist()}
        reported = shared["reported"][copies] if self._info.info_keys else None
        ends = terminated, truncated, final_obs, final_info
        return StepResult(shared["reward"][copies], *ends, lost, reported, names)

    def call(self, call: Call) -> list[Any]:
        message = call.pickled()
        for worker in self._workers:
            worker.send(message)
        # All are heard before any error is raised, or the next step would get these answers.
        answers = [worker.receive(self._config.timeout_s) for worker in self._workers]
        theirs = [each for pair in enumerate(answers) for each in self._unless_an_error(*pair)]
        return self._own[0].call(call) + theirs if self._own else theirs

    def close(self) -> None:
        for worker in self._workers:
            worker.connection.close()
        if self._own:
            self._own[0].close()
        deadline = monotonic() + _EXIT_GRACE_S
        for worker in self._workers:
            worker.stop(max(0, deadline - monotonic()))
        self._file.close()

    def _launch(self, index: int) -> _Worker:
        return _Worker(self._assignment(self._spans[index]), self._file.fileno())

    def _assignment(self, copies: range) -> Assignment:
        seeds = [self._seed_of(copy, self._restarts.count) for copy in copies]
        envs = self._make, self._info, len(self.obs), copies.start, seeds
        return Assignment(*envs, self._keep_infos, self._calls.to_repeat())

    def _answer(self, index: int, timeout: float | None) -> Any:
        """The worker's final infos and new names, or None if it had to be replaced."""
        try:
            answer = self._workers[index].receive(timeout, lingers=self._own is not None)
        except WorkerLostError as loss:
            self._replace(index, f"{worker_name(index, self._spans[index])} {loss}.")
            return None
        return self._unless_an_error(index, answer)

    def _unless_an_error(self, index: int, answer: Any) -> Any:
        if isinstance(answer, BadStepError):
            raise BadStepError(self._spans[index].start + (answer.copy or 0), answer.problem)
        if isinstance(answer, RlkitError):
            raise answer
        if isinstance(answer, str):
            raise WorkerError(f"{worker_name(index, self._spans[index])} raised:\n\n{answer}")
        return answer

    def _replace(self, index: int, what_happened: str) -> None:
        self._workers[index].stop(grace=0)
        self._restarts.use(what_happened)
        self._workers[index] = self._launch(index)
        self._answer(index, self._restarts.start_timeout)

"""Recorded steps, which run without their Python for as long as that is known to be the same."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Literal
from weakref import WeakSet

import torch

from rlkit.execution.addresses import Addresses, Locks
from rlkit.execution.clock import clock
from rlkit.execution.cuda_graph import CAPTURING, CudaGraph, side_stream
from rlkit.execution.host import on_the_host
from rlkit.execution.native.program import Program
from rlkit.execution.obstacles import CaptureError, gist
from rlkit.execution.python_state import counters
from rlkit.execution.recording import Recording, Step, as_when_recorded
from rlkit.execution.threads import native_threads
from rlkit.interrupts import is_from_a_signal
from rlkit.messages import logger

_MOST_CALLS_UNCHECKED = 20_000
_TRIES = 3
_CALLS_TO_COMPILE = 3  # for Inductor to trace a step, compile it and tune it
# A recording takes about as long as ten eager calls.
_FREE_RECORDINGS, _CALLS_TO_REPAY_A_RECORDING = 40, 10

Replay = Callable[[int], None]
"""It has the effect of so many recorded calls."""


@dataclass
class Recorder:
    """Makes recorded steps, and says so once if it has to leave them eager."""

    what: str
    device: torch.device
    engine: Literal["native", "cuda_graph", "torch"]
    """On a CPU, `cuda_graph` is rehearsed by repeating the operations. `torch` records nothing."""
    is_strict: bool = False
    uses_inductor: bool = False
    owners: Callable[[], Iterable[object]] = tuple
    """Gives the objects whose attributes the steps must leave alone."""

    def __post_init__(self) -> None:
        self.has_fallen_back = False
        self.replays = self.recordings = self.most_operations = 0
        self.checks = self.changes = 0
        """How often the steps have been told to record again, and of that for a known change."""
        self._pauses = self._replays_at_check = 0
        self._steps: WeakSet[RecordedStep] = WeakSet()
        self.locks = Locks()

    def __call__(self, step: Step, in_a_row: int = 1) -> "RecordedStep":
        """Wrap a step so that it is recorded.

        If it is usually called so many times `in_a_row`, those calls become one CUDA graph.
        """
        recorded = RecordedStep(step, self, in_a_row if self.engine == "cuda_graph" else 1)
        self._steps.add(recorded)
        return recorded

    def close(self) -> None:
        """Free the graphs and programs, and let go of all that the steps refer to."""
        for step in self._steps:
            vars(step).clear()
        self.owners = tuple

    def note_pause(self) -> None:
        """Other code has run, and may have changed what a step does. Look now and then."""
        self._pauses += 1
        is_overdue = self.replays - self._replays_at_check > _MOST_CALLS_UNCHECKED
        if is_overdue or self._pauses.bit_count() == 1:
            self.checks, self._replays_at_check = self.checks + 1, self.replays

    def note_change(self) -> None:
        self.checks, self.changes = self.checks + 1, self.changes + 1

    def fall_back(self, reason: str) -> None:
        problem = f"{self.what} cannot be recorded: {reason}"
        if self.is_strict:
            raise CaptureError(f"{problem}\nWith strict=true that is an error.")
        logger.info(f"{problem}\nIt runs eagerly from here on, which is slower.")
        self.engine, self.has_fallen_back = "torch", True


class RecordedStep:
    """A step that is recorded and then replayed.

    It is trusted once two calls in a row have made the same recording, and a replay from the
    same state has given the same results as the call.

    On the native engine even a recorded call is undone, and made again by the program. A run's
    results then do not depend on when it was recorded, and a resumed run equals an unbroken one.
    """

    def __init__(self, step: Step, recorder: Recorder, in_a_row: int) -> None:
        self._step, self._recorder, self._in_a_row = step, recorder, in_a_row
        self._recording: Recording | None = None
        self._addresses = Addresses()
        self._is_trusted, self._checks, self._changes = False, -1, -1
        self._tries = _TRIES
        """How many more calls may go by before it is trusted."""
        self._replays: dict[int, Replay] = {}
        """By the number of calls that each one holds."""
        self._fused: Step | None = None

    def __call__(self, count: int = 1) -> None:
        recorder = self._recorder
        while count and not self._replayed(count):
            if recorder.engine == "torch":
                self._step()
            else:
                with (
                    recorder.locks.recording,
                    nullcontext() if self._recording else clock.stopped(),
                ):
                    self._record()
            count -= 1

    def _replayed(self, count: int) -> bool:
        """Replay it, unless it has to be recorded first."""
        recorder = self._recorder
        with recorder.locks.replaying:
            if self._addresses.have_moved():
                self._addresses, self._replays = Addresses(), {}
                recorder.note_change()
            if not (self._is_trusted and self._checks == recorder.checks):
                return False
            if count > 1 and count == self._in_a_row:
                self._run_in_a_row()
            else:
                self._replays[1](count)
        recorder.replays += count
        return True

    def _run_in_a_row(self) -> None:
        count = self._in_a_row
        if count in self._replays:
            self._replays[count](1)
        else:
            self._tries -= 1
            self._add_replay(self._called(count), count)

    def _called(self, count: int) -> Recording:
        recorder = self._recorder
        is_graphed = recorder.engine == "cuda_graph"
        # Inductor turns tensors from the host into constants on the device.
        for_cuda = is_graphed and not recorder.uses_inductor
        with CAPTURING if is_graphed else nullcontext(), side_stream(recorder.device):
            return Recording(partial(_repeat, self._step, count), for_cuda, str(recorder.device))

    def _record(self) -> None:
        recorder, earlier, was_trusted = self._recorder, self._recording, self._is_trusted
        if is_announced := self._changes != recorder.changes:
            self._tries, self._changes = _TRIES, recorder.changes
        self._is_trusted, self._checks, before = False, recorder.checks, counters(recorder.owners())
        recording = self._recording = self._called(1)
        recorder.recordings += 1
        recorder.most_operations = max(recorder.most_operations, len(recording.operations))
        self._tries -= 1
        line = earlier and recording.first_difference(earlier)
        is_the_same = earlier is not None and line is None
        problem = recording.obstacle or _changed_attribute(before, counters(recorder.owners()))
        if problem and not is_announced:  # a first call may set things up
            return self._give_up(problem)
        if line and not is_announced and (was_trusted or not self._tries):
            return self._give_up(
                f"a Python value or a tensor that it uses has been replaced, at {line}. Keep a "
                "number that changes in a run.scalar, and change tensors in place."
            )
        if recorder.recordings > _FREE_RECORDINGS + recorder.replays / _CALLS_TO_REPAY_A_RECORDING:
            return self._give_up("the attributes of its objects change too often for that to pay.")
        with recorder.locks.replaying:
            if not is_the_same or recording.keeps_tensors or self._addresses.have_moved():
                self._replays, self._fused = {}, None
            if not recording.obstacle:
                self._compile(recording, is_the_same)
        recording.forget_changes()
        if is_the_same and self._replays and not problem:
            self._is_trusted, self._tries = True, _TRIES
        return None

    def _compile(self, recording: Recording, is_confirmed: bool) -> None:
        is_native = self._recorder.engine == "native"
        self._addresses = Addresses(recording.storages.values())
        if not self._replays and (is_native or is_confirmed):
            self._add_replay(recording, 1)
        # An exchange cannot be made again, since the other learners have gone on.
        if is_native and self._replays and not recording.received:
            recording.undo()
            self._replays[1](1)

    @clock.stopped()
    def _add_replay(self, recording: Recording, calls: int) -> None:
        """Keep one only if it ends where the recorded calls did."""
        is_native = self._recorder.engine == "native"
        try:
            with nullcontext() if is_native else CAPTURING, recording.on_trial() as disagreement:
                replay = self._make_replay(recording, calls)
                line = disagreement(partial(replay, 1))
        except CaptureError as error:
            return self._replay_failed(str(error))
        if line is None:
            self._replays[calls] = replay
        # Rounding can tip a row over a threshold, as in a clamp. It will not do so every time.
        elif self._tries <= 0:
            kind = "compiled version" if is_native else "graph"
            self._replay_failed(f"its {kind} gives other results than torch, at {line}")
        return None

    def _make_replay(self, recording: Recording, calls: int) -> Replay:
        recorder = self._recorder
        if recorder.device.type != "cuda":
            try:
                with on_the_host():
                    return Program(
                        recording, native_threads.get(), lowers=recorder.engine == "native"
                    )
            except Exception as error:  # whatever the fault in the compiler, the run need not end
                if is_from_a_signal(error):
                    raise
                problem = f"rlkit's compiler failed with {type(error).__name__}: {gist(error)}"
                raise CaptureError(problem) from None
        if recorder.uses_inductor and self._fused is None and calls == 1:
            from rlkit.execution.inductor import CompiledStep  # which takes a second to import

            self._fused = CompiledStep(self._step)
            with side_stream(recorder.device):
                for _ in range(_CALLS_TO_COMPILE):
                    recording.undo()
                    self._fused()
        with nullcontext() if self._fused else as_when_recorded():
            return CudaGraph(partial(_repeat, self._fused or self._step, calls), recorder.device)

    def _replay_failed(self, reason: str) -> None:
        recorder = self._recorder
        if self._fused is None or recorder.is_strict:
            return self._give_up(reason)
        logger.info(f"{recorder.what} goes on without torch.compile: {reason}")
        recorder.uses_inductor = self._is_trusted = False
        self._replays, self._fused, self._tries = {}, None, _TRIES
        return None

    def _give_up(self, reason: str) -> None:
        self._recording, self._replays, self._is_trusted = None, {}, False
        self._addresses = Addresses()
        self._recorder.checks += 1
        self._recorder.fall_back(reason)


def _repeat(step: Step, count: int) -> None:
    for _ in range(count):
        step()


def _changed_attribute(before: dict[str, object], after: dict[str, object]) -> str | None:
    name = next((name for name, value in after.items() if before.get(name) != value), None)
    return name and f"it changes {name.partition(' ')[2]}, which a replay would not do."

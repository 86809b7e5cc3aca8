"""Recorded steps, which run without their Python for as long as that is known to be the same."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import torch

from rlkit.errors import warn
from rlkit.execution.cuda_graph import CAPTURING, CudaGraph
from rlkit.execution.native.program import Program
from rlkit.execution.obstacles import CaptureError, gist
from rlkit.execution.python_state import counters
from rlkit.execution.recording import Recording, Step
from rlkit.execution.threads import native_threads

_MOST_CALLS_UNCHECKED = 20_000
_TRIES = 3
# A recording takes about as long as ten eager calls.
_FREE_RECORDINGS, _CALLS_TO_REPAY_A_RECORDING = 40, 10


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

    def __call__(self, step: Step) -> "RecordedStep":
        return RecordedStep(step, self)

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
        warn(f"Notice: {problem}\nIt runs eagerly from here on, which is slower.")
        self.engine, self.has_fallen_back = "torch", True


class RecordedStep:
    """It is trusted once two calls in a row have made the same recording.

    On the native engine even a recorded call is undone, and made again by the program. A run's
    results then do not depend on when it was recorded, and a resumed run equals an unbroken one.
    """

    def __init__(self, step: Step, recorder: Recorder) -> None:
        self._step, self._recorder = step, recorder
        self._recording: Recording | None = None
        self._replay: Callable[[int], None] | None = None
        self._is_trusted, self._checks, self._changes = False, -1, -1
        self._tries = _TRIES
        """How many more calls may go by before it is trusted."""

    def __call__(self, count: int = 1) -> None:
        recorder = self._recorder
        while count and not (self._is_trusted and self._checks == recorder.checks):
            self._step() if recorder.engine == "torch" else self._record()
            count -= 1
        if count:
            assert self._replay is not None
            try:
                self._replay(count)
                recorder.replays += count
            except CaptureError as error:
                self._give_up(str(error))
                self(error.calls_left)

    def _record(self) -> None:
        recorder, earlier, was_trusted = self._recorder, self._recording, self._is_trusted
        if is_announced := self._changes != recorder.changes:
            self._tries, self._changes = _TRIES, recorder.changes
        self._is_trusted, self._checks, before = False, recorder.checks, counters(recorder.owners())
        is_native = recorder.engine == "native"
        # Inductor turns tensors from the host into constants on the device.
        for_cuda = not (is_native or recorder.uses_inductor)
        with CAPTURING:
            recording = self._recording = Recording(self._step, for_cuda, can_undo=is_native)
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
        if not is_the_same or recording.keeps_tensors:
            self._replay = None
        if not is_native:
            self._replay = self._replay or (self._graph(recording) if is_the_same else None)
        elif not recording.obstacle:
            self._redo_natively(recording)
        recording.forget_changes()
        if is_the_same and self._replay is not None and not problem:
            self._is_trusted, self._tries = True, _TRIES
        return None

    def _graph(self, recording: Recording) -> Callable[[int], None]:
        if self._recorder.device.type == "cuda":
            return CudaGraph(self._step, self._recorder.device, self._recorder.uses_inductor)
        return Program(recording, lowers=False)

    def _redo_natively(self, recording: Recording) -> None:
        if self._replay is not None:
            recording.undo()
            self._replay(1)
            return
        try:
            program = Program(recording, native_threads.get())
        except Exception as error:  # whatever the fault in the compiler, the run need not end
            self._give_up(f"rlkit's compiler failed with {type(error).__name__}: {gist(error)}")
            return
        if (line := recording.compare_with(program)) is None:
            self._replay = program
        # Rounding can tip a row over a threshold, as in a clamp. It will not do so every time.
        elif self._tries <= 0:
            self._give_up(f"its compiled version gives other results than torch, at {line}")

    def _give_up(self, reason: str) -> None:
        self._recording, self._replay, self._is_trusted = None, None, False
        self._recorder.checks += 1
        self._recorder.fall_back(reason)


def _changed_attribute(before: dict[str, object], after: dict[str, object]) -> str | None:
    name = next((name for name, value in after.items() if before.get(name) != value), None)
    return name and f"it changes {name.partition(' ')[2]}, which a replay would not do."

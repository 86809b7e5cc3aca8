"""Recorded steps, which run without their Python for as long as that is known to be the same."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, cast
from weakref import WeakSet

import torch
from torch import Tensor

from rlkit.execution.addresses import Addresses, Locks
from rlkit.execution.clock import clock
from rlkit.execution.cuda_graph import CAPTURING, CudaGraph, side_stream
from rlkit.execution.host import native_threads, on_the_host
from rlkit.execution.lines import Line
from rlkit.execution.native.program import Program
from rlkit.execution.obstacles import CaptureError, gist
from rlkit.execution.recording import Recording, Step, as_when_recorded
from rlkit.execution.speculation import Speculation
from rlkit.execution.step_guards import Owners, StepGuards
from rlkit.interrupts import is_from_a_signal
from rlkit.messages import logger

_TRIES = 3
_CALLS_TO_COMPILE = 3  # for Inductor to trace a step, compile it and tune it
# A change takes two recordings and a compilation, which is about as long as forty eager calls.
_FREE_CHANGES, _CALLS_TO_REPAY_A_CHANGE = 20, 40
_FREE_SURPRISES, _CALLS_TO_REPAY_A_SURPRISE = 5, 400

OnFallback = Literal["nothing", "notice", "error"]


class Replay(NamedTuple):
    """What has the effect of so many recorded calls."""

    operations: Callable[[int], None]
    """A program or a graph."""
    speculation: Speculation | None
    leave_behind: Callable[[], None]

    def __call__(self, count: int) -> int:
        """Return how many calls were made, which is fewer if a test of a tensor fails."""
        if self.speculation is None:
            self.operations(count)
        elif (done := self.speculation(count)) < count:
            return done
        self.leave_behind()
        return count


@dataclass
class Recorder:
    """Makes recorded steps, and leaves them eager once it cannot prove that safe."""

    what: str
    device: torch.device
    engine: Literal["native", "cuda_graph", "torch"]
    """On a CPU, `cuda_graph` is rehearsed by repeating the operations. `torch` records nothing."""
    on_fallback: OnFallback = "notice"
    uses_inductor: bool = False
    owners: Owners = tuple
    """Gives the objects that library code in the steps reads, such as the networks."""
    most_calls_unchecked: int = 20_000

    def __post_init__(self) -> None:
        self.why_eager: str | None = None
        """Once it has fallen back: the reason, its line, and the usual fix."""
        self.replays = self.most_operations = 0
        self.restarts = 0
        """How often a change has made a step record again."""
        self.checks = self.changes = 0
        """How often the steps have been told to record again, and of that for a known change."""
        self.looks, self.always_looks = 0, False
        """How often they have been told to check all their guards, and whether every call does."""
        self.keeps_undo = False
        """Whether each step's latest recording can still be undone, as a profile needs."""
        self._pauses = self._replays_at_check = 0
        self.steps: WeakSet[RecordedStep] = WeakSet()
        self.locks = Locks()

    def __call__(
        self, step: Step, in_a_row: int = 1, only_into: Tensor | None = None
    ) -> "RecordedStep":
        """Wrap a step so that it is recorded.

        If it is usually called so many times `in_a_row`, those calls become one CUDA graph. It may
        write `only_into` this tensor's memory, if one is given.
        """
        in_a_row = in_a_row if self.engine == "cuda_graph" else 1
        self.steps.add(recorded := RecordedStep(step, self, in_a_row, only_into))
        return recorded

    @property
    def has_fallen_back(self) -> bool:
        return self.why_eager is not None

    def close(self) -> None:
        """Free the graphs and programs, and let go of all that the steps refer to."""
        for step in self.steps:
            vars(step).clear()
        self.owners = tuple

    def note_pause(self) -> None:
        """Other code has run. Record again now and then, for what no guard can see."""
        self._pauses += 1
        is_overdue = self.replays - self._replays_at_check > self.most_calls_unchecked
        if is_overdue or self._pauses.bit_count() == 1:
            self.checks, self._replays_at_check = self.checks + 1, self.replays

    def look_again(self) -> None:
        """A layer may have changed. A call usually checks only what users' own lines read."""
        self.looks += 1

    def note_change(self) -> None:
        self.checks, self.changes = self.checks + 1, self.changes + 1

    def fall_back(self, reason: str) -> None:
        problem = f"{self.what} cannot be captured: {reason}"
        if self.on_fallback == "error":
            raise CaptureError(f"{problem}\nWith strict=true that is an error.")
        if self.on_fallback == "notice":
            logger.info(f"{problem}\nIt runs eagerly from here on, which is slower.")
        self.engine, self.why_eager = "torch", reason


class RecordedStep:
    """A step that is recorded and then replayed.

    It is trusted once two calls in a row have made the same recording, the second has left its
    Python state as it found it, and a replay has given the same results as the call.

    On the native engine even a recorded call is undone, and made again by the program. A run's
    results then do not depend on when it was recorded, and a resumed run equals an unbroken one.
    """

    def __init__(
        self, step: Step, recorder: Recorder, in_a_row: int, only_into: Tensor | None
    ) -> None:
        self._step, self._recorder = step, recorder
        self._in_a_row, self._only_into = in_a_row, only_into
        self.recording: Recording | None = None
        self.replays: dict[int, Replay] = {}
        """By the number of calls that each one holds."""
        self._guards, self._addresses = StepGuards(step, recorder.owners), Addresses()
        self._is_trusted = self._had_a_problem = False
        self._checks = self._changes = self._looks = -1
        self._tries = _TRIES
        """How many more calls may go by before it is trusted."""
        self.calls = self._surprises = 0
        self._surprise = None
        if recorder.engine == "native":  # on a GPU, reading it would stall every call
            self._surprise = torch.zeros((), dtype=torch.bool, device="cpu")
        self._fused: Step | None = None

    def __call__(self, count: int = 1) -> None:
        recorder = self._recorder
        self.calls += count
        while count:
            if recorder.engine == "torch":
                self._step()
            elif done := self._replayed(count):
                count -= done
                continue
            else:
                with (
                    recorder.locks.recording,
                    nullcontext() if self.recording else clock.stopped(),
                ):
                    self._record()
            count -= 1

    @property
    def changing(self) -> str | None:
        """The Python state that has most often made it record again, and the line that reads it."""
        return max(self._guards.changes, key=self._guards.changes.__getitem__, default=None)

    @property
    def has_users_code(self) -> bool:
        return self._guards.watch_users_code

    def program(self) -> Program | None:
        """Return the program, if that is all that a call would run now.

        The caller holds some `Locks.replaying` while it runs it, and says so to `note_replays`.
        """
        if self._recorder.engine == "native" and self._can_replay() and self._guards.leave_nothing:
            operations, speculation, _ = self.replays[1]
            return None if speculation else cast(Program, operations)
        return None

    def note_replays(self, count: int) -> None:
        self.calls += count
        self._recorder.replays += count

    def _can_replay(self) -> bool:
        recorder = self._recorder
        if self._addresses.have_moved():
            self._addresses, self.replays = Addresses(), {}
            recorder.note_change()
        if not (self._is_trusted and self._checks == recorder.checks):
            return False
        if not self._guards.hold(recorder.always_looks or self._looks != recorder.looks):
            return False
        self._looks = recorder.looks
        return True

    def _replayed(self, count: int) -> int:
        """Replay up to so many calls, and return how many. With none, it has to be recorded."""
        recorder = self._recorder
        with recorder.locks.replaying:
            if not self._can_replay():
                return 0
            if count == 1 or not self._guards.allow_repeats:
                done = self.replays[1](1)
            else:
                done = self._run_in_a_row() if count == self._in_a_row else self.replays[1](count)
        recorder.replays += done
        return done

    def _run_in_a_row(self) -> int:
        count = self._in_a_row
        if count in self.replays:
            self.replays[count](1)
        else:
            self._tries -= 1
            self._add_replay(self._called(count), count)
        return count

    def _called(self, count: int) -> Recording:
        recorder = self._recorder
        is_graphed = recorder.engine == "cuda_graph"
        # Inductor turns tensors from the host into constants on the device.
        for_cuda = is_graphed and not recorder.uses_inductor
        calls = partial(_repeat, self._step, count)
        with CAPTURING if is_graphed else nullcontext(), side_stream(recorder.device):
            return Recording(calls, for_cuda, str(recorder.device), self._surprise)

    def _record(self) -> None:
        recorder, earlier, before = self._recorder, self.recording, self._guards.look()
        is_announced, self._changes = self._changes != recorder.changes, recorder.changes
        was_trusted, self._is_trusted = self._is_trusted, False
        self._checks, self._looks = recorder.checks, recorder.looks
        recording = self.recording = self._called(1)
        recorder.most_operations = max(recorder.most_operations, len(recording.operations))
        difference = earlier and recording.first_difference(earlier)
        is_the_same = earlier is not None and difference is None
        review = self._guards.review(before, recording, is_the_same)
        is_announced |= review.had_another_start
        turn = None if is_announced or not earlier else _other_answer(earlier, recording)
        self._surprises += turn is not None
        is_expected = is_announced or turn is not None
        recorder.restarts += is_announced and earlier is not None
        self._tries = (_TRIES if is_expected else self._tries) - 1

        problem = recording.obstacle or self._stray_write(recording) or review.problem
        if problem and (self._had_a_problem or not is_expected):  # a first call may set things up
            return self._give_up(problem)
        self._had_a_problem = problem is not None
        if difference and not is_expected and (was_trusted or self._tries <= 0):
            return self._give_up(
                f"a Python value or a tensor that it uses has been replaced, at {difference}. Keep "
                "a number that changes in a run.scalar, and change tensors in place."
            )
        if waste := self._why_it_does_not_pay(turn):
            return self._give_up(waste)

        is_confirmed = is_the_same and review.is_proved and not problem
        with recorder.locks.replaying:
            if not is_the_same or recording.keeps_tensors or self._addresses.have_moved():
                self.replays, self._fused = {}, None
            if not recording.obstacle:
                self._compile(recording, is_confirmed)
        if not recorder.keeps_undo:
            recording.forget_changes()
        if is_confirmed and self.replays:
            self._is_trusted, self._tries = True, _TRIES
        return None

    def _stray_write(self, recording: Recording) -> str | None:
        allowed = self._only_into
        line = None if allowed is None else recording.first_write_outside(allowed, self._surprise)
        return (
            line and f"it changes a tensor, at {line}. To act natively, do that only in training."
        )

    def _why_it_does_not_pay(self, turn: Line | None) -> str | None:
        if turn and self._surprises > _FREE_SURPRISES + self.calls / _CALLS_TO_REPAY_A_SURPRISE:
            return f"it often branches on a tensor, at {turn}. Choose by torch.where instead."
        if (
            self._recorder.restarts
            > _FREE_CHANGES + self._recorder.replays / _CALLS_TO_REPAY_A_CHANGE
        ):
            return (
                f"{self.changing or 'what it reads'} changes too often for capture to pay. Keep "
                "a number that changes in a run.scalar."
            )
        return None

    def _compile(self, recording: Recording, is_confirmed: bool) -> None:
        is_native = self._recorder.engine == "native"
        self._addresses = Addresses(recording.storages.values())
        if self.replays:
            leavings = self._guards.leavings()
            self.replays = {n: x._replace(leave_behind=leavings) for n, x in self.replays.items()}
        elif is_native or is_confirmed:
            self._add_replay(recording, 1)
        # An exchange cannot be made again, since the other learners have gone on.
        if is_native and self.replays and not recording.received:
            recording.undo()
            self.replays[1].operations(1)
            self.replays[1].leave_behind()
        if self._surprise is not None:  # as rounding may have done
            self._surprise.zero_()

    @clock.stopped()
    def _add_replay(self, recording: Recording, calls: int) -> None:
        """Keep one only if it ends where the recorded calls did."""
        is_native = self._recorder.engine == "native"
        kind = "compiled version" if is_native else "graph"
        try:
            with nullcontext() if is_native else CAPTURING, recording.on_trial() as disagreement:
                operations = self._make_replay(recording, calls)
                line = disagreement(partial(operations, 1))
        except CaptureError as error:
            return self._replay_failed(str(error))
        except Exception as error:  # torch has made the call, so the run need not end
            if is_from_a_signal(error) or isinstance(error, torch.OutOfMemoryError):
                raise
            return self._replay_failed(
                f"its {kind} failed with {type(error).__name__}: {gist(error)}"
            )
        if line is None:
            speculation = Speculation(operations, recording) if recording.answers else None
            self.replays[calls] = Replay(operations, speculation, self._guards.leavings())
        # Rounding can tip a row over a threshold, as in a clamp. It will not do so every time.
        elif self._tries <= 0:
            self._replay_failed(f"its {kind} gives other results than torch, at {line}")
        return None

    def _make_replay(self, recording: Recording, calls: int) -> Callable[[int], None]:
        recorder = self._recorder
        if recorder.device.type != "cuda":
            with on_the_host():
                return Program(recording, native_threads.get(), lowers=recorder.engine == "native")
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
        if self._fused is None or recorder.on_fallback == "error":
            return self._give_up(reason)
        logger.info(f"{recorder.what} goes on without torch.compile: {reason}")
        recorder.uses_inductor = self._is_trusted = False
        self.replays, self._fused, self._tries = {}, None, _TRIES
        return None

    def _give_up(self, reason: str) -> None:
        self.recording, self.replays, self._is_trusted = None, {}, False
        self._guards, self._addresses = StepGuards(self._step, tuple), Addresses()
        self._recorder.checks += 1
        self._recorder.fall_back(reason)


def _repeat(step: Step, count: int) -> None:
    for _ in range(count):
        step()


def _other_answer(earlier: Recording, later: Recording) -> Line | None:
    """Return the line of the first test of a tensor that came out otherwise."""
    pairs = zip(earlier.answers, later.answers, strict=False)
    return next((line for (first, _), (second, line) in pairs if first != second), None)

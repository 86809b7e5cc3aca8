"""The runner, which takes a training loop through iterations that are recorded and checkpointed."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from weakref import proxy

import torch

from rlkit.atomic import DiskError
from rlkit.checkpoints.blocks import with_blocks_opened
from rlkit.checkpoints.format import with_header
from rlkit.checkpoints.manager import CheckpointManager, newest_checkpoint
from rlkit.checkpoints.storable import from_storable, to_storable
from rlkit.config.command_line import command_line
from rlkit.config.secrets import without_secrets
from rlkit.data.batch import batch_layout
from rlkit.envs.vector.calls import Call
from rlkit.errors import TrainingError
from rlkit.execution.clock import clock
from rlkit.interrupts import Interrupted, Interrupts
from rlkit.job import Job
from rlkit.learning.learner import UndoneUpdateError
from rlkit.learning.run import RunControls
from rlkit.logs.writer import ResumableWriter
from rlkit.messages import logger
from rlkit.planning.budget import Progress
from rlkit.planning.learning import LearningPlan
from rlkit.sampling.sampler import Sample
from rlkit.tracking.record import Status
from rlkit.tracking.run_dir import RunDir, write_json
from rlkit.training.loop import TrainingLoop
from rlkit.training.recorder import Recorder, shareable
from rlkit.training.run_log import RunLog
from rlkit.training.seen import Seen

_SECONDS_BETWEEN_WORDS = 10.0


class Runner:
    """Runs iterations, and saves or interrupts only when the loop's state is consistent."""

    def __init__(
        self,
        job: Job,
        files: RunDir,
        recorder: Recorder,
        interrupts: Interrupts,
        controls: RunControls,
    ) -> None:
        self._job, self._files, self._recorder, self._interrupts = job, files, recorder, interrupts
        self._config = without_secrets(shareable(job.config))  # checkpoints get passed around
        self._resumed = newest_checkpoint(files, to_resume=True) if job.config.resume else None
        progress = Progress(**self._resumed["progress"]) if self._resumed else Progress()
        with _explained_lack_of_memory():
            self.loop = TrainingLoop(job, controls, progress)
        recorder.complete_plan(self.loop.plan)
        self._seen = {name: Seen(learner) for name, learner in self.loop.learners.items()}
        settings = replace(job.config.checkpoints, best_by=job.plan.best_by)
        content = partial(Runner._content, proxy(self))  # a cycle would keep the model alive
        self.checkpoints = CheckpointManager(files, settings, progress, content, self._resumed)
        self.requested_stop: str | None = None
        self._log: ResumableWriter | None = None
        self._is_whole = False
        """False until the run has started, during an update, and for good if one fails."""
        self._has_started = self._has_unsaved_work = self._owes_a_kept_checkpoint = False
        self._unrecorded_row: dict[str, float] | None = None
        self._iteration_s = self._billed_until = 0.0
        self._has_a_row, self._next_word_s = False, _SECONDS_BETWEEN_WORDS
        self.constants: dict[str, float] = {}
        """Metrics that every row gets."""
        self.needs_a_score: Callable[[dict[str, float]], bool] = lambda row: False
        """Whether to evaluate or estimate for this row, as for a run's last."""

    @property
    def stop_reason(self) -> str | None:
        has_stalled = self.checkpoints.best.stale >= (self._job.plan.budget.patience or math.inf)
        return (
            self.requested_stop
            or self.loop.stop_reason()
            or ("stop.patience" if has_stalled else None)
        )

    def start(self, log: RunLog, takes_calls: bool) -> None:
        """With `takes_calls`, its caller can still call the envs before it trains."""
        self.loop.start()
        self._has_started = True
        resumed, self._resumed = self._resumed, None  # it may hold a whole replay buffer
        if resumed:
            self.loop.load_state_dict(with_blocks_opened(resumed, self._files.replay))
            self._iteration_s = resumed["iteration_s"]
            for name, seen in self._seen.items():
                seen.load_state_dict(resumed["policies"][name]["seen"])
        if not takes_calls:
            self.loop.unsaved_calls.require_given()
        if self._job.config.resume:
            last_row, reached = resumed and resumed["last_row"], self.stop_reason
            self._recorder.resume(self.loop.progress.iterations, last_row, reached)
        self._log = log.open(from_storable(resumed.get("recording")) if resumed else None)
        self._recorder.note_origins(self.loop.origins)
        self._content(False)  # a plugin whose state cannot be saved should fail now, not in an hour
        self._is_whole = True

    @contextmanager
    def training(self) -> Iterator[None]:
        """Around iterations: the run's clock goes, and a failure saves what is still good."""
        self.require_whole()
        self._billed_until = clock()
        try:
            with (
                _explained_lack_of_memory(),
                torch.enable_grad(),
            ):
                yield
        except BaseException as error:
            self._bill()
            self._has_unsaved_work = not isinstance(error, DiskError)  # which would only recur
            self._rescue()
            raise
        self._bill()

    def iterate(self) -> dict[str, float]:
        loop, interrupts = self.loop, self._interrupts
        self._recorder.warn_if_past_the_schedule(loop.progress)
        poll, sample = interrupts.poll if self._has_a_row else self._first_poll, None
        while True:
            with interrupts.deferred():
                with interrupts.impatient():
                    if sample is not None:
                        self._run_rounds(sample, poll)
                    sample = loop.collect(poll)
                if self._log is not None:
                    for batch in sample.batches.values():
                        self._log.add_batch(batch)
                with self._updating():
                    loop.learn(sample)
                    if not loop.iteration_is_over():
                        continue
                    steps, metrics = loop.steps_in_iteration, loop.end_iteration()
                    for name, seen in self._seen.items():
                        seen.add(sample.batches.get(name))
                self._close_iteration(sample, metrics, steps)
                return metrics

    def _run_rounds(self, latest: Sample, poll: Callable[[], None]) -> None:
        try:
            self.loop.run_rounds(latest, poll)
        finally:
            self._is_whole = not (self.loop.rounds and self.loop.rounds.is_learning)

    def _first_poll(self) -> None:
        self._interrupts.poll()
        if (seconds := clock() - self._billed_until + self._iteration_s) > self._next_word_s:
            self._next_word_s = seconds + _SECONDS_BETWEEN_WORDS
            steps = self.loop.steps_in_iteration + self.loop.sampler.steps_under_way
            self._recorder.show_sampling(steps, seconds)

    def save(self, keep: bool = False) -> Path:
        """While the state is not whole, it is the end of the iteration that writes the file."""
        if not self._is_whole:
            self._owes_a_kept_checkpoint = True
            return self.checkpoints.path_for(self.loop.progress.iterations + 1)
        # In on_iteration_end, the callbacks that come later have yet to change their state.
        self._owes_a_kept_checkpoint |= keep and self._unrecorded_row is not None
        with self._interrupts.deferred():
            self._flush_the_log()
            path = self.checkpoints.save(keep)
            self._has_unsaved_work = False
        return path

    def call(self, call: Call) -> list[Any]:
        answers = self.loop.sampler.call(call)
        self._has_unsaved_work |= self._has_trained_before
        return answers

    @property
    def _has_trained_before(self) -> bool:
        return self.loop.progress.timesteps > 0 and self._is_whole

    def require_whole(self) -> None:
        if not self._is_whole:
            raise TrainingError(
                "An update was left half done, so this Trainer cannot go on. Close it, and start "
                f'from the last checkpoint with {{"resume": "{self._files.path}"}}.'
            )

    def finish(self, status: Status) -> None:
        """Save what has not been, and tell the callbacks."""
        try:
            if status != "FINISHED" or not self._is_whole:
                self._rescue()
            elif self._has_unsaved_work:
                self.save()
        except Exception:
            status = "FAILED"
            raise
        finally:
            try:
                if self._has_started:
                    self.loop.diagnostics.check_info_keys()
                    self.loop.name_constant_features()
                    self.loop.tell_callbacks("on_run_end", status=status)
            finally:
                # What a run that has failed cannot write, its resume takes from the checkpoint.
                with nullcontext() if status == "FINISHED" else suppress(DiskError):
                    if self._log is not None:
                        self._log.close()

    def _flush_the_log(self) -> None:
        """A checkpoint must never be ahead of the steps that are recorded."""
        if self._log is not None:
            self._log.flush()

    @contextmanager
    def _updating(self) -> Iterator[None]:
        self._is_whole, self._has_unsaved_work = False, True
        try:
            yield
        except UndoneUpdateError:
            self._is_whole = True
            raise
        self._is_whole = True

    def _close_iteration(self, sample: Sample, metrics: dict[str, float], steps: int) -> None:
        """Record a trained iteration's metrics, whatever else goes wrong."""
        self._note_time(metrics, steps)
        metrics |= self.constants
        self._unrecorded_row, self._has_a_row = metrics, True
        try:
            if self._recorder.falls_due(metrics):
                metrics |= self.loop.test_for_history(sample)
            # So that nothing runs beside hooks, or between calls.
            if self._job.plan.sampling.overlap:
                with self._given_up_if_interrupted():
                    metrics["time/sample_s"] += self.loop.settle(self._interrupts.poll)
                self._note_time(metrics, steps)
            self._evaluate_if_due(metrics, steps)
            self.loop.add_callback_metrics(metrics)
            self.checkpoints.best.observe(metrics)
            self._evaluate_if_due(metrics, steps)  # either may have made this the last
        finally:
            self._iteration_s = 0.0
            self._write_layout(sample)
            if self.loop.follow_fallbacks():
                self._recorder.correct_plan(self.loop.plan)
            self._recorder.add_row(metrics)
            self._recorder.note_diagnoses(self.loop.diagnostics.said)
            self._unrecorded_row = None
            self.checkpoints.note(metrics)
        self.loop.show_result(metrics)
        if self._owes_a_kept_checkpoint or self.checkpoints.is_due:
            keep, self._owes_a_kept_checkpoint = self._owes_a_kept_checkpoint, False
            self.save(keep)

    @contextmanager
    def _given_up_if_interrupted(self) -> Iterator[None]:
        """Abandon the block on a signal, and hold the signal until the iteration ends."""
        try:
            with self._interrupts.impatient():
                yield
        except Interrupted as interruption:
            if not interruption.is_a_pause:
                raise

    def _evaluate_if_due(self, metrics: dict[str, float], steps: int) -> None:
        loop, is_last = self.loop, self.stop_reason is not None or self.needs_a_score(metrics)
        if loop.estimate_is_due(is_last) and "time/estimate_s" not in metrics:
            started = clock()
            metrics |= loop.estimate()
            metrics["time/estimate_s"] = clock() - started
            self._note_time(metrics, steps)
        is_due = loop.evaluator.is_due(loop.progress.iterations, is_last)
        if is_due and "time/evaluate_s" not in metrics:
            with self._given_up_if_interrupted():
                started = clock()
                metrics |= loop.evaluate(self._interrupts.poll)
                metrics["time/evaluate_s"] = clock() - started
            self._note_time(metrics, steps)

    def _note_time(self, metrics: dict[str, float], steps: int) -> None:
        """Time from one iteration's end to the next, so that recording and saving are included."""
        self._bill()
        metrics["time/steps_per_s"] = steps / self._iteration_s
        metrics["time/total_s"] = self.loop.progress.seconds

    def _bill(self) -> None:
        seconds, self._billed_until = (now := clock()) - self._billed_until, now
        self._iteration_s += seconds
        self.loop.progress.seconds += seconds

    def _write_layout(self, sample: Sample) -> None:
        batch, learning = next(iter(sample.batches.values()), None), self._job.plan.learning
        is_first = self.loop.progress.iterations == 1
        is_on_the_host = not self._job.plan.paths.on_device
        if is_first and batch and is_on_the_host and isinstance(learning, LearningPlan):
            write_json(self._files.layout, batch_layout(batch, learning.sequence_length))

    def _rescue(self) -> None:
        """Save what is still good, without hiding the error that is ending the run."""
        if not self._has_unsaved_work:
            return
        self._has_unsaved_work = False
        try:
            if self._is_whole:
                name = self.save(self._owes_a_kept_checkpoint).name
                logger.info(f"Saved {name}. To go on: {command_line(resume=self._files.path)}")
            else:
                with self._interrupts.deferred():
                    self._flush_the_log()
                    self.checkpoints.save_best()
        except (DiskError, OSError) as error:
            logger.warning(f"no last checkpoint was written. {error}")

    def _content(self, with_buffers: bool) -> dict[str, Any]:
        state = self.loop.state_dict(with_buffers)
        state["last_row"] = self._unrecorded_row
        state["iteration_s"] = self._iteration_s if self.loop.steps_in_iteration else 0.0
        for name, seen in self._seen.items():
            state["policies"][name]["seen"] = seen.snapshot()
        if self._log is not None:
            state["recording"] = to_storable(self._log.state_dict(), "The recording")
        return with_header(state, self._config)


@contextmanager
def _explained_lack_of_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise TrainingError(
            "The machine is out of memory. Lower algorithm.train_batch_size or buffer_size, or "
            f"the number of env copies. {error}"
        ) from None
    except torch.OutOfMemoryError as error:
        raise TrainingError(
            "The GPU is out of memory. Lower algorithm.sgd_minibatch_size, train_batch_size or "
            "buffer_size, or the number of env copies, or set precision=bf16. torch says: "
            f"{' '.join(str(error).split())[:400]}"
        ) from None

"""The `Trainer`, which owns a run, and `train`, which takes one from its start to its end."""

import atexit
import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakValueDictionary, proxy

from rlkit.config.keys import DEFAULTS
from rlkit.envs.vector.calls import Call
from rlkit.errors import TrainingError, quiet_exit_as_failure
from rlkit.interrupts import Interrupts, requeue_if_asked
from rlkit.job import Job
from rlkit.messages import logger
from rlkit.planning.logs import observed_columns
from rlkit.seeding import OwnGenerators
from rlkit.tracking.console import progress_display
from rlkit.tracking.record import Status, status_after
from rlkit.tracking.run_dir import RunDir
from rlkit.tracking.sweep import SweepMember
from rlkit.training.arguments import Overrides, job_from_arguments
from rlkit.training.recorder import Recorder, is_resumed_in_place
from rlkit.training.result import Result
from rlkit.training.run_log import RunLog

if TYPE_CHECKING:
    from rlkit.inference.policy import Policy
    from rlkit.training.runner import Runner

_OPEN: WeakValueDictionary[Path, "Trainer"] = WeakValueDictionary()


class Trainer:
    """A run that can be stepped, inspected and steered. Use it in a `with` block, or close it.

    Args:
        env: A Gymnasium id, `module:Class`, an env class, a function that returns a new env, or
            an env to copy. By default, the one that the experiment names. Or an RLlib
            `AlgorithmConfig` or its `to_dict()`, which is imported as the experiment.
        overrides: Config keys, dotted or nested, as in `{"stop.iterations": 3}`, in a dict or an
            OmegaConf config. A string for a whole section chooses a preset: `{"optimizer": "sgd"}`.
            Or a list of arguments as on the command line, or the path of a `config.yaml`.
        experiment: The name that `+experiment=` takes.
        config_dir: The directory that `--config-dir` takes.
        run_dir: Where the results go. By default, a new directory under `outputs/`. A run that
            is resumed, by `{"resume": its_dir}`, stays where it is, or with another `run_dir`
            goes on there as a fork.

    Raises:
        ConfigError: The run cannot work as it was asked for.
        TrainingError: The run had started and cannot go on.
    """

    _runner: "Runner | None" = None
    _status: Status = "FINISHED"
    """What closing now would record: how the latest call to train ended."""
    _depth = 0
    """Calls under way. Those that hooks make are inside another."""
    _process: int | None = None
    """The id of the process in which it is open."""
    _is_training = _has_obeyed_stop = False

    def __init__(
        self,
        env: Any = None,
        overrides: Overrides = (),
        *,
        experiment: str | None = None,
        config_dir: str | Path | None = None,
        run_dir: str | Path | None = None,
    ) -> None:
        arguments = env, overrides, experiment, config_dir, run_dir
        self._open(*job_from_arguments(*arguments, evaluates_on_request=True), takes_calls=True)

    @classmethod
    def _for_job(cls, job: Job, files: RunDir, member: SweepMember | None = None) -> Self:
        trainer = cls.__new__(cls)
        trainer._open(job, files, member)
        return trainer

    @property
    def run_dir(self) -> Path:
        """The run's directory."""
        return self._files.path

    @property
    def plan(self) -> dict[str, Any]:
        """The content of plan.json."""
        plan = self._runner.loop.plan if self._runner else self._job.plan
        return json.loads(json.dumps(plan.as_plain_data(), default=repr))

    @property
    def policy(self) -> "Policy":
        """The policy, with the latest weights. With several, it is the first that is trained."""
        return self.policies[self._job.trained_policies[0].name]

    @cached_property
    def policies(self) -> dict[str, "Policy"]:
        """All policies, by name."""
        from rlkit.inference.policy import adapted_policy

        models = self._built.loop.models
        policies, columns = self._job.policies, observed_columns(self._job.config)
        return {
            name: adapted_policy(models[name], p.spec.env, columns) for name, p in policies.items()
        }

    @property
    def stop_reason(self) -> str | None:
        """The stop key that has been reached, or the reason given to `stop`, if there is one."""
        return self._built.stop_reason

    def step(self) -> dict[str, float]:
        """Train for one iteration, whatever the budget, and return its metrics."""
        with self._training() as runner:
            return dict(runner.iterate())

    def fit(self) -> Result:
        """Train until a stop key is reached or `stop` is called, and write a checkpoint."""
        with self._entered() as runner:
            runner.requested_stop = None if self._has_obeyed_stop else runner.requested_stop
            with self._training(), progress_display(self._job.plan, self._job.config.quiet) as show:
                while not (reason := runner.stop_reason):
                    show(runner.iterate())
            self._has_obeyed_stop = True
            checkpoint = runner.save()
            self._recorder.reached(reason, runner.loop.progress)
            return Result(
                policy=self.policy,
                policies=self.policies,
                history=self._files.read_results(),
                plan=self.plan,
                stop_reason=reason,
                run_dir=self.run_dir,
                checkpoint=checkpoint,
                mlflow_run_id=self._recorder.mlflow_run_id(),
            )

    def evaluate(self) -> dict[str, float]:
        """Play episodes as the `evaluation` keys say. That changes nothing about training."""
        with self._entered() as runner:
            return runner.loop.evaluate()

    def save(self) -> Path:
        """Write a checkpoint that `checkpoints.keep` never removes, and return its path."""
        is_from_a_hook = self._depth > 0
        with self._entered() as runner:
            if not is_from_a_hook:
                runner.require_whole()
            return runner.save(keep=True)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of every env copy, or read an attribute, and return each copy's answer."""
        with self._entered() as runner:
            return runner.call(Call(name, args, kwargs))

    def stop(self, reason: str = "run.stop") -> None:
        """Have `fit` return after the iteration that is under way."""
        self._built.requested_stop, self._has_obeyed_stop = str(reason) or "run.stop", False

    def close(self) -> None:
        """Save unsaved progress, stop the workers and end the MLflow run. `policy` still acts."""
        if (error := sys.exception()) is not None and self._is_unfinished:  # as in a `finally`
            self._status = status_after(error)
        self._close()

    @property
    def _is_unfinished(self) -> bool:
        is_open = self._process == os.getpid() and not self._depth
        return is_open and self._status == "FINISHED" and not (self._runner and self.stop_reason)

    def _close_unasked(self) -> None:
        """Close a Trainer that was dropped. It counts as finished only if it reached its budget."""
        if self._is_unfinished:
            uncaught = getattr(sys, "last_value", None)
            if uncaught is not None and uncaught is not self._earlier_uncaught:
                self._status = status_after(uncaught)
            elif self._job.config.stop != DEFAULTS.stop:
                self._status = "KILLED"
        self._close()

    def _close(self) -> None:
        if self._process != os.getpid():
            return
        if self._depth:
            raise TrainingError("A Trainer cannot be closed from one of its hooks. Call stop().")
        try:
            if self._runner is not None:
                with self._entered() as runner, closing(runner.loop):
                    runner.finish(self._status)
        except BaseException as error:
            self._status = status_after(error)
            raise
        finally:
            self._process = None
            if self._runner is not None:
                self._runner.loop.free()
            if _OPEN.get(self.run_dir) is self:
                del _OPEN[self.run_dir]
            with closing(self._job):  # a simulator may end the process as it closes
                self._recorder.end(self._status)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._status = self._status if error is None else status_after(error)
        self._close()
        requeue_if_asked(error)

    def __del__(self) -> None:
        self._close_unasked()

    def __repr__(self) -> str:
        done = self._runner.loop.progress.iterations if self._runner else 0
        state = "" if self._process else "closed "
        return f"<{state}Trainer of {self._job.config.env.id}: {done} iterations, {self.run_dir}>"

    def _open(
        self, job: Job, files: RunDir, member: SweepMember | None = None, takes_calls: bool = False
    ) -> None:
        _take_over(files, is_resumed=is_resumed_in_place(job.config, files))
        log = RunLog(job.config, job.env, files, member)
        self._job, self._files, self._recorder = job, files, Recorder(job, files, member)
        self._interrupts, self._generators = Interrupts(), OwnGenerators(job.plan.paths.device)
        self._process, self._earlier_uncaught = os.getpid(), getattr(sys, "last_value", None)
        with ExitStack() as on_failure:
            on_failure.push(self)
            with self._interrupts:
                self._recorder.begin()
                log.claim()
                # Imported only now, so that torch and MLflow load side by side.
                from rlkit.training.runner import Runner

                with self._generators.active(), quiet_exit_as_failure():
                    # Through a proxy, so that a Trainer which is dropped closes at once.
                    self._runner = Runner(job, files, self._recorder, self._interrupts, proxy(self))
            with self._entered() as runner:
                runner.start(log, takes_calls)
            on_failure.pop_all()
        _OPEN[files.path] = self
        atexit.unregister(_close_all)
        atexit.register(_close_all)  # last, so that it runs before Ray's own

    @property
    def _built(self) -> "Runner":
        if self._runner is None:
            raise TrainingError("The run is still being built. Wait for on_run_start.")
        return self._runner

    @contextmanager
    def _entered(self) -> Iterator["Runner"]:
        """Use the run's signal handlers, threads and generators inside this block."""
        if self._process is None:
            raise TrainingError(
                f'This Trainer is closed. To go on, make one with {{"resume": "{self.run_dir}"}}.'
            )
        runner = self._built
        with ExitStack() as stack:
            if not self._depth:
                stack.enter_context(self._generators.active())
                stack.enter_context(runner.loop.threads.applied())
                stack.enter_context(self._interrupts)
                stack.enter_context(quiet_exit_as_failure())
            self._depth += 1
            try:
                yield runner
            finally:
                self._depth -= 1
                if not self._depth:
                    runner.loop.sampler.pause_envs()

    @contextmanager
    def _training(self) -> Iterator["Runner"]:
        if self._is_training:
            raise TrainingError("A Trainer cannot be stepped from one of its own hooks.")
        with self._entered() as runner:
            runner.loop.unsaved_calls.require_given()
            self._is_training = True
            try:
                with runner.training():
                    yield runner
                self._status = "FINISHED"
            except BaseException as error:
                self._status = status_after(error)
                raise
            finally:
                self._is_training = False


def train(
    env: Any = None,
    overrides: Overrides = (),
    *,
    experiment: str | None = None,
    config_dir: str | Path | None = None,
    run_dir: str | Path | None = None,
) -> Result:
    """Train as `python -m rlkit` does. The arguments and errors are those of `Trainer`."""
    job, files = job_from_arguments(env, overrides, experiment, config_dir, run_dir)
    with Trainer._for_job(job, files) as trainer:
        return trainer.fit()


def _take_over(files: RunDir, is_resumed: bool) -> None:
    """Close an older Trainer on this directory, as when a notebook's cell is run again."""
    if (earlier := _OPEN.get(files.path)) is not None and not earlier._depth:
        if not is_resumed:
            files.require_unused()
        logger.info(f"closing the earlier Trainer in {files.path}, which this one replaces.")
        earlier._close_unasked()


def _close_all() -> None:
    for trainer in list(_OPEN.values()):
        trainer._close_unasked()

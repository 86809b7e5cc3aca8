"""`command=explain`: what is compiled, what is not and why, and where an iteration's time goes."""

import linecache
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from time import perf_counter
from typing import Any

from rlkit.envs.compilation import Compilation
from rlkit.envs.compiled import Obstacle
from rlkit.errors import ConfigError
from rlkit.execution.lines import Line
from rlkit.execution.native.program import Program
from rlkit.execution.recorder import RecordedStep, Recorder
from rlkit.learning.run import NoControls
from rlkit.messages import counted
from rlkit.planning.budget import Progress
from rlkit.plugins.commands import Invocation
from rlkit.training.devices import job_to_train
from rlkit.training.loop import TrainingLoop
from rlkit.training.recorder import announce_plan

# Steps are recorded again in a run's iterations 1, 2, 4 and 8, so these come between.
_UNTIMED, _TIMED = 4, 3
_MOST_ITERATIONS_TO_START, _PROFILES, _LINES_SHOWN = 200, 5, 6
_ROLES = {"actor": "Acting", "learner": "Learning"}


def explain(invocation: Invocation) -> None:
    """Train for a few iterations, and keep nothing of them."""
    config = invocation.config
    if config.resume:
        raise ConfigError("command=explain starts a new run. In place of resume, give init_from.")
    config = replace(config, strict=False, data=replace(config.data, record=None))
    with closing(job_to_train(config, invocation.keys)) as job:
        announce_plan(job, quiet=False)
        controls = NoControls()
        controls.run_dir = invocation.directory
        with closing(TrainingLoop(job, controls, Progress())) as loop, loop.threads.applied():
            print("", *_explanation(loop, job.source.compilation), sep="\n")


def _explanation(loop: TrainingLoop, compilation: Compilation) -> Iterator[str]:
    recorders = {(p, role): x for p in loop.learners for role, x in loop.recorders(p).items()}
    for recorder in recorders.values():
        recorder.keeps_undo, recorder.on_fallback = True, "nothing"
    loop.start()
    seconds = _time_iterations(loop)
    loop.tell_callbacks("on_run_end", status="FINISHED")
    yield f"An iteration takes {1e3 * seconds.total():,.1f} ms"
    for part, time in (+seconds).items():
        yield f"  {time / seconds.total():4.0%}  {part}"
    if compilation.obstacle or compilation.latest:
        yield "\nThe env"
        yield from _describe_env(compilation)
    for policy in loop.learners:
        paths = loop.plan.policies[policy].paths
        for role, title in _ROLES.items():
            if role == "learner" or not loop.plan.is_offline:
                yield f"\n{title}{f' of {policy}' if loop.is_team else ''}"
                yield from _describe(recorders.get((policy, role)), paths.reason)


def _time_iterations(loop: TrainingLoop) -> Counter[str]:
    """Return the mean seconds of each part of an iteration, once learning is under way."""
    for _ in range(_MOST_ITERATIONS_TO_START):
        if loop.iterate().get("batch/updates", 1):
            break
    for _ in range(_UNTIMED - 1):
        loop.iterate()
    times: Any = Counter()
    if (port := loop.sampler.port) is not None and not port.native_parts:
        for name in {"step", "receive"} & {*dir(port)}:
            vars(port)[name] = _timed(getattr(port, name), times, "the env")
    for learner in loop.learners.values():
        for name in {"run_epoch", "run_draws"} & {*dir(learner.backend)}:
            vars(learner.backend)[name] = _timed(getattr(learner.backend, name), times, "updates")
    for _ in range(_TIMED):
        metrics = _timed(loop.iterate, times, "all")()
        times.update(sampling=metrics["time/sample_s"], learning=metrics["time/learn_s"])
    untimed = "" if times["the env"] else "the env, "
    parts = {
        "the env": times["the env"],
        f"{untimed}acting, and keeping the steps": times["sampling"] - times["the env"],
        "updates": times["updates"],
        "the rest of learning, such as advantages": times["learning"] - times["updates"],
        "metrics and hooks": times["all"] - times["sampling"] - times["learning"],
    }
    return Counter({part: max(0, time) / _TIMED for part, time in parts.items()})


def _timed(function: Callable[..., Any], times: Any, part: str) -> Callable[..., Any]:
    def timed(*arguments: Any, **options: Any) -> Any:
        started = perf_counter()
        result = function(*arguments, **options)
        times[part] += perf_counter() - started
        return result

    return timed


def _describe_env(compilation: Compilation) -> Iterator[str]:
    if obstacle := compilation.obstacle:
        yield from _with_its_line("in Python", obstacle)
    elif compiled := compilation.latest:
        steps, comparisons = compiled.steps, counted(compiled.comparisons, "comparison")
        yield f"  native code, which took {steps:,} steps, after {comparisons} with Python"
        for obstacle, count in compiled.left_to_python().items():
            if count:
                yield from _with_its_line(f"{counted(count, 'step')} left to Python", obstacle)


def _with_its_line(title: str, obstacle: Obstacle) -> Iterator[str]:
    yield f"  {title}: {obstacle.what}"
    if obstacle.file:
        yield f"    {obstacle.file}:{obstacle.line}"
        yield f"      {linecache.getline(obstacle.file, obstacle.line).strip()}"
    if obstacle.fix:
        yield f"    {obstacle.fix}"


def _describe(recorder: Recorder | None, planned_reason: str) -> Iterator[str]:
    if recorder is None or recorder.engine == "torch":
        yield f"  in eager torch: {(recorder and recorder.why_eager) or planned_reason}"
        return
    steps = [step for step in recorder.steps if step.recording and step.replays]
    if not steps:
        yield "  not captured: it has not been called often enough, or not in this process"
        return
    step = max(steps, key=lambda step: (step.calls, len(_operations(step))))
    kind = "native code" if recorder.engine == "native" else "a CUDA graph"
    yield f"  {kind}, from {counted(len(_operations(step)), 'operation')} of torch"
    if step.changing:
        yield f"  captured again whenever {step.changing} changes. A run.scalar would save that"
    if isinstance(program := step.replays[1].operations, Program):
        for (operator, line, reason), count in Counter(program.left_to_torch()).items():
            yield f"  left to torch: {count} x {operator} ({reason}), at {line}"
        yield from _profile(step, program)


def _operations(step: RecordedStep) -> list[Any]:
    return step.recording.operations if step.recording else []


def _profile(step: RecordedStep, program: Program) -> Iterator[str]:
    assert step.recording is not None
    if step.recording.received:  # the other learners would have to take part
        return
    best: dict[Line, float] = {}
    for _ in range(_PROFILES):
        step.recording.undo()
        best = {k: min(x, best.get(k, x)) for k, x in program.seconds_by_line().items()}
    total = sum(best.values())
    yield f"  a call takes {1e6 * total:,.0f} microseconds on one thread"
    for line, seconds in sorted(best.items(), key=lambda item: -item[1])[:_LINES_SHOWN]:
        yield f"  {seconds / (total or 1):4.0%}  {line}"

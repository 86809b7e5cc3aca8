"""What a run prints: a progress bar in a terminal, plain lines anywhere else."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from rlkit.planning.plan import Plan

Show = Callable[[dict[str, float]], None]

_SECONDS_BETWEEN_LINES = 5.0


def warn(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def status_line(metrics: dict[str, float]) -> str:
    mean = metrics.get("episode/return_mean")
    shown = "-" if mean is None else f"{mean:.5g}"
    return (
        f"iteration {metrics['iteration']}  steps {metrics['timesteps_total']:,}  "
        f"batch {metrics['batch/realized']}  return {shown}  "
        f"{metrics['time/steps_per_s']:,.0f} steps/s"
    )


@contextmanager
def progress_display(plan: Plan, quiet: bool) -> Iterator[Show]:
    console = Console()
    if quiet:
        yield lambda metrics: None
    elif console.is_terminal:
        columns = TextColumn("{task.description}", markup=False), BarColumn(bar_width=None)
        with Progress(*columns, console=console, refresh_per_second=4, transient=True) as bar:
            task = bar.add_task("starting", total=None)

            def show(metrics: dict[str, float]) -> None:
                done = _share_done(plan, metrics)
                text = status_line(metrics) + _time_left(done, metrics)
                bar.update(task, description=text, completed=done or 0, total=done and 1)

            yield show
    else:
        yield _plain_lines(plan)


def _plain_lines(plan: Plan) -> Show:
    due = 0.0

    def show(metrics: dict[str, float]) -> None:
        nonlocal due
        if metrics["time/total_s"] >= due:
            print(
                status_line(metrics) + _time_left(_share_done(plan, metrics), metrics), flush=True
            )
            due = metrics["time/total_s"] + _SECONDS_BETWEEN_LINES

    return show


def _share_done(plan: Plan, metrics: dict[str, float]) -> float | None:
    budget = plan.budget
    limits = {
        "timesteps_total": budget.timesteps,
        "iteration": budget.iterations,
        "time/total_s": budget.seconds,
    }
    shares = (min(1.0, metrics[name] / limit) for name, limit in limits.items() if limit)
    return max(shares, default=None)


def _time_left(done: float | None, metrics: dict[str, float]) -> str:
    if not done or metrics["iteration"] == 1:  # the first iteration also loads or compiles code
        return ""
    seconds = min(metrics["time/total_s"] * (1 - done) / done, 1e9)
    return f"  {timedelta(seconds=round(seconds))} left"

"""Progress displays: a bar in a terminal or a notebook, and plain lines anywhere else."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from html import escape
from multiprocessing import parent_process
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from rlkit.messages import rounded
from rlkit.planning.plan import Plan

Show = Callable[[dict[str, float]], None]

_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_DRAWINGS = 5.0, 0.25
_TRAINED = re.compile("policy/([^/]+)/batch/realized")
_SCORED_NOW_AND_THEN = {"evaluation/return_mean", "estimate/return"}
_SCORES = {
    "episode/return_mean": "return",
    "episode/length_mean": "length",
    "episode/success_rate": "success",
    "episode/win_rate": "wins",
    "estimate/return": "estimate",
    "evaluation/return_mean": "eval",
    "evaluation/win_rate": "eval wins",
    "evaluation/success_rate": "eval success",
}


def _status_line(metrics: dict[str, float]) -> str:
    scores = [
        f"{label} {rounded(metrics[name], 5)}" for name, label in _SCORES.items() if name in metrics
    ]
    unit = "steps"
    if "batch/from_logs" in metrics and not metrics["batch/new_steps"]:
        unit = "updates"
    elif "episode/return_mean" not in metrics:
        scores.insert(0, "return -")
    trained = [found[1] for name in metrics if (found := _TRAINED.fullmatch(name))]
    for policy in trained if len(trained) in (2, 3) else ():  # whose returns may add up to 0
        if (own := metrics.get(f"policy/{policy}/episode/return_mean")) is not None:
            scores.append(f"{policy} {rounded(own, 3)}")
    return (
        f"iteration {metrics['iteration']}  {unit} {metrics['timesteps_total']:,}  "
        f"batch {metrics['batch/realized']}  {'  '.join(scores)}  "
        f"{metrics['time/steps_per_s']:,.0f} {unit}/s"
    )


def progress_display(plan: Plan, quiet: bool) -> AbstractContextManager[Show]:
    if quiet:
        return nullcontext(lambda metrics: None)
    console = Console()
    if console.is_jupyter:
        return _notebook_bar(plan)
    if console.is_terminal and parent_process() is None:  # parallel jobs' bars would fight
        return _bar(plan, console)
    return _plain_lines(plan)


@contextmanager
def _notebook_bar(plan: Plan) -> Iterator[Show]:
    """Plain HTML, since rich's own live display needs ipywidgets."""
    from IPython.display import DisplayHandle

    handle, due, latest = DisplayHandle(), 0.0, None

    def content(text: str, done: float | None) -> dict[str, str]:
        value = "" if done is None else f' value="{done:.4f}"'
        return {"text/plain": text, "text/html": f"<progress{value}></progress> {escape(text)}"}

    def draw(metrics: dict[str, float]) -> None:
        done = plan.budget.share_done(metrics)
        handle.update(content(_status_line(metrics) + _time_left(done, metrics), done), raw=True)

    def show(metrics: dict[str, float]) -> None:
        nonlocal due, latest
        latest = (latest or {}) | metrics  # the latest evaluation stays in view
        if monotonic() >= due:
            due = monotonic() + _SECONDS_BETWEEN_DRAWINGS
            draw(latest)

    handle.display(content("starting", 0), raw=True)
    try:
        yield show
    finally:
        if latest is not None:
            draw(latest)


@contextmanager
def _bar(plan: Plan, console: Console) -> Iterator[Show]:
    columns = TextColumn("{task.description}", markup=False), BarColumn(bar_width=None)
    with Progress(
        *columns, console=console, refresh_per_second=1 / _SECONDS_BETWEEN_DRAWINGS
    ) as bar:
        task = bar.add_task("starting", total=None)
        latest: dict[str, float] = {}

        def show(metrics: dict[str, float]) -> None:
            done = plan.budget.share_done(metrics)
            latest.update(metrics)  # the latest evaluation stays in view
            text = _status_line(latest) + _time_left(done, metrics)
            bar.update(task, description=text, completed=done or 0, total=done and 1)

        yield show


@contextmanager
def _plain_lines(plan: Plan) -> Iterator[Show]:
    due = 0.0
    unprinted: dict[str, float] | None = None

    def show(metrics: dict[str, float]) -> None:
        nonlocal due, unprinted
        unprinted = metrics
        if metrics["time/total_s"] >= due or metrics.keys() & _SCORED_NOW_AND_THEN:
            print(
                _status_line(metrics) + _time_left(plan.budget.share_done(metrics), metrics),
                flush=True,
            )
            due, unprinted = metrics["time/total_s"] + _SECONDS_BETWEEN_LINES, None

    yield show
    if unprinted is not None:
        print(_status_line(unprinted))


def _time_left(done: float | None, metrics: dict[str, float]) -> str:
    if not done or metrics["iteration"] == 1:  # too early to tell
        return ""
    seconds = min(metrics["time/total_s"] * (1 - done) / done, 1e9)
    return f"  {timedelta(seconds=round(seconds))} left"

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
Draw = Callable[[str, float | None], object]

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
        return _kept_up(plan, nullcontext(_notebook_bar()))
    if console.is_terminal and parent_process() is None:  # parallel jobs' bars would fight
        return _kept_up(plan, _bar(console))
    return _plain_lines(plan)


@contextmanager
def _kept_up(plan: Plan, bar: AbstractContextManager[Draw]) -> Iterator[Show]:
    due, latest = 0.0, dict[str, float]()

    def show(metrics: dict[str, float]) -> None:
        nonlocal due
        latest.update(metrics)  # the latest evaluation stays in view
        if latest and (monotonic() >= due or not metrics):
            due = monotonic() + _SECONDS_BETWEEN_DRAWINGS
            done = plan.budget.share_done(latest)
            draw(_status_line(latest) + _time_left(done, latest), done)

    with bar as draw:
        try:
            yield show
        finally:
            show({})


def _notebook_bar() -> Draw:
    """Plain HTML, since rich's own live display needs ipywidgets."""
    from IPython.display import DisplayHandle

    def content(text: str, done: float | None) -> dict[str, str]:
        value = "" if done is None else f' value="{done:.4f}"'
        return {"text/plain": text, "text/html": f"<progress{value}></progress> {escape(text)}"}

    (handle := DisplayHandle()).display(content("starting", 0), raw=True)
    return lambda text, done: handle.update(content(text, done), raw=True)


@contextmanager
def _bar(console: Console) -> Iterator[Draw]:
    columns = TextColumn("{task.description}", markup=False), BarColumn(bar_width=None)
    rate = 1 / _SECONDS_BETWEEN_DRAWINGS
    with Progress(*columns, console=console, refresh_per_second=rate) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda text, done: bar.update(
            task, description=text, completed=done or 0, total=done and 1
        )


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

"""`command=diagnose`: one run's verdicts and their curves."""

from collections.abc import Iterator, Sequence
from functools import partial

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from rlkit.atomic import write_atomically
from rlkit.checkpoints.run_config import run_config
from rlkit.config.secrets import without_secrets
from rlkit.errors import ConfigError
from rlkit.plugins.commands import Invocation
from rlkit.report.figures import Chart, shortened
from rlkit.report.page import bullets, page, panels, paragraph, statement
from rlkit.tracking.curves import Curves
from rlkit.tracking.objective import LENGTH, RETURN
from rlkit.tracking.record import DIAGNOSIS
from rlkit.tracking.results import Row
from rlkit.tracking.run_dir import RunDir, read_json
from rlkit.tracking.verdicts import (
    EVALUATED,
    checked,
    curves_for,
    last_word,
    unexplained_stall,
    verdicts_on,
)

_USUAL_CURVES = (
    *(RETURN, EVALUATED, LENGTH, "train/entropy", "train/kl"),
    *("train/explained_variance", "train/q_mean", "train/actions_at_a_bound"),
)


def diagnose(invocation: Invocation) -> None:
    asked = invocation.config
    if asked.checkpoint is None:
        raise ConfigError("command=diagnose needs checkpoint=RUN_DIR.")
    files = RunDir(asked.checkpoint)
    if files.sweep.exists():
        raise ConfigError(f"checkpoint={files.path} is a sweep. Give one of its runs' directories.")
    config, rows = run_config(files.path), files.read_results()
    record = read_json(files.record)
    tags, sections, texts = record.get("tags", {}), dict[str, list[str]](), []
    steps = rows[-1]["timesteps_total"] if rows else 0
    if record.get("status") == "FAILED":
        why = tags.get("error") or "Its error was not recorded."
        texts.append(f"The run failed after {steps:,} steps. {why}")
        sections["The run failed"] = [bullets(texts, are_warnings=True)]
    elif not rows:
        raise ConfigError(f"checkpoint={files.path} has not finished an iteration yet.")
    policies = curves_for(config, read_json(files.plan))
    found = list(verdicts_on(rows, policies))
    for run in policies:
        if verdict := last_word(run, tags.get("stop_reason")) or unexplained_stall(run):
            found.append((rows[-1], verdict))
    for number, (row, verdict) in enumerate(found, 1):
        texts.append(text := f"At step {row['timesteps_total']:,}, {verdict.text}")
        heading = f"{number}. {verdict.topic.replace('_', ' ').capitalize()}"
        sections[heading] = [bullets([text], True), _curves(rows, verdict.metrics, row)]
    if of_the_env := [text for tag, text in tags.items() if tag.startswith(DIAGNOSIS)]:
        sections["About the env"] = [bullets(of_the_env)]
    texts += [f"About the env: {text}" for text in of_the_env]
    if not texts:
        texts = list(_all_clear(steps, record.get("status"), policies))
        sections["Verdict"] = [statement(texts[0]), *map(paragraph, texts[1:])]
    usual = [name for name in _all_names(rows) if name.endswith(_USUAL_CURVES)]
    sections["Curves"] = [_curves(rows, usual)] if usual else []
    title = f"Diagnosis of {without_secrets(config.subject)}"
    write_atomically(files.diagnosis, page(title, sections).encode())
    print(*texts, f"Page: {files.diagnosis}", sep="\n")


def _all_clear(steps: float, status: str | None, policies: Sequence[Curves]) -> Iterator[str]:
    """Say what was looked for, since the run may have a fault that is not among those."""
    ending = " It has not finished." if status in ("KILLED", "RUNNING") else ""
    yield f"No known fault shows in its {steps:,} steps.{ending}"
    faults = {fault: was for run in policies for fault, was in checked(run).items()}
    yield f"Checked: {'; '.join(fault for fault, was in faults.items() if was)}."
    if unchecked := [fault for fault, was in faults.items() if not was]:
        yield f"Too short a run to tell: {'; '.join(unchecked)}."


def _all_names(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _curves(rows: Sequence[Row], metrics: Sequence[str], marked: Row | None = None) -> str:
    def draw(metric: str, axes: Axes) -> None:
        steps, values = zip(
            *((r["timesteps_total"], r[metric]) for r in rows if metric in r), strict=True
        )
        axes.plot(steps, values, marker="." if len(steps) < 20 else "")
        if marked is not None:
            axes.axvline(marked["timesteps_total"], color="#9a3412", linestyle=":")
        axes.set(title=shortened(metric, 44), xlabel="steps")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))

    logged = _all_names(rows)
    return panels(
        Chart("diagnosis", {name: partial(draw, name) for name in metrics if name in logged})
    )

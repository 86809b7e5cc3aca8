"""`command=diagnose`: one run's verdicts and their curves."""

from collections.abc import Sequence
from functools import partial

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from rlkit.atomic import write_atomically
from rlkit.checkpoints.run_config import run_config
from rlkit.errors import ConfigError
from rlkit.plugins.commands import Invocation
from rlkit.report.figures import Chart
from rlkit.report.page import bullets, page, panels, paragraph
from rlkit.tracking.record import DIAGNOSIS
from rlkit.tracking.results import Row
from rlkit.tracking.run_dir import RunDir, read_json
from rlkit.tracking.verdicts import EVALUATED, RETURN, examiners, verdicts_on

_USUAL_CURVES = (
    *(RETURN, EVALUATED, "episode/length_mean", "train/entropy", "train/kl"),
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
    if not rows:
        raise ConfigError(f"checkpoint={files.path} has not finished an iteration yet.")
    sections, texts = dict[str, list[str]](), []
    for row, verdict in verdicts_on(rows, examiners(config, read_json(files.plan))):
        texts.append(text := f"At step {row['timesteps_total']:,}, {verdict.text}")
        heading = f"{len(texts)}. {verdict.topic.replace('_', ' ').capitalize()}"
        sections[heading] = [bullets([text]), _curves(rows, verdict.metrics, row)]
    tags = read_json(files.record).get("tags", {})
    if of_the_env := [text for tag, text in tags.items() if tag.startswith(DIAGNOSIS)]:
        sections["About the env"] = [bullets(of_the_env)]
    texts += [f"About the env: {text}" for text in of_the_env]
    if not texts:
        texts = [f"No known fault shows in its {rows[-1]['timesteps_total']:,} steps."]
        sections["Verdict"] = [paragraph(texts[0])]
    sections["Curves"] = [_curves(rows, [n for n in _all_names(rows) if n.endswith(_USUAL_CURVES)])]
    write_atomically(files.diagnosis, page(f"Diagnosis of {config.subject}", sections).encode())
    print(*texts, f"Page: {files.diagnosis}", sep="\n")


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
        axes.set(title=metric, xlabel="steps")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))

    logged = _all_names(rows)
    return panels(
        Chart("diagnosis", {name: partial(draw, name) for name in metrics if name in logged})
    )

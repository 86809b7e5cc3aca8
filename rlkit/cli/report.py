"""`command=report`: compare a sweep, or any set of runs."""

from rlkit.atomic import write_atomically
from rlkit.config.schema import Config
from rlkit.errors import ConfigError, did_you_mean, warn
from rlkit.report import tables
from rlkit.report.flags import mismatches, repeated_seeds
from rlkit.report.page import render_page
from rlkit.report.runs import group_runs, load_runs
from rlkit.tracking.run_dir import RunDir, read_json
from rlkit.tracking.store import Store
from rlkit.tracking.tracker import Tracker


def write_report(config: Config) -> None:
    if config.runs is None:
        raise ConfigError("command=report needs runs=DIR: a sweep, or a directory above some runs.")
    files, metric = RunDir(config.runs), config.objective
    runs = load_runs(files.path)
    if not (done := tables.finished(runs)):
        raise ConfigError(f"runs={config.runs}: none of its {len(runs)} runs has finished.")
    logged = {name for run in done for row in run.rows for name in row}
    if metric not in logged:
        raise ConfigError(f"objective={metric}: no run logged it.{did_you_mean(metric, logged)}")
    groups = group_runs(runs)
    flags = [
        *(f"Run {run.name} is {run.status}, and is left out." for run in runs if run not in done),
        *mismatches(done),
        *repeated_seeds(groups),
    ]
    compared = {label: kept for label, group in groups.items() if (kept := tables.finished(group))}
    envs = ", ".join(sorted({run.config["env.id"] for run in done}))
    page = render_page(f"{len(done)} runs on {envs}", compared, metric, flags)
    write_atomically(files.report_page, page.encode())
    tables.write_csv(files.report_table, tables.run_rows(groups, metric))

    for row in tables.outcome_rows(compared, metric):
        print(row.pop("setting"), *(f"  {name}: {value}" for name, value in row.items()), sep="\n")
    for flag in flags:
        warn(f"Flag: {flag}")
    if config.tracking.enabled and files.mlflow_link.exists():
        tracker = Tracker(Store.locate(config.tracking.uri, files), files, revives=False)
        if problem := tracker.close(read_json(files.record).get("status", "KILLED")):
            warn(f"Warning: {problem}")
    print(f"Report: {files.report_page}\nTable: {files.report_table}")

"""Hydra's submitit launcher in its local mode, which requeues a job as Slurm does."""

import json
import signal
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient

import rlkit
from tests.helpers import assert_has_every_metric, cli, keys, read_results, start_cli, wait_until

pytestmark = pytest.mark.slow


def test_a_pre_empted_job_saves_and_resumes():
    arguments = "-m hydra/launcher=submitit_local auto_resume=true hydra.sweep.dir=sweep seed=3 "
    arguments += "tracking.enabled=false device=cpu stop.seconds=4 hydra.launcher.timeout_min=600"
    with start_cli(*arguments.split()) as sweep:
        wait_until(lambda: Path("sweep/0/result.jsonl").exists() or sweep.poll() is not None)
        processes = psutil.Process(sweep.pid).children(recursive=True)
        (job,) = (p for p in processes if "submitit.core._submit" in p.cmdline())
        job.send_signal(signal.SIGUSR2)
        output = sweep.communicate(timeout=120)
    assert sweep.returncode == 0, output
    record, rows = json.loads(Path("sweep/0/run.json").read_text()), read_results("sweep/0")
    assert record["status"] == "FINISHED"
    assert 0 < int(record["tags"]["resume.1"].removeprefix("after iteration ")) < len(rows)
    assert [row["iteration"] for row in rows] == list(range(1, len(rows) + 1))


ON_A_NODE = """
import pathlib, platform, time, psutil, rlkit

platform.node = lambda: "node7"

class Node:
    @rlkit.hookimpl
    def on_iteration_end(self):
        assert not psutil.Process().children(), "the job has a tracking helper"
        while not pathlib.Path("sweep/0/mlflow.json").exists():  # it is tracked while it runs
            time.sleep(0.1)
"""


@pytest.mark.usefixtures("default_store")
def test_a_job_on_another_node_leaves_sqlite_to_the_sweep_and_no_secret_in_a_pickle():
    Path("node.py").write_text(ON_A_NODE)
    arguments = "-m hydra/launcher=submitit_local hydra.sweep.dir=sweep callbacks=[node:Node] "
    arguments += "device=cpu stop.iterations=2 algorithm.train_batch_size=16 "
    cli(*arguments.split(), "callback_config.absent.token=hunter2")
    assert json.loads(Path("sweep/0/run.json").read_text())["host"] == "node7"
    client = MlflowClient(f"sqlite:///{Path('outputs/mlflow.db').resolve()}")
    run = client.get_run(json.loads(Path("sweep/0/mlflow.json").read_text())["run_id"])
    assert run.info.status == "FINISHED"
    assert_has_every_metric(client, run, read_results("sweep/0"))
    assert not [p for p in Path("sweep").rglob("*") if p.is_file() and b"hunter2" in p.read_bytes()]


def test_a_task_of_a_job_array_leaves_sqlite_to_a_later_command(monkeypatch):
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "3")
    rlkit.train(None, keys({"tracking.enabled": True, "stop.iterations": 1}, B=16), run_dir="run")
    assert not Path("outputs/mlflow.db").exists()
    assert Path("run/.unsent").exists()


def test_auto_resume_starts_goes_on_and_leaves_a_finished_run_alone():
    def run(iterations):
        options = keys({"auto_resume": True, "stop.iterations": iterations}, B=64)
        return rlkit.train(None, options, run_dir="run").history

    first, second, third = run(2), run(3), run(3)
    assert (first, second) == (second[:2], third)
    assert len(third) == 3

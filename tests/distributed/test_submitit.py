"""Hydra's submitit launcher in its local mode, which requeues a job as Slurm does."""

import json
import signal
from pathlib import Path

import psutil
import pytest

import rlkit
from tests.helpers import keys, read_results, start_cli, wait_until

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


def test_auto_resume_starts_goes_on_and_leaves_a_finished_run_alone():
    def run(iterations):
        options = keys({"auto_resume": True, "stop.iterations": iterations}, B=64)
        return rlkit.train(None, options, run_dir="run").history

    first, second, third = run(2), run(3), run(3)
    assert (first, second) == (second[:2], third)
    assert len(third) == 3

"""How a run is marked when its script, its env or a signal ends it."""

import json
import os
import signal
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest

import rlkit
from tests.helpers import keys, python, read_results, start_cli, wait_until
from tests.toys import Counter, batched

ONCE = {"stop.iterations": 1}
NATIVE = {"env.vectorize": "native"}


def test_an_env_that_exits_quietly_fails_the_run():
    class Leaves(Counter):
        def step(self, action):
            return sys.exit(0) if self.t == 10 else super().step(action)

    with pytest.raises(rlkit.TrainingError, match=r"sys.exit\(\) was called at .*test_status.py"):
        rlkit.train(Leaves, keys({"stop.iterations": 5}, B=8, N=1), run_dir="run")
    assert Path("run/checkpoints/iteration_000001.pt").exists()
    assert "FAILED" in Path("run/run.json").read_text()


@pytest.mark.parametrize("native", [False, True])
def test_an_env_that_cannot_close_fails_nothing(native, capsys):
    class Stuck(Counter):
        def close(self):
            raise OSError(f"stuck {native}")

    settings = ONCE | {"evaluation.every_iterations": 1} | (NATIVE if native else {})
    make = partial(Stuck, 3)
    rlkit.train(batched(make) if native else make, keys(settings, B=8), run_dir="run")
    assert "FINISHED" in Path("run/run.json").read_text()
    assert capsys.readouterr().err.count("close() raised") == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("budget", "ending", "status"),
    [
        (100, "1 / 0", "FAILED"),
        (None, "1 / 0", "FAILED"),
        (100, "raise SystemExit(1)", "KILLED"),
        (100, "try: 1 / 0\nfinally: trainer.close()", "FAILED"),
        (1, "pass", "FINISHED"),
        (None, "pass", "FINISHED"),
    ],
)
def test_a_script_that_dies_has_not_finished(budget, ending, status):
    options = keys({"stop.iterations": budget}, B=16)
    script = (
        f"import rlkit\ntrainer = rlkit.Trainer(None, {options}, run_dir='run')\ntrainer.step()\n"
    )
    python("-c", script + ending, expect=int(ending != "pass"))
    assert json.loads(Path("run/run.json").read_text())["status"] == status


class Terminate:
    @rlkit.hookimpl
    def on_train_batch(self, run):
        if run.timesteps_total == 200 and not Path("sent").exists():
            Path("sent").touch()
            os.kill(os.getpid(), signal.SIGTERM)


def test_a_signal_inside_an_iteration_of_replay_loses_none_of_its_counts():
    options = {"algorithm.name": "dqn", "algorithm.steps_per_iteration": 160, "stop.iterations": 3}
    options |= {"algorithm.num_steps_sampled_before_learning_starts": 0, "callbacks": [Terminate]}
    with pytest.raises(KeyboardInterrupt):
        rlkit.train(None, keys(options, B=8), run_dir="run")
    rows = rlkit.train(None, {"resume": "run"}).history
    counts = [
        (row["timesteps_total"], row["batch/new_steps"], row["batch/updates"]) for row in rows
    ]
    assert counts == [(160, 160, 20), (320, 160, 20), (480, 160, 20)]


@pytest.mark.slow
@pytest.mark.usefixtures("default_store")
def test_a_schedulers_signal_to_every_process_kills_no_worker_and_no_helper():
    arguments = "device=cpu", "sampler.num_workers=1", "stop.seconds=6", "hydra.run.dir=run"
    with start_cli(*arguments) as run:
        wait_until(lambda: Path("run/result.jsonl").exists() and Path("run/mlflow.json").exists())
        children = psutil.Process(run.pid).children()
        for child in children:
            child.send_signal(signal.SIGUSR2)
        warnings = run.communicate(timeout=120)[1]
    assert (len(children), run.returncode) == (2, 0), warnings
    assert read_results("run")[-1]["sampler/restarts"] == 0
    assert "Warning" not in warnings

"""Real runs against real MLflow stores."""

import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from importlib.metadata import version
from pathlib import Path

import mlflow
import numpy as np
import psutil
import pytest
import torch
import yaml
from mlflow import MlflowClient

import rlkit
from rlkit.tracking.mlflow_view import experiment_to_show
from rlkit.tracking.mlflow_writer import _create_database
from rlkit.tracking.run_dir import RunDir
from rlkit.tracking.store import Store
from rlkit.tracking.tracker import Tracker
from tests.helpers import (
    assert_has_every_metric,
    cli,
    free_port,
    keys,
    read_results,
    start_cli,
    wait_until,
)
from tests.toys import Counter

SHORT = "stop.iterations=3", "algorithm.train_batch_size=301", "device=cpu"
ENDLESS = "stop.timesteps_total=null", "algorithm.train_batch_size=512"


@pytest.fixture
def client(default_store):
    return MlflowClient(f"sqlite:///{default_store}")


def runs(client, experiment="rlkit"):
    found = client.get_experiment_by_name(experiment)
    return client.search_runs([found.experiment_id]) if found else []


@pytest.mark.slow
def test_two_runs_that_start_together_share_a_fresh_store():
    started = [start_cli(*SHORT, f"seed={seed}", f"hydra.run.dir=run{seed}") for seed in (0, 1)]
    outputs = [process.communicate(timeout=200) for process in started]
    uri = f"sqlite:///{Path('outputs/mlflow.db').resolve()}"
    client = MlflowClient(uri)
    assert len(runs(client)) == 2
    for run in runs(client):
        seed = int(run.data.tags["seed"])
        assert outputs[seed][0].splitlines()[-1] == "MLflow UI: rlkit command=ui"
        name = f"CartPole-v1 iterations=3 train_batch_size=301 seed={seed}"
        assert (run.info.status, run.info.run_name) == ("FINISHED", name)
        assert run.data.params["algorithm.train_batch_size"] == "301"
        assert run.data.tags["version.torch"] == version("torch")
        assert f"seed={seed} hydra.run.dir" in run.data.tags["mlflow.source.name"]
        assert run.data.metrics["batch/realized"] == 301
        assert_has_every_metric(client, run, read_results(f"run{seed}"))
        artifacts = Path(client.download_artifacts(run.info.run_id, ""))
        assert json.loads((artifacts / "plan.json").read_text())["budget"]["last_timestep"] == 903
        assert yaml.safe_load((artifacts / "config.yaml").read_text())["seed"] == seed
    assert sorted(path.name for path in Path().iterdir()) == ["outputs", "run0", "run1"]


@pytest.mark.slow
def test_runs_share_a_name_only_if_they_share_their_settings(client):
    for length in (2, 2, 3):  # the experiment is edited, and the call stays the same
        Path("conf/experiment").mkdir(parents=True, exist_ok=True)
        Path("conf/experiment/mine.yaml").write_text(f"env: {{horizon: {length}}}")
        options = [*SHORT[::2], "algorithm.train_batch_size=16", "tracking.experiment=mine"]
        rlkit.train(None, options, experiment="mine", config_dir="conf")
    third, second, first = found = runs(client, "mine")
    name = "CartPole-v1 experiment=mine iterations=3 train_batch_size=16 seed=0"
    assert (first.info.run_name, second.info.run_name) == (name, name)
    assert third.info.run_name == f"{name} #{third.data.tags['settings_code']}"
    assert first.data.params["experiment"] == "mine"

    client.create_experiment("rlkit")
    store = Store.locate(None, RunDir("."))
    assert experiment_to_show(store, None, None) == found[0].info.experiment_id
    with pytest.raises(rlkit.ConfigError, match="Did you mean mine"):
        experiment_to_show(store, "mien", None)


@pytest.mark.slow
def test_a_crash_is_marked_failed(client):
    cli("env.id=tests.toys:Exploding", "device=cpu", expect=1)
    assert [run.info.status for run in runs(client)] == ["FAILED"]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=repr)
def test_a_signal_is_marked_killed(client, number):
    with start_cli("hydra.run.dir=run", "device=cpu", start_new_session=True) as process:
        wait_until(lambda: Path("run/result.jsonl").exists())
        children = psutil.Process(process.pid).children()
        os.killpg(process.pid, number)
        _, stderr = process.communicate(timeout=100)
    wait_until(lambda: [run.info.status for run in runs(client)] == ["KILLED"])
    wait_until(lambda: all(not c.is_running() or c.status() == "zombie" for c in children))
    rows = read_results("run")
    assert_has_every_metric(client, runs(client)[0], rows)
    if number != signal.SIGKILL:
        assert (process.returncode, "Traceback" in stderr) == (128 + number, False)
        (checkpoint,) = Path("run/checkpoints").glob("iteration_*")
        saved = torch.load(checkpoint, weights_only=True)
        assert saved["progress"]["iterations"] == len(rows)
        assert saved["policies"]["default"]["optimizer"]["steps"] == sum(
            row["batch/updates"] for row in rows
        )


@pytest.mark.slow
def test_a_broken_artifact_store_costs_neither_metrics_nor_the_status(client, capsys):
    client.create_experiment("rlkit", "/dev/null/artifacts")
    result = rlkit.train(overrides=SHORT)
    (run,) = runs(client)
    assert run.info.status == "FINISHED"
    assert_has_every_metric(client, run, result.history)
    assert "does not have all of this run" in capsys.readouterr().err


@pytest.mark.slow
def test_odd_text_many_rows_and_a_deleted_experiment(client):
    name = 'it\'s 100% "mine"; DROP TABLE runs'
    client.delete_experiment(client.create_experiment(name))
    settings = {"tracking.enabled": True, "tracking.experiment": name, "stop.iterations": 120}
    settings |= {"env.kwargs": {"a@[b]": "x" * 9000}}
    result = rlkit.train(lambda **kwargs: Counter(3), keys(settings, B=8, epochs=1))
    (run,) = runs(client, f"{name}-2")
    assert run.info.run_id == result.mlflow_run_id
    assert_has_every_metric(client, run, result.history)


@contextmanager
def serving(database, port):
    command = [sys.executable, "-m", "mlflow", "server", "--workers=1", f"--port={port}"]
    server = subprocess.Popen(
        [*command, "--host=127.0.0.1", f"--backend-store-uri=sqlite:///{database}"],
        env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        start_new_session=True,
    )

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(listening)
        yield server
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.mark.slow
def test_the_status_goes_first_and_a_backlog_is_waited_for_while_it_moves(client, monkeypatch):
    result = rlkit.train(Counter, keys({"stop.iterations": 1}, B=8))
    files = RunDir(result.run_dir)
    for done in range(2, 2500):
        files.append_result(result.metrics | {"iteration": done, "timesteps_total": 8 * done})
    tracker, seen = Tracker(Store.locate(None, files), files, say=lambda line: look(line)), []

    def look(line):
        if "sent up to step" in line:  # from here on, a patience far shorter than the backlog
            monkeypatch.setattr("rlkit.tracking.tracker._STALL_S", 5)
            seen.append(runs(client)[0].info.status)

    monkeypatch.setattr("rlkit.tracking.tracker._NEXT_WORD_S", 0.1)
    assert tracker.close("FINISHED") is None
    assert (len(seen) > 1, set(seen)) == (True, {"FINISHED"})
    assert len(client.get_metric_history(runs(client)[0].info.run_id, "iteration")) == 2499


@pytest.mark.slow
def test_a_server_that_freezes_stalls_nothing_and_gets_the_rest_a_resume_and_the_model(
    empty_database, monkeypatch
):
    port, database = free_port(), shutil.copy(empty_database, "server.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    client = MlflowClient()
    with serving(database, port) as server:
        process = start_cli("hydra.run.dir=run", "device=cpu", "model=mlp", *ENDLESS)
        wait_until(lambda: [run for run in runs(client) if run.data.metrics])
        os.killpg(server.pid, signal.SIGSTOP)
        frozen_at = len(read_results("run"))
        wait_until(lambda: Path("run/result.jsonl").read_text().count("\n") > frozen_at + 30)
    process.terminate()
    assert "To send the rest: rlkit command=sync" in process.communicate(timeout=100)[1]
    with serving(database, port):
        cli("command=sync", "runs=.")
        (run,) = runs(client)
        assert run.info.status == "KILLED"
        assert_has_every_metric(client, run, read_results("run"))
        assert len(client.list_artifacts(run.info.run_id)) == 4
        assert (run.data.params["model"], run.data.params["model.encoder"]) == ("mlp", "mlp")

        more = {"stop.iterations": len(read_results("run")) + 2, "tracking.log_model": True}
        result = rlkit.train(None, {"resume": "run"} | more)
        (run,) = runs(client)
        assert (run.info.status, "resume.1" in run.data.tags) == ("FINISHED", True)
        assert_has_every_metric(client, run, result.history)
        observations = np.random.default_rng(0).normal(size=(20, 4)).astype(np.float32)
        actions = mlflow.pyfunc.load_model(run.data.tags["policy_uri"]).predict(observations)
        assert np.array_equal(actions, result.policy.act_batch(observations))
    assert not Path("outputs/mlflow.db").exists()


@pytest.mark.slow
def test_resuming_continues_the_mlflow_run_from_another_directory(client, monkeypatch):
    first = rlkit.train(overrides=[*SHORT, "checkpoints.every_iterations=1"])
    first.checkpoint.unlink()  # as if killed: MLflow has an iteration that no checkpoint has
    monkeypatch.chdir(first.run_dir)
    cli(f"resume={first.run_dir}", "stop.iterations=5")
    (run,) = runs(client)
    assert (run.info.run_id, run.info.status) == (first.mlflow_run_id, "FINISHED")
    assert run.data.tags["resume.1"] == "after iteration 2; stop.iterations: 3 -> 5"
    steps = [point.step for point in client.get_metric_history(run.info.run_id, "batch/realized")]
    assert sorted(steps) == [301, 602, 903, 1204, 1505]


@pytest.mark.slow
def test_a_server_that_is_down_costs_a_warning_and_shows_no_password(capsys):
    with socket.socket() as closed:  # bound, so the port is ours, and not listening
        closed.bind(("127.0.0.1", 0))
        uri = f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}"
        result = rlkit.train(overrides=[*SHORT, f"tracking.uri='{uri}'"])
    printed = capsys.readouterr()
    assert (len(result.history), result.mlflow_run_id) == (3, None)
    assert "does not have all of this run" in printed.err
    files = b"".join(path.read_bytes() for path in result.run_dir.rglob("*") if path.is_file())
    assert b"hunter2" not in files + printed.err.encode() + printed.out.encode()


@pytest.mark.slow
def test_sync_keeps_end_times_and_deletions(client):
    settings = keys({"stop.iterations": 1, "tracking.enabled": True}, B=8)
    kept, deleted = (rlkit.train(Counter, settings).mlflow_run_id for _ in range(2))
    ended = client.get_run(kept).info.end_time
    client.delete_run(deleted)
    assert "was deleted in MLflow" in cli("command=sync", "runs=outputs").stdout
    (run,) = client.search_runs([client.get_experiment_by_name("rlkit").experiment_id])
    assert (run.info.run_id, run.info.end_time) == (kept, ended)


@pytest.mark.slow
def test_a_store_with_an_old_schema_is_told_of_while_the_run_goes_on(client, capsys):
    with closing(sqlite3.connect("outputs/mlflow.db")) as database, database:
        database.execute("update alembic_version set version_num = '451aebb31d03'")
    with rlkit.Trainer(Counter, keys({"tracking.enabled": True}, B=8)) as trainer:
        wait_until(lambda: trainer.step() and "mlflow db upgrade" in capsys.readouterr().err)


def test_uris_with_options_and_arns():
    settings = {"stop.iterations": 1, "tracking.enabled": True}
    result = rlkit.train(
        Counter, keys(settings | {"tracking.uri": "sqlite:///a.db?timeout=30"}, B=8)
    )
    run = MlflowClient(f"sqlite:///{Path('a.db').resolve()}").get_run(result.mlflow_run_id)
    assert run.info.status == "FINISHED"
    arn = "arn:aws:sagemaker:eu-west-1:000000000000:mlflow-tracking-server/mine"
    assert Store.locate(arn, RunDir("run")).is_server


@pytest.mark.slow
def test_a_new_database_is_closed_before_it_is_renamed():
    _create_database(Path("new.db").resolve())
    assert not [file for file in psutil.Process().open_files() if file.path.endswith("new.db")]

"""Real sweeps, into real stores."""

import os
import shutil
import signal
import socket
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import torch
import yaml
from mlflow import MlflowClient

import rlkit
from tests.helpers import (
    assert_has_every_metric,
    cli,
    free_port,
    read_results,
    start_cli,
    wait_until,
)

SHORT = "stop.iterations=3", "device=cpu", "hydra.sweep.dir=sweep"
UNTRACKED = "tracking.enabled=false"


class Threads:
    @rlkit.hookimpl
    def on_iteration_end(self):
        return {"count": torch.get_num_threads()}


def family(directory):
    client = MlflowClient(f"sqlite:///{directory}/outputs/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("rlkit").experiment_id])
    (parent,) = (run for run in runs if "mlflow.parentRunId" not in run.data.tags)
    children = [
        run for run in runs if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id
    ]
    assert len(children) == len(runs) - 1
    return client, parent, {run.info.run_name: run for run in children}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """Four jobs, two at a time, on a store that does not exist yet. Then the report."""
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    directory = tmp_path_factory.mktemp("swept")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        launcher = "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"
        large = "model.fcnet_hiddens=[1024,512]", "fast_path=false", "algorithm.num_sgd_iter=1"
        watched = *large, "callbacks=[tests.sweeps.test_sweeps:Threads]"
        done = cli(
            "-m", *launcher, *SHORT, *watched, "algorithm.train_batch_size=301,500", "seed=0,1"
        )
        cli(*done.stdout.splitlines()[-1].partition(": rlkit ")[2].split())
    return directory


def test_parallel_jobs_are_children_of_one_run_and_lose_no_metric(swept):
    client, parent, children = family(swept)
    assert parent.info.run_name == "sweep algorithm.train_batch_size seed"
    assert (parent.info.status, parent.data.params["seed"]) == ("FINISHED", "0,1")
    names = [f"algorithm.train_batch_size={b} seed={s}" for b in (301, 500) for s in (0, 1)]
    assert sorted(children) == names
    for number, name in enumerate(names):
        run = children[name]
        assert_has_every_metric(client, run, read_results(swept / f"sweep/{number}"))
        assert run.data.metrics["Threads/count"] <= max(1, os.cpu_count() // 2)
        assert "batch_layout.png" in [file.path for file in client.list_artifacts(run.info.run_id)]
    logged = {file.path for file in client.list_artifacts(parent.info.run_id)}
    assert logged == {"report.html", "report.csv"}


@contextmanager
def ui(*arguments):
    port = free_port()
    quiet = {"stdout": None, "stderr": None, "start_new_session": True}
    with start_cli("command=ui", f"port={port}", *arguments, **quiet) as server:
        try:
            with socket.socket() as probe:
                wait_until(lambda: probe.connect_ex(("127.0.0.1", port)) == 0)
            yield server, port
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def test_a_browser_finds_the_sweep_its_params_and_the_batch_chart(swept):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium on PATH")
    _, parent, children = family(swept)
    child = children["algorithm.train_batch_size=301 seed=1"]
    with ui(f"runs={swept}/sweep") as (server, port), playwright.sync_playwright() as driver:
        processes = [
            psutil.Process(server.pid),
            *psutil.Process(server.pid).children(recursive=True),
        ]
        listening = {
            c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"
        }
        assert listening == {"127.0.0.1"}
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = driver.chromium.launch(executable_path=chromium, args=[offline, "--disable-quic"])
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.set_default_timeout(60_000)
        runs = f"http://127.0.0.1:{port}/#/experiments/{parent.info.experiment_id}/runs"
        page.goto(runs)
        page.get_by_role("link", name=parent.info.run_name).click()
        page.get_by_text("301,500").first.wait_for()
        page.get_by_role("link", name=child.info.run_name).click()
        page.get_by_role("tab", name="Model metrics").click()
        page.get_by_placeholder("Search metric charts").fill("batch/realized")
        chart = page.locator('[data-testid="experiment-view-compare-runs-card"]')
        chart.filter(has_text="realized").locator(".scatterlayer .trace").first.wait_for(
            state="attached"
        )
        playwright.expect(chart).to_have_count(1)
        assert chart.locator(".js-plotly-plot").evaluate("plot => plot.data[0].y") == [301] * 3

        requested = []
        page.on("request", lambda request: requested.append(request.url.partition(":")[0]))
        page.goto((swept / "sweep/report.html").as_uri())
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True, True]
        assert requested.count("file") == 1
        browser.close()


def test_the_ui_needs_a_store():
    assert "There is no store at" in cli("command=ui", expect=2).stderr


def test_a_failing_job_stops_no_other_and_jobs_share_no_state(tmp_path):
    envs = "env.id=tests.toys:Exploding,tests.toys:Quitting,Nope-v0,Acrobot-v1"
    done = cli("-m", envs, *SHORT, expect=1)
    assert "the simulator exploded" in done.stderr
    assert "Job 2 (env.id=Nope-v0) failed: env.id=Nope-v0: no such env" in done.stderr
    _, parent, children = family(tmp_path)
    statuses = {name.split("=")[1]: run.info.status for name, run in children.items()}
    failed = dict.fromkeys(["tests.toys:Exploding", "tests.toys:Quitting", "Nope-v0"], "FAILED")
    assert (parent.info.status, statuses) == ("FAILED", failed | {"Acrobot-v1": "FINISHED"})
    alone = rlkit.train("Acrobot-v1", [*SHORT[:2], UNTRACKED]).metrics
    assert read_results("sweep/3")[-1]["loss/policy"] == alone["loss/policy"]


def test_ctrl_c_lets_parallel_jobs_save_and_marks_them_killed(tmp_path):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    launcher = "-m", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"
    endless = "seed=0,1", "stop.timesteps_total=null", *SHORT[1:]
    with start_cli(*launcher, *endless, start_new_session=True) as process:
        try:
            wait_until(lambda: len(list(Path().glob("sweep/*/result.jsonl"))) == 2)
        finally:
            os.killpg(process.pid, signal.SIGINT)
        process.communicate(timeout=200)
    assert process.returncode == 128 + signal.SIGINT
    _, parent, children = family(tmp_path)
    assert [run.info.status for run in (parent, *children.values())] == ["KILLED"] * 3
    for job in ("sweep/0", "sweep/1"):
        assert Path(job, f"checkpoints/iteration_{len(read_results(job)):06d}.pt").exists()


def test_a_sweep_of_plans_trains_and_tracks_nothing():
    done = cli("-m", "command=plan", "algorithm.train_batch_size=10,20")
    assert [f"exactly {size} steps" in done.stdout for size in (10, 20)] == [True, True]
    assert (
        sorted(path.name for path in Path("outputs").glob("*/*/*/plan.json")) == ["plan.json"] * 2
    )
    assert not [*Path().rglob("*.db"), *Path().rglob("result.jsonl")]


def test_a_search_survives_failures_is_continued_and_names_its_best_trial():
    pytest.importorskip("optuna")
    space = "optimizer.lr=tag(log,interval(1e-5,1e-2))", "env.id=CartPole-v1,tests.toys:Exploding"
    search = "-m", "hydra/sweeper=optuna", *space, *SHORT, UNTRACKED, "objective=train/kl"
    cli(*search, "hydra.sweeper.n_trials=5")
    done = cli(*search, "hydra.sweeper.n_trials=8")
    assert "Trial 4" not in done.stdout
    configs = [yaml.safe_load(Path(f"sweep/{n}/config.yaml").read_text()) for n in range(8)]
    assert len({config["optimizer"]["lr"] for config in configs}) == 8
    failed = [n for n, config in enumerate(configs) if "Exploding" in config["env"]["id"]]
    values = {n: read_results(f"sweep/{n}")[-1]["train/kl"] for n in range(8) if n not in failed}
    best = yaml.safe_load(Path("sweep/best.yaml").read_text())
    assert best["failed_trials"] == failed != []
    assert (best["trial"], best["value"]) == max(values.items(), key=lambda item: item[1])
    assert f"optimizer.lr={configs[best['trial']]['optimizer']['lr']}" in best["overrides"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "nothing to search"), (["seed=0,1", "hydra.sweeper.n_trials=0"], "n_trials=0: expected")],
)
def test_mistakes_in_a_search(arguments, message):
    pytest.importorskip("optuna")
    assert message in cli("-m", "hydra/sweeper=optuna", *arguments, expect=2).stderr


def test_a_sweep_that_is_extended_finds_each_jobs_own_run():
    common = "-m", *SHORT, UNTRACKED, "algorithm.train_batch_size=100", "auto_resume=true"
    cli(*common, "optimizer.lr=1e-5,3e-3", "seed=0,1")
    before = {path: path.read_text() for path in Path("sweep").glob("*/result.jsonl")}
    cli(*common, "optimizer.lr=1e-5,3e-3", "seed=0,1,2")
    jobs = []
    for path in Path("sweep").glob("*/config.yaml"):
        config = yaml.safe_load(path.read_text())
        assert {row["train/lr"] for row in read_results(path.parent)} == {config["optimizer"]["lr"]}
        jobs.append((config["optimizer"]["lr"], config["seed"]))
    assert sorted(jobs) == [(lr, seed) for lr in (1e-5, 3e-3) for seed in range(3)]
    assert all(path.read_text() == text for path, text in before.items())
    shutil.copytree("sweep/0", "sweep/again")
    assert "seed=0 counts 2 times" in cli("command=report", "runs=sweep").stderr


def test_a_search_goes_on_only_as_the_same_search():
    common = "-m", "hydra/sweeper=optuna", *SHORT, UNTRACKED, "algorithm.train_batch_size=100"
    search = *common, "algorithm.gamma=0.9,0.99"
    cli(*search, "hydra.sweeper.n_trials=1")
    changes = "hydra.sweeper.direction=minimize", "env=acrobot", "objective=train/kl"
    refusal = cli(*common, "algorithm.gamma=0.9,0.95", *changes, expect=2).stderr
    assert "direction: maximize -> minimize" in refusal
    assert "algorithm.gamma: 0.9,0.99 -> 0.9,0.95" in refusal
    assert "env.id: CartPole-v1 -> Acrobot-v1" in refusal
    assert "objective: episode/return_mean -> train/kl" in refusal
    assert "Did you mean n_trials?" in cli(*search, "+hydra.sweeper.trials=2", expect=2).stderr
    assert "Trial 1:" in cli(*search, "hydra.sweeper.n_trials=2", "quiet=true").stdout


def test_jobs_that_change_directory_share_a_store():
    cli("-m", *SHORT, "algorithm.train_batch_size=100", "seed=0,1", "hydra.job.chdir=true")
    assert list(Path().rglob("mlflow.db")) == [Path("outputs/mlflow.db")]
    assert len(family(Path.cwd())[2]) == 2

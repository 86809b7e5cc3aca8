"""Real sweeps, into real stores."""

import os
import shutil
import signal
import socket
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import yaml
from mlflow import MlflowClient

import rlkit
from tests.helpers import (
    EVERY_CORE,
    assert_has_every_metric,
    cli,
    free_port,
    read_results,
    start_cli,
    wait_until,
)

SHORT = "stop.iterations=3", "device=cpu", "hydra.sweep.dir=sweep"
UNTRACKED = "tracking.enabled=false"
TINY = "device=cpu", "algorithm.train_batch_size=16", "stop.iterations=2", "tracking.enabled=false"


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
        watched = *large, "callbacks=[tests.witness:Threads]"
        grid = "algorithm.train_batch_size=301,500", "seed=0,1"
        done = cli("-m", *launcher, *SHORT, *watched, *grid, env=EVERY_CORE)
        cli(*done.stdout.splitlines()[-1].partition(": rlkit ")[2].split())
    return directory


@pytest.mark.slow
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
    quiet = {"stderr": None, "start_new_session": True}
    with start_cli("command=ui", f"port={port}", *arguments, **quiet) as server:
        try:
            link = next(line for line in server.stdout if "http" in line).split()[2]
            with socket.socket() as probe:
                wait_until(lambda: probe.connect_ex(("127.0.0.1", port)) == 0)
            yield server, link
        finally:
            os.killpg(server.pid, signal.SIGKILL)


@pytest.mark.slow
def test_a_browser_finds_the_sweep_its_params_and_the_batch_chart(swept):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium on PATH")
    _, parent, children = family(swept)
    child = children["algorithm.train_batch_size=301 seed=1"]
    with ui(f"runs={swept}/sweep") as (server, link), playwright.sync_playwright() as driver:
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
        page.goto(link)
        plot = page.locator(".js-plotly-plot").first
        traces = "plot => (plot.data ?? []).map(each => [each.name, each.line.dash, each.y])"

        def lines():  # MLflow draws each twice, for its smoothing
            return {(job, dash): y for job, dash, y in plot.evaluate(traces) if y}

        wait_until(lambda: len(lines()) == 8)  # realized and requested, of each job
        assert sorted(lines().values()) == [[301] * 3] * 4 + [[500] * 3] * 4
        page.reload()
        wait_until(lambda: len(lines()) == 8)
        title = page.get_by_text("batch/realized vs batch/requested").first
        assert title.evaluate("title => title.scrollWidth <= title.clientWidth")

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
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 3
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        score = page.locator('td[data-title^="final"]').first.bounding_box()
        assert score["x"] + score["width"] <= 360
        assert requested.count("file") == 1
        browser.close()


@pytest.mark.slow
def test_the_ui_needs_a_store():
    assert "There is no store at" in cli("command=ui", expect=2).stderr


@pytest.mark.slow
@pytest.mark.usefixtures("default_store")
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


@pytest.mark.slow
@pytest.mark.usefixtures("default_store")
def test_ctrl_c_lets_parallel_jobs_save_and_marks_them_killed(tmp_path):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    launcher = "-m", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"
    endless = "seed=0,1", "stop.timesteps_total=null", *SHORT[1:]
    with start_cli(*launcher, *endless, start_new_session=True) as process:
        try:
            wait_until(lambda: len(list(Path().glob("sweep/*/result.jsonl"))) == 2)
        finally:
            os.killpg(process.pid, signal.SIGINT)
        assert "To go on with the sweep: rlkit resume=" in process.communicate(timeout=200)[1]
    assert process.returncode == 128 + signal.SIGINT
    _, parent, children = family(tmp_path)
    assert [run.info.status for run in (parent, *children.values())] == ["KILLED"] * 3
    for job in ("sweep/0", "sweep/1"):
        assert Path(job, f"checkpoints/iteration_{len(read_results(job)):06d}.pt").exists()


@pytest.mark.slow
def test_a_sweep_of_plans_trains_and_tracks_nothing():
    done = cli("-m", "command=plan", "algorithm.train_batch_size=10,20")
    assert [f"exactly {size} steps" in done.stdout for size in (10, 20)] == [True, True]
    assert (
        sorted(path.name for path in Path("outputs").glob("*/*/*/plan.json")) == ["plan.json"] * 2
    )
    assert not [*Path().rglob("*.db"), *Path().rglob("result.jsonl")]


@pytest.mark.slow
def test_a_sweep_that_is_extended_finds_each_jobs_own_run(monkeypatch):
    secret = "tracking.uri='http://me:hunter2@127.0.0.1:1'"  # never called, since tracking is off
    common = "-m", *SHORT, UNTRACKED, "algorithm.train_batch_size=100"
    cli(*common, secret, "optimizer.lr=1e-5,3e-3", "seed=0,1")
    assert not [p for p in Path("sweep").rglob("*") if p.is_file() and b"hunter2" in p.read_bytes()]
    assert "passwords are not saved" in cli("resume=sweep", expect=2).stderr
    before = {path: path.read_text() for path in Path("sweep").glob("*/result.jsonl")}
    done = cli(*common, "seed=2,1,0", "optimizer.lr=3e-3,1e-5")
    assert done.stdout.count("Skipped, since it has finished") == 4
    assert all(path.read_text() == text for path, text in before.items())

    cli("-m", "command=plan", "seed=7,8", "hydra.sweep.dir=sweep", expect=1)
    monkeypatch.chdir("sweep/0")
    assert "working in" in cli("resume=..", "stop.iterations=4").stderr
    monkeypatch.chdir("../..")
    jobs = []
    for path in Path("sweep").glob("*/config.yaml"):
        config = yaml.safe_load(path.read_text())
        assert [r["train/lr"] for r in read_results(path.parent)] == [config["optimizer"]["lr"]] * 4
        jobs.append((config["optimizer"]["lr"], config["seed"]))
    assert sorted(jobs) == [(lr, seed) for lr in (1e-5, 3e-3) for seed in range(3)]


def test_presets_that_differ_only_in_their_budgets_are_two_jobs():
    Path("conf/experiment").mkdir(parents=True)
    for name, iterations in ("short", 1), ("long", 2):
        text = f"# @package _global_\nstop: {{iterations: {iterations}}}"
        Path(f"conf/experiment/{name}.yaml").write_text(text)
    small = *SHORT[1:], UNTRACKED, "algorithm.train_batch_size=100"
    cli("-m", "--config-dir", "conf", "+experiment=short,long", *small)
    assert cli("resume=sweep").stdout.count("Skipped") == 2
    assert [len(read_results(f"sweep/{job}")) for job in (0, 1)] == [1, 2]


@pytest.mark.slow
@pytest.mark.usefixtures("default_store")
def test_a_sweep_that_was_killed_with_its_helper_is_settled_by_a_look_and_goes_on(tmp_path):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    launcher = "-m", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"
    endless = "seed=0,1,2", "stop.timesteps_total=null", "checkpoints.every_iterations=1"
    with start_cli(*launcher, *endless, *SHORT[1:], start_new_session=True) as process:
        try:
            wait_until(lambda: len(list(Path().glob("sweep/*/mlflow.json"))) == 2)
            wait_until(lambda: all(any(Path(f"sweep/{n}").rglob("iter*.pt")) for n in (0, 1)))
            everyone = psutil.Process(process.pid).children(recursive=True)
            helpers = [p for p in everyone if "rlkit.tracking.helper" in " ".join(p.cmdline())]
        finally:
            os.killpg(process.pid, signal.SIGKILL)
        (helper,) = helpers
        helper.kill()
        psutil.wait_procs(everyone, timeout=5)

    def statuses():
        _, parent, children = family(tmp_path)
        return [run.info.status for run in (parent, *children.values())]

    assert statuses() == ["RUNNING"] * 3
    seen = rlkit.load_runs("sweep")
    assert (set(seen["marks"]), statuses()) == ({"interrupted"}, ["KILLED"] * 3)
    cli("resume=sweep", f"stop.iterations={(total := seen['iteration'].max() + 1)}")
    assert statuses() == ["FINISHED"] * 4
    runs = rlkit.load_runs("sweep").groupby("seed")
    assert runs["iteration"].agg(list).tolist() == [list(range(1, total + 1))] * 3
    assert runs["marks"].first().tolist() == ["resumed", "resumed", ""]


@pytest.mark.slow
def test_jobs_that_change_directory_share_a_store():
    cli("-m", *SHORT, "algorithm.train_batch_size=100", "seed=0,1", "hydra.job.chdir=true")
    assert list(Path().rglob("mlflow.db")) == [Path("outputs/mlflow.db")]
    assert len(family(Path.cwd())[2]) == 2


@pytest.mark.slow
def test_joblibs_workers_save_and_end_when_the_sweep_alone_is_killed():
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    launcher = "-m", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"
    endless = "seed=0,1,2", "stop.timesteps_total=null", UNTRACKED, *SHORT[1:]
    with start_cli(*launcher, *endless, start_new_session=True) as process:
        try:
            wait_until(lambda: len(list(Path().glob("sweep/*/result.jsonl"))) == 2)
            everyone = psutil.Process(process.pid).children(recursive=True)
            process.kill()
            wait_until(lambda: all(not p.is_running() or p.status() == "zombie" for p in everyone))
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert not Path("sweep/2/run.json").exists()
    for job in ("sweep/0", "sweep/1"):
        assert Path(job, f"checkpoints/iteration_{len(read_results(job)):06d}.pt").exists()


@pytest.mark.slow
def test_changed_code_is_said_when_a_sweep_is_extended_and_in_its_report_and_by_a_rerun():
    source = "from tests.toys import Counter\ndef make():\n    return Counter({})\n"
    Path("mine.py").write_text(source.format(2))
    cli("-m", *TINY, "env.id=mine:make", "seed=0,1", "hydra.sweep.dir=sweep")
    assert "Flag" not in cli("command=report", "runs=sweep").stderr
    Path("mine.py").write_text(source.format(1 + 1 + 1) + "\n")
    assert "the code is not what trained" in cli("resume=sweep", "seed=0,1,2").stderr
    assert (
        "Other code than 0's trained 2: modules.mine" in cli("command=report", "runs=sweep").stderr
    )
    assert "modules.mine" in cli("command=rerun", "checkpoint=sweep/0").stdout


@pytest.mark.slow
def test_a_sweep_whose_seed_is_the_jobs_number_resumes():
    cli("-m", *TINY, "algorithm.gamma=0.9,0.99", "seed=${hydra:job.num}", "hydra.sweep.dir=sweep")
    cli("resume=sweep", "stop.iterations=3")
    assert [len(read_results(f"sweep/{job}")) for job in (0, 1)] == [3, 3]
    assert set(rlkit.load_runs("sweep")["seed"]) == {0, 1}

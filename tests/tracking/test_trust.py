"""Somebody else's files choose no code and no server."""

import json
import shutil
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest

import rlkit
from tests.helpers import cli, keys, read_results

SHORT = "device=cpu", "algorithm.train_batch_size=16", "env.horizon=2", "stop.iterations=1"


@contextmanager
def as_somebody_else():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(Path("their_home").resolve()))
        yield


@pytest.fixture
def server():
    """The URI of a local server, and the paths that it has been asked for."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(400)

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as listener:
        Thread(target=listener.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{listener.server_port}", requests
        listener.shutdown()


@pytest.mark.slow
def test_only_a_trusted_run_names_its_store(server):
    uri, requests = server
    with as_somebody_else():
        for name in ("finished", "unfinished"):
            rlkit.train(
                None, keys({"stop.iterations": 1, "env.horizon": 2}, B=16), run_dir=f"theirs/{name}"
            )
    record = json.loads((path := Path("theirs/unfinished/run.json")).read_text())
    path.write_text(json.dumps(record | {"status": "RUNNING"}))
    for directory in ("theirs", "theirs/unfinished"):
        Path(directory, "mlflow.json").write_text(json.dumps({"uri": uri, "run_id": "0"}))
    cli("command=report", "runs=theirs", env={"MLFLOW_TRACKING_TOKEN": "mine"})
    rlkit.load_runs("theirs")
    assert "is not contacted" in cli("command=sync", "runs=theirs/unfinished").stderr
    assert not requests

    Path("theirs/unfinished/mlflow.json").write_text(json.dumps({"uri": uri, "run_id": "0"}))
    cli("command=sync", "runs=theirs/unfinished", "trust_code=true", expect=1)
    assert requests


def run_with_a_plugin():
    Path("extra.py").write_text("from pathlib import Path\nPath('ran').touch()\n")
    rlkit.train(None, keys({"plugins": ["extra.py"], "stop.iterations": 1}, B=16), run_dir="run")
    Path("ran").unlink()


def test_code_that_only_another_persons_run_names_is_shown_and_not_run():
    with as_somebody_else():
        run_with_a_plugin()
    for use in (
        lambda: rlkit.load_policy("run"),
        lambda: rlkit.load_policy("run/checkpoints/iteration_000001.pt"),
        lambda: rlkit.train(None, {"resume": "run", "stop.iterations": 2}),
        lambda: rlkit.train(None, "run/config.yaml"),
    ):
        with pytest.raises(rlkit.ConfigError, match=r"plugins=extra\.py.*trust_code"):
            use()
    assert not Path("ran").exists()
    rlkit.load_policy("run", trust_code=True)
    assert Path("ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize("command", ["evaluate", "export", "rerun"])
def test_each_command_asks_for_trust(command):
    with as_somebody_else():
        run_with_a_plugin()
    assert "plugins=extra.py" in cli(f"command={command}", "checkpoint=run", expect=2).stderr
    assert not Path("ran").exists()


def test_a_run_cannot_vouch_for_itself_and_ones_own_needs_no_flag_wherever_it_is():
    run_with_a_plugin()
    shutil.copytree("run", "moved")
    rlkit.load_policy("moved")
    config = Path("moved/config.yaml")
    text = config.read_text().replace("extra.py", "other.py")
    config.write_text(text.replace("trust_code: false", "trust_code: true"))
    with pytest.raises(rlkit.ConfigError, match=r"plugins=other\.py"):
        rlkit.load_policy("moved")


def test_a_run_without_signatures_is_nobodys_own_even_where_it_ran():
    with as_somebody_else():
        run_with_a_plugin()
    Path("run/signatures.txt").unlink()
    with pytest.raises(rlkit.ConfigError, match="trust_code"):
        rlkit.load_policy("run")
    rlkit.train(None, {"resume": "run", "stop.iterations": 2, "trust_code": True})
    rlkit.load_policy("run")


def test_another_persons_run_names_no_server_for_a_resume(server):
    with as_somebody_else():
        options = keys({"tracking.uri": server[0], "stop.iterations": 1}, B=16)
        rlkit.train(None, options, run_dir="run")
    with pytest.raises(rlkit.ConfigError, match=r"tracking\.uri=http"):
        rlkit.train(None, {"resume": "run", "tracking.enabled": True, "stop.iterations": 2})
    assert not server[1]


@pytest.mark.slow
def test_another_persons_sweep_names_no_code():
    Path("extra.py").write_text("from pathlib import Path\nPath('ran').touch()\n")
    with as_somebody_else():
        cli("-m", *SHORT, "tracking.enabled=false", "plugins=[extra.py]", "hydra.sweep.dir=sweep")
    Path("ran").unlink()
    assert "plugins=[extra.py]" in cli("resume=sweep", "seed=0,1", expect=2).stderr
    assert not Path("ran").exists()
    cli("resume=sweep", "seed=0,1", "trust_code=true")
    assert len(read_results("sweep/1")) == 1

"""What differs between Linux, macOS and Windows. scripts/windows and scripts/arm run these too."""

import ast
import os
import socket
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil
import pytest

import rlkit
from rlkit.atomic import write_atomically
from rlkit.envs.vector.channel import Channel, with_a_message
from rlkit.processes import kill_with_children, start_python
from rlkit.tracking.run_dir import RunDir, read_json
from tests.helpers import ROOT, cli, is_gone, keys, start_cli, wait_until

SMALL = "algorithm.train_batch_size=64", "algorithm.num_sgd_iter=1", "hydra.run.dir=run"


def uses_the_locales_encoding(call):
    name = getattr(call.func, "attr", getattr(call.func, "id", None))
    given = {keyword.arg: keyword.value for keyword in call.keywords}
    if "encoding" in given:
        return False
    if name == "open":
        first = call.args[0] if call.args else given.get("mode", ast.Constant("r"))
        return isinstance(first, ast.Constant) and set(first.value) <= set("rwax+t")
    return (
        "text" in given
        if name in ("run", "Popen", "check_output")
        else ((name, len(call.args)) in (("read_text", 0), ("write_text", 1)))
    )


@pytest.mark.slow
def test_no_text_is_read_or_written_in_the_locales_encoding():
    """On Windows that is seldom UTF-8. ruff's rule sees only files that it knows to be paths."""
    sources = [*ROOT.glob("rlkit/**/*.py"), *ROOT.glob("plugins/*/rlkit_*/**/*.py")]
    assert uses_the_locales_encoding(ast.parse("run.config.read_text()").body[0].value)
    assert not [
        f"{path}:{node.lineno}"
        for path in [*sources, *ROOT.glob("scripts/*.py")]
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call) and uses_the_locales_encoding(node)
    ]


@pytest.mark.parametrize("has_poll", [True, False])
def test_a_channel_carries_steps_and_messages_larger_than_its_buffers(has_poll, monkeypatch):
    if not has_poll:
        monkeypatch.delattr("select.poll", raising=False)
    (ours, theirs), (idle, other) = (map(Channel, socket.socketpair()) for _ in range(2))
    large = bytes(range(256)) * 20_000
    with closing(ours), closing(idle), closing(other), ThreadPoolExecutor() as pool:
        with pytest.raises(TimeoutError):
            ours.receive(0.01)
        pool.submit(lambda: [*map(theirs.send, (b"", large, b"s")), theirs.close()])
        assert with_a_message([idle, ours], 60) == [ours]
        assert [ours.receive() for _ in range(3)] == [b"", large, b"s"]
        with pytest.raises(EOFError):
            ours.receive()


HANGS = """
import os, subprocess, sys, time
from rlkit.processes import die_with_parent
if sys.platform == "linux":
    sys.platform = "darwin"  # which has no prctl. The workers' tests cover Linux's own way
die_with_parent(int(sys.argv[1]))
simulator = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
print(os.getpid(), simulator.pid, flush=True)
time.sleep(600)
"""
STARTS = f"""
import os
from rlkit.processes import start_python
start_python("-c", {HANGS!r}, os.getpid()).wait()
"""


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["child", "parent"])
def test_a_hung_child_and_its_simulator_end_when_it_or_its_parent_is_killed(victim):
    script = HANGS if victim == "child" else STARTS
    with start_python("-c", script, os.getpid(), stdout=subprocess.PIPE) as process:
        started = [psutil.Process(int(pid)) for pid in process.stdout.readline().split()]
        kill_with_children(process)
    assert len(started) == 2
    wait_until(lambda: all(map(is_gone, started)), seconds=30)


def test_a_file_is_replaced_although_someone_is_reading_it():
    write_atomically(path := Path("plan.json"), b"old")
    with ThreadPoolExecutor() as pool, path.open("rb") as reader:
        writing = pool.submit(write_atomically, path, b"new")
        time.sleep(0.2)
        assert reader.read() == b"old"
        reader.close()
        writing.result()
    assert [file.read_bytes() for file in Path().iterdir()] == [b"new"]


def test_a_run_goes_on_although_someone_holds_a_checkpoint_that_is_due_for_removal():
    settings = {"checkpoints.keep": 2, "checkpoints.every_iterations": 1, "stop.iterations": 1}
    first = rlkit.train("CartPole-v1", keys(settings, B=32, epochs=1), run_dir="run")
    with first.checkpoint.open("rb"):
        rlkit.train(overrides={"resume": "run", "stop.iterations": 3})
    rlkit.train(overrides={"resume": "run", "stop.iterations": 4})
    assert [path.stem[-1] for path in RunDir("run").numbered_checkpoints()] == ["3", "4"]


def statuses_in(database):
    with closing(sqlite3.connect(database)) as connection:
        return [status for (status,) in connection.execute("select status from runs")]


@pytest.mark.slow
def test_a_sweep_is_tracked_under_any_name_and_can_be_moved_to_another_system(monkeypatch):
    (home := Path("José's 実験 #1")).mkdir()
    monkeypatch.chdir(home)
    narrow = {"PYTHONIOENCODING": "ascii"}  # as Windows's code page is, when output is redirected
    sweep = "-m", "seed=0,1", "stop.iterations=1", "hydra.sweep.dir=deep/sweep"
    done = cli(*sweep, *SMALL[:2], env=narrow)
    assert "Warning" not in done.stderr
    assert "starts a new process" not in done.stderr
    assert statuses_in("outputs/mlflow.db") == ["FINISHED"] * 3
    assert read_json(Path("deep/sweep/sweep.json"))["directory"] == "../.."


@pytest.mark.slow
def test_a_killed_run_is_marked_so_and_leaves_nothing_locked():
    with start_cli(*SMALL, "stop.iterations=1000000") as process:
        wait_until(lambda: Path("run/mlflow.json").exists() or process.poll() is not None, 600)
        assert RunDir("run").is_in_use
        process.kill()
    wait_until(lambda: not Path("run/.unsent").exists(), 600)
    assert statuses_in("outputs/mlflow.db") == ["KILLED"]
    assert not RunDir("run").is_in_use

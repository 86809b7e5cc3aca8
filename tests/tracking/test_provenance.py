"""What a run says about the code that made it, in a real repository."""

import json
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest

import rlkit
from rlkit.cli.rerun import rerun
from tests.helpers import cli, invocation, keys, read_results, untimed
from tests.toys import Counter

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("git"), reason="no git on PATH"),
]

ENV = """
from tests.toys import Counter
from lengths import LENGTH

def make():
    return Counter(LENGTH + {})
"""


def git(*arguments):
    who = "-c", "user.name=test", "-c", "user.email=test@example.com"
    return subprocess.check_output(["git", *who, *arguments], text=True).strip()


def test_a_run_records_its_code_and_no_secret_and_a_rerun_says_what_has_changed():
    git("init", "--quiet", "--initial-branch=main")
    git("remote", "add", "origin", "https://hunter2@example.com/mine.git")
    Path("mine.py").write_text(ENV.format(0))
    git("add", "mine.py")
    git("commit", "--quiet", "--message=first")
    Path("mine.py").write_text(ENV.format(1))
    Path("lengths.py").write_text("LENGTH = 3\n")
    Path("secrets_of_mine.py").write_text("KEY = 'hunter2'\n")
    settings = (
        "env.id=mine:make",
        "stop.iterations=2",
        "algorithm.train_batch_size=20",
        "device=cpu",
    )
    unused = "tracking.enabled=false", "tracking.uri='http://me:hunter2@127.0.0.1:1'"
    cli(*settings, *unused, "hydra.run.dir=first", env={"MY_TOKEN": "hunter2"})

    assert not [p for p in Path("first").rglob("*") if p.is_file() and b"hunter2" in p.read_bytes()]
    facts = json.loads(Path("first/provenance/start.json").read_text())
    assert " -m rlkit env.id=mine:make stop.iterations=2" in facts["command"]
    assert facts["packages"]["hydra-core"] == version("hydra-core")
    tags = json.loads(Path("first/run.json").read_text())["tags"]
    assert tags["mlflow.source.git.commit"] == git("rev-parse", "HEAD")
    assert tags["mlflow.source.git.repoURL"] == "https://example.com/mine.git"

    git("commit", "--quiet", "--all", "--message=second")
    Path("lengths.py").write_text("LENGTH = 10\n")
    said = cli("command=rerun", "checkpoint=first", "hydra.run.dir=second").stdout
    assert f"git.commit: {tags['mlflow.source.git.commit']} -> {git('rev-parse', 'HEAD')}" in said
    assert (
        "The results first differ in iteration 2, where episode/return_mean was 4.0 and is absent"
        in said
    )

    git("checkout", "--quiet", "-B", "main", tags["mlflow.source.git.commit"])
    Path("lengths.py").unlink()
    git("apply", "first/provenance/start.diff")
    said = cli("command=rerun", "checkpoint=first", "hydra.run.dir=third").stdout
    assert f"Differences from {Path('first').resolve()}: none." in said
    assert "The 2 iterations that both have are identical" in said
    assert untimed(read_results("third")) == untimed(read_results("first"))


def test_a_resume_with_other_code_says_so_and_a_rerun_tells_of_the_resume(capsys):
    Path("plugin.py").write_text(
        "import rlkit\n@rlkit.hookimpl\ndef register_callbacks(): return {}\n"
    )
    settings = keys({"stop.iterations": 1, "plugins": ["plugin.py"]}, B=8)
    rlkit.train(Counter, settings, run_dir="run")
    Path("plugin.py").write_text(Path("plugin.py").read_text() + "# changed\n")
    rlkit.train(overrides={"resume": "run", "stop.iterations": 2})
    assert "the code is not what started this run: plugins.plugin.py" in capsys.readouterr().err
    assert sorted(p.name for p in Path("run/provenance").iterdir()) == [
        "resume.1.json",
        "start.json",
    ]

    rerun(invocation({"checkpoint": "run", "model.fcnet_hiddens": [3]}, "again"))
    said = capsys.readouterr().out
    assert ("model.fcnet_hiddens: " in said, "not trained in one go" in said) == (True, True)

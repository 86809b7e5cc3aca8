"""The commands that rlkit prints can be pasted into a shell."""

import subprocess
import sys
from pathlib import Path

import pytest

from rlkit.config.command_line import command_line
from rlkit.config.compose import compose_config
from tests.helpers import ROOT, cli, read_results

QUICK = "device=cpu", "tracking.enabled=false", "algorithm.train_batch_size=200"


@pytest.mark.parametrize("name", ["my runs", "é", "a,b", "x[1](2)", "it's", 'a"b', "${x}", "a=b"])
def test_a_printed_command_can_be_pasted(name):
    words = command_line(runs=Path(name).resolve()).split("rlkit ", 1)[-1]
    words = words[words.index("runs=") - 1 :]
    echo = f"{sys.executable} -c 'import sys; print(sys.argv[1])' {words}"
    argument = subprocess.check_output(echo, shell=True, text=True).rstrip("\n")
    assert compose_config([argument]).runs == str(Path(name).resolve())


@pytest.mark.slow
def test_a_printed_command_runs_where_rlkit_is_not_on_the_path():
    plain = {"PATH": "/usr/bin:/bin", "PYTHONPATH": str(ROOT)}
    arguments = *QUICK, "evaluation.every_iterations=2", "evaluation.max_steps=2"
    failed = cli(*arguments, "hydra.run.dir='é, [1]'", env=dict(plain), expect=1)
    command = failed.stderr.partition("To go on: ")[2].splitlines()[0]
    more = " stop.iterations=3 evaluation.every_iterations=null"
    subprocess.run(command + more, shell=True, env=plain, check=True, capture_output=True)
    assert len(read_results("é, [1]")) == 3

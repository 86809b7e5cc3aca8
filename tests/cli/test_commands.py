import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.helpers import EVERY_CORE, ROOT, cli, read_results, start_cli

UNTRACKED = "tracking.enabled=false", "device=cpu"


@pytest.mark.slow
def test_the_cartpole_experiment_solves_it_and_stops():
    no_programs = {"PATH": "/nowhere", "XDG_CACHE_HOME": str(Path.cwd())}  # so no C compiler
    done = cli("+experiment=cartpole", "strict=true", *UNTRACKED, env=no_programs | EVERY_CORE)
    (run_dir,) = Path("outputs").glob("*/*")
    *before, last = read_results(run_dir)
    assert before[-1]["episode/return_mean"] < 475 <= last["episode/return_mean"]
    assert [row["iteration"] for row in before] == list(range(1, len(before) + 1))
    assert {row["batch/realized"] for row in before} == {last["batch/requested"]}
    assert "native code on cpu" in done.stdout
    assert "\x1b" not in done.stdout
    assert done.stdout.splitlines()[-1] == f"Results: {run_dir.resolve()}"


def test_the_plan_command_trains_nothing():
    sizes = "algorithm.train_batch_size=10", "sampler.rollout_fragment_length=200"
    done = cli("command=plan", "sampler.num_envs_per_worker=1", *sizes, "hydra.run.dir=here")
    assert "exactly 10 steps" in done.stdout
    assert done.stderr.count("rollout_fragment_length=200 becomes 10") == 1
    assert json.loads(Path("here/plan.json").read_text())["sampling"]["fragment_length"] == 10
    written = {path.name for path in Path().rglob("*")}
    assert written == {"config.yaml", "here", "plan.json", "signatures.txt"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("argument", "status"),
    [("--help", 0), ("seed=-1", 2), ("env.id=X", 2), ("algorithm.name=td3", 2)],
)
def test_quick_answers_load_nothing_heavy(argument, status):
    done = cli("device=cpu", argument, env={"PYTHONPROFILEIMPORTTIME": "1"}, expect=status)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "hydra" in imported
    assert not imported & {"torch", "mlflow", "llvmlite"}


@pytest.mark.slow
def test_the_plugins_command_says_who_registered_what():
    lines = [line.split() for line in cli("command=plugins").stdout.splitlines()]
    assert all(pair in lines for pair in (["mlp", "rlkit"], ["gae", "rlkit"], ["ppo", "rlkit"]))


@pytest.mark.slow
def test_help_is_about_rlkit():
    text = cli("--help").stdout
    assert text.startswith("rlkit trains")
    assert "batch_mode: complete_episodes, first_ready, truncate_episodes" in text
    assert "train_batch_size: auto" in text
    assert "clip_param: 0.2" in text


@pytest.mark.slow_after(2)
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["algorithm.gama=1"], "Did you mean algorithm.gamma?"),
        (["algorithm.train_batch_size=0"], "algorithm.train_batch_size=0: expected"),
        (["env.id=Acrobat-v1"], "Did you mean Acrobot-v1?"),
        (["device=cuda:99"], "device=cuda:99: torch sees"),
        (["optimizer=adamm"], "Did you mean adam?"),
        (["command=evaluate"], "needs checkpoint="),
        (["device=gpu"], "Did you mean cuda?"),
        (["command=plann"], "Did you mean plan?"),
        (["tracking.uri=file:./mlruns"], "sqlite:///"),
        (["--config-dir", "nowhere"], "nowhere does not exist"),
        (["hydra.run.dir=/dev/null/run"], "/dev/null/run"),
        (["model.custom_model=mpl"], "Did you mean mlp?"),
    ],
    ids=str,
)
def test_a_mistake_gets_a_few_lines_and_leaves_no_run(arguments, message):
    done = cli(*arguments, expect=2)
    assert message in done.stderr
    assert done.stderr.startswith("Error: ")
    assert len(done.stderr.splitlines()) <= 3
    assert not list(Path().glob("outputs/*/*"))


def test_an_exception_in_the_users_env_keeps_its_traceback():
    done = cli("env.id=tests.toys:Exploding", *UNTRACKED, expect=1)
    assert 'toys.py", line' in done.stderr
    assert "ZeroDivisionError: the simulator exploded" in done.stderr


@pytest.mark.slow
def test_an_earlier_run_is_never_overwritten():
    Path("run").mkdir()
    Path("run/result.jsonl").write_text("precious\n")
    assert "already holds a run" in cli("hydra.run.dir=run", expect=2).stderr
    assert Path("run/result.jsonl").read_text() == "precious\n"


@pytest.mark.slow
def test_a_sweep_over_a_users_experiment_and_env_through_the_console_script():
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/x.yaml").write_text("env:\n  id: here:Counter\nstop:\n  iterations: 2")
    Path("here.py").write_text((ROOT / "tests/toys.py").read_text())
    script = Path(sys.executable).with_name("rlkit")
    arguments = "+experiment=x", "-m", "algorithm.train_batch_size=10,25", *UNTRACKED
    subprocess.run([script, "--config-dir", "conf", *arguments], check=True)
    (sweep,) = Path("outputs").glob("*/*")
    assert [read_results(sweep / job)[-1]["timesteps_total"] for job in "01"] == [20, 50]


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    screen = {"TERM": "xterm", "COLUMNS": "120"}
    with start_cli("stop.iterations=30", *UNTRACKED, stdout=theirs, env=screen) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how Linux reports the end of a terminal
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0
    assert all(part in shown.decode() for part in ("━", "return ", "steps/s", " left"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hidden", "arguments", "fix"),
    [
        ("mpe2", "+experiment=spread_mappo", 'pip install ".[pettingzoo]"'),
        (
            "hydra_plugins",
            "-m hydra/launcher=submitit_slurm",
            "pip install hydra-submitit-launcher",
        ),
    ],
)
def test_a_missing_package_is_named_with_the_way_to_install_it(hidden, arguments, fix):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(f"import sys; sys.modules['{hidden}'] = None")
    assert fix in cli(*arguments.split(), env={"PYTHONPATH": "site"}, expect=2).stderr


@pytest.mark.slow
def test_a_plain_run_loads_none_of_the_large_libraries_of_other_features():
    done = cli("stop.iterations=1", *UNTRACKED, env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "torch" in loaded
    assert not loaded & {"pandas", "pyarrow", "scipy", "fastapi", "uvicorn", "matplotlib", "onnx"}


@pytest.mark.slow
def test_a_command_without_a_plan_names_the_keys_that_it_does_not_read():
    said = cli("command=plugins", "optimizer.lr=0.1", "quiet=true").stderr
    assert said == "Notice: command=plugins does not read optimizer.lr.\n"

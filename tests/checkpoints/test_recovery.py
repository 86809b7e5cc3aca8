"""rlkit removes only what it wrote and has replaced, and saves however a run ends."""

import json
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch
import yaml

import rlkit
from tests.helpers import cli, keys, read_results, start_cli, untimed, wait_until
from tests.toys import Counter

SHORT = {"env.id": "CartPole-v1", "checkpoints.every_iterations": 1}
QUICK = "device=cpu", "tracking.enabled=false", "algorithm.train_batch_size=200"


def train(iterations, run_dir="run", **settings):
    settings = SHORT | {"stop.iterations": iterations} | settings
    return rlkit.train(overrides=keys(settings, B=200, N=2), run_dir=run_dir)


def resume(iterations, run_dir=None, **settings):
    overrides = {"resume": "run", "stop.iterations": iterations} | settings
    return rlkit.train(overrides=overrides, run_dir=run_dir)


def saved(run="run"):
    return sorted(path.name for path in Path(run, "checkpoints").iterdir())


def contents(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.slow
def test_files_that_rlkit_did_not_name_are_ignored_and_kept():
    train(2)
    mine = ["iteration_000001_keep.pt", "iteration_7.pt", "iteration_000001 (copy).pt"]
    for name in mine:
        shutil.copy("run/checkpoints/iteration_000001.pt", f"run/checkpoints/{name}")
    assert [row["iteration"] for row in resume(3).history] == [1, 2, 3]
    assert not Path("run/result.replaced.jsonl").exists()
    resume(6, **{"checkpoints.keep": 2})
    assert saved() == sorted(["best.pt", "iteration_000005.pt", "iteration_000006.pt", *mine])


def test_a_later_number_from_elsewhere_does_not_push_out_the_newest():
    with rlkit.Trainer(
        overrides=keys(SHORT | {"checkpoints.keep": 2}, B=200), run_dir="run"
    ) as run:
        run.step()
        for later in (98, 99):
            shutil.copy(
                "run/checkpoints/iteration_000001.pt", f"run/checkpoints/iteration_0000{later}.pt"
            )
        run.step()
    assert {"iteration_000002.pt", "iteration_000099.pt"} <= set(saved())


def on_iteration_end(run):
    if run.iteration == 3:
        raise ArithmeticError("in a callback")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"evaluation.every_iterations": 1000, "evaluation.max_steps": 5}, rlkit.TrainingError),
        ({"callbacks": [on_iteration_end]}, ArithmeticError),
    ],
)
def test_a_failure_after_the_last_update_leaves_its_checkpoint(settings, error):
    with pytest.raises(error):
        train(3, **settings, **{"checkpoints.every_iterations": None})
    assert "iteration_000003.pt" in saved()


class HangsInEvaluation(Counter):
    def __init__(self, config):
        super().__init__(5)
        self.hangs = config.vector_index > 0

    def step(self, action):
        if self.hangs:
            Path("hanging").touch()
            time.sleep(600)
        return super().step(action)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_while_an_evaluation_hangs_leaves_a_checkpoint(number):
    env = "env.id=tests.checkpoints.test_recovery:HangsInEvaluation"
    arguments = "sampler.num_envs_per_worker=1", "evaluation.every_iterations=3"
    with start_cli(env, *QUICK, *arguments, "hydra.run.dir=run") as process:
        wait_until(Path("hanging").exists)
        process.send_signal(number)
        assert process.wait(60) == 128 + number
    assert "iteration_000003.pt" in saved()


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_a_run_that_has_only_its_best_goes_on_from_that(algorithm, capsys):
    settings = {"algorithm.name": algorithm}
    if algorithm == "dqn":
        settings |= {"algorithm.num_steps_sampled_before_learning_starts": 0}
        settings |= {"algorithm.steps_per_iteration": 100, "algorithm.n_step": 3}
    before = train(4, **settings).history
    for path in Path("run/checkpoints").glob("iteration_*"):
        path.unlink()
    best = torch.load("run/checkpoints/best.pt")["progress"]["iterations"]
    after = resume(5).history
    assert f"best.pt, from iteration {best}" in capsys.readouterr().err
    assert after[:best] == before[:best]
    assert len(after) == 5
    aside = Path("run/result.replaced.jsonl")
    assert before[best:] == ([*map(json.loads, aside.read_text().splitlines())] if best < 4 else [])


@pytest.mark.slow
def test_a_best_that_is_later_than_the_checkpoint_is_not_replaced_by_a_worse():
    train(2)
    best = torch.load("run/checkpoints/best.pt") | {"best_return": 1e9}
    torch.save(best, "run/checkpoints/best.pt")
    resume(12)
    assert torch.load("run/checkpoints/best.pt")["best_return"] == 1e9


def test_a_finished_run_without_checkpoints_keeps_its_results():
    rows = train(2).history
    shutil.rmtree("run/checkpoints")
    with pytest.raises(rlkit.ConfigError, match="its checkpoints are gone"):
        resume(3)
    assert read_results("run") == rows


def test_checkpoints_without_results_are_not_trained_over():
    train(2)
    Path("run/result.jsonl").unlink()
    with pytest.raises(rlkit.ConfigError, match="already holds a run"):
        train(2)


@pytest.mark.slow
def test_resuming_into_another_directory_is_a_fork():
    train(2)
    before = contents("run")
    with pytest.raises(rlkit.ConfigError, match="nothing would train"):
        resume(2, "fork", **{"optimizer.lr": 0.5})
    fork = resume(4, "fork")
    cli("resume=run", "stop.iterations=4", "hydra.run.dir=by_command")
    cli("-m", "resume=run", "stop.iterations=3", "optimizer.lr=0.1,0.2", "hydra.sweep.dir=sweep")
    assert contents("run") == before
    assert json.loads(Path("fork/run.json").read_text())["tags"]["forked_from"].endswith("run")
    assert (
        untimed(fork.history) == untimed(read_results("by_command")) == untimed(resume(4).history)
    )
    assert [read_results(f"sweep/{job}")[-1]["train/lr"] for job in "01"] == [0.1, 0.2]


@pytest.mark.slow
def test_a_run_with_nothing_left_to_train_is_not_relabelled():
    train(3)
    before = Path("run/config.yaml").read_text()
    with pytest.raises(rlkit.ConfigError, match=r"optimizer.lr: 0.0005 -> 0.5. Raise stop.iter"):
        resume(3, **{"optimizer.lr": 0.5})
    resume(1)
    assert Path("run/config.yaml").read_text() == before


@pytest.mark.slow
@pytest.mark.parametrize("junk", [b"\n", b"\r\n\n", b"\0" * 300, b"\0" * 300 + b"\n"])
def test_what_editors_and_power_cuts_leave_in_the_results(junk):
    train(2)
    with Path("run/result.jsonl").open("ab") as file:
        file.write(junk)
    Path("run/run.json").write_text("")
    assert [row["iteration"] for row in resume(3).history] == [1, 2, 3]
    assert len(read_results("run")) == 3


def test_a_line_that_is_no_row_is_named():
    train(2)
    with Path("run/result.jsonl").open("a") as file:
        file.write("my note\n")
    with pytest.raises(rlkit.ConfigError, match=r"Line 3 of .*result.jsonl"):
        resume(3)


@pytest.mark.slow
@pytest.mark.parametrize("at", ["command", "optimizer:", "  lr: 0.01"])
def test_a_config_that_was_cut_short_is_taken_from_the_checkpoint(at, capsys):
    train(2, **{"optimizer.lr": 0.01})
    text = Path("run/config.yaml").read_text()
    Path("run/config.yaml").write_text(text[: text.index(at)])
    rlkit.load_policy("run")
    last = resume(3).history[-1]
    assert (last["train/lr"], last["batch/realized"]) == (0.01, 200)
    assert yaml.safe_load(Path("run/config.yaml").read_text())["optimizer"]["lr"] == 0.01


def test_code_that_only_the_checkpoint_names_needs_trust():
    train(1, **{"env.id": "gymnasium.envs.classic_control:CartPoleEnv"})
    Path("run/config.yaml").write_text("")
    Path("run/signatures.txt").write_text("")
    with pytest.raises(rlkit.ConfigError, match=r"env.id=gymnasium.*trust_code"):
        resume(2)


@pytest.mark.slow
def test_a_directory_that_cannot_be_written_is_named():
    train(1)
    Path("file").touch()
    with pytest.raises(rlkit.ConfigError, match=r"Cannot write in .*file/run"):
        resume(2, "file/run")
    Path("run/report.csv.partial").symlink_to("/dev/full")
    failed = cli("command=report", "runs=run", expect=1)
    assert "report.csv: No space left" in failed.stderr
    assert "[HYDRA]" not in failed.stdout

"""A run's status, score and counts are its own."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import rlkit
from rlkit.tracking.results import last_value
from tests.helpers import ROOT, cli, keys, read_results, start_cli, wait_until
from tests.toys import Counter

SHORT = "device=cpu", "algorithm.train_batch_size=16", "stop.iterations=2", "tracking.enabled=false"


class Course(Counter):
    def __init__(self):
        super().__init__(3)
        self.obstacles, self.friction, self.level = [], {}, 0

    def add_obstacle(self, place):
        self.obstacles.append(place)

    def set_friction(self, wheel, value):
        self.friction[wheel] = value

    def level_up(self):
        self.level += 1
        return self.level


def on_run_start(run):
    run.call("add_obstacle", 1)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_resumed_env_is_as_it_was(workers):
    options = keys({"callbacks": [on_run_start], "stop.iterations": 1}, B=16, N=1, workers=workers)
    with rlkit.Trainer(Course, options, run_dir="run") as trainer:
        for call in ("add_obstacle", 3), ("add_obstacle", 5), ("set_friction", 0, 7), ("level_up",):
            trainer.call(*call)
        trainer.fit()
        for call in ("set_friction", 1, 9), ("level_up",), ("add_obstacle", 5):
            trainer.call(*call)
    for _ in range(2):
        with rlkit.Trainer(None, {"resume": "run"}) as trainer:
            state = [trainer.call(name)[0] for name in ("obstacles", "friction", "level")]
        assert state == [[1, 3, 5, 5], {0: 7, 1: 9}, 2]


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
    subprocess.run([sys.executable, "-c", script + ending], capture_output=True, check=False)
    assert json.loads(Path("run/run.json").read_text())["status"] == status


@pytest.mark.slow
def test_changed_code_is_said_when_a_sweep_is_extended_and_in_its_report_and_by_a_rerun():
    source = "from tests.toys import Counter\ndef make():\n    return Counter({})\n"
    Path("mine.py").write_text(source.format(2))
    cli("-m", *SHORT, "env.id=mine:make", "seed=0,1", "hydra.sweep.dir=sweep")
    assert "Flag" not in cli("command=report", "runs=sweep").stderr
    Path("mine.py").write_text(source.format(1 + 1 + 1) + "\n")
    assert "the code is not what trained" in cli("resume=sweep", "seed=0,1,2").stderr
    assert (
        "Other code than 0's trained 2: modules.mine" in cli("command=report", "runs=sweep").stderr
    )
    assert "modules.mine" in cli("command=rerun", "checkpoint=sweep/0").stdout


class Diverging:
    """With a discount of 0.9 it scores that once, and then NaN. Otherwise it stays at 0.5."""

    def score(self, run):
        steady = run.config.algorithm.gamma != 0.9
        return 0.5 if steady else 0.9 if run.timesteps_total <= 16 else float("nan")

    @rlkit.hookimpl
    def on_iteration_end(self, run):
        return {"score": self.score(run)}

    @rlkit.hookimpl
    def on_episode_end(self, run):
        return {"of_episodes": self.score(run)}


def test_a_metric_that_ends_as_nan_has_no_last_value():
    options = {"callbacks": [Diverging], "algorithm.gamma": 0.9, "stop.iterations": 10}
    rows = rlkit.train(lambda: Counter(1), keys(options, B=16)).history
    for metric in ("Diverging/score", "Diverging/of_episodes"):
        assert (last_value(rows[:1], metric), last_value(rows, metric)) == (
            pytest.approx(0.9),
            None,
        )


@pytest.mark.slow
def test_a_trial_that_ends_as_nan_fails():
    search = "-m", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=4", "algorithm.gamma=0.9,0.99"
    scored = f"callbacks=[{__name__}:Diverging]", "objective=Diverging/score"
    printed = cli(*search, *SHORT, *scored).stdout
    assert "no result" in printed
    assert "at 0.5: algorithm.gamma=0.99" in printed


@pytest.mark.slow
def test_a_sweep_whose_seed_is_the_jobs_number_resumes():
    cli("-m", *SHORT, "algorithm.gamma=0.9,0.99", "seed=${hydra:job.num}", "hydra.sweep.dir=sweep")
    cli("resume=sweep", "stop.iterations=3")
    assert [len(read_results(f"sweep/{job}")) for job in (0, 1)] == [3, 3]
    assert set(rlkit.load_runs("sweep")["seed"]) == {0, 1}


@pytest.mark.slow
def test_a_pruned_search_on_a_cluster_keeps_a_journal_and_takes_its_options():
    search = "-m", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=2", "hydra.sweep.dir=sweep"
    pruner = "hydra.sweeper.pruner=median", "hydra.sweeper.pruner_config.n_startup_trials=1"
    cli(
        *search,
        *pruner,
        *SHORT,
        "hydra/launcher=submitit_local",
        "env.horizon=2",
        "algorithm.gamma=range(0,0.1,0.02)",
    )
    assert (Path("sweep/optuna.log").exists(), Path("sweep/optuna.db").exists()) == (True, False)
    assert "leaves out the search" not in cli("command=report", "runs=sweep").stderr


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


def ends_below_its_best_return(result):
    returns = [row["episode/return_mean"] for row in result.history]
    return returns[-1] < max(returns)


def test_self_plays_best_checkpoint_is_not_chosen_by_its_return_against_itself():
    game = "pettingzoo.classic.tictactoe.tictactoe:raw_env"
    options = keys({"multi_agent.self_play.enabled": True, "stop.iterations": 6}, B=64)
    runs = (rlkit.train(game, options | {"seed": seed}) for seed in range(10))
    result = next(filter(ends_below_its_best_return, runs))  # or the two rules would agree
    best = rlkit.load_policy(result.run_dir / "checkpoints/best.pt")
    first, last = (p._model.state_dict()["body.policy_head.weight"] for p in (best, result.policy))
    assert first.equal(last)
    with pytest.raises(rlkit.ConfigError, match=r"stop\.patience.*self-play"):
        rlkit.train(game, options | {"stop.patience": 2})


@pytest.mark.slow
def test_a_report_on_labels_in_any_script_prints_no_warning():
    for name in ("学習", "評価"):
        options = keys({"stop.iterations": 1, "env.kwargs": {"length": 3, "end": name}}, B=16)
        rlkit.train("tests.toys:Counter", options | {"env.horizon": 2}, run_dir=f"runs/{name}")
    assert "Warning" not in cli("command=report", "runs=runs", env={"PYTHONPATH": str(ROOT)}).stderr
    assert "学習" in Path("runs/report_files/curves_steps.svg").read_text("utf-8")

"""Population-based training, with real processes."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import yaml

from rlkit.sweeps.mutation import Choices, Interval
from tests.helpers import cli, read_results, start_cli, untimed, wait_until
from tests.toys import Counter

PBT = "-m", "hydra/sweeper=pbt", "hydra.sweeper.population=4", "hydra.sweeper.generations=3"
# The objective is the rate itself, so it is known who has to win.
RUN = (
    *("device=cpu", "env.id=tests.toys:Counter", "env.horizon=2", "stop.iterations=6"),
    *("algorithm.train_batch_size=16", "objective=train/lr", "quiet=true"),
    "optimizer.lr=tag(log,interval(1e-5,1e-2))",
)
UNTRACKED = "tracking.enabled=false"


def population_in(directory):
    return json.loads(Path(directory, "population.json").read_text())


def test_a_value_moves_by_a_step_and_stays_in_its_range():
    rng, rates = np.random.default_rng(0), Interval(1e-5, 1e5, is_logarithmic=True)
    assert {rates.near("1", rng) for _ in range(20)} == {"31.6228", "0.0316228"}
    assert {Interval(1, 21, False).near("20", rng) for _ in range(20)} == {"17", "21"}
    assert {Choices(list("abcd")).near("a", rng) for _ in range(20)} == {"a", "b"}


@pytest.mark.slow
@pytest.mark.usefixtures("default_store")
def test_the_worst_go_on_from_the_best_and_a_kill_changes_nothing():
    from mlflow import MlflowClient

    cli(*PBT, *RUN, "hydra.sweep.dir=whole")
    population, best = population_in("whole"), yaml.safe_load(Path("whole/best.yaml").read_text())
    members = population["members"]
    rates = [float(member["values"]["optimizer.lr"]) for member in members]
    assert (len(members), members[4]["parent"]) == (6, np.argmax(rates[:4]))
    assert np.argmin(rates[:4]) not in population["alive"]
    assert best["value"] == max(rates[number] for number in population["alive"])
    parent, child = (read_results(f"whole/member_{n}") for n in (members[5]["parent"], 5))
    assert child[:4] == parent[:4]
    assert [(row["train/lr"], row["pbt/optimizer.lr"]) for row in child[4:]] == [
        (rates[5],) * 2
    ] * 2

    client = MlflowClient(f"sqlite:///{Path('outputs/mlflow.db').resolve()}")
    run_id = json.loads(Path("whole/member_5/mlflow.json").read_text())["run_id"]
    assert client.get_run(run_id).data.tags["pbt.parent"] == f"member_{members[5]['parent']}"
    schedule = sorted(client.get_metric_history(run_id, "pbt/optimizer.lr"), key=lambda x: x.step)
    assert [point.value for point in schedule] == [row["train/lr"] for row in child]
    cli("command=report", "runs=whole", UNTRACKED)
    assert "The schedule of optimizer.lr" in Path("whole/report.html").read_text()

    parallel = "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "hydra.sweep.dir=killed"
    with start_cli(*PBT, *RUN, UNTRACKED, *parallel, start_new_session=True) as process:
        try:
            wait_until(Path("killed/member_4").exists)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    assert population_in("killed")["generation"] < 3
    cli("resume=killed", "hydra.launcher.n_jobs=1")
    assert population_in("killed") == population
    for number in range(6):
        rows = (untimed(read_results(f"{sweep}/member_{number}")) for sweep in ("whole", "killed"))
        assert next(rows) == next(rows)
    refusal = cli("resume=killed", "hydra.sweeper.population=5", expect=2).stderr
    assert "hydra.sweeper.population: 4 -> 5" in refusal


@pytest.mark.slow
def test_a_key_that_a_run_cannot_change_is_refused():
    done = cli(*PBT, *RUN, UNTRACKED, "model.layer_norm=true,false", expect=2)
    assert "model.layer_norm cannot change while a run trains" in done.stderr


class Ageing(Counter):
    """Episodes of one step, each of which pays how many steps the whole sweep has taken."""

    def __init__(self):
        super().__init__(1)

    def step(self, action):
        observation, _, *rest = super().step(action)
        with Path("steps").open("ab") as steps:  # each job imports this module anew
            steps.write(b".")
            return observation, float(steps.tell()), *rest


@pytest.mark.slow
def test_a_member_is_scored_on_the_episodes_of_that_generation():
    sizes = "hydra.sweeper.population=2", "hydra.sweeper.generations=2", "stop.iterations=2"
    run = f"env.id={__name__}:Ageing", "algorithm.train_batch_size=8", "device=cpu", UNTRACKED
    fixed = "hydra.sweeper.replaced_share=0", "algorithm.gamma=0.9,0.99", "hydra.sweep.dir=sweep"
    cli("-m", "hydra/sweeper=pbt", *sizes, *run, *fixed)
    first, second = (row["episode/return_mean"] for row in read_results("sweep/member_0"))
    assert second > first
    assert population_in("sweep")["members"][0]["scores"] == [first, 2 * second - first]

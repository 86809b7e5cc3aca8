"""Real searches, whose trials' values are known beforehand."""

import os
import shlex
import signal
from pathlib import Path

import pytest
import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser

import rlkit
from rlkit.config.keys import as_plain_data
from rlkit.config.parse import parse_config
from rlkit.report.search import Search
from rlkit.sweeps.search import distribution_of
from rlkit.sweeps.search_settings import SearchSettings
from rlkit.tracking.objective import direction_for, given_the_target
from rlkit.tracking.results import last_value
from rlkit.tracking.run_dir import RunDir
from rlkit.tracking.study import best_trial
from tests.helpers import cli, keys, read_results
from tests.toys import Counter

optuna = pytest.importorskip("optuna")

SEARCH = (
    *("-m", "hydra/sweeper=optuna", "hydra.sweep.dir=sweep", "device=cpu"),
    *("tracking.enabled=false", "algorithm.train_batch_size=20", "algorithm.num_sgd_iter=1"),
)
SCORED = *SEARCH, "callbacks=[tests.sweeps.test_search:Score]", "objective=Score/value"
TINY = "device=cpu", "algorithm.train_batch_size=16", "stop.iterations=2", "tracking.enabled=false"


class Score:
    """Gamma, plus the seed. It kills its process once, where the file `kill` says."""

    @rlkit.hookimpl
    def on_iteration_end(self, run, metrics):
        if (
            order := Path(f"kill.{len(list(Path('sweep').glob('[0-9]')))}.{metrics['iteration']}")
        ).exists():
            order.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return {"value": run.config.algorithm.gamma + run.config.seed}


def study():
    return optuna.load_study(
        study_name="rlkit", storage=f"sqlite:///{Path('sweep/optuna.db').resolve()}"
    )


def config_in(directory):
    return yaml.safe_load(Path(directory, "config.yaml").read_text())


@pytest.mark.slow
def test_a_search_survives_failures_is_continued_and_names_its_best_trial():
    space = "optimizer.lr=tag(log,interval(1e-5,1e-2))", "env.id=CartPole-v1,tests.toys:Exploding"
    search = *SEARCH[:5], *space, "stop.iterations=3", "objective=train/kl"
    cli(*search, "hydra.sweeper.n_trials=5")
    done = cli("resume=sweep", "hydra.sweeper.n_trials=8")
    assert "Trial 4" not in done.stdout
    configs = [config_in(f"sweep/{n}") for n in range(8)]
    assert len({config["optimizer"]["lr"] for config in configs}) == 8
    failed = [n for n, config in enumerate(configs) if "Exploding" in config["env"]["id"]]
    values = {n: read_results(f"sweep/{n}")[-1]["train/kl"] for n in range(8) if n not in failed}
    best = yaml.safe_load(Path("sweep/best.yaml").read_text())
    assert best["failed_trials"] == failed != []
    assert (best["trial"], best["value"]) == max(values.items(), key=lambda item: item[1])
    assert f"optimizer.lr={configs[best['trial']]['optimizer']['lr']}" in best["overrides"]


@pytest.mark.slow
def test_trials_of_two_seeds_are_pruned_resumed_reported_and_rerun():
    pruning = (
        "hydra.sweeper.pruner=threshold",
        "+hydra.sweeper.pruner_config={lower:1.6,n_warmup_steps:10}",
    )
    budget = "stop.iterations=10", "checkpoints.every_iterations=1", "hydra.sweeper.n_trials=8"
    Path("kill.2.4").touch()
    space = "algorithm.gamma=interval(0.0,1.0)", "algorithm.vf_loss_coeff=interval(0.1,1)"
    cli(*SCORED, *space, *pruning, *budget, "hydra.sweeper.seeds=[0,2]", expect=-signal.SIGKILL)
    before = Path("sweep/1/seed_2/result.jsonl").read_text()
    assert "Resuming after iteration 3" in cli("resume=sweep").stdout
    assert Path("sweep/1/seed_2/result.jsonl").read_text().startswith(before)

    trials = study().trials
    assert (len(trials), {trial.state.name for trial in trials}) == (8, {"COMPLETE", "PRUNED"})
    for trial in trials:
        gamma = trial.params["algorithm.gamma"]
        assert trial.value == pytest.approx(gamma + 1)
        assert trial.state.name == ("PRUNED" if gamma < 0.6 else "COMPLETE")
        for seed in (0, 2):
            assert len(read_results(f"sweep/{trial.number}/seed_{seed}")) == (
                5 if gamma < 0.6 else 10
            )

    cli("command=report", "runs=sweep", "objective=Score/value")
    command = yaml.safe_load(Path("sweep/best.yaml").read_text())["on_fresh_seeds"]
    page = Path("sweep/report.html").read_text()
    assert (command in page, '>pruned</td><td data-title="counted">no<' in page) == (True, True)
    cli(*shlex.split(command)[1:], "hydra.sweep.dir=fresh")
    fresh = [config_in(f"fresh/{job}") for job in range(5)]
    assert [config["seed"] for config in fresh] == [1, 3, 4, 5, 6]
    assert {c["algorithm"]["gamma"] for c in fresh} == {study().best_params["algorithm.gamma"]}
    refusal = cli("resume=sweep", "hydra.sweeper.seeds=[0,1]", expect=2).stderr
    assert "hydra.sweeper.seeds: [0,2] -> [0,1]" in refusal


@pytest.mark.slow
def test_a_search_goes_on_only_as_the_same_search():
    common = *SEARCH, "stop.iterations=3", "objective=train/entropy"
    search = *common, "algorithm.gamma=0.9,0.99", "seed=0,1"
    assert "may only be the luckiest" in cli(*search, "hydra.sweeper.n_trials=1").stderr
    changes = "hydra.sweeper.direction=minimize", "env=acrobot", "objective=train/kl"
    refusal = cli(*common, "algorithm.gamma=0.9,0.95", *changes, expect=2).stderr
    assert "direction: maximize -> minimize" in refusal
    assert "algorithm.gamma: 0.9,0.99 -> 0.9,0.95" in refusal
    assert "env.id: CartPole-v1 -> Acrobot-v1" in refusal
    assert "objective: train/entropy -> train/kl" in refusal
    assert "Trial 1:" in cli("resume=sweep", "hydra.sweeper.n_trials=2", "quiet=true").stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "nothing to search"), (["seed=0,1", "hydra.sweeper.seeds=[0,1]"], "Leave out seed")],
)
def test_mistakes_in_a_search(arguments, message):
    assert message in cli(*SEARCH, *arguments, expect=2).stderr


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"n_trials": 0}, "n_trials=0: expected"),
        ({"trials": 2}, "Did you mean n_trials"),
        ({"seeds": [1, 1]}, "a seed twice"),
        ({"pruner": "medain"}, "median"),
        ({"pruner_config": {"n_warmup_steps": 1}}, "needs a hydra.sweeper.pruner"),
        ({"pruner": "median", "pruner_config": {"warmup": 1}}, "MedianPruner.*warmup"),
    ],
)
def test_mistakes_in_its_settings(values, message):
    usual = {"n_trials": 1, "n_jobs": 1, "seed": 0, "direction": "maximize"}
    with pytest.raises(rlkit.ConfigError, match=message):
        SearchSettings.parse(usual | values).build_pruner()


def test_ranges_stay_ordered():
    def of(values, trials=()):
        return distribution_of(OverridesParser.create().parse_override(f"x={values}"), trials)

    kinds = optuna.distributions
    assert of("range(1,10,4)") == of("range(9,0,-4)") == kinds.IntDistribution(1, 9, step=4)
    assert of("range(0.1,0.4,0.1)") == kinds.FloatDistribution(0.1, 0.3, step=0.1)
    assert of("tag(log,range(1,1000000001))") == kinds.IntDistribution(1, 10**9, log=True)
    choices = kinds.CategoricalDistribution(["1", "2"])
    earlier = optuna.create_trial(params={"x": "1"}, distributions={"x": choices}, value=0)
    assert of("range(1,3)", [earlier]) == choices
    with pytest.raises(rlkit.ConfigError, match="empty"):
        of("range(3,3)")


@pytest.mark.slow
def test_the_parameter_that_decides_is_the_important_one_even_if_most_trials_were_pruned():
    def objective(trial):
        trial.suggest_float("idle", 0, 1)
        trial.report(value := trial.suggest_float("decisive", 0, 1), 1)
        if value > 0.05:
            raise optuna.TrialPruned
        return value

    storage, sampler = f"sqlite:///{Path('optuna.db').resolve()}", optuna.samplers.RandomSampler(0)
    optuna.create_study(storage=storage, study_name="rlkit", sampler=sampler).optimize(
        objective, 50
    )
    search = Search(RunDir("."))
    assert search.importance["decisive"] > 0.7
    assert [row["value"] for row in search.rows()] == sorted(r["decisive"] for r in search.rows())


@pytest.mark.parametrize(
    ("objective", "scores", "direction"),
    [
        ("episode/return_mean", [100, 100, 5], "maximize"),
        ("timesteps_total", [30, 20, 50], "minimize"),
    ],
)
def test_the_trial_that_reaches_a_target_first_is_the_best(objective, scores, direction):
    stop = {"stop.episode_return_mean": 100, "stop.timesteps_total": 50}
    config, sweep = parse_config({"objective": objective} | stop), RunDir("sweep")
    search = optuna.create_study(direction=direction_for(config))
    for number, returns in enumerate([[1, 2, 130], [1, 101], [5]]):  # the last one gave up
        (files := RunDir(sweep.path / str(number))).describe(as_plain_data(config), {})
        for done, value in enumerate(returns, 1):
            files.append_result(
                {"iteration": done, "timesteps_total": 10 * done, "episode/return_mean": value}
            )
        rows = files.read_results()
        search.add_trial(
            optuna.create_trial(value=given_the_target(rows[-1][objective], rows, config))
        )
    assert (search.direction.name.lower(), [t.value for t in search.trials]) == (direction, scores)
    assert best_trial(search, sweep).number == 1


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
    printed = cli(*search, *TINY, *scored).stdout
    assert "no result" in printed
    assert "at 0.5: algorithm.gamma=0.99" in printed


@pytest.mark.slow
def test_a_pruned_search_on_a_cluster_keeps_a_journal_and_takes_its_options():
    search = "-m", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=2", "hydra.sweep.dir=sweep"
    pruner = "hydra.sweeper.pruner=median", "hydra.sweeper.pruner_config.n_startup_trials=1"
    cli(
        *search,
        *pruner,
        *TINY,
        "hydra/launcher=submitit_local",
        "env.horizon=2",
        "algorithm.gamma=range(0,0.1,0.02)",
    )
    assert (Path("sweep/optuna.log").exists(), Path("sweep/optuna.db").exists()) == (True, False)
    assert "leaves out the search" not in cli("command=report", "runs=sweep").stderr

import csv
import re
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

import rlkit
from rlkit.cli.report import write_report
from rlkit.config.compose import compose_config
from rlkit.config.keys import as_plain_data
from rlkit.config.parse import parse_config
from rlkit.config.schema import TrackingConfig
from rlkit.messages import rounded
from rlkit.report.aggregates import Aggregates
from rlkit.report.comparison import Comparison
from rlkit.report.figures import Chart, shortened
from rlkit.report.flags import flags_about
from rlkit.report.standings import Standings
from rlkit.report.tables import outcome_rows
from rlkit.tracking.run_dir import RunDir, read_json, write_json
from tests.helpers import cli, invocation, keys
from tests.toys import Counter, Exploding


def report(**settings):
    write_report(invocation({"runs": "runs", **settings}))
    with Path("runs/report.csv").open() as file:
        return Path("runs/report.html").read_text(), list(csv.DictReader(file))


def write_run(name, finals, settings, status="FINISHED", typed=None, **tags):
    """Its returns are `finals`, an iteration for each."""
    files = RunDir(f"runs/{name}")
    files.describe(as_plain_data(parse_config(settings)), {})
    write_json(files.record, {"status": status, "tags": tags, "params": typed or {}})
    for done, value in enumerate(finals, 1):
        counts = {"iteration": done, "timesteps_total": 10 * done, "time/total_s": done / 2}
        files.append_result(counts | {"episode/return_mean": value})


@pytest.fixture
def two_envs():
    """Each env has a gamma of its own, and each algorithm a learning rate on each env."""
    scores = {
        "a": {"ppo": [0, 4], "a2c": [6, 10]},
        "b_é": {"ppo": [-300, -100], "a2c": [-200, -200]},
    }
    for place, (env, by_algorithm) in enumerate(scores.items(), 1):
        for algorithm, finals in by_algorithm.items():
            for seed, final in enumerate(finals):
                own = {
                    "algorithm.gamma": place / 4,
                    "optimizer.lr": place * 1e-3 / (1 + (algorithm == "ppo")),
                }
                settings = {"env.id": env, "algorithm.name": algorithm, "seed": seed} | own
                write_run(f"{env}/{algorithm}{seed}", [final - 1, final], settings)


@pytest.mark.slow
def test_settings_are_compared_over_envs_as_worked_by_hand(two_envs):
    page, _ = report()
    # Scaled, a2c has 0.6, 1, 0.5 and 0.5, and ppo 0, 0.4, 0 and 1.
    page = re.sub("<td [^>]*>", "<td>", page)
    assert "<td>algorithm.name=a2c</td><td>0.55</td>" in page
    assert "<td>algorithm.name=ppo</td><td>0.2</td>" in page
    assert "<td>algorithm.name=ppo</td><td>too few seeds to tell</td>" in page
    assert [page.count(f'<img alt="{env}"') for env in ("a", "b_é")] == [3, 3]
    latex = Path("runs/report_files/table.tex").read_text()
    assert r"b\_é & $-$200 ($-$300 to $-$100) & $-$200 \\" in latex
    for figure in ("curves_steps", "curves_seconds", "over_envs", "time"):
        assert Path(f"runs/report_files/{figure}.pdf").read_bytes().startswith(b"%PDF")
        assert "<svg" in Path(f"runs/report_files/{figure}.svg").read_text()


def test_given_ranges_replace_the_observed_ones(two_envs):
    def iqm(ranges):
        runs = Comparison.read("runs", TrackingConfig())
        return Aggregates(runs, "episode/return_mean", ranges, False).iqm["algorithm.name=a2c"]

    assert iqm({"a": [0, 100], "b_é": [0, -1000]}).middle == pytest.approx((0.1 + 0.2) / 2)
    for ranges, message in [({"a": [0, 1]}, "lacks b_é"), ({"b_e": [0, 1]}, "Did you mean b_é")]:
        with pytest.raises(rlkit.ConfigError, match=message):
            iqm(ranges)


@pytest.mark.slow
def test_the_curves_are_one_tidy_table_in_a_file_and_in_python(two_envs):
    report()
    frame, path = rlkit.load_runs("runs"), Path("runs/report_files/curves.csv")
    assert path.read_bytes().startswith(b"\xef\xbb\xbfrun,env,setting,env.id,optimizer.lr,")
    assert path.read_bytes().count(b"\r\n") == 1 + 16
    pd.testing.assert_frame_equal(pd.read_csv(path, keep_default_na=False), frame)
    finals = frame[frame["iteration"] == 2].groupby(["env", "algorithm.name"])
    assert finals["episode/return_mean"].mean().tolist() == [8, 2, -200, -200]


def test_unusual_runs_are_marked_and_damaged_ones_are_named_and_left_out(capsys):
    write_run("resumed", [1], {"seed": 0}, **{"resume.1": "after iteration 0"})
    write_run("again", [5], {"seed": 0})
    write_run("forked", [3], {"seed": 1}, forked_from="elsewhere")
    write_run("pruned", [100], {"seed": 2}, stop_reason="pruned")
    write_run("failed", [100], {"seed": 3}, "FAILED")
    damage = {"garbled": ("result.jsonl", "{oops\n"), "cut": ("config.yaml", "seed: [")}
    damage |= {"wordy": ("result.jsonl", '{"iteration": 1, "timesteps_total": "many"}\n')}
    for name, (file, text) in damage.items():
        write_run(name, [100], {})
        Path("runs", name, file).write_text(text)
    page, rows = report()
    marks = {"resumed": "resumed", "again": "", "forked": "warm-started"}
    assert {r["run"]: r["marks"] for r in rows} == marks | {"pruned": "pruned", "failed": "failed"}
    assert {row["setting_iqm"] for row in rows} == {"3.0"}
    assert "seed=0 counts 2 times" in page
    capsys.readouterr()
    assert len(rlkit.load_runs("runs")) == 5
    for told in page, capsys.readouterr().err:
        assert all(f"Run {name} is damaged" in told for name in damage)


@pytest.mark.slow
def test_runs_are_grouped_over_seeds_and_a_slightly_different_realized_batch_is_noted():
    for mode in ("truncate_episodes", "complete_episodes"):
        for seed, length in enumerate([7, 11]):
            settings = keys({"stop.iterations": 2}, mode=mode, seed=seed, N=1, B=20)
            rlkit.train(lambda n=length: Counter(n), settings, run_dir=f"runs/{mode}{seed}")
    with pytest.raises(ZeroDivisionError):
        rlkit.train(lambda: Exploding(), settings, run_dir="runs/broken")
    page, rows = report()
    whole = [row for row in rows if row["run"].startswith("complete")]
    assert {row["setting"] for row in whole} == {"batch_mode.name=complete_episodes"}
    assert [row["batch/realized_max"] for row in whole] == ["21.0", "22.0"]
    assert [whole[0][f"setting_{name}"] for name in ("ci_low", "iqm", "ci_high")] == [
        "",
        "9.0",
        "",
    ]
    assert (
        "With algorithm.train_batch_size=20, batch/realized averaged 21 in complete_episodes0"
        in page.partition("Requested and realized batches")[2]
    )
    assert "Run broken is FAILED" in page
    with pytest.raises(rlkit.ConfigError, match="Did you mean episode/length_mean"):
        report(objective="episode/lenght_mean")


@pytest.mark.slow
def test_users_text_stays_text():
    for directory, note in [("=1+1", "<script>alert(1)</script>"), ("b", r"$\broken{$")]:
        settings = keys({"stop.iterations": 1, "env.kwargs": {"note": note}}, B=16)
        rlkit.train(lambda note: Counter(2), settings, run_dir=f"runs/{directory}")
    page, rows = report()
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert "Warnings" not in page
    assert sorted(row["run"] for row in rows) == ["'=1+1", "b"]
    assert "\n'=1+1," in Path("runs/report_files/curves.csv").read_text()
    assert r"\$\textbackslash{}" in Path("runs/report_files/table.tex").read_text()


@pytest.mark.slow
def test_the_layout_of_the_first_batch_is_saved():
    settings = keys({"stop.iterations": 2, "model.use_lstm": True}, N=2, B=17, F=4, L=3)
    layout = read_json(rlkit.train(lambda: Counter(5), settings).run_dir / "batch_layout.json")
    assert layout["sequence_length"] == 3
    assert layout["lanes"] == [
        {"steps": 9, "terminated": [5], "truncated": [], "cut": [4, 8, 9]},
        {"steps": 8, "terminated": [5], "truncated": [], "cut": [4, 8]},
    ]


def compared(metric="episode/return_mean", lower_is_better=False):
    """Return the report's sentence, and its table of outcomes."""
    runs = Comparison.read("runs", TrackingConfig(enabled=False))
    aggregates = Aggregates(runs, metric, {}, lower_is_better)
    return aggregates.conclusion(), outcome_rows(runs, aggregates.scorings, metric)


@pytest.mark.slow
@pytest.mark.parametrize(
    "typed",
    [
        ["batch_mode=truncate_episodes", "batch_mode=complete_episodes"],
        ["model=mlp", "model=lstm", "model=gru"],
        ["+experiment=cartpole", "+experiment=cartpole_dqn"],
    ],
)
def test_settings_are_called_by_the_presets_that_were_typed(typed):
    for place, argument in enumerate(typed):
        write_run(place, [-place], as_plain_data(compose_config([argument])))
    assert [row["setting"] for row in compared()[1]] == [each.lstrip("+") for each in typed]


def test_an_earlier_sweep_is_named_by_its_arguments_and_drawn_values_are_rounded():
    for place, (model, rate) in enumerate([("lstm", 0.0012345678901234), ("gru", 0.00123401)]):
        settings = {"model.memory": model, "model.max_seq_len": 5 + place, "optimizer.lr": rate}
        write_run(place, [-place], settings, typed={"model": model, "optimizer.lr": str(rate)})
    names = [row["setting"] for row in compared()[1]]
    assert names == ["model=lstm optimizer.lr=0.001235", "model=gru optimizer.lr=0.001234"]


@pytest.mark.slow_after(2)
@pytest.mark.parametrize(
    ("ours", "theirs", "sentence"),
    [
        ([39.24], [39.23], "There are too few seeds to tell"),
        ([500] * 5, [500] * 5, "No setting wins: "),
        ([7, 8, 9], [1, 2, 3], "There are too few seeds to tell"),
        ([6, 7, 8, 9], [1, 2, 3, 4], "algorithm.gamma=0.9 wins, with the highest final episode/"),
        ([2, 4, 6, 8, 10], [1, 3, 5, 7, 9], "No setting wins clearly. algorithm.gamma=0.9 has"),
    ],
)
def test_a_setting_wins_only_if_the_seeds_show_it(ours, theirs, sentence):
    for gamma, finals in (0.5, theirs), (0.9, ours):
        for seed, final in enumerate(finals):
            write_run(f"{gamma}/{seed}", [final], {"algorithm.gamma": gamma, "seed": seed})
    conclusion, rows = compared()
    assert conclusion.startswith(sentence)
    assert ours == theirs or [row["setting"][-3:] for row in rows] == ["0.9", "0.5"]


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["episode/return_mean", "timesteps_total"])
def test_runs_that_stop_at_a_target_are_ranked_by_their_steps(objective, capsys, monkeypatch):
    monkeypatch.setattr(Chart, "files", lambda chart: {})
    monkeypatch.setattr(Chart, "panels_as_svg", lambda chart: {})
    curves = {0.7: [1], 0.8: [1, 2, 3, 130], 0.9: [1, 101]}  # the first gives up at once
    for gamma, returns in curves.items():
        for seed in range(4):
            settings = {"algorithm.gamma": gamma, "seed": seed, "stop.episode_return_mean": 100}
            write_run(f"{gamma}/{seed}", returns, settings)
    page, _ = report(objective=objective)
    sentence = "algorithm.gamma=0.9 wins, with the fewest steps to the target."
    printed = capsys.readouterr().out
    assert (sentence in page, sentence in printed) == (True, True)
    assert printed.startswith(
        "CartPole-v1, algorithm.gamma=0.9\n  runs: 4\n  reached the target: 4"
    )


@pytest.mark.parametrize(("realized", "is_flagged"), [(1020, False), (1500, True)])
def test_only_a_batch_that_is_much_larger_than_asked_is_a_warning(realized, is_flagged):
    for mode, size in ("truncate_episodes", 1000), ("complete_episodes", realized):
        write_run(mode, [], {"batch_mode.name": mode, "algorithm.train_batch_size": 1000})
        row = {"iteration": 1, "timesteps_total": size, "time/total_s": 1, "batch/realized": size}
        RunDir(f"runs/{mode}").append_result(row)
    runs = Comparison.read("runs", TrackingConfig())
    assert bool(list(flags_about(runs, "batch/realized"))) == is_flagged


def test_labels_keep_their_numbers_whole():
    assert [rounded(*each) for each in [(247.3, 2), (99.7, 2), (123456.7,), (1e-8,)]] == [
        *("247", "100", "123,457", "1e-08")
    ]
    label = "algorithm.sgd_minibatch_size=128 algorithm.train_batch_size=2000 optimizer.lr=0.0003"
    assert shortened(label, 40) == "sgd_minib…=128 train_bat…=2000 lr=0.0003"
    for most in range(8, len(label)):
        assert len(short := shortened(label, most)) <= most
        assert set(re.findall(r"[\d.]*\d", short)) <= {"128", "2000", "0.0003"}


def test_a_log_axis_has_plain_numbers():
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        chart = Chart("", {"": lambda axes: axes.semilogy([1e-4, 1e-1])})
        (svg,) = chart.panels_as_svg().values()
    assert (b">0.001<" in svg, b"mathdefault" in svg) == (True, False)


@pytest.mark.parametrize(("wins", "sentence"), [(6, "No player wins clearly. a"), (9, "a wins.")])
def test_a_tournament_has_a_winner_only_if_the_games_show_one(wins, sentence):
    results = np.zeros((2, 2, 3), int)
    results[0, 1], results[1, 0] = (wins, 0, 10 - wins), (10 - wins, 0, wins)
    assert Standings("ab", results).conclusion().startswith(sentence)


@pytest.mark.slow
def test_a_report_on_labels_in_any_script_prints_no_warning():
    for name in ("学習", "評価"):
        options = keys({"stop.iterations": 1, "env.kwargs": {"length": 3, "end": name}}, B=16)
        rlkit.train("tests.toys:Counter", options | {"env.horizon": 2}, run_dir=f"runs/{name}")
    assert "Warning" not in cli("command=report", "runs=runs").stderr
    assert "学習" in Path("runs/report_files/curves_steps.svg").read_text("utf-8")

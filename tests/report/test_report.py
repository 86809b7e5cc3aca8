import csv
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import bootstrap, trim_mean

import rlkit
from rlkit.cli.report import write_report
from rlkit.config.parse import parse_config
from rlkit.report.statistics import interquartile_mean
from rlkit.tracking.run_dir import read_json
from tests.helpers import keys
from tests.toys import Counter, Exploding


def report(**settings):
    write_report(parse_config({"runs": "runs", **settings}))
    with Path("runs/report.csv").open() as file:
        return Path("runs/report.html").read_text(), list(csv.DictReader(file))


def test_the_interquartile_mean_by_hand_and_its_interval_against_scipy():
    values = [-100, 1, 2, 3, 4, 10, 20, 1000]
    assert interquartile_mean(values).middle == (2 + 3 + 4 + 10) / 4
    sample = np.random.default_rng(1).normal(size=30)
    theirs = bootstrap([sample], lambda x: trim_mean(x, 0.25), method="percentile", rng=0)
    assert interquartile_mean(sample)[1:] == pytest.approx(theirs.confidence_interval, abs=0.04)
    assert np.isnan(interquartile_mean([3.0]).low)


def test_runs_are_grouped_over_seeds_and_a_different_realized_batch_is_flagged():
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
        "7.0",
        "9.0",
        "11.0",
    ]
    assert (
        "With algorithm.train_batch_size=20, batch/realized averaged 21 in complete_episodes0"
        in page
    )
    assert "Run broken is FAILED" in page
    assert page.count("data:image/svg+xml") == 2
    with pytest.raises(rlkit.ConfigError, match="Did you mean episode/length_mean"):
        report(objective="episode/lenght_mean")


def test_users_text_stays_text():
    for directory, note in [("=1+1", "<script>alert(1)</script>"), ("b", r"$\broken{$")]:
        settings = keys({"stop.iterations": 1, "env.kwargs": {"note": note}}, B=16)
        rlkit.train(lambda note: Counter(2), settings, run_dir=f"runs/{directory}")
    page, rows = report()
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert "None: runs that asked" in page
    assert sorted(row["run"] for row in rows) == ["'=1+1", "b"]


def test_the_layout_of_the_first_batch_is_saved():
    settings = keys({"stop.iterations": 2, "model.use_lstm": True}, N=2, B=17, F=4, L=3)
    layout = read_json(rlkit.train(lambda: Counter(5), settings).run_dir / "batch_layout.json")
    assert layout["sequence_length"] == 3
    assert layout["lanes"] == [
        {"steps": 9, "terminated": [5], "truncated": [], "cut": [4, 8, 9]},
        {"steps": 8, "terminated": [5], "truncated": [], "cut": [4, 8]},
    ]

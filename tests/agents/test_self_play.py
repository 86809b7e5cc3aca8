"""The pool, its draws, and tournaments."""

import csv
import math
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import expit, log_expit

import rlkit
from rlkit.config.schema import SelfPlay
from rlkit.report.standings import rate
from rlkit.sampling.pool import CURRENT, Pool
from tests.games import TIC_TAC_TOE, HigherWins, Script, always, league
from tests.helpers import cli, collect, iterate, keys, loop_for, make_job
from tests.teams import Rendezvous, Unlike


def test_the_odds_by_hand():
    pool, model = Pool(SelfPlay(current=2, uniform=2, prioritized=6)), torch.nn.Linear(1, 1)
    assert pool.odds()[0].tolist() == [CURRENT]
    for steps in (0, 19_999, 20_001):
        pool.offer(model, steps)
    pool.note([(0, 1), (20_001, 0), (CURRENT, 1)])  # the scores are now 3/4 and 1/4
    members, odds = pool.odds()
    assert members.tolist() == [CURRENT, 0, 20_001]
    assert odds == pytest.approx([0.2, 0.1 + 0.6 / 10, 0.1 + 0.6 * 9 / 10], abs=1e-3)


def test_a_full_pool_still_spans_the_run():
    pool = Pool(SelfPlay(pool_size=10, snapshot_every=1))
    for steps in range(200):
        pool.offer(torch.nn.Linear(1, 1), steps)
    assert (len(pool.snapshots), max(pool.snapshots)) == (10, 199)
    assert np.diff([0, *pool.snapshots]).max() <= 2 * 200 / 10


@pytest.mark.slow
@pytest.mark.parametrize("fast_path", [True, False])
def test_each_game_is_played_by_the_snapshot_that_it_drew(fast_path):
    options = league(current=0, uniform=0, prioritized=1, pool_size=2) | {"fast_path": fast_path}
    with loop_for(HigherWins, options, B=200, N=16) as loop:
        opponents = loop.sampler.opponents
        for steps, number in enumerate((0, 4, 2)):
            always(loop, number)
            loop.progress.timesteps = min(steps, 1)
            collect(loop)
        rewards = Counter(np.concatenate([collect(loop)["reward"] for _ in range(3)]).tolist())
        scores = [snapshot.score for snapshot in opponents.pool.snapshots.values()]
    assert scores[0] > 0.95 > 0.05 > scores[1]  # 2 beats 0, and loses to 4
    assert rewards[-1] > 0.95 * 600  # so it is all but always given the 4


@pytest.mark.slow
def test_seats_are_shuffled_and_only_the_learners_rows_train():
    with loop_for(Script, league(), B=600, N=4) as loop:
        batch = collect(loop)
        row = iterate(loop)
    games = {game: set() for game in batch["obs"][:, 2]}
    for agent, _, game in batch["obs"]:
        games[game].add(agent)
    seats = Counter(map(tuple, games.values()))
    assert seats.keys() == {(0,), (1,)}
    assert 0.4 < seats[0,] / len(games) < 0.6
    assert [row[f"policy/learner/episode/as_{seat}/win_rate"] for seat in "xo"] == [1, 0]
    assert row["episode/return_mean"] == pytest.approx(1.125 + 0.625 * row["episode/win_rate"])
    assert {f"policy/learner/episode/against_{x}/win_rate" for x in ("current", "past")} < {*row}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "options"),
    [
        (TIC_TAC_TOE, {"model.use_lstm": True, "model.max_seq_len": 4, "sampler.overlap": True}),
        (TIC_TAC_TOE, {"algorithm.name": "dqn", "algorithm.steps_per_iteration": 40}),
        (TIC_TAC_TOE, {"model.encoder": "cnn", "batch_mode.name": "complete_episodes"}),
        (Rendezvous, {"multi_agent.critic": "central"}),
    ],
    ids=["memory", "replay", "cnn", "parallel"],
)
def test_the_pool_survives_a_resume(env, options):
    options = options | league(snapshot_every=40) | {"evaluation.every_iterations": 2}
    first = rlkit.train(env, keys(options | {"stop.iterations": 2}, B=40, N=2), run_dir="run")
    before = torch.load(first.checkpoint)["pool"]
    second = rlkit.train(None, {"resume": "run", "stop.iterations": 3})
    after = torch.load(second.checkpoint)["pool"]
    assert (len(before), second.metrics["self_play/pool_size"]) == (2, 3)
    for steps, snapshot in before.items():
        torch.testing.assert_close(after[steps]["weights"], snapshot["weights"], rtol=0, atol=0)
    assert "policy/learner/evaluation/against_random/win_rate" in second.metrics


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("CartPole-v1", league(), "needs several agents"),
        (Unlike, league(), "picker_0 and pusher have different spaces"),
        (Script, league() | {"multi_agent.policies": {"a": {"agents": "x"}}}, "fills every seat"),
        (Script, league(pool=3), "Did you mean pool_size"),
        (Script, league(current=0, uniform=0, prioritized=0), "cannot all be 0"),
        (Script, league(enabled=False), "snapshot_every=1 has no effect"),
        (Script, {"multi_agent.self_play": True}, "Set multi_agent.self_play.enabled"),
    ],
)
def test_mistakes(env, options, message):
    with pytest.raises(rlkit.ConfigError, match=message):
        make_job(env, options | {"strict": True})


def test_two_ratings_by_hand():
    ratings = rate(np.array([[0, 89.5], [9.5, 0]]))  # with the extra draw, 90 to 10
    half_gap, error = 200 * math.log10(9), 200 / math.log(10) / math.sqrt(100 * 0.9 * 0.1)
    assert ratings.values == pytest.approx([half_gap, -half_gap])
    assert ratings.highs - ratings.values == pytest.approx([1.96 * error] * 2, 1e-4)


def test_ratings_are_the_likeliest_and_their_intervals_cover():
    rng, truth, covered = np.random.default_rng(0), np.array([-2, -0.5, 0, 1, 1.5]), []
    for _ in range(200):
        wins = np.triu(rng.binomial(100, expit(truth[:, None] - truth)), 1)
        points = wins + np.tril(100 - wins.T, -1)
        ratings, scaled = rate(points), truth * 400 / math.log(10)
        covered.append((ratings.lows < scaled) & (scaled < ratings.highs))
    assert 0.92 < np.mean(covered) < 0.98
    best = minimize(lambda x: -((points + 0.5) * log_expit(x[:, None] - x)).sum(), 0 * truth).x
    assert ratings.values == pytest.approx((best - best.mean()) * 400 / math.log(10), abs=0.05)


@pytest.mark.slow
def test_a_tournament_of_snapshots_and_scripts():
    options = league(snapshot_every=400) | {"optimizer.lr": 0.01, "stop.iterations": 6}
    rlkit.train("tests.games:HigherWins", keys(options, B=100), run_dir="<run>")
    players = "tournament.players=[random,tests.games:highest,tests.games:middling,'<run>@learner']"
    said = cli("command=tournament", "checkpoint='<run>'", players, "hydra.run.dir=cup").stdout
    matches = {
        (row["first"], row["second"]): [int(row[x]) for x in ("wins", "draws", "losses")]
        for row in csv.DictReader(Path("cup/matches.csv").read_text().splitlines())
    }
    assert len(matches) == 7 * 6
    assert (matches["highest", "middling"], matches["middling", "highest"]) == (
        [100, 0, 0],
        [0, 0, 100],
    )
    assert matches["random", "middling"] == pytest.approx([40, 20, 40], abs=15)
    table = csv.DictReader(Path("cup/ratings.csv").read_text().splitlines())
    low, high = ({}, {})
    for row in table:
        low[row["player"]], high[row["player"]] = int(row["low"]), int(row["high"])
    assert low["step 600"] > high["step 0"] > low["random"]
    assert low["step 0"] < high["random"]
    assert "&lt;run&gt;@learner" in Path("cup/tournament.html").read_text()
    assert "tournament.html" in said
    assert "win_rate" in cli("command=evaluate", "checkpoint='<run>'").stdout

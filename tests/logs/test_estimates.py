"""Estimates from logs, against problems whose values are known exactly."""

import json
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import beta, binom

import rlkit
from rlkit.checkpoints.best import Best
from rlkit.cli.estimate import estimate
from rlkit.cli.report import write_report
from rlkit.config.parse import parse_config
from rlkit.config.schema import CheckpointConfig
from rlkit.estimation.estimator import Estimator
from rlkit.estimation.fitted_q import steps_allowed
from rlkit.estimation.intervals import mean_interval
from rlkit.logs.reading import read_logs
from rlkit.tracking.results import score_of
from tests.helpers import cli, fresh_model, invocation, keys, make_job, read_results
from tests.logs.test_learning import MOVES, REWARDS, SMALL, Chain
from tests.toys import Sampled

LOGGED = np.array([[0.5, 0.5], [0.4, 0.6], [0.6, 0.4]])
POLICY = np.array([[0.2, 0.8], [0.9, 0.1], [0.3, 0.7]])
RISKS = np.array([[0.3, 0.05], [0.1, 0.3], [0.4, 0.1]])
ENDINGS = {
    "truncated": {"limits": [4]},
    "terminated": {"limits": [8], "risks": RISKS},
    "a fixed length marked as terminated": {"limits": [5], "is_marked": True, "bonus": 3},
    "cut by gaps": {"limits": [2, 3, 7], "risks": RISKS},
    "one step": {"limits": [1], "is_marked": True},
}


def exact_value(odds, gamma=1.0, *, limits, risks=0.0, bonus=0, is_marked=False):
    """Episodes start in any state. The `bonus` multiplies the reward of a limit's last step."""
    values = [(odds * REWARDS * (1 + bonus)).sum(1)]
    while len(values) < max(limits):
        values.append((odds * (REWARDS + gamma * (1 - risks) * (MOVES @ values[-1]))).sum(1))
    return np.mean([values[limit - 1] for limit in limits])


def chain_table(odds, episodes, *, limits, risks=0 * RISKS, bonus=0, is_marked=False):
    rng, rows = np.random.default_rng(0), []
    for episode in range(episodes):
        state = rng.integers(3)
        for left in reversed(range(rng.choice(limits))):
            action = int(rng.random() < odds[state, 1])
            ends = rng.random() < risks[state, action] or (is_marked and not left)
            reward = REWARDS[state, action] * (1 + bonus * (not left))
            rows.append([episode, state, action, reward, ends, odds[state, action]])
            if ends:
                break
            state = MOVES[state, action].cumsum().searchsorted(rng.random())
    columns = ["episode", "obs", "action", "reward", "terminated", "propensity"]
    return pd.DataFrame(rows, columns=columns)


def as_logs(table, env):
    table.to_csv("logs.csv", index=False)
    return read_logs(parse_config({"data.path": "logs.csv"}), env, 2**30)


def estimated(table, env, model, deterministic=True, gamma="auto"):
    logs = as_logs(table, env)
    return Estimator(logs, logs.lengths > 0, gamma).estimate(model, deterministic)


def linear_policy(env, weight=0.0, bias=0.0):
    job = make_job(env, {"model.fcnet_hiddens": []})
    model = fresh_model(job)
    with torch.no_grad():
        model.body.policy_head.weight.copy_(torch.as_tensor(weight))
        model.body.policy_head.bias.copy_(torch.as_tensor(bias))
    return job.env, model


def chain_policy(odds):
    return linear_policy(Chain, np.log(odds).T)


def with_spaces(features, actions):
    return partial(Sampled, gym.spaces.Box(-9, 9, (features,)), actions)


def assert_finds(interval, truth, widest):
    """Allow half as much again as the interval, or one of so many checks would fail by chance."""
    assert interval.value == pytest.approx(truth, abs=1.5 * interval.reach)
    assert interval.reach < widest


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("has_propensities", [True, False])
@pytest.mark.parametrize("ending", ENDINGS)
def test_every_estimator_finds_the_exact_value_however_episodes_end(ending, has_propensities):
    problem, gamma = ENDINGS[ending], 0.7 if ending == "truncated" else 1.0
    table = chain_table(LOGGED, 2000, **problem)
    table = table if has_propensities else table.drop(columns="propensity")
    deterministic = not has_propensities
    found = estimated(table, *chain_policy(POLICY), deterministic, gamma)
    truth = exact_value(POLICY.round() if deterministic else POLICY, gamma, **problem)
    logged = exact_value(LOGGED, gamma, **problem)
    assert (found.doubt, found.steps) == (None, max(problem["limits"]))
    assert_finds(found.logged, logged, 0.1 * logged)
    assert_finds(found.policy, truth, 0.15 * truth)
    assert_finds(found.gain, truth - logged, 0.25 * (truth - logged))
    assert bool(found.weighted) == has_propensities
    if has_propensities:
        assert_finds(found.weighted, truth, 0.25 * truth)


@pytest.mark.slow
@pytest.mark.parametrize("steps", [6, 40])
def test_an_end_that_the_observation_does_not_show_counts_once(steps):
    rng, rows = np.random.default_rng(0), np.arange(30 * steps)
    table = {"episode": rows // steps, "obs": rng.normal(size=len(rows)), "reward": -1.0}
    table |= {"action": rng.integers(2, size=len(rows)), "terminated": rows % steps == steps - 1}
    found = estimated(pd.DataFrame(table), *linear_policy(with_spaces(1, gym.spaces.Discrete(2))))
    assert found.policy == pytest.approx([-steps] * 3, abs=1e-3)
    assert found.gain == pytest.approx([0] * 3, abs=1e-3)


def test_the_limits_that_terminations_hide_are_drawn_as_often_as_they_occur():
    table = chain_table(LOGGED, 3000, **ENDINGS["cut by gaps"])
    allowed = steps_allowed(as_logs(table, chain_policy(POLICY)[0]))
    assert (allowed >= table.groupby("episode").size()).all()
    assert np.bincount(allowed) / 3000 == pytest.approx(np.isin(range(8), [2, 3, 7]) / 3, abs=0.03)


def test_the_gain_is_known_better_than_the_return_where_episodes_differ_by_luck():
    rng = np.random.default_rng(0)
    size, action = rng.normal(size=1000), rng.integers(2, size=1000)
    reward = 10 * size + 0.3 * action + rng.normal(size=1000)
    table = {"obs": size, "action": action, "reward": reward, "terminated": 1, "propensity": 0.5}
    policy = linear_policy(with_spaces(1, gym.spaces.Discrete(2)), bias=[0.0, 1.0])
    found = estimated(pd.DataFrame(table), *policy)
    assert found.policy.low < found.logged.value < found.policy.high
    assert 0 < found.gain.low < 0.15 < found.gain.high
    assert found.gain.reach < found.policy.reach / 5
    metrics = found.metrics()
    assert tuple(metrics[f"estimate/gain{end}"] for end in ("", "_low", "_high")) == found.gain


def test_propensities_undo_a_choice_by_something_that_is_not_observed():
    rng = np.random.default_rng(0)
    is_slow = rng.random(2000) < 0.5
    odds = np.where(is_slow, 0.8, 0.2)
    action = 1 * (rng.random(2000) < odds)
    table = {"obs": rng.normal(size=2000), "action": action, "reward": action - 3.0 * is_slow}
    table |= {"terminated": 1, "propensity": np.where(action, odds, 1 - odds)}
    assert table["reward"][action == 1].mean() < table["reward"].mean()
    policy = linear_policy(with_spaces(1, gym.spaces.Discrete(2)), bias=[0.0, 1.0])
    assert_finds(estimated(pd.DataFrame(table), *policy).gain, 0.5, 0.2)


@pytest.mark.parametrize("count", [30, 60, 400])
def test_the_interval_of_a_rare_outcome_holds_at_every_rate(count):
    clicks, rates = np.arange(count + 1), np.geomspace(1e-3, 0.5, 60)[:, None]
    found = [mean_interval(1.0 * (np.arange(count) < k), (-1, 1)) for k in clicks]
    _, low, high = np.transpose(found)
    holds = (low <= rates) & (rates <= high)
    assert (binom.pmf(clicks, count, rates) * holds).sum(1).min() > 0.94
    assert high[:6] == pytest.approx(beta.ppf(0.975, clicks[:6] + 1, count - clicks[:6]), rel=0.2)


def test_an_item_that_nobody_has_clicked_yet_may_still_be_the_best():
    rng = np.random.default_rng(0)
    action = rng.integers(34, size=2000)
    table = {"obs": rng.normal(size=2000), "action": action, "terminated": 1, "propensity": 1 / 34}
    table["reward"] = 1.0 * (rng.random(2000) < 0.005) * (action > 0)
    policy = linear_policy(with_spaces(1, gym.spaces.Discrete(34)), bias=1.0 * (np.arange(34) == 0))
    found = estimated(pd.DataFrame(table), *policy)
    assert found.doubt is None
    assert found.gain.low < 0 < 0.02 < found.gain.high < 0.1


@pytest.mark.parametrize("has_propensities", [True, False])
def test_few_rows_of_random_choices_cover_any_policy(has_propensities):
    rng = np.random.default_rng(0)
    action, odds = rng.choice(3, 300, p=[0.4, 0.3, 0.3]), np.array([0.4, 0.3, 0.3])
    table = {f"obs_{index}": rng.normal(size=300) for index in range(6)}
    table |= {"episode": np.arange(300) // 10, "action": action, "reward": rng.random(300)}
    table |= {"propensity": odds[action]} if has_propensities else {}
    policy = linear_policy(with_spaces(6, gym.spaces.Discrete(3)), rng.normal(size=(3, 6)))
    found = estimated(pd.DataFrame(table), *policy)
    assert (found.doubt, found.uncovered < 0.03) == (None, True)


@pytest.mark.parametrize("has_propensities", [True, False])
def test_an_action_that_the_logs_never_took_is_not_trusted(has_propensities):
    table = chain_table(np.array([[0.5, 0.5], [1, 0], [1, 0]]), 300, limits=[4])
    table = table if has_propensities else table.drop(columns="propensity")
    found = estimated(table, *chain_policy([[0.9, 0.1], [0.1, 0.9], [0.1, 0.9]]))
    assert "unlike anything in the logs" in found.doubt
    assert found.uncovered == pytest.approx((table.obs > 0).mean(), abs=0.08)
    assert found.weighted is None


@pytest.mark.slow
@pytest.mark.parametrize(("push", "is_trusted"), [(0.0, True), (0.55, False)])
def test_a_steady_push_that_the_logs_show_only_as_noise_is_not_trusted(push, is_trusted):
    rng, rows = np.random.default_rng(0), 4000
    columns = {"episode": np.arange(rows) // 20, "obs": rng.normal(size=rows), "reward": 1.0}
    actions = {f"action_{i}": rng.normal(0, 0.3, rows).clip(-1, 1) for i in range(2)}
    policy = linear_policy(with_spaces(1, gym.spaces.Box(-1, 1, (2,))), bias=push)
    found = estimated(pd.DataFrame(columns | actions), *policy)
    assert found.uncovered < 0.1
    assert (found.doubt is None) == is_trusted


def worn_machine(services, episodes, steps=40):
    """A machine earns less as it wears, which a gauge shows with noise. `services` gives odds."""
    rng, rows = np.random.default_rng(0), []
    gauge = wear = rng.random(episodes)
    for _ in range(steps):
        odds = services(gauge)
        action = 1 * (rng.random(episodes) < odds)
        wear = (1 - action) * (wear + rng.exponential(0.1, episodes))
        row = {"episode": np.arange(episodes), "obs": gauge, "action": action}
        row |= {"reward": np.where(action, -0.5, 1 - wear**2)}
        rows.append(pd.DataFrame(row | {"propensity": np.where(action, odds, 1 - odds)}))
        gauge = wear + rng.normal(0, 0.1, episodes)
    return pd.concat(rows).sort_values("episode", kind="stable")


@pytest.mark.slow
@pytest.mark.parametrize("has_propensities", [True, False])
def test_a_policy_that_runs_on_into_states_that_the_logs_lack_is_not_trusted(has_propensities):
    table = worn_machine(lambda gauge: 0.1 + 0.8 * (gauge > 0.4), 100)
    table = table if has_propensities else table.drop(columns="propensity")
    never = linear_policy(with_spaces(1, gym.spaces.Discrete(2)), bias=[1.0, 0.0])
    found = estimated(table, *never)
    assert found.uncovered < 0.1
    assert "after a few steps of its own" in found.doubt


@pytest.mark.slow
def test_propensities_allow_for_a_state_that_is_seen_through_noise():
    table = worn_machine(lambda gauge: 0.1 + 0.8 * (gauge > 0.4), 400)
    truth = worn_machine(lambda gauge: 1.0 * (gauge > 0.4), 10_000).reward.sum() / 10_000
    policy = linear_policy(with_spaces(1, gym.spaces.Discrete(2)), [[0.0], [1.0]], [0.0, -0.4])
    found = estimated(table, *policy)
    assert (found.doubt, found.weighted) == (None, None)
    assert found.policy.value == pytest.approx(truth, abs=0.3)


def test_what_is_not_trusted_is_not_the_best_and_has_no_score():
    rows = [
        {"iteration": number, "estimate/gain_low": value, "estimate/is_trusted": is_trusted}
        for number, (value, is_trusted) in enumerate([(1.0, 1), (2.0, 1), (9.0, 0)], 1)
    ]
    best = Best(CheckpointConfig(best_by="estimate/gain_low"))
    for row in rows:
        best.observe(row)
    assert best.set_in == 2
    assert [score_of(rows[:end], "estimate/gain_low") for end in (2, 3)] == [2, None]
    assert score_of(rows, "estimate/is_trusted") == 0


@pytest.mark.slow
def test_a_run_that_leaves_the_logs_has_no_best_checkpoint_and_no_place_in_a_report():
    table = chain_table(np.array([[1.0, 0.0]] * 3), 100, limits=[4])
    table.to_csv("logs.csv", index=False)
    own = {"algorithm": "bc", "data.path": "logs.csv", "stop.updates": 20, "optimizer.lr": 1e-9}
    own |= {"env.action_space": {"type": "Discrete", "n": 2}, "evaluation.deterministic": False}
    result = rlkit.train(None, keys(SMALL | own), run_dir="runs/0")
    assert result.metrics["estimate/uncovered"] == pytest.approx(0.5, abs=0.02)
    assert not Path("runs/0/checkpoints/best.pt").exists()
    with pytest.raises(rlkit.ConfigError, match="its estimate is no score"):
        write_report(invocation({"runs": "runs"}))


@pytest.mark.slow
def test_a_policy_is_not_judged_by_the_episodes_that_it_learned_from(capsys):
    chain_table(LOGGED, 8, limits=[30]).to_csv("logs.csv", index=False)
    own = {"algorithm": "bc", "data.path": "logs.csv", "stop.updates": 20}
    assert "estimate/gain" not in rlkit.train(None, keys(SMALL | own), run_dir="run").metrics
    assert estimate(invocation({"checkpoint": "run"}, ".")) is None
    assert "No estimate can be trusted: the policy was trained on" in capsys.readouterr().out


@pytest.mark.slow
def test_a_population_on_logs_is_ranked_by_an_estimate_from_each_generation():
    chain_table(LOGGED, 200, limits=[4]).to_csv("logs.csv", index=False)
    sweep = "-m", "hydra/sweeper=pbt", "hydra.sweeper.population=2", "hydra.sweeper.generations=2"
    run = "algorithm=bc", "data.path=logs.csv", "stop.updates=40", "model.fcnet_hiddens=[8]"
    plain = "algorithm.steps_per_iteration=10", "tracking.enabled=false", "device=cpu"
    cli(*sweep, *run, *plain, "optimizer.lr=1e-3,1e-2", "hydra.sweep.dir=sweep")
    members = json.loads(Path("sweep/population.json").read_text())["members"]
    survivor = members[2]["parent"]
    estimates = [row.get("estimate/return") for row in read_results(f"sweep/member_{survivor}")]
    assert estimates[::2] == [None, None]
    assert estimates[1::2] == members[survivor]["scores"]

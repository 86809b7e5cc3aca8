"""Learning from logs, going on online, and recording them."""

import json
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm

import rlkit
from rlkit.checkpoints.storable import from_storable
from rlkit.cli.report import write_report
from rlkit.models.distributions import Gaussian
from rlkit.models.propensity import Propensity
from rlkit.sampling.actors import Actor
from rlkit.sampling.lanes import Lanes
from tests.helpers import (
    cli,
    invocation,
    iterate,
    keys,
    learner_of,
    loop_for,
    make_job,
    weights,
)
from tests.logs.test_reading import logs_at

HORIZON = 4
REWARDS = np.array([[0.0, 1.0], [2.0, 0.0], [-1.0, 3.0]])
MOVES = np.array(
    [
        [[0.1, 0.9, 0.0], [0.8, 0.0, 0.2]],
        [[0.0, 0.3, 0.7], [1.0, 0.0, 0.0]],
        [[0.5, 0.5, 0.0], [0.6, 0.0, 0.4]],
    ]
)
SMALL = {"model.fcnet_hiddens": [16], "algorithm.steps_per_iteration": 20}


class Chain(gym.Env):
    """Three states and two actions, so that every policy's value can be worked out."""

    observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.age = 0
        return 0, {}

    def step(self, action):
        reward, self.age = REWARDS[self.state, action], self.age + 1
        self.state = self.np_random.choice(3, p=MOVES[self.state, action])
        return self.state, reward, False, self.age == HORIZON, {}


def write_chain_logs(odds, episodes, path="chain.csv"):
    env, rng, rows = Chain(), np.random.default_rng(0), []
    env.reset(seed=1)  # with the same seed, its moves would follow the actions' random numbers
    for episode in range(episodes):
        state = env.reset()[0]
        for _ in range(HORIZON):
            action = int(rng.random() < odds[state][1])
            later, reward, *_ = env.step(action)
            rows.append([episode, state, action, reward, odds[state][action]])
            state = later
        rows.append([episode, state, None, None, None])
    columns = ["episode", "obs", "action", "reward", "propensity"]
    pd.DataFrame(rows, columns=columns).to_csv(path, index=False)


@pytest.mark.slow
def test_a_report_goes_by_the_estimate(capsys):
    write_chain_logs(np.full((3, 2), 0.5), 200)
    values = SMALL | {"algorithm": "bc", "data.path": "chain.csv", "stop.updates": 20}
    estimate = rlkit.train(None, keys(values), run_dir="runs/0").metrics["estimate/return"]
    write_report(invocation({"runs": "runs"}))
    printed = capsys.readouterr().out
    assert "chain.csv, all runs" in printed
    assert f"final estimate/return: {estimate:.4g}" in printed


def test_a_clipped_action_has_the_mass_beyond_its_bound():
    codec = make_job("Pendulum-v1").env.actions
    distribution = Gaussian(torch.tensor([[0.5, np.log(0.8)]] * 3).float())
    found = Propensity(codec)(distribution, torch.tensor([[0.25], [1.7], [-1.0]])).exp()
    torque = norm(1.0, 1.6)
    assert found.tolist() == pytest.approx(
        [torque.pdf(0.5), torque.sf(2), torque.cdf(-2)], rel=1e-4
    )


def write_bandit_logs(path="bandit.csv"):
    """The best action is 10 + 2 * obs, and the logs' are drawn evenly from 7 to 13."""
    rng = np.random.default_rng(0)
    obs, action = rng.uniform(-1, 1, 2000), rng.uniform(7, 13, 2000)
    table = {"obs": obs, "action": action, "reward": -abs(action - 10 - 2 * obs), "terminated": 1}
    pd.DataFrame(table).to_csv(path, index=False)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(("algorithm", "slope"), [("bc", 0), ("iql", 2), ("td3bc", 2)])
def test_cloning_copies_the_logs_and_the_others_improve_on_them(algorithm, slope):
    write_bandit_logs()
    own = {"algorithm": algorithm, "data.path": "bandit.csv", "stop.updates": 1000}
    own |= {"model.fcnet_hiddens": [32], "optimizer.lr": 5e-3, "auto_defaults": True}
    result = rlkit.train(None, keys(own | {"env.normalize_reward": True}))
    low, high = (result.policy.act(np.array([x]))[0] for x in (-0.8, 0.8))
    assert (high - low) / 1.6 == pytest.approx(slope, abs=0.6)
    assert (high + low) / 2 == pytest.approx(10, abs=0.3)
    row = result.metrics
    assert (row["batch/realized"], row["batch/from_logs"], row["batch/updates"]) == (256, 256, 1000)
    assert (row["estimate/return"] > row["estimate/logged_return"] / 2) == bool(slope)
    assert (result.run_dir / "checkpoints/best.pt").exists()


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["cql", "iql"])
def test_categories_go_by_their_names(algorithm):
    rng = np.random.default_rng(0)
    weather, action = rng.choice(["rain", "sun"], 600), rng.choice(["coat", "hat", "NA"], 600)
    reward = 1.0 * (action == np.where(weather == "rain", "coat", "hat"))
    table = {"Weather": weather, "wind": rng.random(600), "action": action, "reward": reward}
    pd.DataFrame(table | {"terminated": True}).to_csv("logs.csv", index=False)
    own = {"algorithm": algorithm, "data.path": "logs.csv", "data.columns.obs": ["weather", "wind"]}
    own |= {"stop.updates": 300, "optimizer.lr": 1e-2, "estimate.every_iterations": None}
    rlkit.train(None, keys(own | {"model.fcnet_hiddens": [16]}), run_dir="run")
    policy = rlkit.load_policy("run")
    assert [policy.act({"Weather": x, "wind": 0.5}) for x in ("rain", "sun")] == ["coat", "hat"]
    with pytest.raises(ValueError, match="'snow', and the logs had rain, sun"):
        policy.act({"Weather": "snow", "wind": 0.5})


def test_held_out_episodes_are_never_drawn_and_windows_stop_at_an_episodes_end():
    rows = [[e, 10 * e + t, t % 2, 2**t, e % 2 and t == 2] for e in range(30) for t in range(3)]
    pd.DataFrame(rows, columns=["episode", "obs", "action", "reward", "terminated"]).to_csv(
        "logs.csv"
    )
    own = {"algorithm.name": "cql", "data.path": "logs.csv", "algorithm.n_step": 2}
    with loop_for(None, own | {"algorithm.gamma": 0.5}, B=3000) as loop:
        learner = learner_of(loop)
        draw, held_out = learner.draw(), learner.logs.held_out(0.2)
    episode, step = np.divmod(draw.rows["obs"][:, 0].int().numpy(), 10)
    assert held_out.sum() == 6
    assert set(episode) == set(np.flatnonzero(~held_out))
    found = {*zip(episode % 2, step, draw.reward.tolist(), draw.discount.tolist(), strict=True)}
    assert found == {(0, 0, 2, 0.25), (0, 1, 2, 0.5), (1, 0, 2, 0.25), (1, 1, 4, 0), (1, 2, 4, 0)}


class Bandit(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Box(0, 20, (1,))

    def reset(self, *, seed=None, options=None):
        return np.ones(1, "f4"), {}

    def step(self, action):
        assert 7 <= action[0] <= 13
        return np.ones(1, "f4"), 100.0, True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize("is_fast", [False, True])
def test_each_draw_has_exactly_its_share_from_the_logs(is_fast):
    write_bandit_logs()
    own = SMALL | {"algorithm.name": "sac", "data.path": "bandit.csv", "data.share": 0.3}
    own |= {"env.action_space": {"type": "Box", "low": 7, "high": 13}, "fast_path": is_fast}
    own |= {"algorithm.num_steps_sampled_before_learning_starts": 0}
    with loop_for(Bandit, own | {"strict": True}, B=10, N=2) as loop:
        row = iterate(loop)
        assert (learner_of(loop).draw().reward == 100).sum() == 7
    assert (row["batch/from_logs"], row["batch/from_env"], row["batch/realized"]) == (3, 7, 10)


class Marked(gym.Env):
    """It observes (1, its step) for 5 steps. The logs have (-1, the step) for 7."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (2,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.float32([1, 0]), {}

    def step(self, action):
        self.t += 1
        return np.float32([1, self.t]), 0.0, self.t == 5, False, {}


def fine_tuning(settings):
    step = np.arange(70) % 7
    table = {"episode": np.arange(70) // 7, "obs_0": -1.0, "obs_1": 1.0 * step, "action": step % 2}
    pd.DataFrame(table | {"reward": 1.0, "terminated": step == 6}).to_csv("marked.csv", index=False)
    own = {"algorithm.name": "dqn", "data.path": "marked.csv", "data.share": 0.4}
    return SMALL | own | {"algorithm.num_steps_sampled_before_learning_starts": 8} | settings


PRIORITIES = {"algorithm.prioritized_replay": True, "algorithm.prioritized_replay_alpha": 1}


def test_logged_steps_are_drawn_by_priority_and_keep_their_share_of_the_weight():
    own = PRIORITIES | {"algorithm.prioritized_replay_beta": 1, "fast_path": False}
    with loop_for(Marked, fine_tuning(own), B=5000, N=2) as loop:
        iterate(loop)
        draw = (learner := learner_of(loop)).draw()
        draw.prioritize(torch.where(draw.rows["obs"][:, 1] == 2, 6.0, 1.0))
        draw = learner.draw()
    source, step = draw.rows["obs"].T
    for sign, rows, steps in ((-1, 2000, 7), (1, 3000, 5)):
        is_urgent, weights = step[source == sign] == 2, draw.weight[source == sign]
        assert len(is_urgent) == rows
        assert is_urgent.float().mean() == pytest.approx(6 / (6 + steps - 1), abs=0.04)
        assert weights[~is_urgent][0] / weights[is_urgent][0] == pytest.approx(6, rel=1e-4)
        assert weights.sum() / draw.weight.sum() == pytest.approx(rows / 5000)


@pytest.mark.slow
def test_the_logs_priorities_are_learned_natively_and_resumed():
    def priorities(trainer):
        return from_storable(learner_of(trainer._runner.loop).state_dict(True))["logs"][
            "priorities"
        ]

    own = keys(fine_tuning(PRIORITIES | {"stop.iterations": 2}), B=20, N=2)
    with rlkit.Trainer(Marked, own, run_dir="run") as trainer:
        assert trainer.fit().plan["paths"]["learner"] == "native"
        learned = priorities(trainer).tolist()
    assert len(set(learned)) > 10
    with rlkit.Trainer(Marked, {"resume": "run"}) as trainer:
        assert priorities(trainer).tolist() == learned


@pytest.mark.slow
@pytest.mark.parametrize("extra", [{}, PRIORITIES | {"model.frame_stack": 2}])
def test_a_memory_fine_tunes_on_sequences_from_both_sources(extra):
    """With a burn-in as long as any episode, each row's values are those of playing up to it."""
    memory = {"model.use_lstm": True, "model.max_seq_len": 4, "model.burn_in": 7}
    with loop_for(Marked, fine_tuning(memory | extra), B=25, N=2) as loop:
        row, learner = iterate(loop), learner_of(loop)
        draw, played = learner.draw(), {}
        found = learner.model(draw.rows).value.tolist()
        later = learner.model(draw.next_rows).value.tolist()
    lanes = Lanes(Actor(learner.model, None), 1)
    for source in (-1, 1):
        for step in range(7):
            lanes.tape.write(lanes.slots(), {"obs": np.float32([[source, step]]), "age": step})
            lanes.act(explore=False)
            played[source, step] = lanes.tape.columns["value"][lanes.slots()].item()
            lanes.tape.cursor += 1
    assert (row["batch/from_logs"], row["batch/from_env"], row["batch/sequences"]) == (10, 15, 7)
    assert draw.rows["obs"][:, 0].tolist() == [-1] * 10 + [1] * 15
    for index, (source, step) in enumerate(draw.rows["obs"].tolist()):
        assert found[index] == pytest.approx(played[source, step], abs=1e-5)
        if draw.discount[index]:
            assert later[index] == pytest.approx(played[source, step + 1], abs=1e-5)


@pytest.mark.slow
def test_fine_tuning_takes_the_logs_and_the_actions_of_its_source():
    write_bandit_logs()
    own = keys(SMALL | {"algorithm": "td3bc", "fast_path": False}, B=16)
    offline = {"data.path": "bandit.csv", "stop.updates": 20, "estimate.every_iterations": None}
    first = rlkit.train(None, own | offline, run_dir="run")
    own |= {"init_from": "run", "algorithm.num_steps_sampled_before_learning_starts": 24}
    with rlkit.Trainer(Bandit, own) as trainer:
        assert trainer.policy.act(np.ones(1)) == first.policy.act(np.ones(1))
        row = [trainer.step() for _ in range(3)][-1]
    assert (row["batch/from_logs"], row["batch/from_env"], row["batch/replay_ratio"]) == (8, 8, 16)


@pytest.mark.slow
@pytest.mark.parametrize("model", [{}, {"model.use_lstm": True, "model.max_seq_len": 2}])
def test_a_resume_equals_an_unbroken_run_and_notices_other_data(model):
    write_chain_logs(np.full((3, 2), 0.5), 40)
    own = SMALL | model | {"algorithm": "cql", "data.path": "chain.csv"}
    whole = rlkit.train(None, keys(own | {"stop.updates": 50}, B=8))
    rlkit.train(None, keys(own | {"stop.updates": 20}, B=8), run_dir="run")
    resumed = rlkit.train(None, {"resume": "run", "stop.updates": 50})
    assert [row["timesteps_total"] for row in resumed.history] == [20, 40, 50]
    assert resumed.metrics["estimate/return"] == whole.metrics["estimate/return"]
    torch.testing.assert_close(
        *(weights(x.policy._model) for x in (whole, resumed)), rtol=0, atol=0
    )
    write_chain_logs(np.full((3, 2), 0.5), 41)
    with pytest.raises(rlkit.ConfigError, match=r"chain\.csv has changed"):
        rlkit.train(None, {"resume": "run", "stop.updates": 60})


@pytest.mark.parametrize("offset", [0, 1e9])
def test_a_run_with_normalised_observations_loads(offset):
    rows = {
        "episode": np.arange(40) // 4,
        "obs": offset + np.arange(40),
        "action": 0.1,
        "reward": 1,
    }
    pd.DataFrame(rows).assign(action=np.linspace(-1, 1, 40)).to_csv("logs.csv", index=False)
    own = {"algorithm": "bc", "data.path": "logs.csv", "env.normalize_obs": True, "stop.updates": 2}
    result = rlkit.train(None, keys(own | {"data.holdout": 0, "fast_path": False}, B=8))
    first, last = np.array([offset]), np.array([offset + 39])
    loaded = rlkit.load_policy(result.run_dir)
    assert loaded.act(first) == result.policy.act(first) != loaded.act(last)


class Counting(gym.Env):
    """It observes its step, and pays its action."""

    observation_space, action_space = gym.spaces.Box(0, 99, (1,)), gym.spaces.Discrete(3, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return np.zeros(1, "f4"), {}

    def step(self, action):
        self.age += 1
        return np.full(1, self.age, "f4"), action, action == 3, self.age == 4, {}


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("path", ["steps.csv", "steps.parquet"])
def test_a_run_records_every_step_with_its_propensity(path):
    sampled = []

    def on_train_batch(batch):
        sampled.extend(np.exp(batch["logp"]).tolist())

    own = {"data.record": path, "stop.iterations": 3, "callbacks": [on_train_batch]}
    rlkit.train(Counting, keys(own | {"optimizer.lr": 0.01}, B=25, N=3))
    logs = logs_at(path)
    assert logs.is_step.sum() == logs.has_action.sum() == 75
    assert logs.obs[:, 0].tolist() == logs.age.tolist()
    assert logs.reward[logs.is_step].tolist() == (logs.action[logs.is_step] + 1).tolist()
    assert logs.terminated.tolist() == (logs.reward == 3).tolist()
    assert sorted(logs.propensity[logs.is_step]) == pytest.approx(sorted(sampled), rel=1e-5)
    with pytest.raises(rlkit.ConfigError, match="exists already"):
        rlkit.train(Counting, keys(own))


def postprocess_batch(batch):
    batch["reward"] += 1


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (None, {"algorithm": "ppo"}, "learns only from the steps that it has just taken"),
        (None, {"algorithm": "sac"}, "diverges on logs alone"),
        (Bandit, {"data.path": None}, "learns from logs. Set data.path"),
        (None, {"data.share": 0.5}, "Set env.id"),
        (None, {"evaluation.every_iterations": 1}, "needs an env"),
        (None, {"callbacks": [postprocess_batch]}, "would not see the logged steps"),
        (None, {"algorithm": "cql"}, "needs Discrete actions"),
        ("Pendulum-v1", {}, "data.columns.obs has 1 columns"),
        (
            partial(Bandit),
            {"env.action_space": {"type": "Box", "high": 21, "low": 0}},
            "not a part",
        ),
    ],
)
def test_what_cannot_work_is_refused_by_name(env, settings, message):
    write_bandit_logs()
    with pytest.raises(rlkit.ConfigError, match=message):
        rlkit.train(env, keys({"algorithm": "iql", "data.path": "bandit.csv"} | settings))


@pytest.mark.slow
def test_an_evaluation_is_recorded_and_estimated_on_the_command_line():
    env = "tests.logs.test_learning:Chain"
    rlkit.train(env, keys({"stop.iterations": 1}, B=64), run_dir="run")
    sampled = "checkpoint=run", "evaluation.deterministic=false"
    cli(
        "command=evaluate",
        *sampled,
        "evaluation.episodes=400",
        "data.record=steps.csv",
        "hydra.run.dir=played",
    )
    output = cli("command=estimate", *sampled, "data.path=steps.csv", "hydra.run.dir=out").stdout
    with open("played/evaluation.json") as played, open("out/estimate.json") as out:  # noqa: PTH123
        truth, found = json.load(played)["evaluation/return_mean"], json.load(out)
    assert "from 400 episodes" in output
    assert found["estimate/logged_return"] == pytest.approx(truth)
    assert found["estimate/weighted"] == pytest.approx(truth, rel=1e-4)
    assert found["estimate/return_low"] < truth < found["estimate/return_high"]


@pytest.mark.slow
def test_cloning_with_a_memory_learns_a_cue_from_twelve_steps_before():
    episode, step = np.divmod(np.arange(400 * 13), 13)
    cue, is_asked = np.random.default_rng(0).integers(2, size=400)[episode], step == 12
    seen = {f"obs_{index}": 1.0 * (step == 0) * (cue == index) for index in (0, 1)}
    table = {"episode": episode, "action": cue * is_asked, "reward": 0.0, "terminated": is_asked}
    pd.DataFrame(table | seen | {"obs_2": 1.0 * is_asked}).to_csv("cue.csv", index=False)
    own = {"algorithm": "bc", "model": "lstm", "data.path": "cue.csv", "stop.updates": 600}
    own |= {"auto_defaults": True, "optimizer.schedule": "constant", "data.holdout": 0}
    result = rlkit.train(None, keys(own | {"algorithm.steps_per_iteration": 50}))
    assert result.metrics["loss/policy"] < 0.2 * np.log(2) / 13  # a fifth of a guess's


@pytest.mark.parametrize(("horizon", "gamma"), [(None, 0.995), (1000, 0.995), (200, 0.99)])
def test_td3bc_looks_further_ahead_unless_episodes_are_short(horizon, gamma):
    write_bandit_logs()
    own = {"algorithm.name": "td3bc", "data.path": "bandit.csv", "env.horizon": horizon}
    job = make_job(None, own | {"auto_defaults": True})
    assert job.config.algorithm.gamma == gamma

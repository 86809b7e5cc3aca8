"""A plugin that adds a kind of heads, as quantile regression needs (arXiv:1710.10044)."""

from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlkit
from tests.helpers import keys, make_job
from tests.items import Largest
from tests.toys import Sampled
from tests.troubled import TalliedTeam

PLUGIN = keys({"plugins": [__name__], "algorithm.name": "qr", "model.fcnet_hiddens": [8]})


class OverQuantiles(rlkit.EpsilonGreedy):
    def __init__(self, actions, params):
        super().__init__(params)
        self.q, self.quantiles = (
            params[:, :actions],
            params[:, actions:-1].unflatten(1, (actions, -1)),
        )


class Quantiles(rlkit.Heads):
    spec = rlkit.HeadsSpec(
        actions="discrete", value="derived", keys=[rlkit.Key("quantiles", 2)], exploration="epsilon"
    )

    def __init__(self, spec, config):
        actions = spec.num_outputs
        super().__init__(actions * config.algorithm.quantiles, partial(OverQuantiles, actions))
        self.actions = actions

    def forward(self, outputs, exploration):
        means = outputs.unflatten(1, (self.actions, -1)).mean(2)
        return torch.cat([means, outputs, exploration.expand(len(outputs), 1)], 1)

    def value(self, params):
        return params[:, : self.actions].amax(1)


class Valued(rlkit.Heads):
    spec = rlkit.HeadsSpec(actions="discrete", value="head")


class QuantileRegression:
    """For episodes of one step."""

    spec = rlkit.AlgorithmSpec(policy="quantiles")

    def __init__(self, run):
        count = run.config.algorithm.quantiles
        self.run, self.levels = run, (torch.arange(count) + 0.5) / count

    def step(self, draw):
        now, action = self.run.minibatch(draw.rows), draw.rows["action"]
        error = draw.reward[:, None] - now.distribution.quantiles[torch.arange(len(action)), action]
        loss = (error * (self.levels - (error < 0).float())).sum(1)
        self.run.step(now, loss)
        return {"loss/value": loss}


@rlkit.hookimpl
def register_heads(register):
    register("quantiles", Quantiles)
    register("silent", rlkit.Heads)
    register("valued", Valued)


@rlkit.hookimpl
def register_algorithms(register):
    register("qr", QuantileRegression)
    register("pg", rlkit.AlgorithmSpec(QuantileRegression, policy="valued", keys=["gae_lambda"]))
    for name in ("silent", "quantile", "os:getcwd"):
        register(f"with_{name[:2]}", rlkit.AlgorithmSpec(QuantileRegression, policy=name))


class Gamble(gym.Env):
    """The first action pays a half, the second 0 or 2, and the third is never legal."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(3)

    def action_masks(self):
        return np.array([1, 1, 0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, "f4"), {}

    def step(self, action):
        reward = [0.5, 2.0 * self.np_random.integers(2)][action]
        return np.ones(1, "f4"), reward, True, False, {}


class Whole(rlkit.Model):
    def __init__(self, spec):
        super().__init__()
        self.layer = torch.nn.Linear(1, spec.num_outputs)

    def forward(self, inputs, state):
        return self.layer(inputs["obs"]), None, None


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [{}, {"model.custom_model": Whole, "model.fcnet_hiddens": [64, 64]}]
)
def test_a_plugins_heads_learn_natively_and_load(model):
    settings = {
        "algorithm.epsilon": 0.75,
        "algorithm.num_steps_sampled_before_learning_starts": 32,
        "optimizer.lr": 0.03,
    }
    settings |= {"optimizer.schedule": "linear", "stop.timesteps_total": 2400}
    result = rlkit.train(Gamble, PLUGIN | model | settings | keys(B=32, N=8), run_dir="run")
    assert result.plan["paths"]["learner"] == "native"
    assert result.metrics["train/exploration"] == 0.75

    policy, seen = rlkit.load_policy("run"), {"observation": np.ones(1), "action_mask": [1, 1, 0]}
    found = policy.distribution(np.ones(1), action_mask=[1, 1, 0]).quantiles[0, :2]
    np.testing.assert_allclose(found, [[0.5, 0.5], [0, 2]], atol=0.1)
    assert (policy.act(**seen), policy.value(**seen)) == (1, pytest.approx(1, abs=0.1))
    assert policy.act(np.ones(1), action_mask=[1, 0, 0]) == 0


def test_a_frozen_policy_keeps_a_plugins_heads():
    settings = PLUGIN | {"algorithm.quantiles": 3, "stop.iterations": 1, "fast_path": False}
    env = partial(TalliedTeam, Gamble.observation_space, Gamble.action_space, 3)
    rlkit.train(env, settings | {"algorithm.steps_per_iteration": 8}, run_dir="run")
    frozen = {"agents": "second", "frozen": True, "checkpoint": str(Path("run").resolve())}
    policies = {"multi_agent.policies": {"new": {"agents": "first"}, "old": frozen}}
    later = keys(policies | {"plugins": [__name__], "stop.iterations": 1, "fast_path": False}, B=8)
    old = rlkit.train(env, later).policies["old"].distribution(np.ones(1)).quantiles
    assert torch.equal(old, rlkit.load_policy("run").distribution(np.ones(1)).quantiles)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (partial(Sampled, None, spaces.Box(-1, 1, (1,))), {}, "qr needs Discrete actions"),
        (Largest, {"model.points_at": "numbers"}, "points_at does not work with algorithm.name=qr"),
        (Gamble, {"model.distribution": "categorical"}, "qr, which brings its own"),
        (Gamble, {"algorithm.dueling": False}, "qr does not use algorithm.dueling"),
        (Gamble, {"algorithm.name": "with_si"}, "silent .* say nothing of themselves"),
        (Gamble, {"algorithm.name": "with_qu"}, "registered as quantile. Did you mean quantiles"),
        (Gamble, {"algorithm.name": "with_os"}, "No heads are registered as os:getcwd"),
    ],
)
def test_what_heads_do_not_say_they_support_is_refused_by_name(env, settings, message):
    with pytest.raises(rlkit.ConfigError, match=message):
        make_job(env, PLUGIN | settings)


def test_an_algorithm_that_wants_advantages_is_told_to_turn_replay_off():
    with pytest.raises(rlkit.ConfigError, match=r"pg reads gae_lambda.* replay=False"):
        rlkit.Trainer(Gamble, {"plugins": [__name__], "algorithm.name": "pg"})

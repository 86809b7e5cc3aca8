"""A plugin that adds kinds of spaces, and the built-in adapter of OneOf."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlkit
from tests.helpers import collect, keys, loop_for
from tests.plugins.named_values import BEATS, NUMBER, Names, Reply
from tests.troubled import Tallied, TalliedTeam

PLUGIN = keys({"plugins": ["tests.plugins.named_values"], "model.fcnet_hiddens": [16]})


@pytest.mark.slow
def test_a_plugins_space_is_learned_in_a_worker_and_loaded():
    settings = keys({"optimizer.lr": 0.03, "stop.iterations": 4}, B=128, N=2, workers=1)
    result = rlkit.train(Reply, PLUGIN | settings, run_dir="run")
    seen = [{"hand": hand, "noise": np.zeros(1)} for hand in BEATS]
    for policy in (result.policy, rlkit.load_policy("run")):
        assert [policy.act(each) for each in seen] == policy.act_batch(seen) == [*BEATS.values()]
        assert policy.predict(seen[0], deterministic=True)[0] == "paper"
        assert policy.value(seen[0]) == pytest.approx(1, abs=0.3)

    # In the basic spaces, rock is shown as 0, and paper is played as 1.
    assert rlkit.load_policy("run", adapt=False).act({"hand": 0, "noise": np.zeros(1)}) == 1


def test_without_its_plugin_a_space_is_refused_with_the_way_out():
    with pytest.raises(rlkit.ConfigError, match=r"Names actions are not .* rlkit.SpaceAdapter"):
        rlkit.train(Reply, keys())


EITHER = spaces.OneOf([NUMBER, Names("left", "right")])


@pytest.mark.parametrize("env", [Tallied, TalliedTeam])
def test_adapters_nest_and_serve_several_agents(env):
    """The env checks each action against its own space."""
    seen = spaces.Dict(one=EITHER, many=spaces.Sequence(EITHER))
    settings = keys({"stop.iterations": 1, "fast_path": False, "model.item_width": 4}, B=16)
    result = rlkit.train(partial(env, seen, EITHER, 3), PLUGIN | settings, run_dir="run")
    loaded, observation = rlkit.load_policy("run"), {"one": (1, "left"), "many": ((0, [0.5]),)}
    assert EITHER.contains(loaded.act(observation))
    outputs = (x.distribution(observation).params for x in (loaded, result.policy))
    torch.testing.assert_close(*outputs)


class Alternating(gym.Env):
    observation_space = spaces.OneOf([NUMBER, spaces.Discrete(2, start=5)])
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return (0, np.float32([0.5])), {}

    def step(self, action):
        return (1, 6), 0, False, False, {}


def test_one_of_shows_which_space_it_is_and_blanks_the_others():
    with loop_for(Alternating, {"fast_path": False}, B=2, N=1) as loop:
        # The number, the category one-hot, and which of the two it is.
        assert collect(loop)["obs"].tolist() == [[0.5, 1, 0, 1, 0], [0, 0, 1, 0, 1]]

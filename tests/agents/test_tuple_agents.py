"""Gymnasium envs with a Tuple of agents, and the state of an env that has none."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.planning.text import describe_plan
from tests.helpers import keys, loop_for, make_job
from tests.teams import Scripted, Unlike

CENTRAL = {"multi_agent.critic": "central"}


class Pair(gym.Env):
    """Agent i sees (i, the step), earns i plus its action, and terminates at step `ends[i]`."""

    observation_space = spaces.Tuple([spaces.Box(0, 99, (2,))] * 2)
    action_space = spaces.Tuple([spaces.Discrete(3)] * 2)

    def __init__(self, ends=None, pack=list):
        self.ends, self.pack = ends, pack

    def reset(self, seed=None, options=None):
        self.t = 0
        return self.observe(), {}

    def observe(self):
        return self.pack([np.array([i, self.t], np.float32) for i in (0, 1)])

    def step(self, action):
        assert type(action) is tuple
        assert action in self.action_space
        self.t += 1
        over = self.t == 3 if self.ends is None else self.pack([self.t == x for x in self.ends])
        return self.observe(), self.pack([action[0], 1 + action[1]]), over, False, {}


class OldPair(Pair):
    def reset(self):
        return super().reset()[0]

    def step(self, action):
        return *super().step(action)[:3], {}


class Summed(gym.RewardWrapper):
    def reward(self, reward):
        return sum(reward)


class Masked(Pair):
    """Each agent has one legal action, and any other is an error."""

    MASKS = np.array([[0, 1, 0], [0, 0, 1]], np.int8)

    def reset(self, seed=None, options=None):
        return super().reset()[0], {"action_mask": self.MASKS}

    def step(self, action):
        assert action == (1, 2)
        return *super().step(action)[:4], {"action_mask": self.MASKS}


class MaskedByMethod(Pair):
    def action_masks(self):
        return list(Masked.MASKS)

    def step(self, action):
        assert action == (1, 2)
        return super().step(action)


def first_batch(env, settings=None, steps=6):
    with loop_for(env, settings, B=steps, N=1) as loop:
        (batch,) = loop.collect().batches.values()
        return batch


@pytest.mark.parametrize("pack", [list, tuple, np.array])
def test_each_agent_gets_its_own_entries(pack):
    batch = first_batch(partial(Pair, pack=pack))
    assert batch["obs"].tolist() == [[i, t] for i in (0, 1) for t in (0, 1, 2) * 2]
    assert (batch["reward"] - batch["action"]).tolist() == [0] * 6 + [1] * 6
    assert batch["terminated"].tolist() == [0, 0, 1] * 4


@pytest.mark.parametrize("env", [Pair, OldPair])
@pytest.mark.parametrize("pack", [list, np.array])
def test_an_episode_lasts_until_every_agent_has_finished(env, pack):
    batch = first_batch(partial(env, ends=(1, 3), pack=pack))
    assert batch["terminated"].tolist() == [0, 0, 1] * 4


def test_a_time_limit_truncates_those_that_have_not_terminated():
    batch = first_batch(partial(Pair, ends=(1, 9)), {"env.horizon": 3})
    assert batch["terminated"].tolist() == [0, 0, 1] * 2 + [0] * 6
    assert batch["truncated"].tolist() == [0] * 6 + [0, 0, 1] * 2


@pytest.mark.parametrize("env", [Masked, MaskedByMethod])
def test_each_agent_gets_its_own_mask(env):
    assert first_batch(env)["action"].tolist() == [1] * 6 + [2] * 6


@pytest.mark.parametrize("env", [Pair, Masked, MaskedByMethod])
def test_tuple_spaces_with_one_reward_are_one_agents(env):
    with closing(make_job(env, {"env.wrappers": [{"id": f"{__name__}:Summed"}]})) as job:
        assert not job.env.team
        assert job.env.action_space == Pair.action_space


def test_it_trains_by_its_id_and_resumes(tmp_path, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Pair-v0", Pair, max_episode_steps=2)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    options = {"fast_path": False, "optimizer.lr": 0.01, "algorithm.gamma": 0}
    options = keys(CENTRAL | options, B=64, epochs=4)
    first = rlkit.train("Pair-v0", options | {"stop.iterations": 4}, run_dir=tmp_path)
    assert first.metrics["episode/length_mean"] == 2
    resumed = rlkit.train(None, {"resume": str(tmp_path), "stop.iterations": 8})
    assert resumed.metrics["agent_steps_total"] == 2 * 8 * 64
    assert rlkit.load_policy(tmp_path, policy="agent_1").act(np.array([1.0, 0.0])) == 2


def test_it_cannot_be_batched():
    with pytest.raises(rlkit.ConfigError, match=r"several agents\. Set env\.vectorize=copies"):
        make_job(Pair, {"env.vectorize": "native"})


def without_state(kind):
    def state(self):
        raise NotImplementedError

    return type("Stateless", (kind,), {"state": state})


class Costly(Pair):
    def step(self, action):
        return *super().step(action)[:4], {"cost": 2}


@pytest.mark.parametrize("settings", [{}, CENTRAL, {"multi_agent.sharing": "separate"}])
def test_the_envs_info_counts_once_for_the_team(settings):
    settings = settings | {"env.info_keys": ["cost"], "fast_path": False, "stop.iterations": 1}
    metrics = rlkit.train(
        Costly, keys(settings | {"evaluation.every_iterations": 1}, B=6, N=1)
    ).metrics
    costs = {name: value for name, value in metrics.items() if name.endswith("/cost")}
    assert costs.keys() > {"episode/cost", "evaluation/cost"}
    assert set(costs.values()) == {3 * 2}


def test_without_a_state_a_central_critic_sees_all_observations():
    batch = first_batch(Pair, CENTRAL, steps=2)
    assert batch["obs"].tolist() == [[i, t, 0, t, 1, t] for i in (0, 1) for t in (0, 1)]
    with closing(make_job(Pair, CENTRAL)) as job:
        assert "has no state()" in describe_plan(job.plan, "Pair")


def test_an_envs_own_state_comes_first():
    env = type("Stateful", (Pair,), {"state": lambda self: [50 + self.t]})
    assert first_batch(env, CENTRAL, steps=2)["obs"][:, 2:].tolist() == [[50], [51]] * 2


def test_an_agent_that_has_left_is_zeros_in_the_state():
    batch = first_batch(without_state(Scripted), CENTRAL, steps=5)
    assert batch["obs"][-5:, 2:].tolist() == [[0, t * (t < 4), 1, t] for t in range(5)]


def test_unlike_observations_are_flattened_into_the_state():
    with loop_for(without_state(Unlike), CENTRAL, B=2, N=1) as loop:
        stored = loop.collect().batches["picker"]["obs"][1]
    picker = [1, 0, 1, 0, 1]  # its mask, and a one-hot 1
    state = sorted(stored[5:].tolist())
    assert state == pytest.approx(sorted([*picker, *picker, *[1 / 255] * 3]))


def test_with_turns_those_who_wait_are_in_the_state():
    env = "pettingzoo.classic.tictactoe.tictactoe:raw_env"
    with loop_for(env, CENTRAL, B=4, N=1) as loop:
        (batch,) = loop.collect().batches.values()
        codec = loop.sampler.collectors[0].spec.env.observations
    states = codec.flatten(batch["obs"])[:, codec.state.span].reshape(4, 2, 27)
    # Each player sees every stone, and only the one who is to move has legal actions.
    assert sorted(states.sum(2).tolist()) == [[1, 9], [3, 9], [9, 0], [9, 2]]


def test_a_joined_state_keeps_the_observations_that_end_a_game_with_turns():
    source = make_job("pettingzoo.classic.tictactoe.tictactoe:raw_env", CENTRAL).source
    source.keeps_terminal_obs = True
    game = source.make_copy().env
    game.reset(seed=0)
    for cell in (0, 3, 1, 4, 2):
        observations, _, terminations, *_ = game.step(dict.fromkeys(game.agents, cell))
    assert observations.keys() == terminations.keys() == {"player_1", "player_2"}


def test_a_fault_in_the_envs_state_is_not_taken_for_its_absence():
    with pytest.raises(AttributeError, match="misspelt"):
        make_job(type("Faulty", (Pair,), {"state": lambda self: self.misspelt}), CENTRAL)


def test_observations_of_no_fixed_size_cannot_be_joined():
    class Sets(Pair):
        observation_space = spaces.Tuple([spaces.Sequence(spaces.Box(0, 99, ()), stack=True)] * 2)

    with pytest.raises(rlkit.ConfigError, match=r"agent_0 observes Sequence.*state\(\) method"):
        make_job(Sets, CENTRAL)

"""Evaluations and whole episodes, in an env that runs its own, against that env's own record."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from tests.helpers import collect, learn, loop_for
from tests.simulators import TalliedCallers

SPACES = spaces.Box(0, 1e6, (2,)), spaces.Discrete(2)


class Shuffled(rlkit.AsyncEnv):
    """Shows (episode, step), pays the episode's number, and answers in a random order."""

    observation_space, action_space = SPACES

    def __init__(self, made, max_episode_steps=None):
        self.made = made

    def start(self, copies, seed, check):
        self.made.append(self)
        self.rng, self.lengths, self.actions = np.random.default_rng(seed), [], {}
        self.places, self.asked = {}, []
        self.events = [self.begin(copy) for copy in range(copies)]

    def begin(self, copy):
        self.places[copy] = len(self.lengths), 0
        self.lengths.append(self.rng.integers(1, 9))
        return rlkit.Started(copy, self.places[copy])

    def send(self, copies, actions):
        for copy, action in zip(copies, actions, strict=True):
            assert self.places[copy] not in self.actions, "one observation got two actions"
            self.actions[self.places[copy]] = action
            self.asked.append(copy)

    def receive(self, timeout_s):
        events, self.events = self.events, []
        for copy in self.rng.permutation(self.asked)[: self.rng.integers(1, 4)].tolist():
            self.asked.remove(copy)
            episode, step = self.places[copy] = self.places[copy][0], self.places[copy][1] + 1
            is_over = step == self.lengths[episode]
            events.append(rlkit.Stepped(copy, (episode, step), episode, is_over))
            events += [self.begin(copy)] if is_over else []
        return events


class Callers(Shuffled):
    has_fixed_copies = False


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        (Shuffled, "truncate_episodes"),
        (Shuffled, "complete_episodes"),
        (Callers, "first_ready"),
        (Callers, "complete_episodes"),
    ],
)
def test_training_and_evaluation_share_the_copies_and_no_step(kind, mode):
    settings = {"evaluation.every_iterations": 1, "evaluation.episodes": 3, "fast_path": False}
    settings |= {"env.horizon": 8, "model.fcnet_hiddens": []}
    made, trained, evaluated = [], [], set()
    with loop_for(partial(kind, made), settings, B=11, N=5, epochs=1, mode=mode) as loop:
        (env,) = made
        for _ in range(12):
            batch = collect(loop)
            places = [tuple(row) for row in batch["obs"].astype(int).tolist()]
            assert batch["action"].tolist() == [env.actions[place] for place in places]
            assert batch["reward"].tolist() == [episode for episode, _ in places]
            going_on = ~batch["terminated"]
            assert (batch.reached()["obs"] - batch["obs"] == [0, 1])[going_on].all()
            if mode == "complete_episodes":
                episodes = dict.fromkeys(episode for episode, _ in places)
                assert places == [(x, step) for x in episodes for step in range(env.lengths[x])]
            assert batch.size == 11 or (mode == "complete_episodes" and batch.size > 11)
            trained += places
            learn(loop, batch)

            played = loop._play(lambda: None).episodes
            numbers = {round(episode.total_reward / episode.length) for episode in played}
            assert sorted(x.length for x in played) == sorted(env.lengths[x] for x in numbers)
            assert len(numbers) == 3
            evaluated |= numbers
        scores = loop.sampler.episodes.state_dict()
    assert len(set(trained)) == len(trained)
    assert not evaluated & {episode for episode, _ in trained}
    assert scores["lengths"]
    for total, length in zip(scores["returns"], scores["lengths"], strict=True):
        assert {(round(total / length), step) for step in range(length)} <= set(trained)
        assert length == env.lengths[round(total / length)]


def test_the_first_episodes_to_start_are_evaluated_and_not_the_first_to_end():
    settings = {"evaluation.every_iterations": 1, "evaluation.episodes": 6, "fast_path": False}
    with loop_for(partial(Callers, made := []), settings, N=20) as loop:
        mean = loop.evaluate()["evaluation/length_mean"]
    assert mean == pytest.approx(np.mean(made[0].lengths[:6]))


class InStep(Callers):
    """One caller, which goes on only when all its episodes have their actions."""

    def receive(self, timeout_s):
        events, self.events = self.events, []
        is_answered = len(self.asked) == len(self.places)
        while is_answered and self.asked:
            events += super().receive(timeout_s)
        return events


@pytest.mark.parametrize("kind", [InStep, TalliedCallers])
def test_an_evaluation_ends_in_whatever_order_callers_go(kind):
    env = partial(kind, []) if kind is InStep else partial(kind, *SPACES, 3)
    settings = {"evaluation.every_iterations": 1, "evaluation.episodes": 3, "fast_path": False}
    with loop_for(env, settings, B=10, N=5, epochs=1) as loop:
        for _ in range(3):
            learn(loop, collect(loop))
            assert loop.evaluate()["evaluation/episodes"] == 3


def test_an_evaluation_env_is_another_one():
    settings = {
        "evaluation.every_iterations": 1,
        "evaluation.env": {"kwargs": {"max_episode_steps": 8}},
    }
    with loop_for(partial(Shuffled, made := []), settings | {"fast_path": False}) as loop:
        assert loop.evaluate()["evaluation/episodes"] == 10
    assert [bool(env.actions) for env in made] == [False, True]

"""Normalisation keeps the meaning of constant sensors, rare events, ids and flags."""

from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces

import rlkit
from rlkit.learning import off_policy
from tests.games import HigherWins
from tests.helpers import collect, iterate, keys, learner_of, loop_for, model_of
from tests.planning.test_defaults import AUTO, chosen
from tests.toys import Sampled

LARGEST = np.finfo(np.float32).max


class Drawn(Sampled):
    """Observes what a function of its generator returns."""

    def __init__(self, space, draw):
        super().__init__(space, spaces.Box(-1, 1, (1,)))
        self.draw = draw

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.draw(self.np_random), {}

    def step(self, action):
        return self.draw(self.np_random), *super().step(action)[1:]


def filter_after(space, draw, steps=256):
    with loop_for(partial(Drawn, space, draw), AUTO, B=steps, M=steps, epochs=1) as loop:
        iterate(loop)
    return model_of(loop).filter


def test_a_constant_feature_is_scaled_by_its_range_or_else_its_size():
    bounds = np.float32([1, 1, 1e-6, np.inf, np.inf, LARGEST, 1])
    values = np.float32([0.25, 0, 0, 0, -500, 0.25, 0.25])
    last_bit = np.spacing(values) * np.eye(7, dtype=np.float32)[-1]
    scaler = filter_after(
        spaces.Box(-bounds, bounds), lambda x: values + last_bit * (x.random() < 0.5)
    )
    assert (1 / scaler.scale).tolist() == pytest.approx([2, 2, 2e-6, 1, 500, 1, 2])


def test_a_tiny_feature_that_varies_is_standardised_whatever_its_range():
    scaler = filter_after(spaces.Box(-1, 1, (1,)), lambda x: np.float32([1e-7 * x.integers(2)]))
    assert scaler(torch.tensor([[0], [1e-7]]))[:, 0].tolist() == pytest.approx([-1, 1], abs=0.2)


def test_an_offset_on_a_constant_sensor_changes_next_to_nothing_and_it_is_named(capsys):
    sensors = spaces.Box(-1, 1, (3,))
    space = spaces.Dict(at=sensors, mode=spaces.Discrete(3), jobs=spaces.Sequence(sensors))

    def draw(rng, offset=0):
        at = np.float32([rng.uniform(-1, 1), 0.25 + offset, 0.5 + rng.normal(0, 1e-6)])
        return {"at": at, "mode": 1, "jobs": [np.float32([offset, at[0], at[0]])]}

    settings = AUTO | {"stop.iterations": 2, "fast_path": False, "optimizer.lr": 0.01}
    policy = rlkit.train(partial(Drawn, space, draw), keys(settings, B=64, M=64)).policy
    said = capsys.readouterr().err
    assert (
        "observation['at'][1], observation['mode'], observation['jobs'].items[:][0] never varied "
        "in 128 steps"
    ) in said
    assert "observation['at'][2] varied by under 1e-05 of the declared range" in said
    usual, offset = (policy.act(draw(np.random.default_rng(0), x)) for x in (0, 1e-5))
    assert offset == pytest.approx(usual, abs=1e-5)


@pytest.mark.slow
def test_the_sizes_of_rare_events_stay_apart():
    def rain(rng):
        return np.float32([rng.uniform(20, 40) * (rng.random() < 0.002)])

    scaler = filter_after(spaces.Box(0, 100, (1,)), rain, steps=4000)
    dry, light, heavy = scaler(torch.tensor([[0.0], [25], [40]]))[:, 0].tolist()
    assert (light - dry) / (heavy - dry) == pytest.approx(25 / 40)
    assert 3 < light < heavy < 10


def test_the_statistics_of_logs_count_every_step(monkeypatch):
    monkeypatch.setattr(off_policy, "_NUMBERS_AT_ONCE", 20)
    logs = pd.DataFrame({"obs_0": np.arange(100) == 37, "obs_1": np.arange(100)}).astype(float)
    logs.assign(action=np.arange(100) % 2, reward=0, terminated=1).to_csv("logs.csv", index=False)
    settings = AUTO | {"algorithm.name": "bc", "data.path": "logs.csv", "data.holdout": 0}
    with loop_for(None, settings) as loop:
        assert learner_of(loop).obs_moments.mean.tolist() == pytest.approx([0.01, 49.5])


class Steady(Sampled):
    def step(self, action):
        observation, luck, *_ = super().step(action)
        return observation, -1 + luck / 1000, False, False, {}


def test_the_first_steps_in_an_env_do_not_undo_the_scale_of_logged_rewards():
    logs = pd.DataFrame(np.zeros((20, 3))).add_prefix("obs_").assign(action=0, terminated=1)
    logs.assign(reward=100 * (np.arange(20) % 2)).to_csv("logs.csv", index=False)
    settings = AUTO | {"algorithm.name": "dqn", "data.path": "logs.csv", "fast_path": False}
    with loop_for(Steady, settings | {"algorithm.steps_per_iteration": 1200}, F=600, N=1) as loop:
        iterate(loop)
        assert 100 / learner_of(loop).postprocessor.reward_scaler.divisor <= 10


class Lookup(gym.Env):
    """One step, in which an id's remainder names the action that pays."""

    action_space = spaces.Discrete(3)

    def __init__(self, dtype=np.int64, unit=1):
        self.observation_space, self.unit = spaces.Box(0, 19 * unit, (1,), dtype), unit

    def observe(self, id):
        return np.array([id * self.unit], self.observation_space.dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.id = int(self.np_random.integers(20))
        return self.observe(self.id), {}

    def step(self, action):
        right = self.id % 3 if self.unit == 1 else self.id // 10
        return self.observe(0), float(action == right), True, False, {}


class Embedded(torch.nn.Embedding):
    capturable = True

    def __init__(self, spec):
        super().__init__(20, 16)

    def forward(self, ids):
        return super().forward(ids[:, 0].long())


def test_an_embedding_learns_from_ids():
    settings = AUTO | {"model.custom_model": Embedded, "optimizer.lr": 0.02, "stop.iterations": 5}
    rlkit.train(Lookup, keys(settings, B=512), run_dir="run")
    policy = rlkit.load_policy("run", model=Embedded)
    assert policy.act_batch(np.arange(20)[:, None]).tolist() == [id % 3 for id in range(20)]


def test_the_built_in_encoder_learns_from_large_counts():
    settings = AUTO | {"optimizer.lr": 0.003, "stop.iterations": 5}
    policy = rlkit.train(partial(Lookup, unit=500), keys(settings, B=512)).policy
    assert policy.act_batch(500 * np.array([[0], [6], [13], [19]])).tolist() == [0, 0, 1, 1]


class Spy(torch.nn.Linear):
    """Notes what it is given."""

    def __init__(self, spec, seen):
        super().__init__(1, 2)
        self.seen = seen

    def forward(self, obs):
        self.seen.append(obs)
        first = obs if torch.is_tensor(obs) else obs["far"]
        return super().forward(first.flatten(1)[:, :1])


def spied(seen):
    return AUTO | {"model.custom_model": Spy, "model.custom_model_config": {"seen": seen}}


def test_a_custom_encoder_gets_all_but_floats_as_they_are():
    far, ids = spaces.Box(999, 1001, (1,)), spaces.Box(-5, 300_000, (2,), np.int64)
    space = spaces.Dict(
        far=far,
        pair=spaces.Tuple([ids, spaces.MultiBinary(3)]),
        mode=spaces.Discrete(3),
        tokens=spaces.Box(0, 255, (4,), np.uint8),
        jobs=spaces.Sequence(spaces.Dict(far=far, id=ids)),
    )
    seen = []
    with loop_for(partial(Sampled, space), spied(seen), B=128, epochs=1) as loop:
        iterate(loop)
        given = space.sample() | {"jobs": [{"far": np.float32([1000]), "id": [250_001, -5]}]}
        rlkit.Policy(model_of(loop), loop._job.env).act(given)
    got = seen[-1]
    assert [x[0].tolist() for x in got["pair"]] == [x.tolist() for x in given["pair"]]
    assert got["tokens"][0].tolist() == given["tokens"].tolist()
    assert got["mode"][0].tolist() == np.eye(3)[given["mode"]].tolist()
    assert got["jobs"]["items"][0, 0].tolist() == pytest.approx([0, 250_001, -5], abs=0.3)
    assert abs(got["far"].item()) < 2


class Cards(HigherWins):
    def observation_space(self, agent):
        return spaces.Box(0, 255, (1,), np.uint8)

    def observe(self, agent):
        return np.uint8([52])


@pytest.mark.parametrize("self_play", [False, True])
def test_a_custom_encoder_gets_a_games_ids_as_they_are(self_play):
    seen = []
    settings = spied(seen) | {"multi_agent.self_play": {"enabled": self_play}, "fast_path": False}
    with rlkit.Trainer(Cards, keys(settings, B=8, epochs=1)) as trainer:
        trainer.step()
    assert seen[-1].unique().tolist() == [52]


class Both(Embedded):
    def forward(self, obs):
        return super().forward(obs["id"]) * obs["far"]


def test_ids_beside_floats_are_compiled_with_replay():
    space = spaces.Dict(far=spaces.Box(999, 1001, (1,)), id=spaces.Box(11, 19, (1,), np.int64))
    settings = AUTO | {"algorithm.name": "dqn", "model.custom_model": Both, "strict": True}
    settings |= {"algorithm.num_steps_sampled_before_learning_starts": 32}
    with loop_for(
        partial(Sampled, space), settings | {"algorithm.steps_per_iteration": 64}
    ) as loop:
        assert iterate(loop)["batch/updates"] > 2
        assert loop.plan.paths.learner == "native"
        assert not learner_of(loop).recorder.has_fallen_back
    far, id = model_of(loop).filter(torch.tensor([[2000.0, 19]]))[0].tolist()
    assert (far, id) == (10, 19)


def test_which_observations_are_standardised():
    def normalization(space, **settings):
        return chosen(partial(Sampled, space), **settings).get("env.normalize_obs", False)

    ids, image = spaces.Box(0, 19, (1,), np.int64), spaces.Box(0, 255, (8, 8, 3), np.uint8)
    own = {"model__custom_model": Embedded}
    assert normalization(ids) is True
    assert normalization(ids, **own) == "floats"
    assert normalization(spaces.Box(0, 19, (1,)), **own) is True
    assert normalization(image, **own) is False
    beside = spaces.Dict(far=image, tokens=spaces.Box(0, 255, (4,), np.uint8))
    assert (normalization(beside, **own), normalization(beside)) == ("floats", False)
    for value in ("auto", "floats"):
        seen, settings = [], {"env.normalize_obs": value}
        with loop_for(partial(Sampled, image), spied(seen) | settings, B=16, epochs=1) as loop:
            iterate(loop)
            obs = collect(loop)["obs"]
            scaled = model_of(loop).filter(torch.from_numpy(obs))
        np.testing.assert_allclose(scaled, obs.reshape(16, -1) / 255, 1e-6)


@pytest.mark.parametrize(
    ("env", "said"),
    [
        (partial(Lookup, np.float32), "whole numbers in a Box of floats"),
        (partial(Lookup, unit=500), "gets it unscaled"),
        (partial(Lookup, unit=10**7), "rounds whole numbers above 16,777,216"),
        (Lookup, ""),
    ],
)
def test_a_type_that_may_mislead_is_named(env, said, capsys):
    with rlkit.Trainer(env, keys(spied([]), B=256, epochs=1)) as trainer:
        trainer.step()
    printed = [line for line in capsys.readouterr().err.splitlines() if "observation" in line]
    assert [said in line for line in printed] == [True] * bool(said)

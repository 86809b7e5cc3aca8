import math
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

import rlkit
from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.flat_masks import flat_mask, flat_masks
from rlkit.models.codecs import TensorCodecs
from tests.envs.for_workers import TAXI, Policed, TwoLegal
from tests.helpers import collect, iterate, keys, learner_of, loop_for
from tests.toys import Counter, batched

STARTS = "algorithm.num_steps_sampled_before_learning_starts"
ONCE = {"stop.iterations": 1}
NATIVE = {"env.vectorize": "native"}


@pytest.mark.slow
@pytest.mark.parametrize("route", ["key", "method"])
@pytest.mark.parametrize(
    ("extra", "choices"),
    [
        ({}, 1),
        ({"model.use_lstm": True, "model.max_seq_len": 4}, 1),
        ({"sampler.num_workers": 2}, 2),
        ({"env.vectorize": "native"}, 1),
    ],
    ids=["mlp", "lstm", "workers", "native"],
)
def test_masks_hold_in_sampling_and_in_the_loss(route, extra, choices):
    kwargs = {"route": route, "choices": choices}
    settings = extra | {"env.kwargs": kwargs, "env.normalize_obs": True, "stop.iterations": 3}
    settings |= {"algorithm.entropy_coeff": 0.1, "algorithm.kl_coeff": 0.1}
    result = rlkit.train(TwoLegal, keys(settings, N=2, B=100, epochs=2))
    for row in result.history:
        assert 0.9 < row["train/entropy"] / (choices * math.log(2)) <= 1 + 1e-5
        assert row["batch/logp_error"] < 1e-4

    env = TwoLegal(**kwargs)
    observation = env.reset(seed=0)[0]
    mask = {"action_mask": env.mask} if route == "method" else {}
    env.step(result.policy.act(observation, **mask))


def test_the_mask_is_not_a_feature():
    with loop_for(TwoLegal, {"env.normalize_obs": True}, B=16) as loop:
        iterate(loop)
    assert loop.plan.paths.learner == "native"
    assert learner_of(loop).obs_moments.mean.shape == (1,)


def test_a_mask_with_no_legal_action_is_an_error():
    with pytest.raises(rlkit.TrainingError, match=r"copy 0, .* no legal action.* finished 3 steps"):
        rlkit.train(TwoLegal, keys({"env.kwargs": {"stuck_at": 3}}))


class MaskForEach(gym.Env):
    """Allows one option of each choice, and nests their masks as Gymnasium's `sample` does."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, action_space, route="method"):
        self.action_space, self.route = action_space, route
        if route == "method":
            self.action_masks = lambda: self.mask

    def one_legal(self, space):
        if isinstance(space, spaces.Discrete):
            return np.eye(space.n, dtype=np.int8)[self.np_random.integers(space.n)]
        return tuple(map(self.one_legal, space))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mask = self.one_legal(self.action_space)
        return np.zeros(1, np.float32), {"action_mask": self.mask} if self.route == "info" else {}

    def step(self, action):
        np.testing.assert_equal(action, self.action_space.sample(self.mask))
        observation, info = self.reset()
        return observation, 0.0, False, False, info


PAIR = spaces.MultiDiscrete([2, 3])
NESTED = spaces.Tuple([spaces.Discrete(4), PAIR])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("actions", "route", "extra"),
    [
        (PAIR, "method", {}),
        (NESTED, "info", {}),
        (NESTED, "method", {"model.action_order": ["1", "0"]}),
        (spaces.MultiDiscrete([3, 3]), "method", {"env.vectorize": "native"}),
        (PAIR, "info", {"env.vectorize": "native"}),
    ],
)
def test_each_choice_can_have_a_mask_of_its_own(actions, route, extra):
    make = partial(MaskForEach, actions, route)
    settings = keys(extra | {"stop.iterations": 1, "fast_path": False}, N=2, B=16, epochs=1)
    result = rlkit.train(batched(make) if "env.vectorize" in extra else make, settings)
    assert result.metrics["train/entropy"] == pytest.approx(0, abs=1e-6)
    observation = (env := make()).reset(seed=0)[0]
    env.step(result.policy.act(observation, action_mask=env.mask))


def test_the_masks_of_several_rows_are_never_guessed():
    first, second = np.eye(2)[[0, 1, 1]], np.eye(2)[[1, 1, 0]]
    expected = np.hstack([first, second]).tolist()
    assert flat_masks((first, second), (2, 2), 3).tolist() == expected
    assert flat_masks([*zip(first, second, strict=True)], (2, 2), 3).tolist() == expected
    assert flat_mask([None, [0, 1]], (3, 2)).tolist() == [1, 1, 1, 0, 1]
    with pytest.raises(ValueError, match=r"each of the 2 rows, or for each choice.*\(2, 4\)"):
        flat_masks((first[1:], second[:2] * [1, 0]), (2, 2), 2)
    with pytest.raises(ValueError, match=r"parts of \[3, 2\] entries, for choices of \[2, 3\]"):
        flat_mask(([1, 0, 0], [1, 0]), (2, 3))


def test_a_tensor_envs_masks_can_be_apart():
    env = EnvInfo(spaces.Box(0, 1, (1,)), PAIR, has_mask_method=True)
    codecs, masks = TensorCodecs(env, 1, torch.device("cpu")), (torch.eye(2)[1:], torch.eye(3)[:1])
    assert codecs.encode(torch.zeros(1, 1), masks).tolist() == [[0, 1, 1, 0, 0, 0]]


class Items(gym.Env):
    """Each of four items can be taken once. Then nothing is legal, and time is up."""

    observation_space, action_space = spaces.MultiBinary(4), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.left = np.ones(4, np.int8)
        return self.left, {}

    def action_masks(self):
        return self.left

    def step(self, action):
        self.left[action] = 0
        return self.left, 1.0, False, not self.left.any(), {}


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["dqn", "pqn"])
def test_a_truncation_with_no_legal_action_bootstraps_from_a_real_value(algorithm):
    options = {"algorithm.name": algorithm, "stop.iterations": 3} | (
        {STARTS: 50} if algorithm == "dqn" else {}
    )
    metrics = rlkit.train(Items, keys(options, B=64)).metrics
    assert metrics["episode/return_mean"] == 4
    assert metrics["loss/value"] < 10


class OnlyOne(Counter):
    illegal = 0

    def action_masks(self):
        return [0, 1]

    def step(self, action):
        self.illegal += action != 1
        return super().step(action)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Policed, {}),
        (Policed, {"sampler.num_workers": 1}),
        *((batched(Policed, mode), NATIVE) for mode in AutoresetMode),
        (batched(OnlyOne), NATIVE),
    ],
)
@pytest.mark.parametrize("detect", [True, False])
def test_masks_in_infos_and_in_a_vector_envs_copies(env, settings, detect):
    with rlkit.Trainer(env, keys(settings | {"env.detect_masks": detect}, B=200, N=2)) as trainer:
        trainer.step()
        assert (sum(trainer.call("illegal")) == 0) == detect


def test_a_mask_is_found_though_the_envs_class_never_mentions_one():
    def make():
        env = Counter()
        env.reset = lambda **options: (Counter.reset(env)[0], {"action_mask": [0, 1]})
        return env

    with loop_for(make, B=8, N=8) as loop:
        assert collect(loop)["action"].tolist() == [1] * 8


@pytest.mark.slow
def test_a_run_from_before_masks_were_detected_goes_on_without_them():
    rlkit.train(TAXI, keys(ONCE | {"env.detect_masks": False}, B=50), run_dir="run")
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("  detect_masks: false\n", ""))
    assert rlkit.train(overrides={"resume": "run", "stop.iterations": 2}).policy.act(0) in range(6)


def test_a_masked_dqns_value_is_that_of_a_legal_action():
    policy = rlkit.train(OnlyOne, keys(ONCE | {"algorithm.name": "dqn"})).policy
    q = policy.distribution(np.ones(1), action_mask=[1, 1]).params[0]
    assert policy.value(np.ones(1), action_mask=[0, 1]) == pytest.approx(q[1].item())
    assert policy.value(np.ones(1), action_mask=[1, 0]) == pytest.approx(q[0].item())
    with pytest.raises(ValueError, match="pass action_mask"):
        policy.value(np.ones(1))

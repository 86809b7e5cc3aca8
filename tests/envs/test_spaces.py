from functools import partial
from inspect import signature

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlkit
from rlkit.envs.spaces.actions import ActionCodec
from tests.helpers import collect, fresh_model, iterate, keys, loop_for, make_job, model_of
from tests.plugins.named_values import Names
from tests.toys import Counter, Sampled

LOW, HIGH = np.float32([-np.inf, 0, -np.inf, 300]), np.float32([np.inf, np.inf, -5, 500])
VECTOR = spaces.Box(-1, 1, (2,))
NESTED = spaces.Dict(
    screen=spaces.Box(0, 255, (5, 7, 3), np.uint8),
    body=spaces.Dict(speed=VECTOR, parts=spaces.Tuple([spaces.Discrete(3, start=1), VECTOR])),
)
ONCE = {"stop.iterations": 1}


@pytest.mark.slow_after(3)
@pytest.mark.parametrize("vectorize", ["copies", "native"])
@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (spaces.Discrete(3, start=-1), spaces.Discrete(3, start=-1)),
        (spaces.MultiDiscrete([2, 3], start=[5, -2]), spaces.Box(LOW, HIGH)),
        (spaces.MultiBinary(4), spaces.Box(-0.1, 0.3, (2, 3), np.float64)),
        (spaces.Box(-1, 1, (), np.float64), spaces.Box(-1, 1, ())),
        (spaces.Box(0, 255, (4, 4, 3), np.uint8), spaces.Discrete(2)),
        (spaces.Box(-5, 5, (2,), np.int64), spaces.Box(-3, 7, (2,), np.int32)),
        (spaces.Box(0, 1, (2, 3, 2, 2), bool), spaces.MultiDiscrete([[2, 3]], start=[[5, -2]])),
        (NESTED, spaces.MultiBinary([2, 2])),
        (spaces.Tuple([spaces.Discrete(2), VECTOR]), spaces.Tuple([spaces.Discrete(3), VECTOR])),
        (VECTOR, spaces.Dict(b=spaces.Dict(c=spaces.Box(2, 3, ())), a=spaces.Discrete(2, start=4))),
    ],
    ids=str,
)
def test_spaces_train_and_only_legal_actions_reach_the_env(observations, actions, vectorize):
    settings = {"stop.iterations": 2, "env.vectorize": vectorize, "env.normalize_obs": True}
    result = rlkit.train(partial(Sampled, observations, actions), keys(settings, B=100, epochs=2))
    assert result.metrics["batch/logp_error"] < 1e-4
    for deterministic in (True, False):
        assert result.policy.act(observations.sample(), deterministic=deterministic) in actions


def test_box_actions_are_scaled_where_bounded_and_clipped_per_dimension():
    decoded = ActionCodec(spaces.Box(LOW, HIGH)).decode(np.float32([[0] * 4, [-7] * 4, [0.5] * 4]))
    assert decoded.tolist() == [[0, 0, -5, 400], [-7, 0, -7, 300], [0.5, 0.5, -5, 450]]


def test_the_learner_keeps_the_unclipped_sample():
    with loop_for(partial(Sampled, None, spaces.Box(-1, 1, (1,))), B=200) as loop:
        assert np.abs(collect(loop)["action"]).max() > 1.5


def test_bytes_stay_bytes_until_the_model_scales_them():
    with loop_for(partial(Sampled, spaces.Box(0, 255, (2, 2), np.uint8)), B=16) as loop:
        assert collect(loop)["obs"].dtype == np.uint8
        iterate(loop)
    assert model_of(loop).filter(torch.full((1, 2, 2), 255, dtype=torch.uint8)).eq(1).all()


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (Names("left", "right"), None, "is a Names"),
        (None, spaces.Text(5), "Text actions"),
    ],
)
def test_an_unsupported_space_is_refused_by_name(observations, actions, message):
    with pytest.raises(rlkit.ConfigError, match=message):
        make_job(partial(Sampled, observations, actions))


def test_an_encoder_gets_nested_observations_whole_with_images_channels_first():
    job = make_job(partial(Sampled, NESTED))
    given, obs_filter = NESTED.sample(), fresh_model(job).filter
    stored = job.env.observations.encode(given)[None]
    got = obs_filter.unpack(obs_filter(rows := torch.from_numpy(stored)), rows)
    assert stored.nbytes == 4 * (2 + 3 + 2) + 108  # the image's 105 bytes, padded
    np.testing.assert_allclose(got["screen"][0], given["screen"].transpose(2, 0, 1) / 255, 1e-6)
    np.testing.assert_array_equal(got["body"]["speed"][0], given["body"]["speed"])
    np.testing.assert_array_equal(
        got["body"]["parts"][0][0], np.eye(3)[given["body"]["parts"][0] - 1]
    )
    np.testing.assert_array_equal(got["body"]["parts"][1][0], given["body"]["parts"][1])
    assert (
        job.env.observations.flatten(stored)[0, -105:].tolist() == given["screen"].ravel().tolist()
    )


def test_dict_key_order_does_not_matter():
    parts, given = [("a", VECTOR), ("b", spaces.Discrete(2))], {"b": 1, "a": np.float32([0.5, -1])}
    for space in (spaces.Dict(parts), spaces.Dict(parts[::-1])):
        codec = make_job(partial(Sampled, space)).env.observations
        assert codec.encode(given).tolist() == [0.5, -1, 0, 1]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"a": [0, 0]}, r"observation\['b'\] cannot be read"),
        ({"a": [0], "b": 0}, r"observation\['a'\] has shape \(1,\)"),
        ({"a": [0, 0], "b": -1}, r"observation\['b'\] is -1, which is not in Discrete\(2\)"),
    ],
)
def test_a_bad_part_is_named(given, message):
    codec = make_job(partial(Sampled, spaces.Dict(a=VECTOR, b=spaces.Discrete(2)))).env.observations
    with pytest.raises(ValueError, match=message):
        codec.encode(given)


@pytest.mark.slow
def test_blackjack_trains_unwrapped_as_native_code():
    options = keys({"stop.timesteps_total": 120_000, "env.compile": True})
    result = rlkit.train("Blackjack-v1", options)
    assert result.plan["paths"]["learner"] == "native"

    def share_of_hits(sums):
        return np.mean([result.policy.act((own, card, 0)) for own in sums for card in range(1, 11)])

    # Up to 11 a card cannot hurt. Any one such hand is too rare to be sure of.
    assert share_of_hits(range(8, 12)) > 0.8
    assert share_of_hits([20, 21]) == 0


@pytest.mark.skipif("dtype" not in signature(spaces.Discrete).parameters, reason="old Gymnasium")
def test_actions_have_their_spaces_type():
    class Narrow(Counter):
        def __init__(self):
            super().__init__()
            self.action_space = spaces.Discrete(3, dtype=np.int32)

        def step(self, action):
            assert self.action_space.contains(action)
            return super().step(action)

    policy = rlkit.train(Narrow, keys(ONCE, B=8)).policy
    assert policy.act(np.ones(1)).dtype == np.int32

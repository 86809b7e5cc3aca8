"""`act_batch` and `distribution`, against `act` and against the sampler."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

import rlkit
from tests.helpers import collect, fresh_model, keys, loop_for, make_job, model_of
from tests.toys import Counter, Sampled

BOX = spaces.Box(-1, 1, (3,))
MEMORIES = {
    "none": {},
    "lstm": {
        "model.use_lstm": True,
        "model.lstm_use_prev_action": True,
        "model.lstm_use_prev_reward": True,
    },
    "attention": {"model.use_attention": True, "model.attention_memory_training": 3},
    "frames": {"model.frame_stack": 3},
}


def policies(count, env, settings=None):
    job = make_job(env, settings)
    torch.manual_seed(0)
    model = fresh_model(job)
    with torch.no_grad():
        model.body.policy_head.weight *= 100
    return [rlkit.Policy(model, job.env) for _ in range(count)]


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("memory", MEMORIES)
@pytest.mark.parametrize(
    "observed", [BOX, spaces.Dict(a=BOX, b=spaces.Tuple([spaces.Discrete(3), BOX]))], ids=str
)
def test_each_row_acts_as_a_policy_of_its_own(memory, observed):
    actions = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(300, 500, (2,))])
    together, listed, *each = policies(5, partial(Sampled, observed, actions), MEMORIES[memory])
    rng = np.random.default_rng(0)
    observed.seed(0)
    for _ in range(12):
        singles, rewards = [observed.sample() for _ in each], rng.normal(size=3)
        batch = concatenate(observed, singles, create_empty_array(observed, 3))
        together.distribution(batch, reward=rewards)  # which must leave no trace
        got = together.act_batch(batch, reward=rewards)
        np.testing.assert_equal(listed.act_batch(singles, reward=rewards), got)
        rows = iterate(batch_space(actions, 3), got)
        for row, policy, observation, reward in zip(rows, each, singles, rewards, strict=True):
            choice, push = policy.act(observation, reward=reward)
            assert (row[0], *row[1]) == pytest.approx((choice, *push), abs=1e-3)
        ended = rng.random(3) < 0.25
        together.reset(ended)
        listed.reset(np.flatnonzero(ended))
        for row in np.flatnonzero(ended):
            each[row].reset()


@pytest.mark.parametrize("memory", MEMORIES)
def test_it_is_the_policy_that_sampled(memory):
    with loop_for(Sampled, MEMORIES[memory], N=3, B=60) as loop:
        batch = collect(loop)
    obs, age, reward, params = (
        batch[name].reshape(3, 20, -1) for name in ("obs", "age", "reward", "dist_params")
    )
    policy = rlkit.Policy(model_of(loop), loop.sampler.collectors[0].spec.env)
    policy.reserve(3)
    policy._lanes.seed_noise(rlkit.seeding.generator(0, rlkit.seeding.Stream.NOISE, 0, 0))
    for t in range(20):
        policy.reset(age[:, t, 0] == 0)
        earned = {"reward": reward[:, t - 1, 0]}
        distribution = policy.distribution(obs[:, t], **earned)
        np.testing.assert_allclose(distribution.params, params[:, t], atol=1e-5)
        actions = policy.act_batch(obs[:, t], deterministic=False, **earned)
        assert actions.tolist() == batch["action"][t::20].tolist()


class Masked(Counter):
    def __init__(self):
        super().__init__()
        self.action_space = spaces.Discrete(4)

    def action_masks(self):
        return np.ones(4, bool)


def test_masks_a_seed_and_the_distribution():
    policy, other = policies(2, Masked)
    obs, masks = np.ones((4000, 1)), np.tile([[1, 0, 1, 0], [0, 0, 0, 1]], (2000, 1))
    sample = {"deterministic": False, "action_mask": masks}
    first, second = policy.act_batch(obs, seed=3, **sample), policy.act_batch(obs, **sample)
    assert other.act_batch(obs, seed=3, **sample).tolist() == first.tolist() != second.tolist()
    assert other.act_batch(obs, **sample).tolist() == second.tolist()
    chances = policy.distribution(obs[0], action_mask=masks[0]).params.exp()[0]
    assert np.bincount(first[::2], minlength=4) / 2000 == pytest.approx(chances, abs=0.03)
    assert (set(first[::2]), set(first[1::2])) == ({0, 2}, {3})

    with pytest.raises(ValueError, match="pass action_mask"):
        policy.act_batch(obs)
    with pytest.raises(ValueError, match="no legal action in row 1"):
        policy.act_batch(obs[:2], action_mask=[[1, 0, 0, 0], [0] * 4])
    with pytest.raises(ValueError, match="one observation"):
        policy.act_batch(obs[0], action_mask=masks[0])


def test_the_number_of_rows_cannot_change_under_a_memory():
    (policy,) = policies(1, Counter, {"model.use_lstm": True})
    policy.act_batch(np.ones((2, 1)))
    with pytest.raises(ValueError, match=r"remembers 2 episodes.*reset"):
        policy.act(np.ones(1))
    policy.reset()
    assert policy.act_batch(np.ones((3, 1))).shape == (3,)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"model.use_lstm": True}, {"model.frame_stack": 3}], ids=str
)
def test_the_evaluation_of_stable_baselines_takes_it(options):
    evaluation = pytest.importorskip("stable_baselines3.common.evaluation")
    from stable_baselines3.common.env_util import make_vec_env

    policy = rlkit.train("Pendulum-v1", keys(options | {"stop.iterations": 1}, B=64)).policy
    envs = make_vec_env("Pendulum-v1", 2, seed=5, env_kwargs={"max_episode_steps": 9})
    theirs, _ = evaluation.evaluate_policy(policy, envs, 4, return_episode_rewards=True)
    ours = []
    for env, seed in ((gym.make("Pendulum-v1", max_episode_steps=9), seed) for seed in (5, 6)):
        for episode in range(2):
            observation, total = env.reset(seed=None if episode else seed)[0], 0
            policy.reset()
            for _ in range(9):
                observation, reward, *_ = env.step(policy.act(observation))
                total += reward
            ours.append(total)
    assert sorted(theirs) == pytest.approx(sorted(ours), abs=1e-4)
    action, state = policy.predict(observation)
    assert (action.shape, state is None) == ((1,), not options)
    with pytest.raises(ValueError, match="returned last"):
        policy.predict(observation, state=np.zeros(1))

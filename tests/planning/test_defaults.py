"""Keys that are chosen for a run: what they follow, and what they never override."""

from contextlib import closing
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlkit
from rlkit.checkpoints.run_config import run_config
from rlkit.config.keys import as_plain_data, value_of
from rlkit.config.parse import parse_config
from rlkit.config.saved import differences, parse_saved
from rlkit.job import prepare_job
from rlkit.models.encoders import ByParts
from rlkit.planning.text import describe_plan
from tests.helpers import collect, keys, learn, loop_for, make_job
from tests.simulators import Legged
from tests.teams import Rendezvous, Scripted, Unlike
from tests.toys import Sampled

AUTO = {"auto_defaults": True, "env.normalize_reward": True}


def chosen(env=None, **settings):
    with closing(
        make_job(env, AUTO | {k.replace("__", "."): x for k, x in settings.items()})
    ) as job:
        assert job.plan.notices == ()
        return job.plan.defaults


def acting(dimensions):
    return partial(Sampled, spaces.Box(-1, 1, (3,)), spaces.Box(-1, 1, (dimensions,)))


def test_they_follow_the_spaces_the_horizon_and_the_budget():
    assert chosen(acting(2), env__horizon=1000, stop__timesteps_total=50_000) == {
        "env.normalize_obs": True,
        "env.center_reward": True,
        "sampler.noise_steps": ((0, 16), (20_000, 1)),
        "model.log_std_init": -0.5,
        "optimizer.schedule": "linear",
        "algorithm.gamma": 0.995,
        "algorithm.gae_lambda": 0.98,
    }
    few = chosen(acting(2), stop__iterations=5, algorithm__train_batch_size=1000)
    assert few["sampler.noise_steps"] == ((0, 16), (2000, 1))
    short = chosen(acting(7), env__horizon=999, stop__seconds=5)
    assert short["model.log_std_init"] == -1
    assert "algorithm.gamma" not in short


def pixels(side):
    return partial(Sampled, spaces.Box(0, 255, (side, side, 3), np.uint8))


def batches(env, **settings):
    """Return the copies, the batch, the minibatch and the epochs of the plan."""
    settings = {key.replace("__", "."): x for key, x in settings.items()}
    with closing(make_job(env, AUTO | {"env.compile": False} | settings)) as job:
        sampling, learning = job.plan.sampling, job.plan.policies[job.env.policies[0].name].learning
        return sampling.env_copies, sampling.batch_size, learning.minibatch_size, learning.epochs


@pytest.mark.parametrize(
    ("env", "steps", "expected"),
    [
        (acting(2), 1_999_999, (8, 2048, 128, 10)),
        (acting(2), 2_000_000, (16, 4096, 256, 5)),
        (acting(2), 10**9, (64, 16_384, 1024, 4)),
        (pixels(10), 99_999, (8, 2048, 128, 10)),
        (pixels(10), 100_000, (32, 2048, 256, 3)),
        (pixels(35), 2_000_000, (64, 4096, 256, 2)),
        (pixels(36), 2_000_000, (8, 2048, 256, 4)),
        (Scripted, 200_000, (32, 2048, 256, 2)),
    ],
)
def test_a_large_budget_gets_many_copies_and_few_passes(env, steps, expected):
    assert batches(env, stop__timesteps_total=steps) == expected


def test_a_batch_that_the_user_shaped_stays_as_it_is():
    large = partial(batches, acting(2), stop__timesteps_total=10**7)
    assert large(algorithm__train_batch_size=2048) == (8, 2048, 128, 10)
    assert large(algorithm__sgd_minibatch_size=64) == (8, 2048, 64, 10)
    assert large(algorithm__num_sgd_iter=10) == (8, 2048, 128, 10)
    assert large(sampler__num_envs_per_worker=8) == (8, 16_384, 1024, 4)
    assert large(sampler__num_workers=2)[0] == 16
    assert large(stop__iterations=3) == (8, 2048, 128, 10)


def test_images_get_layers_for_their_size():
    small, large = (chosen(pixels(side), stop__timesteps_total=1000) for side in (16, 84))
    common = {
        "env.center_reward": True,
        "model.fcnet_activation": "relu",
        "model.vf_share_layers": True,
        "optimizer.schedule": "linear",
        "algorithm.entropy_coeff": 0.01,
    }
    assert small == common | {"model.layer_norm": True}
    assert large == common | {"model.fcnet_hiddens": (512,), "optimizer.lr": 2.5e-4}
    assert chosen(pixels(64), algorithm__name="dqn")["optimizer.lr"] == 2.5e-4
    assert "model.vf_share_layers" not in chosen(pixels(16), optimizer__critic_lr=0.01)


@pytest.mark.parametrize("sides", [(37, 37), (64, 64), (84, 84), (64, 84), (60, 80), (210, 160)])
def test_the_default_model_sees_every_corner_of_an_image(sides):
    env = partial(Sampled, spaces.Box(0, 255, (*sides, 3), np.uint8))
    with closing(make_job(env, AUTO | {"env.compile": False})) as job:
        model = job.config.model
    spec = SimpleNamespace(observation_shape=(3, *sides))
    torch.manual_seed(0)
    image = torch.rand(8, 3, *sides, requires_grad=True)
    ByParts(spec, [8], filters=model.conv_filters)(image).sum().backward()
    assert image.grad.abs().sum((0, 1))[[0, 0, -1, -1], [0, -1, 0, -1]].min() > 0


@pytest.mark.parametrize("key", ["resume", "init_from"])
def test_weights_from_unpadded_convolutions_get_no_padding(key, monkeypatch):
    env = partial(Sampled, images := spaces.Box(0, 255, (40, 40, 3), np.uint8), spaces.Box(-1, 1))
    image = images.sample()
    quick = ["tracking.enabled=false", "env.compile=false", "algorithm.train_batch_size=16"]
    quick += ["model.fcnet_hiddens=[8]", "algorithm.num_sgd_iter=1", "device=cpu"]
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("rlkit.planning.defaults._filters_to_the_edges", lambda sides: {})
        with rlkit.Trainer(env, [*quick, "stop.iterations=1"], run_dir="first") as first:
            first.fit()
            action = first.policy.act(image)
    with rlkit.Trainer(env, [*quick, f"{key}=first", "stop.iterations=2"]) as second:
        np.testing.assert_array_equal(second.policy.act(image), action)


def test_the_critics_beside_a_whole_model_get_their_layers():
    values = chosen(acting(1), algorithm__name="sac", model__custom_model=f"{__name__}:Whole")
    assert values["model.layer_norm"]
    assert values["model.fcnet_hiddens"] == (128, 128)


class Whole(rlkit.Model):
    """It is planned, and never built."""


def test_the_same_command_is_the_same_run_whatever_batches_were_chosen():
    asked = parse_config(AUTO | {"stop.timesteps_total": 10**7, "env.compile": False})
    with closing(prepare_job(asked)) as job:
        saved = as_plain_data(job.config)
    assert saved["sampler"]["num_envs_per_worker"] == 64
    assert differences(parse_saved(saved), asked) == {}
    # A run from before those keys were chosen has their plain values, and no note of them.
    earlier = as_plain_data(parse_config(AUTO))
    assert "algorithm.train_batch_size" not in differences(parse_saved(earlier), asked)
    own = earlier | {"chosen": saved["chosen"] | {"algorithm.train_batch_size": 16_384}}
    assert differences(parse_saved(own), asked)["algorithm.train_batch_size"] == "2048 -> auto"


def test_noise_lasts_only_where_amounts_are_observed():
    assert "sampler.noise_steps" in chosen("MountainCar-v0")
    assert "sampler.noise_steps" not in chosen("FrozenLake-v1")


def test_an_envs_name_plays_no_part():
    assert chosen("Pendulum-v1") == chosen(
        lambda: gym.make("Pendulum-v1").unwrapped, env__horizon=200
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo", "a2c", "sac", "tqc", "td3", "dqn", "pqn"])
def test_what_the_user_sets_wins_even_at_the_plain_value(name):
    env = "Acrobot-v1" if name in ("dqn", "pqn") else "Pendulum-v1"
    left = chosen(env, algorithm__name=name)
    with closing(make_job(env, {"algorithm.name": name})) as plain:
        own = {key: value_of(plain.config, key) for key in left}
    with closing(make_job(env, AUTO | own | {"algorithm.name": name, "strict": True})) as job:
        assert {key: value_of(job.config, key) for key in left} == own
        assert "chosen" not in describe_plan(job.plan, "")


@pytest.mark.slow
def test_a_resume_and_a_warm_start_keep_what_was_chosen():
    first = keys(AUTO | {"stop.timesteps_total": 100, "env.horizon": 1000}, B=50, epochs=1)
    rlkit.train("Pendulum-v1", first, run_dir="run")
    rlkit.train(None, {"resume": "run", "stop.timesteps_total": 150})
    assert run_config("run").sampler.noise_steps == ((0, 16), (40, 1))
    second = keys(AUTO | {"init_from": "run", "stop.iterations": 1}, B=50, epochs=1)
    assert run_config(rlkit.train("Pendulum-v1", second).run_dir).algorithm.gamma == 0.995


def test_a_constant_on_every_reward_changes_no_advantage():
    def advantages(shift):
        env = lambda: gym.wrappers.TransformReward(gym.make("Pendulum-v1"), lambda r: r + shift)  # noqa: E731
        with loop_for(env, AUTO, B=1024, epochs=1) as loop:
            learn(loop, batch := collect(loop))
        return batch["advantage"]

    np.testing.assert_allclose(advantages(1000), advantages(-300), atol=1e-3)


@pytest.mark.parametrize(("horizon", "gamma"), [(5, 0.9), (50, 0.95), (250, None), (1000, 0.995)])
def test_a_teams_discount_follows_its_horizon(horizon, gamma):
    assert chosen(Scripted, env__horizon=horizon).get("algorithm.gamma") == gamma


def test_a_team_gets_values_of_its_own():
    assert chosen(Scripted, stop__timesteps_total=50_000) == {
        "env.normalize_obs": True,
        "env.center_reward": True,
        "model.fcnet_hiddens": (128, 128),
        "model.fcnet_activation": "relu",
        "optimizer.lr": 1e-3,
        "optimizer.schedule": "linear",
        "algorithm.entropy_coeff": 0.01,
    }
    values = chosen(Scripted, algorithm__name="dqn")
    assert (values["sampler.noise_steps"], values["algorithm.n_step"]) == (((0, 4), (20_000, 1)), 3)
    assert chosen(Rendezvous) == chosen(acting(1))


def test_policies_that_differ_get_only_what_suits_them_all():
    common = {"env.normalize_obs", "env.center_reward", "optimizer.schedule"}
    assert chosen(Unlike).keys() == common
    policies = {"other": {"agents": "b", "algorithm": {"name": "dqn"}}}
    mixed = chosen(Scripted, multi_agent__policies=policies)
    assert mixed.keys() == common | {
        "model.fcnet_hiddens",
        "model.fcnet_activation",
        "optimizer.lr",
    }


def test_games_get_the_plain_values():
    assert chosen("pettingzoo.classic.tictactoe.tictactoe:raw_env") == {}
    assert chosen(Rendezvous, multi_agent__self_play={"enabled": True}) == {}


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [True, False])
def test_a_policy_from_a_checkpoint_keeps_its_network(frozen):
    """The stored run had the plain values, and the new one chooses others."""
    short = {"stop.iterations": 1, "fast_path": False, "multi_agent.sharing": "separate"}
    rlkit.train(Scripted, keys(short, B=10, epochs=1), run_dir="old")
    policies = {"a": {"agents": "a", "checkpoint": "old", "frozen": frozen}}
    options = AUTO | short | {"multi_agent.policies": policies, "optimizer.lr": 1e-12}
    new = rlkit.train(Scripted, keys(options, B=10, epochs=1), run_dir="new")
    assert run_config("new").model.fcnet_activation == "relu"
    then, now = rlkit.load_policy("old", policy="a"), new.policies["a"]
    seen = np.array([0, 2.0])
    np.testing.assert_allclose(then.distribution(seen).params, now.distribution(seen).params, 1e-5)


def test_the_hybrid_memory_is_shared_unless_the_critic_needs_its_own():
    def shares(env="CartPole-v1", **settings):
        return "model.vf_share_layers" in chosen(env, model__memory="hybrid", **settings)

    both = spaces.Dict(near=spaces.Box(-1, 1, (2,)), far=spaces.Box(-1, 1, (2,)))
    assert shares()
    assert shares(partial(Sampled, both))
    assert not shares(partial(Sampled, both), model__policy_inputs=["near"])
    assert not shares(Scripted)
    assert not shares(optimizer__critic_lr=0.01)
    assert not shares(model__vf_share_memory=True)
    assert not shares(algorithm__name="dqn")
    assert chosen("CartPole-v1", model__memory="hybrid")["algorithm.num_sgd_iter"] == 3
    assert "algorithm.num_sgd_iter" not in chosen("CartPole-v1", model__memory="gru")


def test_a_simulator_keeps_the_copies_that_it_was_made_with():
    settings = {"env.vectorize": "tensor", "auto_defaults": True, "stop.timesteps_total": 10**7}
    with closing(make_job(Legged, settings)) as job:
        assert job.plan.sampling.batch_size > 2048
        assert job.plan.sampling.env_copies == job.source.fixed_copies

"""RLlib's config objects, and their dicts, as arguments of a Trainer."""

import json
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

import pytest

import rlkit
from rlkit.config.saved import differences
from rlkit.training.arguments import config_from_arguments
from tests.importers.test_rllib import OUT, assert_holds, imported
from tests.toys import Counter


@dataclass
class DefaultModelConfig:
    fcnet_hiddens: list = field(default_factory=lambda: [32])


def of_rllib(name, *bases, **members):
    """RLlib itself needs packages that rlkit does not, so these have the shape of its classes."""
    return type(name, bases, {"__module__": "ray.rllib.algorithms"} | members)


AlgorithmConfig = of_rllib("AlgorithmConfig", to_dict=lambda self: dict(vars(self)))
COMMON = {
    "env": "Pendulum-v1",
    "env_config": {},
    "framework": "torch",
    "batch_mode": "truncate_episodes",
    "num_env_runners": 0,
    "gamma": 0.9,
    "train_batch_size": 64,
    "_train_batch_size_per_learner": 16,
    "enable_rl_module_and_learner": True,
    "_model_config": DefaultModelConfig(),
    "policies": {"default_policy": (None, None, None, None)},
    "policy_mapping_fn": lambda agent: "default_policy",
    "callbacks": of_rllib("RLlibCallback"),
}
SAC = {
    "twin_q": True,
    **dict.fromkeys(("actor_lr", "critic_lr", "alpha_lr"), 3e-5),
    "optimization": {f"{n}_learning_rate": 3e-4 for n in ("actor", "critic", "entropy")},
    "policy_model_config": {"fcnet_hiddens": [256, 256]},
}


def rllib(algorithm="PPO", **settings):
    config = of_rllib(f"{algorithm}Config", AlgorithmConfig)()
    vars(config).update(COMMON | settings)
    return config


def config_of(env=None, overrides=()):
    return config_from_arguments(env, overrides, None, None)[0]


GIVEN = rllib()


@pytest.mark.slow
def test_an_object_and_its_dict_import_as_their_json_does():
    given = GIVEN
    Path("params.json").write_text(json.dumps(given.to_dict(), default=str))
    expected = imported("params.json")
    assert_holds(expected, {"env.id": "Pendulum-v1", "model.fcnet_hiddens": (32,)})
    for arguments in [(given,), (given.to_dict(),), (None, given), (None, given.to_dict())]:
        assert not differences(expected, config_of(*arguments))
    Path(OUT).unlink()
    assert not differences(expected, imported(f"{__name__}:GIVEN"))


@pytest.mark.parametrize("overrides", [{"algorithm.gamma": 0.5}, ["algorithm.gamma=0.5"]])
def test_overrides_win(overrides):
    expected = {"algorithm.gamma": 0.5, "algorithm.train_batch_size": 16}
    assert_holds(config_of(rllib(), overrides), expected)


def test_an_env_class_and_its_objects_are_passed_on():
    class Paid(Counter):
        def __init__(self, config):
            super().__init__(config["length"])
            assert config["rate"] == Fraction(1, 3)

    given = rllib(env=Paid, env_config={"length": 4, "rate": Fraction(1, 3)}, num_epochs=1)
    more = {"stop.iterations": 1, "tracking.enabled": False, "quiet": True, "fast_path": False}
    metrics = rlkit.train(given, more).metrics
    assert (metrics["batch/realized"], metrics["episode/length_mean"]) == (16, 4)
    assert config_of("CartPole-v1", rllib(env=None)).env.id == "CartPole-v1"


@pytest.mark.parametrize(
    ("is_new", "lr", "size", "hiddens"), [(True, 3e-5, 16, (32,)), (False, 3e-4, 64, (256, 256))]
)
def test_only_the_keys_of_the_api_stack_in_use_count(is_new, lr, size, hiddens):
    config = config_of(rllib("SAC", **SAC, enable_rl_module_and_learner=is_new))
    expected = {"optimizer.lr": lr, "algorithm.train_batch_size": size}
    assert_holds(config, expected | {"model.fcnet_hiddens": hiddens})


def test_appo_takes_a_batch_of_the_new_stack_in_one_update():
    config = config_of(rllib("APPO", _train_batch_size_per_learner=2000))
    assert config.algorithm.sgd_minibatch_size == 2000


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (rllib("BC"), "only PPO"),
        (rllib(env=None), "names no env"),
        (rllib(lr={"grid_search": [0.1, 0.01]}), "grid_search for optimizer.lr"),
        (rllib(callbacks=Counter), "callbacks have to be ported"),
        (rllib(callbacks_on_episode_end=print), "callbacks_on_episode_end"),
        ({"env.id": "Pendulum-v1"}, "overrides="),
    ],
)
def test_what_cannot_be_imported_is_refused(given, message):
    with pytest.raises(rlkit.ConfigError, match=message):
        config_of(given)


def test_what_is_unsupported_is_named_if_the_rest_is_wanted(capsys):
    config_of(rllib(callbacks=Counter), {"import_strict": False})
    assert "Not carried over, as callbacks have to be ported" in capsys.readouterr().err

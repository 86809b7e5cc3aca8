"""Python objects where a key takes `module:name`, and configs that are not dicts."""

import re
import threading
from functools import partial
from pathlib import Path

import gymnasium as gym
import hydra
import numpy as np
import pytest
import torch
import yaml
from hydra.core.utils import JobRuntime
from omegaconf import OmegaConf

import rlkit
from rlkit.algorithms.a2c import A2C
from tests.helpers import cli, keys, python, untimed, weights
from tests.toys import Counter, Levelled

ONCE = {"stop.iterations": 1}


class Narrow(torch.nn.Linear):
    def __init__(self, spec, width=5):
        super().__init__(spec.observation_shape[0], width)


class Pay:
    def __init__(self, amount=1):
        self.amount, self.rewards = amount, None

    @rlkit.hookimpl
    def postprocess_batch(self, batch):
        batch["reward"] += self.amount
        self.rewards = set(batch["reward"])


@pytest.mark.slow
def test_local_classes_and_functions_work_everywhere_with_workers_too():
    seen = {}

    class Env(Counter):
        pass

    class Double(gym.RewardWrapper):
        def reward(self, reward):
            return 2 * reward

    class Model(Narrow):
        pass

    class Algorithm(A2C):
        def start_iteration(self):
            seen["algorithm"] = type(self.run.model.body.trunk.encoder)

    def on_train_batch(batch):
        seen["targets"] = set(batch["value_target"])

    extra = {
        "env.id": partial(Env, 3),
        "env.wrappers": [Double, {"id": gym.wrappers.TransformReward, "func": lambda r: r + 1}],
        "model.custom_model": Model,
        "algorithm.name": Algorithm,
        "algorithm.advantage_estimator": lambda batch, *_: (batch["reward"], batch["reward"]),
        "callbacks": [Pay, partial(Pay, 10), Pay(100), lambda: Pay(1000), on_train_batch],
    }
    metrics = rlkit.train(None, keys(extra | ONCE, B=12, N=1, workers=2)).metrics
    assert metrics["episode/return_mean"] == 3 * (2 + 1)
    assert seen == {"algorithm": Model, "targets": {3 + 1111}}


def test_an_instance_of_a_callback_is_used_and_one_of_an_env_or_a_model_is_copied():
    env, pay, encoder = gym.wrappers.TimeLimit(Levelled(), 9), Pay(2), torch.nn.Linear(1, 3)
    env.unwrapped.set_level(4)
    before = weights(encoder)
    extra = {"callbacks": [pay], "model.custom_model": encoder}
    with rlkit.Trainer(env, keys(extra, B=16)) as trainer:
        trained = trainer.policy._model.body.value_trunk.encoder
        torch.testing.assert_close(weights(trained), before)
        assert trainer.step()["episode/return_mean"] == 2 * 4
    assert pay.rewards == {4 + 2}
    assert not torch.equal(trained.weight, encoder.weight)
    torch.testing.assert_close(weights(encoder), before)
    assert not hasattr(env.unwrapped, "t")


def test_a_plugin_can_be_an_object():
    class Plugin:
        @rlkit.hookimpl
        def register_envs(self, register):
            register("short", partial(Counter, 2))

    for plugin in (Plugin, Plugin()):
        result = rlkit.train("short", keys(ONCE | {"plugins": [plugin]}, B=16))
        assert result.metrics["episode/length_mean"] == 2
        assert rlkit.load_policy(result.run_dir).act(np.ones(1)) in (0, 1)


@pytest.mark.slow
def test_instances_that_cannot_stand_in_are_refused(capsys):
    locked = Counter()
    locked.lock = threading.Lock()
    for env, extra, message in [
        (locked, {}, "cannot be copied.*Give a function"),
        (gym.make_vec("CartPole-v1", 2), {}, "function of num_envs"),
        (Counter, {"callbacks": [Pay()], "callback_config.Pay.amount": 2}, "already been made"),
        (Counter, {"algorithm.name": Pay()}, "cannot be called with the run"),
    ]:
        with pytest.raises(rlkit.ConfigError, match=message):
            rlkit.train(env, keys(extra))
    rlkit.Trainer(gym.make("LunarLander-v3"), keys(N=1)).close()
    assert "calling its constructor again" in capsys.readouterr().err


def test_an_instance_that_is_copied_by_its_constructor_keeps_its_changes():
    env = gym.make("InvertedPendulum-v5")
    inner = env.unwrapped
    inner.model.opt.gravity[2], inner.init_qpos[0], inner.frame_skip = -1, 0.5, 3
    with rlkit.Trainer(env, keys(N=1, workers=0)) as trainer:
        (own,) = trainer.call("unwrapped")
        assert own is not inner
        assert (own.model.opt.gravity[2], own.init_qpos[0], own.frame_skip) == (-1, 0.5, 3)
        assert own.data.qpos[0] == pytest.approx(0.5, abs=0.01)


def test_what_can_be_imported_is_found_again():
    extra = {"model.custom_model": Narrow, "callbacks": [Pay], "algorithm.name": A2C}
    rlkit.train(Counter, keys(extra | ONCE, B=16), run_dir="run")
    saved = yaml.safe_load(Path("run/config.yaml").read_text())
    assert saved["model"]["custom_model"] == f"{__name__}:Narrow"
    assert len(rlkit.train(None, {"resume": "run", "stop.iterations": 2}).history) == 2


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("env.id", partial(Counter, 3)),
        ("env.id", lambda: Counter(3)),
        ("env.id", Counter(3)),
        ("env.kwargs.end", object()),
        ("env.wrappers", [partial(gym.wrappers.TimeLimit, max_episode_steps=3)]),
        ("model.custom_model", partial(Narrow, width=2)),
        ("algorithm.name", rlkit.AlgorithmSpec(A2C, keys=A2C.spec.keys)),
        ("algorithm.advantage_estimator", lambda batch, *_: (batch["reward"],) * 2),
        ("callbacks", [Pay(3)]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_resume_says_how_to_give_again_what_cannot(key, value):
    rlkit.train(None, keys({"env.id": Counter, key: value} | ONCE, B=16), run_dir="run")
    again = {"resume": "run", "stop.iterations": 2}
    advice = f'rlkit.train(overrides={{"resume": RUN_DIR, "{key}": ...}})'
    with pytest.raises(rlkit.ConfigError, match=re.escape(advice)):
        rlkit.train(None, again)
    assert len(rlkit.train(None, again | {key: value}).history) == 2


@pytest.mark.slow
def test_a_scripts_model_is_asked_for_and_can_move_to_a_module():
    program = (
        "import rlkit, torch\n"
        "class Mine(torch.nn.Linear):\n"
        "    def __init__(self, spec): super().__init__(4, 5)\n"
        f"rlkit.train(None, {keys(ONCE, B=16)} | {{'model.custom_model': Mine}}, run_dir='run')"
    )
    python("-c", program)
    refusal = cli("resume=run", expect=2).stderr
    assert "model.custom_model=__main__:Mine was given as a Python object" in refusal
    with pytest.raises(rlkit.ConfigError, match="pass model= to load_policy"):
        rlkit.load_policy("run")
    assert rlkit.load_policy("run", model=Narrow).act(np.ones(4)) in (0, 1)
    moved = {"resume": "run", "model.custom_model": f"{__name__}:Narrow", "stop.iterations": 2}
    assert len(rlkit.train(None, moved).history) == 2


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_a_runs_own_config_makes_the_same_run(algorithm):
    extra = {"algorithm": algorithm, "model.fcnet_hiddens": [9], "seed": 4}
    first = rlkit.train("Acrobot-v1", keys(extra | ONCE, B=64), run_dir="run")
    path = Path("run/config.yaml")
    for given in (path, str(path), "run", OmegaConf.load(path), yaml.safe_load(path.read_text())):
        again = rlkit.train(overrides=given)
        assert untimed(again.history) == untimed(first.history)
        assert (again.run_dir / "config.yaml").read_text() == path.read_text()
    with pytest.raises(rlkit.ConfigError, match="there is no file"):
        rlkit.train(overrides="rnu/config.yaml")


def test_part_of_a_hydra_applications_config_works_and_the_application_is_left_alone():
    Path("app.yaml").write_text("width: 7\nrl: {model: {fcnet_hiddens: ['${width}']}}")
    with hydra.initialize_config_dir(str(Path.cwd()), job_name="mine", version_base="1.2"):
        config = hydra.compose("app")
        whole = OmegaConf.merge(OmegaConf.create(keys(ONCE, B=16)), {"model": {}})
        whole.model = OmegaConf.to_container(config.rl.model, resolve=True)
        for given in (whole, keys(ONCE | dict(config.rl), B=16)):
            model = rlkit.train(overrides=given).policy._model
            assert model.body.policy_head.in_features == 7
        assert (JobRuntime().get("name"), str(hydra.version.getbase())) == ("mine", "1.2")
        assert hydra.compose("app").width == 7

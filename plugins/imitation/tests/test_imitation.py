import json
import subprocess
import sys
from types import SimpleNamespace

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces
from rlkit_imitation.record import record

import rlkit
from rlkit import testing

QUIET = {"tracking.enabled": False, "quiet": True, "device": "cpu"}
SHORT = QUIET | {"stop.timesteps_total": 10_000, "algorithm.train_batch_size": 1000}


@pytest.fixture(autouse=True)
def in_an_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))


def scripted(choose):
    return SimpleNamespace(reset=lambda: None, act=lambda obs, **_: choose(obs))


@pytest.mark.slow
def test_a_balancer_is_cloned_trained_on_and_recorded():
    expert = scripted(lambda obs: int(obs @ [0.1, 0.5, 10, 2] > 0))
    record(expert, gym.make("CartPole-v1"), "pole/expert-v0", episodes=10)
    options = SHORT | {"env.kwargs.dataset": "pole/expert-v0"}
    clone = rlkit.train(overrides=options, experiment="clone", run_dir="clone")
    assert clone.metrics["evaluation/return_mean"] > 400
    assert clone.metrics["batch/realized"] == 1000
    with rlkit.Trainer("CartPole-v1", QUIET | {"init_from": "clone"}) as trainer:
        assert trainer.evaluate()["evaluation/return_mean"] > 400

    command = [sys.executable, "-m", "rlkit_imitation.record", "clone", "CartPole-v1", "pole/c-v0"]
    subprocess.run([*command, "--episodes", "2"], check=True)
    episode, env = minari.load_dataset("pole/c-v0")[1], gym.make("CartPole-v1")
    seen = [env.reset(seed=1)[0], *(env.step(action)[0] for action in episode.actions)]
    assert np.array_equal(episode.observations, seen)
    assert np.array_equal(episode.actions, clone.policy.act_batch(episode.observations[:-1]))


class Cue(gym.Env):
    """It shows a number once, and its expert then keeps answering with it."""

    observation_space = spaces.Dict(cue=spaces.Discrete(3))
    action_space = spaces.Tuple([spaces.Discrete(2, start=5), spaces.Box(10, 14, (1,))])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = int(self.np_random.integers(2)), 0
        return {"cue": 1 + self.cue}, {}

    def step(self, action):
        self.steps += 1
        return {"cue": 0}, 0.0, self.steps == 3, False, {}


def cue_options():
    env = gym.make(gym.envs.registration.EnvSpec("Cue-v0", f"{__name__}:Cue"))
    expert = scripted(lambda _: (5 + env.unwrapped.cue, np.float32([11 + 2 * env.unwrapped.cue])))
    record(expert, env, "cue/expert-v0", episodes=8)
    return SHORT | {"env.kwargs.dataset": "cue/expert-v0", "model.use_lstm": True}


def test_a_memory_clones_actions_of_any_space_in_their_own_units():
    options = cue_options() | {"model.max_seq_len": 3, "model.lstm_cell_size": 8}
    options |= {"algorithm.sgd_minibatch_size": 120, "sampler.num_envs_per_worker": 8}
    policy = rlkit.train(overrides=options, experiment="clone").policy
    for cue in (0, 1):
        policy.reset()
        choice, amount = [policy.act({"cue": shown}) for shown in (1 + cue, 0, 0)][-1]
        assert (choice, amount[0]) == (5 + cue, pytest.approx(11 + 2 * cue, abs=0.2))


def test_it_is_capturable_and_refuses_what_cannot_work():
    options = cue_options() | {"algorithm.train_batch_size": 64, "sampler.num_envs_per_worker": 2}
    testing.check_capturable(None, options | {"model.max_seq_len": 4}, experiment="clone")
    for change, message in [
        ({"env.kwargs.dataset": "cue/other-v0"}, "Minari has no such dataset"),
        ({"model.lstm_use_prev_action": True}, "fed previous ones"),
        ({"env.info_keys": []}, r"env.info_keys=\[row\]"),
    ]:
        with pytest.raises(rlkit.ConfigError, match=message):
            rlkit.train(overrides=options | change, experiment="clone")
    with pytest.raises(rlkit.ConfigError, match="exists already"):
        cue_options()


def test_recorded_returns_are_never_taken_for_the_policys():
    expert = scripted(lambda obs: int(obs @ [0.1, 0.5, 10, 2] > 0))
    record(expert, gym.make("CartPole-v1", max_episode_steps=200), "pole/expert-v0", episodes=2)
    options = QUIET | {"env.kwargs.dataset": "pole/expert-v0", "sampler.num_envs_per_worker": 2}
    with pytest.raises(rlkit.ConfigError, match="plays recorded steps back"):
        rlkit.train("minari", options | {"stop.iterations": 1})

    untrained = {"optimizer.lr": 1e-12, "algorithm.train_batch_size": 400, "stop.iterations": 1}
    run = rlkit.train(overrides=options | untrained, experiment="clone")
    assert run.metrics["data/return_mean"] == 200
    assert "episode/return_mean" not in run.metrics
    assert run.metrics["evaluation/return_mean"] < 150


def test_a_dataset_that_names_no_env_is_evaluated_in_the_one_that_is_given():
    made = record(scripted(lambda _: 0), gym.make("CartPole-v1"), "pole/left-v0", episodes=2)
    path = made.storage.data_path / "metadata.json"
    metadata = json.loads(path.read_text())
    path.write_text(json.dumps({key: x for key, x in metadata.items() if "env_spec" not in key}))
    options = QUIET | {"env.kwargs.dataset": "pole/left-v0", "stop.iterations": 1}
    with pytest.raises(rlkit.ConfigError, match=r"env.kwargs.live_id=ID"):
        rlkit.train(overrides=options, experiment="clone")

    run = rlkit.train(overrides=options | {"env.kwargs.live_id": "CartPole-v1"}, experiment="clone")
    assert 8 <= run.metrics["evaluation/return_mean"] <= 11  # as long as pushing left lasts

"""Models that Stable-Baselines3 saved, opened here and compared with the originals."""

import base64
import json
import pickle
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

import rlkit
from tests.helpers import keys, learner_of, loop_for
from tests.toys import Sampled

VECTOR, LOPSIDED = spaces.Box(-3, 3, (4,)), spaces.Box(np.float32([-1, 0.5]), np.float32([3, 0.7]))
IMAGE, PLANES = (spaces.Box(0, 255, shape, np.uint8) for shape in ((36, 40, 3), (2, 36, 36)))
THREE = spaces.Discrete(3)
SMALL = {"features_extractor_kwargs": {"features_dim": 16}}
CASES = {
    "ppo": (sb3.PPO, VECTOR, LOPSIDED, {}),
    "ppo, categories": (sb3.PPO, spaces.MultiDiscrete([2, 3]), spaces.MultiDiscrete([3, 2]), {}),
    "ppo, bytes": (sb3.PPO, spaces.Box(0, 255, (9,), np.uint8), spaces.MultiBinary(3), {}),
    "ppo, a cube": (sb3.PPO, spaces.Box(-1, 1, (3, 2, 2)), THREE, {"activation_fn": nn.ELU}),
    "ppo, no layers": (sb3.PPO, spaces.Discrete(5), THREE, {"net_arch": []}),
    "ppo, cnn": (sb3.PPO, IMAGE, LOPSIDED, SMALL),
    "a2c, two cnns": (sb3.A2C, PLANES, THREE, SMALL | {"share_features_extractor": False}),
    "a2c, cnn and layers": (
        sb3.A2C,
        IMAGE,
        THREE,
        SMALL | {"net_arch": [8], "activation_fn": nn.ReLU},
    ),
    "dqn": (sb3.DQN, VECTOR, THREE, {"activation_fn": nn.SiLU}),
    "dqn, cnn": (sb3.DQN, IMAGE, THREE, SMALL),
    "sac": (sb3.SAC, VECTOR, LOPSIDED, {"net_arch": [8, 8]}),
    "sac, cnn": (sb3.SAC, IMAGE, LOPSIDED, SMALL | {"net_arch": [8]}),
    "td3": (sb3.TD3, VECTOR, LOPSIDED, {"net_arch": [8, 4]}),
    "ddpg": (sb3.DDPG, spaces.MultiBinary(4), LOPSIDED, {"net_arch": [8]}),
}


def saved(kind, seen, actions, options, **arguments):
    is_cnn = "features_extractor_kwargs" in options
    arguments |= {"buffer_size": 10} if kind not in (sb3.PPO, sb3.A2C) else {}
    policy = (
        "MultiInputPolicy" if isinstance(seen, spaces.Dict) else ("Mlp", "Cnn")[is_cnn] + "Policy"
    )
    model = kind(policy, Sampled(seen, actions), policy_kwargs=dict(options), seed=0, **arguments)
    with torch.no_grad():
        for parameter in model.policy.parameters():
            parameter += torch.randn_like(parameter) / parameter.numel() ** 0.5
    model.save("model.zip")
    return model


@pytest.mark.parametrize("name", CASES)
def test_it_acts_the_same(name):
    theirs, space = saved(*CASES[name]), CASES[name][1]
    ours, seen = rlkit.load_policy("model.zip"), np.stack([space.sample() for _ in range(20)])
    for obs in (seen, seen[0]):
        actions = (policy.predict(obs, deterministic=True)[0] for policy in (ours, theirs))
        np.testing.assert_allclose(*actions, atol=1e-4)
    rows, found = theirs.policy.obs_to_tensor(seen)[0], ours.distribution(seen)
    if isinstance(theirs, sb3.DQN):
        torch.testing.assert_close(found.q, theirs.q_net(rows), atol=1e-4, rtol=1e-4)
    elif isinstance(theirs, sb3.SAC):
        log_std = theirs.actor.get_action_dist_params(rows)[1]
        torch.testing.assert_close(found.log_std, log_std, atol=1e-4, rtol=1e-4)
    elif isinstance(theirs, sb3.PPO | sb3.A2C):
        value = theirs.policy.predict_values(rows)[0].item()
        assert ours.value(seen[0]) == pytest.approx(value, abs=1e-4)
        stretch = np.log([2, 0.1]).sum() * (CASES[name][2] is LOPSIDED)
        entropy = theirs.policy.get_distribution(rows).entropy()
        torch.testing.assert_close(found.entropy() + stretch, entropy, atol=1e-4, rtol=1e-4)


def test_a_run_starts_from_the_policy_the_critics_and_the_temperature():
    theirs = saved(*CASES["sac"], ent_coef="auto_0.3")
    options = {"algorithm.name": "sac", "init_from": "model.zip", "model.fcnet_activation": "relu"}
    env = partial(Sampled, VECTOR, LOPSIDED)
    with pytest.raises(rlkit.ConfigError, match=r"model.fcnet_hiddens: \[8,8\] -> \[64,64\]"):
        rlkit.train(env, keys(options))
    with loop_for(env, options | {"model.fcnet_hiddens": [8, 8]}) as loop:
        sac, obs, action = learner_of(loop).algorithm, torch.randn(5, 4), torch.rand(5, 2)
    for critics in (sac.critics, sac.targets):
        expected = torch.stack(theirs.critic(obs, action))[..., 0]
        torch.testing.assert_close(critics({"obs": obs}, action), expected)
    assert sac.log_alpha().exp().item() == pytest.approx(0.3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo, cnn", "ppo, bytes"])
def test_a_warm_start_acts_the_same(name):
    theirs, (_, seen, actions, _) = saved(*CASES[name]), CASES[name]
    model = ["model=cnn", "model.fcnet_hiddens=[16]"] if "cnn" in name else []
    path = Path("model.zip").rename("model.zip" if model else "MODEL.ZIP")
    arguments = [f"init_from={path}", "tracking.enabled=false", "device=cpu", *model]
    with rlkit.Trainer(partial(Sampled, seen, actions), arguments) as trainer:
        obs = seen.sample()
        expected = theirs.predict(obs, deterministic=True)[0]
        np.testing.assert_allclose(trainer.policy.act(obs), expected, atol=1e-4)


class Planted:
    def __reduce__(self):
        return Path.touch, (Path("ran").absolute(),)


def rewritten(change):
    with zipfile.ZipFile("model.zip") as old, zipfile.ZipFile("changed.zip", "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return "changed.zip"


def test_no_pickle_is_loaded():
    def in_the_data(name, content):
        if name != "data":
            return content
        data = json.loads(content)
        for entry in data.values():
            if isinstance(entry, dict) and ":serialized:" in entry:
                entry[":serialized:"] = base64.b64encode(pickle.dumps(Planted())).decode()
        return json.dumps(data)

    saved(*CASES["dqn"])
    assert rlkit.load_policy(rewritten(in_the_data)).act(VECTOR.sample()) in THREE
    torch.save(Planted(), "planted.pth")
    planted = Path("planted.pth").read_bytes()
    with pytest.raises(rlkit.ConfigError, match="holds more than tensors"):
        rlkit.load_policy(rewritten(lambda name, own: planted if name == "policy.pth" else own))
    assert not Path("ran").exists()


@pytest.mark.parametrize("kind", [sb3.PPO, sb3.SAC])
def test_a_model_with_gsde_has_the_same_distribution(kind):
    actions = spaces.Box(-1, 1, (2,))
    theirs = saved(kind, VECTOR, actions, {"net_arch": [8, 8], "log_std_init": -1}, use_sde=True)
    ours, seen = rlkit.load_policy("model.zip"), np.stack([VECTOR.sample() for _ in range(20)])
    actions = (policy.predict(seen, deterministic=True)[0] for policy in (ours, theirs))
    np.testing.assert_allclose(*actions, atol=1e-4)
    spread = (theirs.policy if kind is sb3.PPO else theirs.actor).action_dist.distribution.scale
    torch.testing.assert_close(ours.distribution(seen).log_std.exp(), spread, atol=1e-4, rtol=1e-4)


class Doubling(FlattenExtractor):
    def forward(self, observations):
        return 2 * observations


@pytest.mark.parametrize(
    ("seen", "options", "arguments", "message"),
    [
        (VECTOR, {"features_extractor_class": Doubling}, {}, "the features extractor Doubling"),
        (VECTOR, {"activation_fn": nn.Softsign}, {}, "has Softsign in its layers"),
        (VECTOR, {"use_expln": True}, {"use_sde": True}, "gSDE with use_expln=True"),
        (spaces.Dict(a=VECTOR), {}, {}, "has a Dict space"),
    ],
)
def test_what_would_act_otherwise_is_refused(seen, options, arguments, message):
    saved(sb3.PPO, seen, LOPSIDED, options, **arguments)
    with pytest.raises(rlkit.ConfigError, match=message):
        rlkit.load_policy("model.zip")


def test_what_is_left_behind_is_announced(capsys):
    options = {"net_arch": {"pi": [8], "vf": [16]}}
    sb3.A2C("MlpPolicy", "CartPole-v1", policy_kwargs=options, device="cpu").save("model.zip")
    rlkit.load_policy("model.zip")
    assert "other widths than its policy" in capsys.readouterr().err

"""Policies that are exported as C, built, and held to the policy in Python."""

import re
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from torch import nn

import rlkit
from rlkit.inference.portable import PortableStep
from tests.c_programs import CC, STRICT, CPolicy, export_c, needs, run, trained
from tests.helpers import fresh_model, keys, make_job, short_run, trainer_for
from tests.models.test_memory import EXPORTED, with_model
from tests.toys import Sampled

pytestmark = needs(CC[0])

NUMBERS, PUSH = spaces.Box(-1, 1, (3,)), spaces.Box(-2, 2, (2,))
LOWEST = -(2**63)


def custom(model):
    return {"model.custom_model": f"tests.inference.test_c_export:{model.__name__}"}


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("name", EXPORTED)
def test_two_episodes_with_memory_and_a_normaliser(name):
    far = spaces.Box(999, 1001, (3,))
    policy = trained(far, PUSH, with_model(EXPORTED[name]) | {"env.normalize_obs": True})
    export_c()
    c, rng = CPolicy(), np.random.default_rng(0)
    for step in range(14):
        if step == 9:
            policy.reset()
            c.call("reset")
        obs, reward = np.float32(rng.uniform(999, 1001, 3)), rng.normal()
        if "previous_reward" in c.header:
            c.show(previous_reward=reward)
        assert c.value(obs=obs) == pytest.approx(policy.value(obs, reward=reward), abs=1e-4)
        np.testing.assert_allclose(c.act()["action"], policy.act(obs, reward=reward), atol=1e-4)


def test_nested_spaces_a_mask_and_inputs_that_are_unusable():
    observations = spaces.Dict(
        action_mask=spaces.Box(1, 1, (3,)),
        at=NUMBERS,
        gear=spaces.Discrete(2, start=1),
        lit=spaces.Box(0, 1, (3,), bool),
        mode=spaces.MultiDiscrete([2, 3], start=[5, -1]),
    )
    actions = spaces.Tuple([PUSH, spaces.Discrete(3, start=-1), spaces.Box(-9, 9, (1,), np.int8)])
    policy = trained(observations, actions, {"model.use_lstm": True, "model.lstm_cell_size": 8})
    export_c()
    c = CPolicy()
    for member, values in {
        "obs_gear": "from 1 to 2",
        "obs_mode": "from [5, -1] to [6, 1]",
        "action_0": "from -2 to 2",
        "action_1": "from -1 to 1",
    }.items():
        assert re.search(rf" {member}\b.*; {re.escape(values)} \*/", c.header)
    unusable = [
        *({"obs_at": [0, bad, 0]} for bad in (np.nan, np.inf)),
        *({"action_mask": mask} for mask in ([0, 0, 0], [1, np.nan, 1])),
        *({"obs_gear": 0}, {"obs_mode": [5, 2]}),
    ]
    for step, fault in enumerate(unusable):
        seen = observations.sample() | {"action_mask": np.eye(3)[step % 3]}
        given = {key if key == "action_mask" else f"obs_{key}": x for key, x in seen.items()}
        push, choice, byte = (c.act(1, **given | fault)[f"action_{i}"] for i in range(3))
        assert np.isnan([*push, c.value()]).all()
        assert (choice[0], byte[0]) == (LOWEST, -128)
        got, expected = c.act(**given), policy.act(seen)
        assert (got["action_1"], got["action_2"]) == (step % 3 - 1, expected[2])
        np.testing.assert_allclose(got["action_0"], expected[0], atol=1e-5)


def test_stacked_frames_and_convolutions(capsys):
    screen = spaces.Box(0, 255, (12, 12, 3), np.uint8)
    filters = {"model.conv_filters": [[8, 4, 2, 1], [8, 3, 1]], "model.fcnet_hiddens": [16]}
    policy = trained(screen, PUSH, filters | {"model.frame_stack": 3, "optimizer.lr": 1e-3})
    export_c()
    assert "input   uint8_t obs[432];" in capsys.readouterr().out
    c = CPolicy()
    for obs in (screen.sample() for _ in range(5)):
        np.testing.assert_allclose(c.act(obs=obs)["action"], policy.act(obs), atol=1e-5)


def test_a_policy_that_samples_takes_its_noise_as_an_input():
    policy = trained(NUMBERS, spaces.Discrete(4))
    export_c(**{"evaluation.deterministic": False})
    c, rng, obs = CPolicy(), np.random.default_rng(0), NUMBERS.high
    drawn = [c.act(obs=obs, noise=rng.gumbel(size=4))["action"][0] for _ in range(2000)]
    assert "new for each call: 4 Gumbel" in c.header
    shares = policy.distribution(obs).params[0].exp()
    np.testing.assert_allclose(np.bincount(drawn, minlength=4) / 2000, shares, atol=0.04)


@pytest.mark.parametrize(
    ("actions", "settings", "words"),
    [
        (spaces.Tuple([spaces.Discrete(3), PUSH]), {}, r"3 Gumbel.*, then 2 standard normal$"),
        (spaces.Discrete(3), {"algorithm.name": "dqn"}, r"\d uniform on \[0, 1\)$"),
    ],
)
def test_each_kind_of_noise_is_named(actions, settings, words):
    job = make_job(partial(Sampled, NUMBERS, actions), settings)
    assert re.match(words, PortableStep(fresh_model(job), job.env, samples=True).noise_in_words())


def test_dependent_actions_with_a_mask_for_each_earlier_choice():
    actions = spaces.Dict(unit=spaces.Discrete(2), where=spaces.Discrete(3))
    masks = spaces.Dict(unit=spaces.Box(1, 1, (2,)), where=spaces.Box(1, 1, (2, 3)))
    policy = trained(spaces.Dict(at=NUMBERS, action_mask=masks), actions)
    export_c()
    c, where = CPolicy(), np.array([[1, 1, 0], [0, 0, 1]])
    for unit in [1, 0], [0, 1], [1, 1]:
        at = NUMBERS.sample()
        got = c.act(obs_at=at, action_mask_unit=unit, action_mask_where=where)
        expected = policy.act({"at": at, "action_mask": {"unit": unit, "where": where}})
        assert [got[f"action_{key}"][0] for key in expected] == list(expected.values())
    c.act(0, action_mask_unit=[0, 1], action_mask_where=where * [[0], [1]])
    c.act(1, action_mask_unit=[1, 1])


class Checked(nn.Module):
    """It asserts, builds a distribution, and keeps a tensor, none of which is in the way."""

    def __init__(self, spec):
        super().__init__()
        self.words, self.norm = nn.Embedding(5, 4), nn.BatchNorm1d(4)

    def forward(self, obs):
        assert (obs[:, 1] < 50).all()
        self.features = self.norm(
            self.words((obs[:, 0] + 2).long()) * obs.reshape(len(obs), 3)[:, 1:2]
        )
        return torch.distributions.Normal(self.features, 1.0).mean


def test_a_check_in_the_users_model_becomes_a_status():
    policy = trained(NUMBERS, PUSH, custom(Checked) | {"env.normalize_obs": False})
    export_c()
    c = CPolicy()
    np.testing.assert_allclose(c.act(obs=[2, 4, 0])["action"], policy.act([2, 4, 0]), atol=1e-5)
    for obs, error in ([0, 60, 0], AssertionError), ([3, 0, 0], IndexError):
        assert np.isnan(c.act(1, obs=obs)["action"]).all()
        with pytest.raises(error):
            policy.act(obs)


class Plain(nn.Linear):
    def __init__(self, spec):
        super().__init__(3, 4)
        self.calls, self.last, self.drift = 0, torch.zeros(4), np.arange(4.0)
        self.register_buffer("mean", torch.zeros(3))


class Branching(Plain):
    def forward(self, obs):
        return super().forward(-obs if obs.max() > 1000 else obs)


class Solving(Plain):
    def forward(self, obs):
        return super().forward(torch.fft.fft(obs).real)


class Noisy(Plain):
    def forward(self, obs):
        return super().forward(obs + torch.randn(3))


class Adapting(Plain):
    def forward(self, obs):
        return super().forward(obs - self.mean.lerp_(obs.mean(0), 0.1))


class Counting(Plain):
    def forward(self, obs):
        self.calls += 1
        return super().forward(obs * (1 + 1e-9 * self.calls))


class Remembering(Plain):
    def forward(self, obs):
        features = super().forward(obs) + self.last
        self.last = 0.5 * features.detach().mean(0)
        return features


class Drifting(Plain):
    def forward(self, obs):
        self.drift += 0.1
        return super().forward(obs) * torch.from_numpy(np.float32(np.sin(self.drift * 7)))


class Reading(Plain):
    def forward(self, obs):
        return super().forward(torch.from_numpy(np.tanh(obs.numpy())))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (Branching, r"branches on a tensor's value, at .*obs.max\(\) > 1000"),
        (Solving, r"aten._fft_r2c.* at .*torch.fft.fft"),
        (Noisy, r"aten.randn.default \(a random draw\), at .*torch.randn\(3\)"),
        (Adapting, r"changes a tensor of its own .*mean.lerp_"),
        (Counting, r"depends on the calls before, at .*self.calls"),
        (Remembering, r"depends on the calls before, at .*\+ self.last"),
        (Drifting, "differs from it by"),
        (Reading, r"reads a tensor's value in Python, .*obs.numpy"),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_what_cannot_be_printed_is_refused_by_its_line(model, reason):
    settings = keys(custom(model) | {"algorithm.name": "dqn", "fast_path": False})
    with trainer_for(Sampled, settings) as trainer:  # PPO would refuse some
        trainer.save()
    with pytest.raises(rlkit.ConfigError, match=reason):
        export_c()
    assert not list(Path().glob("policy.*"))


def test_a_collection_is_refused_by_its_name():
    trained(spaces.Dict(at=NUMBERS, jobs=spaces.Sequence(NUMBERS, stack=True)), PUSH)
    with pytest.raises(rlkit.ConfigError, match=r"the size of obs\.jobs varies"):
        export_c()


def test_no_file_is_overwritten_and_a_name_must_suit_an_include():
    Path("policy.h").write_text("mine")
    with pytest.raises(rlkit.ConfigError, match=r"header policy\.h exists"):
        export_c()
    with pytest.raises(rlkit.ConfigError, match="#include its header"):
        export_c("it's.c")


def cloned(data, run_dir="run"):
    short = {"stop.updates": 2, "estimate.every_iterations": None, "fast_path": False}
    return short_run(None, keys(data | short | {"algorithm.name": "bc"}), run_dir).policy


def test_names_from_logs_stay_text():
    labels = ['"); abort(); /*', "*/ int x; ??/", "a\\", "line\n#error", "été %s\u202e"]
    columns = ["a b", "a-b", "*/ x /*", "温度", "int"]
    rng = np.random.default_rng(0)
    logs = pd.DataFrame(rng.normal(size=(60, 5)), columns=columns)
    logs = logs.assign(sky=rng.choice(labels, 60), action=rng.choice(labels, 60), reward=1.0)
    logs.assign(episode=np.arange(60) // 10).to_parquet("logs.parquet")
    data = {"data.path": "logs.parquet", "data.columns": {"obs": [*columns, "sky"]}}
    policy = cloned(data | {"data.categorical": ["sky", "action"]})
    export_c("2 my-policy.c")
    c = CPolicy("2 my-policy.c", "policy_2_my_policy")
    assert (
        sorted(c.strings("obs_sky_labels")) == sorted(c.strings("action_labels")) == sorted(labels)
    )
    assert len(c.input.dtype.names) == 6
    assert "\u202e" not in c.header
    for sky, label in enumerate(c.strings("obs_sky_labels")):
        given = dict.fromkeys(c.input.dtype.names, 0.5) | {"obs_sky": sky}
        expected = policy.act(dict.fromkeys(columns, 0.5) | {"sky": label})
        assert c.strings("action_labels")[c.act(**given)["action"][0]] == expected


def test_the_columns_of_arrays_and_categories_that_are_numbers():
    rng = np.random.default_rng(0)
    logs = pd.DataFrame(rng.normal(size=(60, 4)), columns=["z (m)", "a", "valve", "fan"])
    logs.assign(dose=rng.choice([0, 10, 25], 60), reward=1.0, episode=np.arange(60) // 10).to_csv(
        "logs.csv", index=False
    )
    columns = {"obs": ["z (m)", "a"], "action": ["valve", "fan"]}
    policy = cloned({"data.path": "logs.csv", "data.columns": columns})
    export_c()
    c = CPolicy()
    assert [c.strings("obs_names"), c.strings("action_names")] == list(columns.values())
    expected = policy.act({"a": 2.0, "z (m)": -1.0})
    np.testing.assert_allclose(c.act(obs=[-1, 2])["action"], expected, atol=1e-5)

    policy = cloned(
        {"data.path": "logs.csv", "data.columns": columns | {"action": "dose"}}, "doses"
    )
    export_c("doses.c", checkpoint="doses")
    c, rows = CPolicy("doses.c", "doses"), 3 * rng.normal(size=(20, 2))
    doses = [c.act(obs=row)["action"][0] for row in rows]
    assert doses == policy.act_batch(rows).tolist()
    assert "one of 0, 10, 25" in c.header
    assert {0} < set(doses) <= {0, 10, 25}


@needs("g++")
def test_the_self_test_in_c_and_cpp_and_two_policies_in_one_program():
    trained(NUMBERS, PUSH, {"model.fcnet_hiddens": [16]})
    export_c("one.c")
    export_c("two.c")
    source = Path("one.c").read_text()
    assert Path("two.c").read_text() == source.replace("one_", "two_").replace(
        "ONE_", "TWO_"
    ).replace("one.h", "two.h")

    run(*CC, "-std=c99", *STRICT, "-DTWO_LANES=1", "-c", "two.c")
    Path("main.cpp").write_text(
        '#include "one.c"\n#include "two.h"\none_memory one; two_memory two;\n'
        "int main() { return one_self_test(&one) + two_self_test(&two); }\n"
    )
    run("g++", "-std=c++11", *STRICT, "-O2", "main.cpp", "two.o", "-o", "both")
    run("./both")

    fast = subprocess.run([*CC, "-ffast-math", "-c", "one.c"], capture_output=True, text=True)
    assert "without fast maths" in fast.stderr
    Path("one.c").write_text(source.replace("total += sums[j]", "total += 1.01f * sums[j]"))
    run(*CC, "-DONE_MAIN", "one.c", "-o", "broken", "-lm")
    broken = subprocess.run("./broken", capture_output=True, text=True)
    assert (broken.returncode, broken.stdout) == (1, "The self-test failed at step 1.\n")

"""What earlier releases stored still opens. Never regenerate the fixtures."""

import importlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rlkit
from rlkit.checkpoints.format import read_checkpoint
from tests.helpers import ROOT, cli, read_results

FIXTURE = ROOT / "tests/fixtures/format_1"


def resume(iterations=None, env=None, **changes):
    budget = {"stop.iterations": iterations} if iterations else {}
    return rlkit.train(env, {"resume": "run", **budget, **changes})


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("name", ["mlp", "lstm", "attention", "cnn"])
def test_format_1_still_opens(name, capsys):
    """The fixtures were written by version 0.1.0. Never regenerate them: add a migration."""
    shutil.copytree(FIXTURE / name, "run")
    expected = json.loads(Path("run/expected.json").read_text())
    policy = resume().policy
    for observation, action, value in expected:
        assert policy.value(observation, reward=1) == pytest.approx(value, abs=1e-5)
        assert policy.act(observation, reward=1).tolist() == pytest.approx(action, abs=1e-5)
    resumed = resume(3)
    assert [row["iteration"] for row in resumed.history] == [1, 2, 3]
    assert resumed.plan["paths"]["learner"] == "native"
    assert "cannot be captured" not in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "name"),
    [(2, name) for name in ("ppo", "dqn", "sac", "facmac", "team")]
    + [(3, name) for name in ("ppo", "gru", "frames", "dqn", "sac", "td3", "team")]
    + [(4, name) for name in ("ppo", "gru", "dqn", "sac", "team", "late_ppo", "late_dqn")],
)
def test_later_formats_still_open(number, name, capsys):
    """As above. Each policy has observations, and the actions that it took for them."""
    shutil.copytree(FIXTURE.with_name(f"format_{number}") / name, "run")
    importlib.import_module("tests.teams")  # which makes it this program's own
    for policy_name, steps in json.loads(Path("run/expected.json").read_text()).items():
        policy = rlkit.load_policy("run", policy=policy_name)
        for observation, action in steps:
            assert policy.act(observation).tolist() == pytest.approx(action, abs=1e-5)
    resumed = resume(3, **{"tracking.log_model": False})
    assert [row["iteration"] for row in resumed.history] == [1, 2, 3]
    assert resumed.plan["paths"]["learner"] == "native"
    assert "cannot be captured" not in capsys.readouterr().err
    policies = read_checkpoint(resumed.checkpoint)["policies"].values()
    policy = next(each for each in policies if not each["frozen"])
    assert policy["updates"] // (2 if name == "td3" else 1) == policy["optimizer"]["steps"]
    if name == "ppo":
        assert [row["train/kl_coeff"] for row in resumed.history] == [0.2, 0.1, 0.05]
        assert policy["obs_moments"]["count"] == 3 * 64
    elif name in ("dqn", "sac", "td3", "facmac"):
        buffer = policy["buffer"]
        assert (buffer["priorities"]["__ndarray__"] > 0).sum() == 3 * 20


@pytest.mark.slow
def test_a_sweep_of_format_3_is_extended():
    shutil.copytree(FIXTURE.with_name("format_3") / "sweep", "sweep")
    assert cli("resume=sweep", "seed=0,1,2").stdout.count("Skipped, since it has finished") == 2
    assert [len(read_results(f"sweep/{job}")) for job in range(3)] == [1, 1, 1]


@pytest.mark.parametrize("number", [2, 3, 4])
def test_an_earlier_mlflow_model_still_opens(number):
    fixtures = FIXTURE.with_name(f"format_{number}")
    steps = json.loads((fixtures / "ppo/expected.json").read_text())["default"]
    observations, actions = zip(*steps, strict=True)
    model = pytest.importorskip("mlflow.pyfunc").load_model(str(fixtures / "mlflow_model"))
    assert model.predict(np.array(observations)).tolist() == list(actions)

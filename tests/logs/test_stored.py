"""Runs on logs, and recorded logs, from the first reader. Never regenerate the fixtures."""

import json
import os
import shutil
from pathlib import Path

import pytest

import rlkit
from tests.helpers import ROOT, keys
from tests.logs.test_reading import CLEAN, logs_at

FIXTURES = ROOT / "tests/fixtures/logs"


def assert_acts_as_stored(policy, name):
    for observation, action in json.loads((FIXTURES / name / "expected.json").read_text()):
        assert policy.act(observation) == action


@pytest.mark.slow
@pytest.mark.parametrize("name", ["categories", "range"])
def test_a_stored_run_acts_the_same_and_resumes_on_its_own_episodes(name):
    """The logs have a gap, a store with one row, and discounts of 5, 10 and 20."""
    shutil.copytree(FIXTURES, ".", dirs_exist_ok=True)
    assert_acts_as_stored(rlkit.load_policy(name), name)
    assert_acts_as_stored(rlkit.train(None, {"resume": name}).policy, name)
    for updates in (30, 40):
        resumed = rlkit.train(None, {"resume": name, "stop.updates": updates, "fast_path": False})
    assert [row["timesteps_total"] for row in resumed.history] == [10, 20, 30, 40]
    assert resumed.plan["logs"]["episodes"] == 26


@pytest.mark.parametrize(("name", "algorithm"), [("categories", "cql"), ("range", "bc")])
def test_a_new_run_starts_from_a_stored_one(name, algorithm):
    shutil.copytree(FIXTURES, ".", dirs_exist_ok=True)
    own = {"algorithm": algorithm, "init_from": name, "data.path": "shop.csv", "fast_path": False}
    with rlkit.Trainer(
        None, keys(own | {"auto_defaults": True, "env.normalize_reward": True})
    ) as trainer:
        assert_acts_as_stored(trainer.policy, name)


@pytest.mark.parametrize("name", ["recorded.csv", "recorded"])
def test_recorded_logs_are_read_as_they_were(name):
    logs = logs_at(str(FIXTURES / name))
    assert logs.returns().tolist() == [14, 18, 10, 6]
    assert logs.fingerprint == "3c989bb01ac48891"


@pytest.mark.slow
def test_a_run_finds_its_logs_from_any_folder(tmp_path):
    Path("project/elsewhere").mkdir(parents=True)
    Path("project/logs.csv").write_text(CLEAN)
    Path("project/elsewhere/logs.csv").write_text(CLEAN.replace(",16,", ",17,"))
    own = keys({"algorithm": "bc", "model.fcnet_hiddens": [4], "fast_path": False}, B=4)
    os.chdir("project")
    rlkit.train(None, own | {"data.path": "logs.csv", "stop.updates": 1}, run_dir="run")
    os.chdir("elsewhere")
    for going_on in ({"resume": "../run"}, own | {"init_from": "../run", "env.id": "none"}):
        result = rlkit.train(None, going_on | {"stop.updates": 2})
        assert result.metrics["data/return_mean"] == 15.5
    with pytest.raises(rlkit.ConfigError, match=r"logs\.csv has changed"):
        rlkit.train(None, {"resume": "../run", "data.path": "logs.csv", "stop.updates": 3})
    os.chdir(tmp_path)
    shutil.move("project", "moved")
    os.chdir("moved")
    assert rlkit.train(None, {"resume": "run", "stop.updates": 3}).metrics["timesteps_total"] == 3

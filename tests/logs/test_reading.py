"""Logs from files as people export them."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import rlkit
from rlkit.config.parse import parse_config
from rlkit.job import prepare_job
from rlkit.logs.reading import read_logs
from rlkit.planning.machine import probe_machine
from rlkit.planning.text import describe_plan

CLEAN = """\
episode,obs_0,obs_1,action,reward,terminated
a,0.5,1,-1.5,1,0
a,1.5,2,0.5,2,0
a,2.5,3,1.5,4,1
b,3.5,4,0.25,8,0
b,4.5,5,0.5,16,0
"""
HEADER, *ROWS = CLEAN.splitlines()


def read(text, name="logs.csv", encoding="utf-8", **data):
    with open(name, "w", encoding=encoding, newline="") as file:  # noqa: PTH123
        file.write(text)
    return logs_at(name, **data)


def logs_at(path, env=None, **data):
    values = {key if "." in key else f"data.{key}": value for key, value in data.items()}
    return read_logs(parse_config({"data.path": path} | values), env, 2**30)


def test_episodes_steps_and_bounds_come_from_the_rows():
    logs = read(CLEAN)
    assert logs.obs.tolist() == [[0.5, 1], [1.5, 2], [2.5, 3], [3.5, 4], [4.5, 5]]
    assert logs.env.action_space == gym.spaces.Box(-1.5, 1.5, (1,))
    assert logs.action[:, 0] * 1.5 == pytest.approx([-1.5, 0.5, 1.5, 0.25, 0.5])
    assert logs.returns().tolist() == [7, 24]
    assert logs.terminated.tolist() == [False, False, True, False, False]
    assert logs.is_step.tolist() == [True, True, True, True, False]
    assert logs.age.tolist() == [0, 1, 2, 0, 1]


EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
EXPORTS = {
    "a BOM and CRLF": ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
    "semicolons": (EUROPEAN, {"separator": "semicolon", "decimal": "comma"}),
    "capitals and spaces": (CLEAN.replace(HEADER, HEADER.upper().replace(",", " , ")), {}),
    "a title": ("Plant 7\n\n" + CLEAN, {"skip_rows": 2}),
    "empty rows": (CLEAN.replace("\nb,3", "\n\n,,,,,\nb,3") + "\n\n", {}),
    "interleaved": ("\n".join([HEADER, *(ROWS[i] for i in (0, 3, 1, 4, 2))]), {}),
    "quotes after spaces": (CLEAN.replace(",0.5,", ', "0.5",').replace("reward", ' "reward"'), {}),
    "a break in a name": (
        CLEAN.replace("reward", '"net\nprofit"'),
        {"columns": {"reward": "net profit"}},
    ),
    "TRUE and FALSE": (CLEAN.replace(",0\n", ",FALSE\n").replace(",1\n", ",TRUE\n"), {}),
    "other names": (CLEAN.replace("reward", "Profit"), {"columns": {"reward": "profit"}}),
    "no ids": ("\n".join(line.partition(",")[2] for line in CLEAN.splitlines()), {}),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_what_the_clean_file_does(name):
    text, keys = EXPORTS[name]
    assert read(text, "other.csv", **keys).fingerprint == read(CLEAN).fingerprint


def test_parquet_and_folders_give_the_same(tmp_path):
    clean, frame = read(CLEAN), pd.read_csv("logs.csv")
    (tmp_path / "folder").mkdir()
    frame[:3].to_parquet("folder/1.parquet")
    frame[3:].assign(episode="a").to_csv("folder/2.csv", index=False)
    assert logs_at("folder").fingerprint == clean.fingerprint


def test_a_step_column_orders_the_rows():
    times = [f"2026-01-0{day}T08:00" for day in range(1, 6)]
    rows = [f"{row},{time}" for row, time in zip(ROWS, times, strict=True)]
    logs = read("\n".join([f"{HEADER},when", *rows[2::-1], *rows[:2:-1]]), columns={"step": "when"})
    assert logs.fingerprint == read(CLEAN).fingerprint


def test_a_horizon_cuts_long_episodes_and_loses_no_step():
    rows = [f"{step},0.5,{2**step},{step == 4}" for step in range(5)]
    logs = read("\n".join(["obs,action,reward,terminated", *rows]), **{"env.horizon": 2})
    assert logs.obs[:, 0].tolist() == [0, 1, 2, 2, 3, 4]
    assert logs.obs[logs.is_step, 0].tolist() == [0, 1, 2, 3, 4]
    assert logs.returns().tolist() == [3, 28]


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        (EUROPEAN, {}, "set data.separator=semicolon"),
        (EUROPEAN, {"separator": "semicolon"}, "row 2, column action.*data.decimal=comma"),
        ("Plant 7\n\n" + CLEAN, {}, "header is on line 3.*data.skip_rows=2"),
        ("\n" + CLEAN, {}, "data.skip_rows=1"),
        (CLEAN.replace("3.5,", ","), {}, r"logs.csv, row 5, column obs_0 has no value"),
        (CLEAN.replace("a,1.5,2,0.5,2", "a,1.5,2,,"), {}, "row 3, column action has no value"),
        (CLEAN.replace(",8,", ",n/a,"), {}, "row 5, column reward: 'n/a' is not a finite number"),
        (CLEAN.replace("3.5,", "inf,"), {}, "row 5, column obs_0: 'inf' is not a finite number"),
        (CLEAN.replace(",4,1", ",4,maybe"), {}, "row 4, column terminated: 'maybe' is neither"),
        (CLEAN.replace("reward", "rewards"), {}, "no column reward. Did you mean rewards"),
        (CLEAN.replace("obs_", "sensor_"), {}, r"data.columns.obs=\[NAME"),
        (CLEAN.replace("obs_1", "OBS_0"), {}, "2 columns called obs_0"),
        (CLEAN.replace("b,3.5", "b,3,5"), {}, "row 5 has 7 values, and the header has 6 names"),
        (CLEAN, {"columns": {"obs": ["obs_0", "reward"]}}, "not known when the action is chosen"),
        (HEADER, {}, "no rows below its header"),
        ("", {}, "no header"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(text, keys, message):
    with pytest.raises(rlkit.ConfigError, match=message):
        read(text, **keys)


def test_another_encoding_is_named_and_can_be_set():
    with pytest.raises(rlkit.ConfigError, match=r"data\.encoding"):
        read(CLEAN, encoding="utf-16")
    assert logs_at("logs.csv", **{"data.encoding": "utf-16"}).returns().tolist() == [7, 24]


def test_logs_that_cannot_fit_are_refused_with_their_size():
    read("\n".join([HEADER, *ROWS * 1000]))
    config = parse_config({"data.path": "logs.csv", "algorithm.name": "bc"})
    with pytest.raises(rlkit.ConfigError, match=r"about [45],\d+ rows, which need 1.\d MB"):
        prepare_job(config, machine=replace(probe_machine("cpu"), memory_bytes=10**6))


def test_numbered_columns_are_read_in_the_order_of_their_numbers():
    logs = read("obs_1,obs_10,obs_2,action,reward\n1,10,2,0.5,0\n1,10,2,1.5,0\n", one_step=True)
    assert logs.obs[0].tolist() == [1, 2, 10]


def test_a_run_reads_named_columns_of_another_file_in_its_own_order():
    read(CLEAN.replace("obs_0,obs_1", "obs_speed,obs_angle"))
    pd.read_csv("logs.csv").iloc[:, ::-1].to_csv("reversed.csv", index=False)
    job = prepare_job(parse_config({"data.path": "logs.csv", "algorithm.name": "bc"}))
    other = replace(job.config, data=replace(job.config.data, path="reversed.csv"))
    assert read_logs(other, job.env, 2**30).obs[0].tolist() == [0.5, 1]


@pytest.mark.parametrize("other", ["Café", "cafe\u0301", "café."])
def test_two_spellings_of_a_category_are_refused(other):
    with pytest.raises(
        rlkit.ConfigError, match=r"row 3, column obs: .* another spelling of 'café'"
    ):
        read(f"obs,action,reward\ncafé,0.5,0\n{other},1.5,0\n", one_step=True)


def test_the_plan_says_what_it_read():
    read(CLEAN.replace("\n", ",x\n").replace("terminated,x", "terminated,operator") + "\n")
    job = prepare_job(parse_config({"data.path": "logs.csv", "algorithm.name": "iql"}))
    text = describe_plan(job.plan, job.config.subject)
    for expected in (
        "4 steps in 2 episodes (1 terminated, 1 truncated)",
        "mean 15.5, from 7 to 24",
        "action from -1.5 to 1.5",
        "the columns operator",
        "1 empty row",
        "the last step of 1 episode,",
        "at update 30000",
    ):
        assert expected in text


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_dataset_is_read_by_its_id(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, seen = gym.make("CartPole-v1"), np.arange(28, dtype="f4").reshape(7, 4)
    episodes = [
        EpisodeBuffer(
            observations=seen[:4],
            actions=[0, 1, 1],
            rewards=[1, 2, 4],
            terminations=[False, False, True],
            truncations=[False] * 3,
        ),
        EpisodeBuffer(
            observations=seen[4:],
            actions=[1, 0],
            rewards=[8, 16],
            terminations=[False] * 2,
            truncations=[False, True],
        ),
    ]
    minari.create_dataset_from_buffers("pole/test-v0", episodes, env)
    logs = logs_at("pole/test-v0")
    np.testing.assert_array_equal(logs.obs, seen[[0, 1, 2, 4, 5, 6]])
    assert logs.env.action_space == env.action_space
    assert logs.action[logs.is_step].tolist() == [0, 1, 1, 1, 0]
    assert logs.returns().tolist() == [7, 24]
    assert np.flatnonzero(logs.terminated).tolist() == [2]

"""Two rows are successive steps only if the file says so."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rlkit
from rlkit.config.parse import parse_config
from rlkit.job import prepare_job
from rlkit.planning.text import describe_plan
from tests.logs.test_reading import logs_at, read


def table(path="logs.csv", **columns):
    """Write logs whose observation is the row's number."""
    frame = pd.DataFrame(columns)
    numbers = np.arange(len(frame))
    frame = pd.DataFrame({"obs": numbers, "action": numbers + 0.5, "reward": 1.0} | columns)
    frame.to_csv(path, index=False)
    return frame


def episodes_of(logs):
    return [part.tolist() for part in np.split(logs.obs[:, 0], logs.starts[1:])]


def plan_of(path="logs.csv", **data):
    values = {f"data.{key}": value for key, value in data.items()}
    job = prepare_job(parse_config({"data.path": path, "algorithm.name": "bc"} | values))
    return " ".join(describe_plan(job.plan, "").split())


def refused(message, path="logs.csv", **data):
    with pytest.raises(rlkit.ConfigError, match=message) as error:
        logs_at(path, **data)
    return str(error.value)


def days(*numbers):
    return pd.Timestamp("2026-01-01") + pd.to_timedelta(numbers, unit="D")


@pytest.mark.parametrize("cost", [0, -0.01])
def test_rewards_that_come_only_at_the_end_are_not_lost(cost):
    table(episode=np.arange(12) // 4, reward=[cost, cost, cost, 1] * 3)
    refused(r"\d+% of the reward is on the last rows.*data.ends=terminated")
    logs = logs_at("logs.csv", ends="terminated")
    assert logs.reward[logs.is_step].sum() == pytest.approx(3 + 9 * cost)
    assert np.flatnonzero(logs.terminated).tolist() == [3, 7, 11]
    assert not logs_at("logs.csv", ends="truncated").terminated.any()


def test_only_the_last_row_of_an_id_is_terminated_by_the_key():
    table(episode=list("aaaabb"), step=[0, 1, 5, 6, 0, 1], truncated=[0, 0, 0, 0, 0, 1])
    logs = logs_at("logs.csv", ends="terminated")
    assert episodes_of(logs) == [[0, 1], [2, 3], [4, 5]]
    assert np.flatnonzero(logs.terminated).tolist() == [3]


def test_an_end_may_be_flagged_on_the_final_observation():
    logs = read("obs,action,reward,terminated\n0,.5,1,0\n1,1.5,2,0\n2,,,1\n3,.5,4,0\n4,.5,8,1\n")
    assert episodes_of(logs) == [[0, 1], [3, 4]]
    assert logs.terminated.tolist() == [False, True, False, True]


@pytest.mark.parametrize("flag", ["terminated", "other"])
def test_a_count_that_begins_again_begins_an_episode(flag):
    steps = np.arange(200) % 10
    table(step=steps, **{flag: steps == 9})
    logs = logs_at("logs.csv")
    assert logs.returns().tolist() == [10] * 20
    assert logs.obs[:, 0].tolist() == list(range(200))


@pytest.mark.parametrize("role", ["step", "time"])
@pytest.mark.parametrize("dates", [days(0, 0, 0, 1, 1, 1), [0, 0, 0, 1, 1, 1]], ids=["date", "day"])
def test_stores_are_not_merged(role, dates):
    table(store=list("abcabc"), date=dates)
    message = refused("row 2 and logs.csv, row 3 both have date", columns={role: "date"})
    assert "'data.columns.episode=[NAME]' with one of store" in message
    logs = logs_at("logs.csv", columns={role: "date", "episode": "store"})
    assert episodes_of(logs) == [[0, 3], [1, 4], [2, 5]]


def test_a_row_that_is_there_twice_is_an_error():
    table(episode="a", time=days(0, 1, 2, 1))
    refused(r"row 3 and logs.csv, row 5 both have episode 'a' and time '2026-01-02' \(1 repeat")


def test_several_columns_make_an_id():
    table(store=list("aabbaabb"), item=list("xyxyxyxy"))
    logs = logs_at("logs.csv", columns={"episode": ["store", "item"]})
    assert episodes_of(logs) == [[0, 4], [1, 5], [2, 6], [3, 7]]


def test_a_gap_is_a_cut_that_the_plan_counts():
    table(episode="a", time=days(0, 1, 2, 22, 23, 26, 27))
    assert episodes_of(logs_at("logs.csv")) == [[0, 1, 2], [3, 4], [5, 6]]
    assert "cut at 2 gaps in time, where rows are up to 20d apart" in plan_of()
    assert episodes_of(logs_at("logs.csv", max_gap="3d")) == [[0, 1, 2], [3, 4, 5, 6]]
    assert len(logs_at("logs.csv", max_gap="any").lengths) == 1
    refused("time holds times. Write it as 3d", max_gap=3)


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2026-01-01", periods=6, freq="MS"),
        pd.date_range("2026-03-26", periods=6, freq="D", tz="Europe/Berlin"),
        1.7e9 + np.array([0, 301, 599, 902, 1200, 1498]),
    ],
    ids=["months", "a clock change", "jitter"],
)
def test_intervals_that_vary_a_little_are_no_gaps(times):
    frame = table(time=times)
    frame.to_parquet("logs.parquet")
    assert logs_at("logs.csv").lengths.tolist() == logs_at("logs.parquet").lengths.tolist() == [6]


def test_irregular_times_need_a_stated_gap():
    table(time=days(0, 1, 8, 15, 40))
    refused("from 1d to 25d apart in time, and typically 7d. Set data.max_gap")
    assert episodes_of(logs_at("logs.csv", max_gap="7d")) == [[0, 1, 2, 3]]


def test_a_time_that_could_be_either_shows_both_readings():
    table(time=[f"{day:02}/01/2024 00:00" for day in (1, 2, 3, 5, 6)])
    message = refused("row 2, column time: '01/01/2024 00:00' is not a time in ISO 8601")
    day_first, month_first = message.split(", or ")
    assert day_first.endswith("from 01 January 2024 to 06 January 2024")
    assert shlex.split(month_first)[0] == 'data.time_format="%m/%d/%Y %H:%M"'
    assert logs_at("logs.csv", time_format="%d/%m/%Y %H:%M").lengths.tolist() == [3, 2]


def test_dates_as_numbers_have_no_gap_between_months():
    table(time=[20260130, 20260131, 20260201, 20260202])
    refused("values such as 20260130.*%Y%m%d")
    assert logs_at("logs.csv", time_format="%Y%m%d").lengths.tolist() == [4]


def test_a_column_called_time_can_be_ignored():
    table(episode="a", time=["late", "early", "late"])
    refused("'late' is not a time")
    assert episodes_of(logs_at("logs.csv", columns={"time": None})) == [[0, 1, 2]]


def test_ids_are_text():
    ids = ["1234567890123456781", "1234567890123456782", "007", "7"]
    rows = [f"{own}{' ' * step},{step},0.5,1" for own in ids for step in (0, 1)]
    logs = read("\n".join(["episode,obs,action,reward", *rows, "", ""]))
    assert logs.lengths.tolist() == [2, 2, 2, 2]
    table(episode=["Café 1", "Cafe\u0301\xa01", "Café  1"])
    assert logs_at("logs.csv").lengths.tolist() == [3]
    table(episode=["1.23457E+18"] * 2)
    refused("an id that has been rounded")


HOLES = {"obs": [0, 1, None, 3, 4, 5, 6, 7], "reward": [1, 1, 1, 1, 1, None, 1, 1], "episode": "a"}


def test_empty_cells_are_all_named_at_once():
    table(**HOLES)
    refused(r"row 4, column obs has no value.*\(1 row of obs, 1 row of reward\): data.missing=cut")
    refused(r"row 7, column reward has no value", missing={"obs": "previous"})


def test_an_empty_cell_cuts_only_its_own_row():
    table(**HOLES)
    logs = logs_at("logs.csv", missing="cut")
    assert episodes_of(logs) == [[0, 1], [3, 4, 5], [6, 7]]
    assert logs.obs[logs.is_step, 0].tolist() == [0, 3, 4, 6]
    assert logs.returns().tolist() == [2, 2, 2]
    assert "cut at 2 rows with an empty cell" in plan_of(missing="cut")


def test_empty_cells_are_filled_as_stated():
    table(**HOLES)
    logs = logs_at("logs.csv", missing=(missing := {"OBS": "previous", "reward": 0}))
    assert episodes_of(logs) == [[0, 1, 1, 3, 4, 5, 6, 7]]
    assert logs.reward.tolist() == [1, 1, 1, 1, 1, 0, 1, 1]
    assert "filled 1 empty cell of obs, 1 empty cell of reward" in plan_of(missing=missing)
    assert logs_at("logs.csv", missing=-1).obs[2] == -1


def test_the_previous_value_is_never_another_stores_or_from_before_a_gap():
    table(
        episode=list("aaaaabbb"), step=[0, 1, 5, 6, 7, 0, 1, 2], obs=[0, 1, None, 3, 4, None, 6, 7]
    )
    assert episodes_of(logs_at("logs.csv", missing="previous")) == [[0, 1], [3, 4], [6, 7]]


def test_an_empty_cell_may_be_a_category():
    table(episode="a", obs=["coupon", None, "NA"])
    logs = logs_at("logs.csv", missing={"obs": "none"})
    assert logs.env.options.labels == {"obs.obs": ["NA", "coupon", "none"]}
    assert logs.obs.argmax(1).tolist() == [1, 2, 0]


@settings(max_examples=40)
@given(st.data())
def test_the_steps_are_the_pairs_of_whole_rows_a_day_apart(data):
    """In any order of the rows, and however a horizon cuts them."""
    kinds = data.draw(st.lists(st.sampled_from("....xor"), min_size=24, max_size=24))
    rows = {100 * (i // 8) + i % 8: kind for i, kind in enumerate(kinds) if kind != "x"}
    rows |= {900: ".", 901: "."}
    lines = [
        f"{n // 100},2026-01-0{n % 100 + 1},{str(n) * (kind != 'o')},0.5,{'1' * (kind != 'r')}"
        for n, kind in data.draw(st.permutations(list(rows.items())))
    ]
    keys = {"max_gap": "1d", "missing": "cut", "one_step": False}
    keys["env.horizon"] = data.draw(st.sampled_from([None, 1, 3]))
    logs = read("\n".join(["episode,time,obs,action,reward", *lines]), **keys)
    steps = np.flatnonzero(logs.is_step)
    found = sorted(zip(logs.obs[steps, 0], logs.obs[steps + 1, 0], strict=True))
    assert found == [(n, n + 1) for n in rows if rows[n] == "." and rows.get(n + 1, "o") != "o"]


def test_one_step_decisions_are_episodes_of_one_terminated_step():
    table(user=[1, 2, 1, 3, 4, 5], seen=days(0, 0, 0, 1, 1, 1))
    refused("whether a row follows from the one before.*data.one_step=true")
    refused("most rows are followed by no other.*data.one_step=true", columns={"episode": "user"})
    logs = logs_at("logs.csv", one_step=True, columns={"episode": "user", "time": "seen"})
    assert logs.lengths.tolist() == [1] * 6
    assert logs.terminated.all()
    assert "6 decisions of one step each" in plan_of(one_step=True)


def test_a_row_that_leads_nowhere_is_no_episode():
    table(episode=list("aabccc"))
    assert episodes_of(logs_at("logs.csv")) == [[0, 1], [3, 4, 5]]
    assert "1 row with no step before or after" in plan_of()


def in_files(frame, *ends):
    Path("folder").mkdir()
    for number, start, end in zip((9, 10), (0, *ends), (*ends, None), strict=True):
        frame[start:end].to_parquet(f"folder/part-{number}.parquet")


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"episode": list("aabbbb")}, [[0, 1], [2, 3, 4, 5]]),
        ({"episode": list("ababab"), "step": [0, 0, 1, 1, 2, 2]}, [[0, 2, 4], [1, 3, 5]]),
        ({"time": days(*range(6))}, [[0, 1, 2, 3, 4, 5]]),
        ({"time": days(0, 1, 2, 3, 0, 1)}, [[0, 1, 2, 3], [4, 5]]),
    ],
)
def test_an_episode_goes_on_in_the_next_file(columns, expected):
    in_files(table(**columns), 4)
    assert episodes_of(logs_at("folder")) == expected


def test_an_id_in_two_files_with_no_times_could_be_either():
    in_files(table(episode=[0, 0, 1, 1] * 2), 4)
    refused("part-10.parquet, row 1, column episode: 0 is in an earlier file too", "folder")
    assert logs_at("folder", max_gap="any").lengths.tolist() == [4, 4]
    own = {"episode": ["filename", "episode"]}
    assert logs_at("folder", columns=own).lengths.tolist() == [2, 2, 2, 2]


@pytest.mark.parametrize("key", [{"time_format": "%Y"}, {"max_gap": "1d"}, {"missing": {"x": 0}}])
def test_a_key_that_would_do_nothing_is_refused(key):
    table(episode="a", x=[1, 2])
    refused(f"data.{min(key)} ", **key)

"""A column is a number or a category because the user or the file's own types say so."""

import re
import shlex
from decimal import Decimal
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlkit
from rlkit.cli.export import export
from rlkit.config.compose import compose_config
from rlkit.logs.reading import read_logs
from tests.helpers import invocation, keys
from tests.logs.test_episodes import episodes_of, refused, table
from tests.logs.test_reading import CLEAN, HEADER, ROWS, logs_at, read


@pytest.mark.parametrize(
    ("values", "message", "stated", "expected"),
    [
        (["1,460.4", "3"], "1460.4 with data.thousands=comma", {"thousands": "comma"}, [1460.4, 3]),
        (
            ["1,212", "980"],
            "1212 with data.thousands=comma, or as 1.212 with data.decimal=comma",
            {"thousands": "comma"},
            [1212, 980],
        ),
        (["1.200", "980"], "'1.200' is a whole number with", {"thousands": "comma"}, [1.2, 980]),
        (["1 212", "\u22123"], "data.thousands=space", {"thousands": "space"}, [1212, -3]),
        (["45%", "0"], "'45%' would be read as 45", {"numeric": ["obs"]}, [45, 0]),
        (["-$1.50", "$2"], r"data.numeric=\[obs\]", {"numeric": ["obs"]}, [-1.5, 2]),
        (["007", "012"], "leading zeros, as in '007'", {"numeric": ["obs"]}, [7, 12]),
        (["1", "NA"], "'NA' is not a finite number.*data.missing", {"missing": 5}, [1, 5]),
    ],
)
def test_numbers_as_people_write_them(values, message, stated, expected):
    table(episode="a", obs=values)
    refused(message)
    assert logs_at("logs.csv", **stated).obs[:, 0] == pytest.approx(expected)


@pytest.mark.parametrize(
    "values", [["1.200", "3.125"], ["1.200", "980", "0.125"], ["1.200", "1980"]]
)
def test_three_decimals_are_decimals_where_nothing_speaks_against_it(values):
    table(episode="a", obs=values)
    assert logs_at("logs.csv").obs[:, 0] == pytest.approx([float(x) for x in values])


def test_whole_numbers_with_points_in_a_european_export():
    text = "episode;obs;action;reward;terminated\na;-1.200;0;5;0\na;2.500;1.200;5;1\n"
    Path("logs.csv").write_text(text, encoding="utf-8")
    refused("column obs: '-1.200' is a whole number with", separator="semicolon")
    logs = logs_at("logs.csv", separator="semicolon", thousands="point", decimal="comma")
    assert logs.obs[:, 0].tolist() == [-1200, 2500]


def test_a_propensity_may_be_a_percentage():
    table(episode="a", obs=[1, 2], propensity=["15%", "7.5 %"])
    assert logs_at("logs.csv").propensity == pytest.approx([0.15, 0.075])


@pytest.mark.parametrize(
    ("values", "stated", "message"),
    [
        (["2026-01-05", "2026-01-06"], {}, "holds times, such as '2026-01-05'"),
        (["5 Jan 2026", "6 Jan 2026"], {}, "holds times"),
        (["45%", "0.3"], {"numeric": ["obs"]}, "row 3.*'0.3' is not in the same unit as '45%'"),
        (["1,5", "2,25"], {}, r"1.5 with data.decimal=comma.*\n.*\n- No one set of keys fits"),
        (["S", "M", "42"], {}, r"'S' is not a finite number.*'42'.*data.categorical=\[obs\]"),
        (["[1, 2]", "[3, 4]"], {}, "holds lists"),
        ([None, None], {"missing": "cut"}, "obs is empty"),
    ],
)
def test_what_could_be_either_is_no_category(values, stated, message):
    table(episode="a", obs=values)
    refused(message, **stated)


@pytest.mark.parametrize(
    ("extra", "role"),
    [
        ("action_prob", "action"),
        ("obs_0_next", "obs"),
        ("obs_next_0", "obs"),
        ("action_id", "action"),
    ],
)
def test_a_name_that_only_begins_like_the_usual_ones_is_asked_about(extra, role):
    text = "\n".join([f"{HEADER},{extra}", *(f"{row},0.5" for row in ROWS)])
    with pytest.raises(rlkit.ConfigError, match=f"is {extra} a part of the {role}"):
        read(text)
    own = {"obs": ["obs_0", "obs_1"], "action": ["action"]}
    assert logs_at("logs.csv", columns={role: own[role]}).fingerprint == read(CLEAN).fingerprint


def test_a_column_with_another_role_is_not_of_the_action():
    text = "\n".join([f"{HEADER},action_prob", *(f"{row},0.5" for row in ROWS)])
    assert read(text, columns={"propensity": "action_prob"}).action_columns == ["action"]


@pytest.mark.parametrize(("change", "count"), [(",9", 5), ("", 3)])
def test_rows_of_another_length_shift_nothing(change, count):
    rows = [f"{step},0.5,1{',0' * bool(change)}{change}" for step in range(4)]
    with pytest.raises(rlkit.ConfigError, match=f"row 2 has {count} values, and the header has 4"):
        read("\n".join(["obs,action,reward,terminated", *rows]))


def test_a_tsv_needs_no_key():
    assert read(CLEAN.replace(",", "\t"), "logs.tsv").fingerprint == read(CLEAN).fingerprint


@pytest.mark.slow
def test_one_message_has_every_key_and_they_work_as_typed():
    text = "Bericht\nDatum;Größe;Preis;Umsatz\n" + "".join(
        f"{day}.01.2026;{size};{day},5;1.20{day % 10},25 €\n"
        for day, size in zip(range(12, 16), ["1,5", "", "2", "3"], strict=True)
    )
    columns = "data.columns={time:Datum,obs:['Größe'],action:[Preis],reward:Umsatz}"
    Path("logs.csv").write_bytes(text.encode("cp1252"))

    def read_with(*arguments):
        config = compose_config(["algorithm=bc", "data.path=logs.csv", columns, *arguments], {})
        return read_logs(config, None, 2**30)

    with pytest.raises(rlkit.ConfigError) as error:
        read_with()
    offered = re.findall(r"'data\.\w+=.*?'|data\.\w+=[\w-]+", str(error.value))
    first = {key.strip("'").partition("=")[0]: shlex.split(key)[0] for key in reversed(offered)}
    del first["data.categorical"]  # the other reading of Umsatz
    logs = read_with(*(first | {"data.missing": "data.missing=previous"}).values())
    assert logs.obs[:, 0].tolist() == [1.5, 1.5, 2, 3]
    assert logs.reward.tolist() == [1202.25, 1203.25, 1204.25, 1205.25]


def test_a_folder_as_spark_writes_it():
    frame = table(store=["a b", "a b", "c", "c"], time=[0, 1, 0, 1])
    frame.to_parquet("folder", partition_cols=["store"])
    Path("folder/_temporary/0").mkdir(parents=True)
    frame.to_parquet("folder/_temporary/0/part-0.parquet")
    Path("folder/_SUCCESS").touch()
    assert episodes_of(logs_at("folder", columns={"episode": "store"})) == [[0, 1], [2, 3]]
    logs = logs_at("folder", columns={"episode": "store", "obs": ["store"]})
    assert logs.env.options.labels == {"obs.store": ["a b", "c"]}


def parquet(**columns):
    own = {"episode": [0, 0], "action": [0.5, 1.5], "reward": [Decimal("1.25"), Decimal("2.50")]}
    pq.write_table(pa.table(own | columns), "logs.parquet")
    return "logs.parquet"


def test_binary_ids_are_ids():
    ids = pa.array([b"\xff" * 16] * 2, pa.binary(16))
    assert logs_at(parquet(episode=ids, obs=[1, 2])).lengths.tolist() == [2]


def test_lists_and_structs_are_several_columns():
    assert logs_at(parquet(obs=[[1, 2], [3, 4]])).obs.tolist() == [[1, 2], [3, 4]]
    path = parquet(state=[{"at": [1, 2], "speed": 5}, {"at": [3, 4], "speed": 6}])
    logs = logs_at(path, columns={"obs": ["state"]})
    assert logs.obs_columns == ["state.at_0", "state.at_1", "state.speed"]
    assert logs.obs.tolist() == [[1, 2, 5], [3, 4, 6]]
    assert logs.reward.tolist() == [1.25, 2.5]


@pytest.mark.parametrize(
    ("obs", "message"),
    [
        ([[1, 2], [3]], "row 2, column obs has a list of 1 values, and the first has 2"),
        ([[1, 2], None], "row 2, column obs_0 has no value"),
        (pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int8())), "neither numbers, text"),
        (["101", "102"], "has the type text, and holds '101'"),
        (pd.date_range("2026-01-01", periods=2), "holds times"),
    ],
)
def test_parquet_types_that_are_no_features_are_named(obs, message):
    refused(message, parquet(obs=obs))


def test_whole_numbers_are_a_choice_among_those_that_were_logged():
    table(episode="a", action=[0, 10, 20, 5])
    logs = logs_at("logs.csv")
    assert logs.env.options.labels == {"action": [0, 5, 10, 20]}
    assert logs.action.tolist() == [0, 2, 3, 1]
    assert logs_at("logs.csv", numeric=["action"]).env.action_space == gym.spaces.Box(0, 20, (1,))


@pytest.mark.parametrize("levels", [range(34), [9.99, 14.99, 19.99]], ids=["items", "prices"])
def test_a_trials_options_are_not_taken_for_amounts(levels):
    table(action=[*levels] * 10)
    message = refused(f"action with {len(levels)} different values: {levels[0]}, {levels[1]}")
    assert "data.one_step=true" in message
    logs = logs_at("logs.csv", one_step=True, categorical=["action"])
    assert logs.env.options.labels == {"action": [*levels]}


@pytest.mark.slow
@pytest.mark.parametrize(("levels", "stated"), [([0, 10, 20], []), ([4.99, 9.99, 20], ["action"])])
def test_categories_that_are_numbers_stay_those_numbers(levels, stated):
    runtime = pytest.importorskip("onnxruntime")
    table(obs=[7, 30, 100] * 20, action=levels * 20, terminated=1)
    own = {"algorithm": "bc", "data.path": "logs.csv", "data.categorical": ["obs", *stated]}
    own |= {"stop.updates": 60, "optimizer.lr": 0.1, "model.fcnet_hiddens": [], "fast_path": False}
    rlkit.train(None, keys(own | {"estimate.every_iterations": None}, B=16), run_dir="run")
    policy = rlkit.load_policy("run")
    assert [policy.act({"obs": store}) for store in (7, 30, 100)] == levels
    export(invocation({"checkpoint": "run", "out": "policy.onnx"}))
    given = {"obs.obs": np.array([7, 30, 100, 1])}
    *actions, unknown = runtime.InferenceSession("policy.onnx").run(["action"], given)[0]
    assert actions == pytest.approx(levels)
    assert not unknown >= 0


@pytest.mark.slow
def test_weights_for_other_categories_are_refused():
    own = keys({"algorithm": "bc", "stop.updates": 1, "fast_path": False, "data.one_step": True})
    table(action=[0, 10, 20])
    rlkit.train(None, own | {"data.path": "logs.csv"}, run_dir="run")
    table(action=[0, 10, 30])
    with pytest.raises(rlkit.ConfigError, match=r"were \[0, 10, 20\] and are \[0, 10, 30\]"):
        rlkit.train(None, own | {"data.path": "logs.csv", "init_from": "run"})

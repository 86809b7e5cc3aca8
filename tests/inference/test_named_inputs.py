"""What a policy makes of tables and dicts, and of values that are not finite."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from gymnasium import spaces

import rlkit
from rlkit.serving import ServedPolicy
from tests.helpers import keys
from tests.inference.test_policy import BOX, MEMORIES, Masked, policies
from tests.toys import Sampled

ASKED = pd.DataFrame({"stock": [1.0, 9, 4], "demand": [10.0, 10, 12], "day": ["we", "wd", "we"]})


def cloned(columns, prefix=""):
    """Clone a rule that orders what the stock lacks. Columns with the prefix need no naming."""
    rng = np.random.default_rng(0)
    logs = pd.DataFrame({"stock": rng.uniform(0, 10, 400), "demand": rng.uniform(9, 13, 400)})
    logs = logs.assign(day=rng.choice(["wd", "we"], 400), action=logs.demand - logs.stock)
    logs = logs.rename(columns={name: prefix + name for name in columns})
    logs.assign(reward=0, terminated=1).to_csv("logs.csv", index=False)
    settings = {
        "algorithm": "bc",
        "data.path": "logs.csv",
        "data.columns": {} if prefix else {"obs": columns},
    }
    settings |= {"stop.updates": 300, "estimate.every_iterations": None, "auto_defaults": True}
    return rlkit.train(None, keys(settings), run_dir="run").policy


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("columns", [["stock", "demand"], ["stock", "day", "demand"]], ids=len)
def test_the_columns_of_logs_are_found_by_name(columns):
    trained = cloned(columns)
    served, policy = ServedPolicy("run"), rlkit.load_policy("run")
    expected = policy.act_batch(ASKED[columns])
    assert expected[:, 0] == pytest.approx([9, 1, 8], abs=1)
    as_text = ASKED[columns].astype(str)
    for given in (as_text, as_text.to_dict("records")):
        with pytest.raises(ValueError, match=r"should hold numbers, and has the text '1\d?\.0'"):
            policy.act_batch(given)
    with pytest.raises(ValueError, match="no rows"):
        policy.act_batch(ASKED[:0])
    swapped = ASKED[columns[::-1]].set_index(pd.Index([7, 3, 5]))
    for given in (
        swapped,
        ASKED.assign(note="unused").rename(columns={"stock": " Stock"}),
        swapped.convert_dtypes(),
        swapped.to_dict("records"),
        swapped.to_dict("list"),
        swapped.to_records(),
        pa.Table.from_pandas(swapped),
    ):
        for ask in (policy.act_batch, trained.act_batch, served.predict):
            np.testing.assert_allclose(ask(given), expected, atol=1e-4)
        np.testing.assert_allclose(policy.predict(given, deterministic=True)[0], expected, 1e-4)
    for given in (swapped.iloc[1], swapped.iloc[1].to_dict()):
        assert policy.act(given) == pytest.approx(expected[1], abs=1e-4)
    assert len(policy.distribution(swapped[:2].to_dict("records")).params) == 2

    for ask in (policy.act_batch, served.predict):
        with pytest.raises(ValueError, match=r"has no demand\. Did you mean .?demands"):
            ask(swapped.rename(columns={"demand": "demands"}))
        with pytest.raises(ValueError, match=r"stock is NaN in row 2|Row 2: stock is NaN"):
            ask(swapped.assign(stock=[1, 2, None]))
    with pytest.raises(ValueError, match="stock should hold numbers"):
        policy.act_batch(swapped.assign(stock=["1", "few", "2"]))
    with pytest.raises(ValueError, match="both 'stock' and 'Stock'"):
        policy.act_batch(swapped.assign(Stock=0))


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["", "obs_"])
def test_the_names_outlast_training_in_an_env(prefix):
    actions = cloned(["stock", "demand"], prefix).action_space
    env = partial(Sampled, spaces.Box(0, 13, (2,)), actions)
    settings = {"init_from": "run", "stop.iterations": 1, "auto_defaults": True, "strict": True}
    rlkit.train(env, keys(settings | {"env.normalize_reward": True}, B=32, M=32), run_dir="online")
    policy = rlkit.load_policy("online")
    expected = policy.act_batch(ASKED[["stock", "demand"]].to_numpy())
    swapped = ASKED[["demand", "stock"]].add_prefix(prefix)
    assert policy.act_batch(swapped).tolist() == expected.tolist()
    earlier = rlkit.load_policy("run").act_batch(swapped)
    assert earlier[:, 0] == pytest.approx([9, 1, 8], abs=1)


def test_an_envs_features_have_the_names_that_its_logs_would():
    rows = np.random.default_rng(0).normal(size=(5, 12))
    (policy,) = policies(1, partial(Sampled, spaces.Box(-9, 9, (12,)), BOX))
    expected = policy.act_batch(rows).tolist()
    for frame in (pd.DataFrame(rows).add_prefix(prefix) for prefix in ("", "obs.sensor", "obs_")):
        assert policy.act_batch(frame[sorted(frame, key=str)]).tolist() == expected
    assert policy.act_batch(pd.DataFrame({"obs": list(rows)})).tolist() == expected
    assert policy.act_batch(pd.DataFrame(rows, columns=[*"lkjihgfedcba"])).tolist() == expected
    with pytest.raises(ValueError, match="no obs, nor obs_0 to obs_11"):
        policy.act_batch(frame.rename(columns={"obs_3": "speed"}))

    space = spaces.Dict(at=BOX, fuel=spaces.Box(0, 1, (1,)), gear=spaces.Discrete(3))
    (policy,) = policies(1, partial(Sampled, space, BOX))
    batch = {"at": rows[:, :3], "fuel": rows[:, 3:4], "gear": np.arange(5) % 3}
    frame = pd.DataFrame({"gear": batch["gear"], "fuel": rows[:, 3]})
    for own in ({"at": list(rows[:, :3])}, {f"obs.at_{i}": rows[:, i] for i in (2, 0, 1)}):
        assert policy.act_batch(frame.assign(**own)).tolist() == policy.act_batch(batch).tolist()


def test_the_keys_of_a_lone_sequence_are_its_items():
    stacked, separate = (
        policies(1, partial(Sampled, spaces.Sequence(spaces.Dict(at=BOX), stack=stack), BOX))[0]
        for stack in (True, False)
    )
    assert stacked.act({"at": np.ones((1, 3))}).tolist() == separate.act([{"at": [1] * 3}]).tolist()


def test_a_row_is_recorded_as_it_was_acted_on():
    (policy,) = policies(1, partial(Sampled, BOX))
    row = pd.Series({"obs_2": 0.5, "obs_0": -1, "obs_1": 0})
    with policy.record("logs.csv") as log:
        log.add(0, row, policy.act(row), reward=1)
        log.end(0, terminated=True)
    assert pd.read_csv("logs.csv").loc[0, row.index].tolist() == row.tolist()


def test_a_table_can_hold_the_mask():
    (policy,) = policies(1, Masked)
    frame = pd.DataFrame(np.eye(4)[[2, 0]]).add_prefix("action_mask_").assign(obs=1.0)
    assert policy.act_batch(frame).tolist() == [2, 0]
    assert policy.act_batch(frame.to_dict("records")).tolist() == [2, 0]
    with pytest.raises(ValueError, match=r"action_mask.* holds NaN"):
        policy.act(np.ones(1), action_mask=[1, np.nan, 0, 0])


PIXELS, GRID = spaces.Box(0, 255, (3,), np.uint8), spaces.Box(-1, 1, (2, 2))
ZEROS = np.zeros((2, 3))


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e39])
@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(
    ("space", "observe", "name"),
    [
        (BOX, lambda x: np.array([0, x, 0]), r"observation\[1\]"),
        (
            spaces.Dict(a=PIXELS, b=spaces.Tuple([spaces.Discrete(2), GRID])),
            lambda x: {"a": [1, 2, 3], "b": (1, [[0, 0], [x, 0]])},
            r"observation\['b'\]\[1\]\[1, 0\]",
        ),
        (
            spaces.Dict(net=spaces.Graph(BOX, BOX)),
            lambda x: {"net": (ZEROS, np.array([[0, 0, 0], [0, 0, x]]), [[0, 1], [1, 0]])},
            r"observation\['net'\]\.edges\[:\]\[2\]",
        ),
    ],
    ids=["box", "nested", "graph"],
)
def test_a_value_that_is_not_finite_is_named(space, observe, name, value):
    (policy,) = policies(1, partial(Sampled, space))
    what = f"{name} is {'NaN' if np.isnan(value) else 'infinite, or too large for float32'}"
    for ask in (policy.act, policy.predict, policy.distribution, policy.value, policy.check):
        with pytest.raises(ValueError, match=what):
            ask(observe(value))
    with pytest.raises(ValueError, match=f"{what} in row 1"):
        policy.act_batch([observe(0), observe(value)])
    assert policy.act(observe(1e30)) in policy.action_space


def test_a_refused_step_leaves_the_memory_as_it_was():
    policy, other = policies(2, partial(Sampled, BOX, BOX), MEMORIES["lstm"])
    for each in (policy, other):
        each.act(np.ones(3), reward=np.nan)  # nothing comes before the first step
    with pytest.raises(ValueError, match="is NaN"):
        policy.act(np.full(3, np.nan), reward=0)
    with pytest.raises(ValueError, match="previous reward is not a finite number"):
        policy.act(np.ones(3), reward=np.nan)
    assert policy.act(ZEROS[0], reward=1).tolist() == other.act(ZEROS[0], reward=1).tolist()

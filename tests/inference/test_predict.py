"""`command=predict`, against `Policy.act` on each row by itself."""

import csv
import gzip
import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from gymnasium import spaces

import rlkit
from rlkit.checkpoints.storable import from_storable
from rlkit.cli.dispatch import run_command
from rlkit.inference.coverage import Coverage
from tests.helpers import ROOT, invocation, keys, saved_policy, short_run, trainer_for
from tests.inference.test_policy import BOX, Masked
from tests.toys import Sampled

FIXTURES = ROOT / "tests/fixtures"
EAGER = {"fast_path": False, "model.fcnet_hiddens": [16]}
CLONING = EAGER | {"algorithm": "bc", "estimate.every_iterations": None, "optimizer.lr": 0.02}
OFFERS = {"sun": "=none", "rain": 'half, "off"'}


def predict(run, path="new.csv", out="out.csv", **data):
    values = {key if "." in key else f"data.{key}": value for key, value in data.items()}
    values |= {"command": "predict", "checkpoint": str(run), "data.path": path, "out": out}
    run_command(invocation(values))
    return Path(out)


def predicted(run, frame, **data):
    frame.to_csv("new.csv", index=False)
    Path("out.csv").unlink(missing_ok=True)
    return pd.read_csv(predict(run, **data), skipinitialspace=True, skip_blank_lines=False)


def untrained(env, settings=None):
    with trainer_for(env, keys(EAGER | (settings or {}))) as trainer:
        path = trainer.save()
    content = torch.load(path)
    for name, weights in content["policies"]["default"]["model"].items():
        weights *= 100 if name.endswith("policy_head.weight") else 1
    torch.save(content, path)
    return rlkit.load_policy("run")


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Clones a rule that orders what the stock lacks. Stock and Shelf go together."""
    directory, rng = tmp_path_factory.mktemp("shop"), np.random.default_rng(0)
    logs = pd.DataFrame({"Weather": rng.choice([*OFFERS], 900), "Stock": rng.uniform(0, 90, 900)})
    logs = logs.assign(Shelf=logs.Stock / 2 + rng.normal(size=900), Order=500 - logs.Stock)
    logs = logs.assign(Offer=logs.Weather.map(OFFERS), reward=0, terminated=1)
    logs.to_csv(directory / "logs.csv", index=False)
    columns = {"obs": ["Weather", "Stock", "Shelf"], "action": ["Order", "Offer"]}
    own = {"data.path": str(directory / "logs.csv"), "data.columns": columns, "stop.updates": 150}
    own |= {"env.normalize_obs": True}
    rlkit.train(None, keys(CLONING | own, B=64), run_dir=directory / "run")
    (directory / "logs.csv").unlink()  # the checkpoint has all that is needed
    return directory / "run"


NEW = pd.DataFrame({"Shelf": [5, 40, 20], "Weather": ["sun", "rain", "sun"], "Stock": [10, 80, 41]})


@pytest.mark.slow
def test_actions_have_the_logs_names_and_units(shop):
    result, expected = predicted(shop, NEW), rlkit.load_policy(shop).act_batch(NEW)
    assert list(result) == [*NEW, "Order", "Offer", "unfamiliar", "why"]
    assert result.Order.tolist() == pytest.approx(expected["Order"].tolist())
    assert result.Order.tolist() == pytest.approx([490, 420, 459], abs=10)
    assert result.Offer.str.strip().tolist() == ["=none", 'half, "off"', "=none"]
    assert result.unfamiliar.tolist() == [False] * 3

    renamed = NEW.set_axis(["a", "b", "c"], axis=1)
    assert predicted(shop, renamed, columns={"obs": ["b", "c", "a"]}).Order.equals(result.Order)
    again = predicted(shop, result.assign(Order=-1))
    assert list(again)[7:] == ["policy_Order", "policy_Offer", "policy_unfamiliar", "policy_why"]
    assert (again.Order.tolist(), again.policy_Order.tolist()) == ([-1] * 3, result.Order.tolist())


def test_a_row_unlike_the_logs_is_flagged_with_the_reason(shop):
    rows = [("sun", 50, 25), ("sun", 200, 45), ("rain", 1, -20), ("sun", 10, 40), ("Snow", 50, 25)]
    result = predicted(shop, pd.DataFrame(rows, columns=["Weather", "Stock", "Shelf"]))
    assert result.unfamiliar.tolist() == [False, True, True, True, True]
    assert result.Order.notna().tolist() == [True] * 4 + [False]
    assert result.why[1:3].tolist() == ["Stock is unusually high", "Shelf is unusually low"]
    assert result.why[3].endswith("is unusual for such a row")
    assert result.why[4] == "Weather is a new category"
    assert predicted(shop, NEW.assign(Weather="snow")).Order.isna().all()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_every_character_of_a_csv_file_is_kept(shop, encoding):
    lines = [
        "Café, week 3",
        'id;"a\nnote";;id;Weather; Stock ;Shelf',
        '007;"two\r\nlines; ""quoted""";;=1+1;sun;10,0;5',
        "",
        " ; ",
        ";;;;;;",
        '1e5;6" nail;;NA; rain ;80,50;40',
    ]
    Path("new.csv").write_bytes("\r\n".join(lines).encode(encoding))
    dialect = {"separator": "semicolon", "decimal": "comma", "skip_rows": 1}
    text = predict(shop, encoding=encoding.removesuffix("-sig"), **dialect).read_bytes()
    numbers = NEW[:2].assign(Stock=[10, 80.5])
    low, high = (
        str(x).replace(".", ",") for x in rlkit.load_policy(shop).act_batch(numbers)["Order"]
    )
    ends = ["", ";Order;Offer;unfamiliar;why", f';{low};" =none";false;', "", "", ";;;;"]
    ends.append(f';{high};"half, ""off""";false;')
    assert text == "\r\n".join(map(str.__add__, lines, ends)).encode(encoding)


def test_parquet_keeps_its_types_and_gives_spreadsheets_text(shop):
    own = {"note": ["=1+1", "@x", "-3.5"], "at": pd.date_range("2026", periods=3, tz="CET")}
    table = pa.Table.from_pandas(NEW.assign(**own).astype({"Weather": "category"}))
    pq.write_table(table, "new.parquet")
    result = pq.read_table(predict(shop, "new.parquet", "out.parquet"))
    assert result.select(table.column_names).equals(pq.read_table("new.parquet"))
    assert result["Offer"].to_pylist() == ["=none", 'half, "off"', "=none"]
    with gzip.open(predict(shop, "new.parquet", "out.tsv.gz"), "rt") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert [row["note"] for row in rows] == [" =1+1", " @x", "-3.5"]
    assert rows[0]["Offer"] == " =none"

    pq.write_to_dataset(table, "parts", partition_cols=["Weather"])
    parts = pd.read_parquet(predict(shop, "parts", "parts.parquet")).sort_values("at")
    assert parts.Weather.tolist() == NEW.Weather.tolist()
    assert parts.Order.tolist() == pytest.approx(result["Order"].to_pylist())
    pq.write_table(table.append_column("tags", [[[1], [2, 3], []]]), "new.parquet")
    with pytest.raises(rlkit.ConfigError, match="CSV cannot hold the column tags"):
        predict(shop, "new.parquet")


def test_empty_cells_mean_what_the_keys_say(shop):
    holes = NEW.assign(Stock=[10, None, None], store=["a", "b", "a"])
    with pytest.raises(rlkit.ConfigError, match=r"row 3, column Stock has no value.*data\.missing"):
        predicted(shop, holes)
    cut = predicted(shop, holes, missing="cut")
    assert cut.why[1:].tolist() == ["Stock is empty"] * 2
    assert cut.Order.notna().tolist() == [True, False, False]
    filled = predicted(shop, NEW.assign(Stock=10)).Order.tolist()
    assert predicted(shop, holes, missing={"Stock": 10}).Order.tolist() == filled
    repeated = predicted(shop, holes, missing="previous", columns={"episode": ["store"]})
    assert repeated.Order.fillna(0).tolist() == pytest.approx([filled[0], 0, filled[2]])
    assert predicted(shop, NEW, missing="previous").Order.notna().all()
    only_an_id = holes.assign(Weather=None, Shelf=None, Stock=None)
    assert predicted(shop, only_an_id, missing="cut").why.notna().all()


def test_mistakes_are_named_and_nothing_is_overwritten(shop):
    NEW.to_csv("new.csv", index=False)
    NEW.rename(columns={"Stock": "Stocks"}).to_csv("other.csv", index=False)
    NEW.assign(Stock=[1, "few", 2]).to_csv("words.csv", index=False)
    NEW[:0].to_csv("none.csv", index=False)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for arguments, message in [
        ({"out": "new.csv"}, "exists already"),
        ({"out": "out.xlsx"}, r"suffix \.csv"),
        ({"path": None}, r"needs data\.path"),
        ({"path": "lost.csv"}, "no such file"),
        ({"path": "other.csv"}, r"has no Stock\. Did you mean Stocks.*data\.columns\.obs"),
        ({"path": "words.csv"}, "row 3, column Stock: 'few'"),
        ({"path": "none.csv"}, "no rows"),
        ({"columns": {"obs": ["Stock"]}}, "takes 3 values"),
        ({"columns": {"obs": ["Weather", "Stock", "Shelve"]}}, "no column Shelve"),
    ]:
        with pytest.raises(rlkit.ConfigError, match=message):
            predict(shop, **arguments)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_the_columns_of_an_env():
    observed = spaces.Dict(at=BOX, gear=spaces.Discrete(3, start=1), secret=BOX)
    actions = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(300, 500, (2,))])
    inputs = {"model.policy_inputs": ["at", "gear"], "model.value_inputs": ["at", "secret"]}
    policy = untrained(partial(Sampled, observed, actions), inputs)
    at, gear = np.random.default_rng(0).normal(size=(6, 3)), np.arange(6) % 3 + 1
    expected = np.column_stack(policy.act_batch({"at": at, "gear": gear}))
    frame = pd.DataFrame({"gear": gear} | {f"obs.at_{i}": at[:, i] for i in (2, 0, 1)})
    names = ["action.0", "action.1_0", "action.1_1"]
    result = predicted("run", frame)
    np.testing.assert_allclose(result[names], expected, 1e-6)
    assert result.unfamiliar.isna().all()  # it has seen nothing
    pd.DataFrame({"at": list(at), "gear": gear}).to_parquet("new.parquet")
    result = pd.read_parquet(predict("run", "new.parquet", "out.parquet"))
    np.testing.assert_allclose(result[names], expected, 1e-6)

    new = predicted("run", frame.assign(gear=[1, 0, 3, 4, 2, 3]))
    assert new.why.fillna("").tolist() == ["", "gear is a new category"] * 2 + ["", ""]
    assert new["action.0"].isna().equals(new.unfamiliar.notna())
    np.testing.assert_allclose(new[names].iloc[::2], expected[::2], 1e-6)

    sampling = {"evaluation.deterministic": False}
    sampled = predicted("run", frame, **sampling)[names]
    assert sampled.equals(predicted("run", frame, **sampling)[names])
    assert not np.allclose(sampled, expected)


def test_a_mask_is_obeyed():
    untrained(Masked)
    frame = pd.DataFrame(np.eye(5, 4, dtype=int)[[2, 4, 0]]).add_prefix("action_mask_")
    result = predicted("run", frame.assign(obs=1.0))
    assert result.action.fillna(-1).tolist() == [2, -1, 0]
    assert result.why[1] == "no action is legal"
    with pytest.raises(rlkit.ConfigError, match="has 0 action_mask columns"):
        predicted("run", pd.DataFrame({"obs": [1.0], "id": [1]}))


@pytest.mark.parametrize(
    "memory",
    [{"model.use_lstm": True, "model.lstm_use_prev_reward": True}, {"model.frame_stack": 3}],
)
def test_a_memory_follows_each_episode_wherever_its_rows_are(memory):
    policy, rng = untrained(partial(Sampled, BOX, BOX), memory), np.random.default_rng(0)
    steps = {"a": [0, 1, 2, 3, 7, 8], "b": [0], "c": [0, 1, 2, 3, 4]}
    frame = pd.DataFrame([(x, t) for x in steps for t in steps[x]], columns=["episode", "step"])
    frame[["obs_0", "obs_1", "obs_2", "reward"]] = rng.normal(size=(12, 4))
    frame["terminated"], expected = frame.index == 9, []
    for index, row in frame.iterrows():
        if index in (0, 4, 6, 7, 10):  # a new id, a gap, and an end
            policy.reset()
        reward = frame.reward.get(index - 1)
        expected.append(policy.act(row.iloc[2:5].to_numpy(float), reward=reward))
    frame.loc[11, "reward"] = None
    order = rng.permutation(12)
    result = predicted("run", frame.iloc[order]).filter(like="action")
    np.testing.assert_allclose(result, np.array(expected)[order], atol=1e-5)
    with pytest.raises(rlkit.ConfigError, match=r"data\.columns\.episode"):
        predicted("run", frame.iloc[:, 2:6])


@pytest.mark.parametrize(
    ("space", "settings", "words"),
    [
        (BOX, {"model.use_lstm": True, "model.lstm_use_prev_action": True}, "previous action"),
        (spaces.Sequence(BOX), {}, "varying size"),
    ],
)
def test_what_a_table_cannot_give_is_refused(space, settings, words):
    untrained(partial(Sampled, space), settings)
    with pytest.raises(rlkit.ConfigError, match=words):
        predicted("run", NEW)


@pytest.mark.slow
@pytest.mark.parametrize(
    "run", ["format_1/cnn", "format_2/sac", "format_3/frames", "format_4/dqn", "format_4/team"]
)
def test_stored_runs_give_their_actions(run):
    stored = json.loads((FIXTURES / run / "expected.json").read_text())
    for name, steps in (stored if isinstance(stored, dict) else {"default": stored}).items():
        observations, actions = (np.array([np.ravel(x[i]) for x in steps]) for i in (0, 1))
        pd.DataFrame(observations).add_prefix("obs_").assign(episode=1).to_parquet("new.parquet")
        values = {"command": "predict", "checkpoint": str(FIXTURES / run), "policy": name}
        run_command(invocation(values | {"data.path": "new.parquet"}, name))
        result = pd.read_parquet(f"{name}/predictions.parquet")
        np.testing.assert_allclose(result.filter(like="action"), actions, atol=1e-5)


@pytest.mark.parametrize("name", ["categories", "range"])
def test_stored_runs_on_logs_give_their_actions(name):
    shutil.copytree(FIXTURES / "logs" / name, name)
    observations, actions = zip(*json.loads(Path(name, "expected.json").read_text()), strict=True)
    result = predicted(name, pd.DataFrame(observations))
    assert result.iloc[:, -3].astype(str).tolist() == list(map(str, actions))


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_a_run_on_an_env_knows_what_it_saw_and_so_does_its_resume(algorithm):
    env = "tests.inference.test_predict:Ring"
    own = keys(EAGER | {"algorithm.name": algorithm, "stop.iterations": 2}, N=8)
    own |= keys(B=2600, M=2600, epochs=1) if algorithm == "ppo" else {"algorithm.replay_ratio": 0.1}
    short_run(env, own)
    rlkit.train(None, {"resume": "run", "stop.iterations": 3})
    on_it = np.exp(1j * np.arange(20))
    points = np.r_[on_it, 0.5 * on_it]
    frame = pd.DataFrame({"obs_0": points.real, "obs_1": points.imag})
    assert predicted("run", frame).unfamiliar.tolist() == [False] * 20 + [True] * 20
    if algorithm == "ppo":
        stretches = saved_policy("run/checkpoints/iteration_000003.pt")["seen"]["env"]
        assert [stretch["until"] for stretch in stretches] == [5200, 7800]


class Ring(Sampled):
    def __init__(self):
        super().__init__(spaces.Box(-1, 1, (2,)), spaces.Discrete(2))

    def reset(self, **options):
        return self._on_the_ring(*super().reset(**options))

    def step(self, action):
        return self._on_the_ring(*super().step(action))

    def _on_the_ring(self, point, *rest):
        return point / np.linalg.norm(point), *rest


def test_a_checkpoint_has_no_row_of_its_logs(shop):
    seen = saved_policy(max((shop / "checkpoints").glob("iteration*")))["seen"]
    assert list(seen) == ["logs"]
    assert len(seen["logs"]["centres"]["__ndarray__"]) <= 720 / 5


class Patients(Sampled):
    """Shows the same few records again and again, which are further out with each `shift`."""

    RECORDS = np.random.default_rng(0).normal(size=(40, 3)).astype("f4")
    shift = 0

    def __init__(self):
        super().__init__(spaces.Box(-99, 99, (3,)), spaces.Discrete(2))

    def reset(self, **options):
        return self._record(), super().reset(**options)[1]

    def step(self, action):
        return self._record(), *super().step(action)[1:]

    def _record(self):
        return self.np_random.choice(self.RECORDS) + self.shift


def arrays_in(value):
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return [array for part in parts for array in arrays_in(part)]
    return [value.numpy()] if isinstance(value, torch.Tensor) else []


def test_no_checkpoint_has_an_observation_of_its_env(monkeypatch):
    fits, fit = [], Coverage.of_rows
    monkeypatch.setattr(Coverage, "of_rows", lambda rows: fits.append(rows) or fit(rows))
    short_run(Patients, keys(EAGER | {"stop.iterations": 8}, B=128, M=128, epochs=1))
    paths = list(Path("run/checkpoints").glob("*.pt"))
    assert len(fits) == len(paths) == 2  # and not one for each iteration that is the best yet
    for path in paths:
        (stretch,) = from_storable(saved_policy(path)["seen"]["env"])
        coverage = Coverage(**stretch["coverage"])
        stored = [x.reshape(-1, 3) for x in arrays_in(torch.load(path)) if x.shape[-1:] == (3,)]
        rows = np.concatenate([*stored, coverage.centres * coverage.scale + coverage.mean])
        assert abs(rows[:, None] - Patients.RECORDS).max(2).min() > 1e-3
        assert (coverage.judge(Patients.RECORDS)[0] > 0).mean() <= 0.1


@pytest.mark.slow
def test_many_resumes_keep_the_start_the_end_and_some_of_the_way(monkeypatch):
    own = keys(EAGER | {"stop.iterations": 1}, B=256, M=256, epochs=1)
    short_run(Patients, own)
    for stretch in range(1, 7):
        monkeypatch.setattr(Patients, "shift", 10 * stretch)
        short_run(Patients, own | {"resume": "run", "stop.iterations": 1 + stretch})
    frame = pd.DataFrame(Patients.RECORDS[0] + 10 * np.arange(8)[:, None]).add_prefix("obs_")
    unfamiliar = predicted("run", frame).unfamiliar
    assert unfamiliar[[0, 5, 6, 7]].tolist() == [False, False, False, True]
    assert unfamiliar[1:5].sum() == 2


def skewed(rng, count):
    level = rng.normal(size=(count, 1))
    rare = rng.random((count, 1)) < 0.003
    return np.hstack([np.exp(level), 1e6 + level + rng.normal(0, 0.3, (count, 6)), rare, 0 * level])


@pytest.mark.parametrize("count", [1000, 4096])
def test_few_rows_of_the_same_source_are_flagged_and_most_shifted_ones(count):
    rng = np.random.default_rng(0)
    coverage, rows = Coverage.of_rows(skewed(rng, count)), skewed(rng, 20_000)
    assert (coverage.judge(rows)[0] > 0).mean() < 0.01
    assert (coverage.judge(rows[rows[:, 7] == 1])[0] > 0).mean() < 0.1
    for feature, shift in [(3, 3), (8, 0.01)]:
        findings, blamed = coverage.judge(rows + shift * np.eye(9)[feature])
        assert ((findings > 0) & (blamed == feature)).mean() > 0.95


def test_without_a_sample_the_normalisers_moments_give_ranges():
    rng = np.random.default_rng(0)
    rows = skewed(rng, 20_000)
    moments = {"mean": rows.mean(0), "variance": rows.var(0), "count": len(rows)}
    moments["nonzero"] = np.count_nonzero(rows, 0)
    coverage = Coverage.of_moments(moments, np.arange(9))
    assert (coverage.judge(skewed(rng, 20_000))[0] > 0).mean() < 0.015
    assert (coverage.judge(rows + 7 * np.eye(9)[3])[0] > 0).mean() > 0.95


def test_after_fine_tuning_a_row_is_familiar_if_the_logs_or_the_env_had_its_like():
    logs = pd.DataFrame(np.random.default_rng(0).normal(10, 1, (300, 2))).add_prefix("obs_")
    logs.assign(action=[0, 1] * 150, reward=0, terminated=1).to_csv("logs.csv", index=False)
    own = {"algorithm.name": "dqn", "data.path": "logs.csv", "algorithm.replay_ratio": 0.1}
    short_run(Ring, keys(EAGER | own | {"stop.iterations": 1}, N=8))
    frame = pd.DataFrame({"obs_0": [10, 1, 4], "obs_1": [10, 0, 4]})
    assert predicted("run", frame).unfamiliar.tolist() == [False, False, True]

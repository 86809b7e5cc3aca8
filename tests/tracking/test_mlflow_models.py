"""Logged MLflow models: their signatures, their examples, and what they take along."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from zipfile import ZipFile

import mlflow
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from mlflow.models import Model
from mlflow.pyfunc import scoring_server

import rlkit
from rlkit.cli.dispatch import run_command
from rlkit.report.figures import Chart
from rlkit.serving import ServedPolicy
from rlkit.serving.bundle import write_bundle
from rlkit.serving.payloads import accept_standard_payloads
from rlkit.serving.requirements import Requirements
from rlkit.tracking.mlflow_model import _save_model
from tests.helpers import ROOT, invocation, keys, saved_policy, short_run, trainer_for
from tests.inference.test_policy import BOX, Masked
from tests.toys import Sampled

SMALL = {"fast_path": False, "model.fcnet_hiddens": [8]}


def saved_model(env, settings=None):
    """Pack and save a policy in this process, as the tracking helper has it done."""
    with trainer_for(env, keys(SMALL | (settings or {}))) as trainer:
        checkpoint = trainer.save()
    write_bundle(checkpoint, Path("bundle"))
    bundle = json.loads(Path("bundle/bundle.json").read_text())
    _save_model("model", Model(), bundle["policies"]["default"], [], Path("bundle"), False)
    return mlflow.pyfunc.load_model("model"), bundle


def over_http(model, body, kind="application/json"):
    answer = scoring_server.invocations(body, kind, model, model.metadata.get_input_schema())
    return json.loads(answer.response)["predictions"]


def payloads(frame):
    """Return the table as each of the bodies that MLflow's documentation gives."""
    bodies = {
        "dataframe_split": frame.to_dict("split"),
        "dataframe_records": frame.to_dict("records"),
        "instances": frame.to_dict("records"),
    }
    pairs = *bodies.items(), ("inputs", frame.to_dict("records")), ("inputs", frame.to_dict("list"))
    return [*((json.dumps(dict([x])),) for x in pairs), (frame.to_csv(index=False), "text/csv")]


@pytest.fixture
def no_wheels(monkeypatch):
    """They take half a second, and the slow test installs them."""
    monkeypatch.setattr(Requirements, "__init__", lambda self: setattr(self, "problems", []))
    monkeypatch.setattr(Requirements, "write", lambda self, directory: [])


@pytest.mark.slow_after(2)
@pytest.mark.usefixtures("no_wheels")
@pytest.mark.parametrize(
    "env",
    [
        Masked,
        partial(Sampled, spaces.Discrete(3), spaces.MultiDiscrete([2, 3])),
        partial(
            Sampled, spaces.Dict(a=BOX, b=spaces.Dict(c=spaces.Discrete(2))), spaces.Dict(x=BOX)
        ),
        partial(Sampled, *[spaces.Tuple([spaces.Discrete(3), BOX])] * 2),
        partial(Sampled, spaces.Sequence(BOX)),
        partial(Sampled, spaces.Dict(net=spaces.Graph(BOX, BOX), words=spaces.Text(9))),
    ],
    ids=["masked", "categories", "nested", "tuple", "set", "graph"],
)
def test_the_example_of_any_space_is_answered(env):
    model, _ = saved_model(env)
    assert model.metadata.signature.inputs
    assert model.metadata.signature.outputs
    assert len(model.predict(model.input_example)) == 1
    example = Path("model/serving_input_example.json").read_text()
    assert len(answer := over_http(model, example)) == 1
    for kind in "instances", "dataframe_records":
        if isinstance(model.input_example[0], dict) or kind == "instances":
            assert over_http(model, example.replace('"inputs"', f'"{kind}"')) == answer


@pytest.mark.usefixtures("no_wheels")
def test_a_signature_takes_away_no_way_to_call_a_model():
    model, _ = saved_model(partial(Sampled, BOX, BOX))
    assert str(model.metadata.get_input_schema()) == "[Tensor('float32', (-1, 3))]"
    assert str(model.metadata.get_output_schema()) == "[Tensor('float32', (-1, 3))]"
    rows = np.arange(12).reshape(4, 3)
    expected = model.get_raw_model().act_batch(rows.astype(np.float32))
    frame = pd.DataFrame(rows).add_prefix("obs_").iloc[:, ::-1].assign(note="unused")
    for given in (rows, rows.astype(float), rows.tolist(), frame, frame.to_dict("records")):
        np.testing.assert_allclose(model.predict(given), expected, atol=1e-6)
    unnamed = {"instances": rows.tolist()}, {"dataframe_split": {"data": rows.tolist()}}
    for request in *payloads(frame), *((json.dumps(body),) for body in unnamed):
        np.testing.assert_allclose(over_http(model, *request), expected, atol=1e-6)
    with pytest.raises(ValueError, match=r"shape \(3, 4\)"):
        model.predict(rows.T)
    for body in "{", "[1]", '{"inputs": [], "instances": []}':
        with pytest.raises(mlflow.MlflowException):
            over_http(model, body)


@pytest.mark.usefixtures("no_wheels")
def test_a_policy_from_logs_has_their_names():
    logs = pd.DataFrame({"stock": [10, 30] * 5, "day": ["we", "wd"] * 5, "offer": ["a", "b"] * 5})
    logs.assign(reward=0, terminated=1).to_csv("logs.csv", index=False)
    own = {"algorithm.name": "bc", "data.path": "logs.csv", "data.holdout": 0}
    own |= {"env.normalize_obs": True}
    model, _ = saved_model(None, own | {"data.columns": {"obs": [*logs][:2], "action": ["offer"]}})
    inputs = model.metadata.get_input_schema()
    assert {x.name: x.type.name for x in inputs} == {"stock": "double", "day": "string"}
    assert model.input_example[0]["stock"] == 20
    expected = rlkit.load_policy("run").act_batch(logs).tolist()
    assert model.predict(logs).tolist() == expected
    for request in *payloads(logs), *payloads(logs.iloc[:, ::-1].rename(columns=str.title)):
        assert over_http(model, *request) == expected
    with pytest.raises(mlflow.MlflowException, match=r"Row 0: obs\.day is 'sun'"):
        over_http(model, json.dumps({"inputs": [{"stock": 1, "day": "sun"}]}))
    assert "seen" not in saved_policy(next(Path("model").rglob("*.pt")))


class Doubler(mlflow.pyfunc.PythonModel):
    def predict(self, model_input: list[float]) -> list[float]:
        return [2 * x for x in model_input]


def test_other_models_in_the_process_are_parsed_as_ever():
    accept_standard_payloads()
    mlflow.pyfunc.save_model("other", python_model=Doubler(), pip_requirements=[])
    other = mlflow.pyfunc.load_model("other")
    assert over_http(other, '{"inputs": [1.0]}') == [2]
    with pytest.raises(mlflow.MlflowException, match="'inputs' key"):
        over_http(other, '{"instances": [1.0]}')


@pytest.mark.usefixtures("no_wheels")
def test_a_model_holds_none_of_the_observations_that_its_checkpoint_does():
    class Keeper:
        first = None

        @rlkit.hookimpl
        def on_train_batch(self, batch):
            self.first = batch["obs"][0].copy()

        @rlkit.hookimpl
        def state_dict(self):
            return self.first

    own = {"data.record": "steps.csv", "callbacks": [keeper := Keeper()], "stop.iterations": 1}
    checkpoint = short_run("Pendulum-v1", keys(SMALL | own, B=8, N=1)).checkpoint
    last = pd.read_csv("steps.csv").filter(like="obs").to_numpy("float32")[-1]
    write_bundle(checkpoint, Path("bundle"))
    packed = next(Path("bundle").rglob("*.pt")).read_bytes()
    for observation in keeper.first, last:
        assert observation.tobytes() in checkpoint.read_bytes()
        assert observation.tobytes() not in packed


def test_requests_at_the_same_time_keep_their_own_memory():
    with trainer_for("Pendulum-v1", keys(SMALL | {"model.use_lstm": True})) as own:
        own.save()
    served, episodes = ServedPolicy("run"), np.random.default_rng(0).normal(size=(4, 60, 3))
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(served.predict, episodes))
    np.testing.assert_array_equal(together, list(map(served.predict, episodes)))


def test_a_file_that_may_hold_a_secret_is_left_out(monkeypatch):
    Path("my_net.py").write_text("import my_login\n")
    Path("my_login.py").write_text("API_KEY = 'hunter2'\n")
    monkeypatch.syspath_prepend(".")
    __import__("my_net")
    (needs := Requirements()).add_module("my_net")
    needs.write(Path())
    assert [path.name for path in Path("code").iterdir()] == ["my_net.py"]
    assert needs.problems == ["my_login.py was left out, since it may hold a secret."]


PLUGIN = """
import rlkit
from layers.wide import Wide

@rlkit.hookimpl
def register_models(register):
    register("wide", Wide)
"""
LAYERS = """
import sympy
import torch
from . import sizes

class Wide(torch.nn.Sequential):
    def __init__(self, spec):
        super().__init__(torch.nn.LazyLinear(int(sympy.Integer(sizes.WIDTH))))
        self(torch.zeros(1, *spec.observation_shape))
"""
LOAD = """
import json, sys, mlflow, rlkit
assert "site" in rlkit.__file__, rlkit.__file__
print(json.dumps([mlflow.pyfunc.load_model(x).predict([[1, 2]]).tolist() for x in sys.argv[1:]]))
"""


@pytest.mark.slow
def test_several_policies_are_logged_with_all_that_they_need_and_a_page_too(tmp_path, monkeypatch):
    Path("project/layers").mkdir(parents=True)
    os.chdir("project")
    monkeypatch.syspath_prepend(Path.cwd())
    files = {"mine.py": PLUGIN, "layers/wide.py": LAYERS, "layers/sizes.py": "WIDTH = 5"}
    for name, text in (files | {"unrelated.py": ""}).items():
        Path(name).write_text(text)
    own = {"tracking.enabled": True, "tracking.log_model": True, "stop.iterations": 1}
    own |= {"plugins": ["mine.py", "unrelated.py"], "multi_agent.sharing": "separate"}
    own |= {"model.custom_model": "wide", "fast_path": False}
    result = rlkit.train("tests.teams:Scripted", keys(own, B=16, M=16), run_dir="run")
    client = mlflow.MlflowClient(f"sqlite:///{Path('outputs/mlflow.db').resolve()}")
    tags = client.get_run(result.mlflow_run_id).data.tags
    names = [tag.removeprefix("policy_uri.") for tag in tags if tag.startswith("policy_uri")]
    assert len(names) > 1
    assert "policy_problems" not in tags
    ids = (tags[f"policy_uri.{name}"].removeprefix("models:/") for name in names)
    models = [next(Path("outputs").resolve().glob(f"**/{each}/artifacts")) for each in ids]
    expected = [[rlkit.load_policy("run", policy=x).act(np.array([1, 2])).tolist()] for x in names]

    # A tracked run takes seconds to make, so this one also shows that an inspection is attached.
    asked = {"command": "inspect", "checkpoint": "run", "policy": names[0], "inspect.steps": 1}
    monkeypatch.setattr(Chart, "panels_as_svg", lambda chart: dict.fromkeys(chart.panels, b""))
    run_command(invocation(asked))
    attached = [each.path for each in client.list_artifacts(result.mlflow_run_id)]
    assert f"inspection_{names[0]}.html" in attached

    lines = (models[0] / "requirements.txt").read_text().split()
    assert {"sympy", "torch", "gymnasium"} <= {line.partition("==")[0] for line in lines}
    code = {
        path.relative_to(models[0] / "code").as_posix() for path in models[0].glob("code/**/*.py")
    }
    assert code == {"rlkit_plugin_mine.py", "layers/wide.py", "layers/sizes.py"}
    os.chdir(tmp_path)
    Path("project").rename("gone")
    models = [tmp_path / "gone" / model.relative_to(tmp_path / "project") for model in models]
    for wheel in (line for line in lines if line.endswith(".whl")):
        ZipFile(models[0] / wheel).extractall("site")
    done = subprocess.run(
        [sys.executable, "-c", LOAD, *models],
        env=os.environ | {"PYTHONPATH": "site"},
        stdout=subprocess.PIPE,
        check=True,
    )
    np.testing.assert_allclose(json.loads(done.stdout), expected, atol=1e-6)


def test_a_model_that_is_in_no_module_is_logged_with_a_reason():
    def encoder(spec):
        return torch.nn.Linear(3, 4)

    with trainer_for("Pendulum-v1", keys(SMALL | {"model.custom_model": encoder})) as own:
        write_bundle(own.save(), Path("bundle"))
    (problem,) = json.loads(Path("bundle/bundle.json").read_text())["problems"]
    assert problem.endswith("encoder is in no module. Move it into one.")


def test_an_installed_plugin_goes_along_as_a_wheel():
    pixels = partial(Sampled, spaces.Box(0, 255, (16, 16, 3), np.uint8))
    _, bundle = saved_model(pixels, {"model.custom_model": "resnet"})
    ours, plugin = (line for line in bundle["requirements"] if line.endswith(".whl"))
    assert {"rlkit/conf/config.yaml", "rlkit/job.py"} <= {*ZipFile(Path("model", ours)).namelist()}
    wheel, name = ZipFile(Path("model", plugin)), "rlkit_resnet/encoder.py"
    assert wheel.read(name) == (ROOT / "plugins/resnet" / name).read_bytes()
    assert any(name.endswith("entry_points.txt") for name in wheel.namelist())

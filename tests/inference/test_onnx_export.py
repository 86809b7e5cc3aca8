"""Exported policies, run by onnxruntime and served by MLflow."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlkit
from rlkit.cli.export import export
from rlkit.inference.onnx import without_racing_scatters
from tests.helpers import cli, invocation, keys
from tests.models.test_memory import EXPORTED, with_model
from tests.toys import Sampled

onnx, onnxruntime = map(pytest.importorskip, ("onnx", "onnxruntime"))
FAR = spaces.Box(999, 1001, (3,)), spaces.Box(300, 500, (2,))


def trained(env, model):
    settings = with_model(model) | {"env.normalize_obs": True, "optimizer.lr": 0.01}
    return rlkit.train(
        partial(Sampled, *env), keys(settings | {"stop.iterations": 2}, B=80), run_dir="run"
    )


def exported():
    export(invocation({"checkpoint": "run", "out": "policy.onnx"}, "."))
    return onnxruntime.InferenceSession("policy.onnx")


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPORTED)
def test_three_episodes_at_once_with_memory(name):
    trained(FAR, EXPORTED[name])
    session, policies = exported(), [rlkit.load_policy("run") for _ in range(3)]
    shapes = {given.name: given.shape for given in session.get_inputs()}
    state, rng = np.zeros((3, shapes["state"][1]), np.float32), np.random.default_rng(0)
    for step in range(12):
        if step == 8:
            policies[1].reset()
            state[1] = 0
        obs, reward = np.float32(rng.uniform(999, 1001, (3, 3))), np.float32(rng.normal(size=3))
        feed = {"obs": obs, "previous_reward": reward, "state": state}
        action, state = session.run(["action", "next_state"], {name: feed[name] for name in shapes})
        expected = [p.act(o, reward=r) for p, o, r in zip(policies, obs, reward, strict=True)]
        np.testing.assert_allclose(action, expected, atol=0.01)


def test_nested_spaces_and_a_mask():
    observations = spaces.Dict(
        action_mask=spaces.Box(1, 1, (3,)),
        screen=spaces.Box(0, 255, (5, 5, 2), np.uint8),
        mode=spaces.MultiDiscrete([2, 3], start=[5, -1]),
    )
    actions = spaces.Tuple([spaces.Box(0, 1, (2,)), spaces.Discrete(3, start=-1)])
    policy = trained((observations, actions), {}).policy
    session = exported()
    for legal in range(3):
        seen = observations.sample() | {"action_mask": np.eye(3, dtype=np.float32)[legal]}
        feed = {key if key == "action_mask" else f"obs.{key}": x[None] for key, x in seen.items()}
        push, choice = session.run(["action.0", "action.1"], feed)
        assert choice.tolist() == [legal - 1]
        np.testing.assert_allclose(push[0], policy.act(seen)[0], atol=1e-5)


@pytest.mark.slow
@pytest.mark.usefixtures("default_store")
def test_the_command_and_the_mlflow_model():
    import mlflow

    settings = {"tracking.enabled": True, "tracking.log_model": True, "env.normalize_obs": True}
    result = rlkit.train("Acrobot-v1", keys(settings | {"stop.iterations": 2}), run_dir="run")
    obs = np.random.default_rng(0).normal(size=(50, 6)).astype(np.float32)
    expected = [result.policy.act(row) for row in obs]
    assert len(set(expected)) > 1

    printed = cli("command=export", "checkpoint=run").stdout.splitlines()
    assert [line.split()[0] for line in printed] == ["input", "outputs", "Over", "ONNX:"]
    path = printed[-1].removeprefix("ONNX: ")
    assert onnxruntime.InferenceSession(path).run(["action"], {"obs": obs})[0].tolist() == expected
    mlflow.set_tracking_uri(f"sqlite:///{Path('outputs/mlflow.db').resolve()}")
    try:
        served = mlflow.pyfunc.load_model(
            mlflow.get_run(result.mlflow_run_id).data.tags["policy_uri"]
        )
    finally:
        mlflow.set_tracking_uri(None)
    assert served.predict(obs).tolist() == expected


@pytest.mark.slow
def test_a_box_that_is_bounded_by_the_largest_float():
    largest = np.finfo(np.float32).max
    env = partial(Sampled, spaces.Box(-largest, largest, (8,)), spaces.Discrete(2))
    settings = keys({"model.fcnet_activation": "relu"})
    with rlkit.Trainer(env, settings, run_dir="run") as trainer:
        trainer.save()
    assert exported().run(["action"], {"obs": np.ones((5, 8), np.float32)})[0].shape == (5,)


class ByLength(torch.nn.Linear):
    def __init__(self, spec):
        super().__init__(3, 4)

    def forward(self, obs):
        return super().forward(obs.reshape(len(obs), -1))


@pytest.mark.slow
def test_a_model_that_asks_for_len():
    settings = keys(
        {"model.custom_model": "tests.inference.test_onnx_export:ByLength", "stop.iterations": 1}
    )
    rlkit.train(partial(Sampled, *FAR), settings, run_dir="run")
    with pytest.raises(rlkit.TrainingError, match=r"write obs.shape\[0\] for len"):
        exported()


def test_a_file_of_another_kind_is_refused():
    with pytest.raises(rlkit.ConfigError, match=r"out=policy\.h: .* \.onnx or \.c"):
        export(invocation({"checkpoint": "run", "out": "policy.h"}, "."))


@pytest.mark.slow
def test_a_row_that_is_unusable_gets_no_action():
    number = spaces.Box(-1, 1, (1,))
    observations = spaces.Dict(
        action_mask=spaces.Box(1, 1, (3,)),
        at=number,
        gear=spaces.Discrete(2, start=1),
        jobs=spaces.Sequence(number, stack=True),
    )
    actions = spaces.Tuple([spaces.Discrete(3), number, spaces.Box(0, 255, (1,), np.uint8)])
    memory = {"model.use_lstm": True, "model.lstm_use_prev_reward": True, "fast_path": False}
    with rlkit.Trainer(partial(Sampled, observations, actions), keys(memory), run_dir="run") as run:
        run.save()
    session = exported()
    shapes = {
        x.name: [2 if type(n) is str else n for n in x.shape[1:]] for x in session.get_inputs()
    }
    feed = {name: np.ones((9, *shape), np.float32) for name, shape in shapes.items()}
    feed |= {name: np.ones(9, np.int64) for name in ("obs.gear", "obs.jobs.count")}
    feed["obs.jobs"][1, 1] = np.nan  # padding
    feed["obs.at"][2], feed["obs.at"][3], feed["obs.gear"][4] = np.nan, np.inf, 0
    feed["obs.jobs"][5, 0], feed["previous_reward"][6] = np.nan, np.nan
    feed["action_mask"][7], feed["action_mask"][8, 0] = 0, np.nan
    choice, push, byte, value, state = outputs = session.run(None, feed)
    for output in outputs:
        np.testing.assert_allclose(output[1], output[0], atol=1e-6, equal_nan=False)
    assert (choice[0], push[0], byte[0].astype(np.uint8)) in actions
    assert {*choice[2:], *byte[2:, 0]} == {-(2**63)}
    assert np.isnan([push[2:, 0], value[2:]]).all()
    assert (state[2:] == 1).all()


@pytest.mark.slow
def test_a_large_graph_gives_the_same_on_several_threads():
    number, rng = spaces.Box(-1, 1, (1,)), np.random.default_rng(0)
    env = partial(Sampled, spaces.Graph(number, None), number)
    with rlkit.Trainer(env, keys({"model.item_layers": 1}), run_dir="run") as trainer:
        trainer.save()
    exported()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 4
    session = onnxruntime.InferenceSession("policy.onnx", options)
    nodes, links = np.float32(rng.normal(size=(200, 1))), np.argwhere(1 - np.eye(200))
    feed = {"obs.nodes": nodes, "obs.edges.links": rng.permutation(links)}
    feed |= {"obs.nodes.count": 200, "obs.edges.count": len(links)}
    feed = {name: np.array([x]) for name, x in feed.items()}
    (value,) = {session.run(["value"], feed)[0].item() for _ in range(10)}
    assert value == pytest.approx(rlkit.load_policy("run").value((nodes, None, links)), abs=1e-5)
    assert "ScatterND" not in {node.op_type for node in onnx.load("policy.onnx").graph.node}


class Accumulating(torch.nn.Module):
    def forward(self, table, rows, columns, values):
        return table.index_put((rows, columns), values, accumulate=True)


@pytest.mark.slow
def test_sums_at_repeated_and_negative_indices_of_two_axes():
    given = torch.ones(2, 3, 2), torch.tensor([1, -1, 0]), torch.tensor([2, 2, 1]), torch.rand(3, 2)
    model = torch.onnx.export(Accumulating().eval(), given, dynamo=True, verbose=False).model_proto
    model = without_racing_scatters(model)
    assert "ScatterND" not in {node.op_type for node in model.graph.node}
    feed = {name.name: x.numpy() for name, x in zip(model.graph.input, given, strict=True)}
    (got,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    np.testing.assert_allclose(got, Accumulating()(*given), 1e-6)

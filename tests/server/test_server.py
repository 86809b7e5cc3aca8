"""Simulators that call in, on loopback, with real sockets and processes."""

import json
import shutil
import signal
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import rlkit
from rlkit.server.app import openapi_schema
from rlkit.server.client import find_token, token_file
from rlkit.server.external import External
from tests.helpers import ROOT, cli, free_port, keys, read_results, start_cli, wait_until
from tests.logs.test_reading import logs_at
from tests.servers import TOKEN, Trainee, step

pytestmark = pytest.mark.usefixtures("own_token")


def test_bad_and_repeated_requests_are_answered_and_change_nothing(capfd):
    server = Trainee(size=3, max_request_bytes=5000)
    start = {"episode": "e", "observation": [0, 0]}
    first = server.post("start", start)
    assert first[0] == 200
    assert server.post("start", start) == first
    assert server.post("start", start | {"episode": "other"})[0] == 200
    refused = [
        ("step", step(1), "wrong-token", 401, "Bearer"),
        ("start", start | {"episode": "third"}, TOKEN, 429, "All 2 episodes"),
        ("step", step(1, "nobody"), TOKEN, 404, "no open episode nobody"),
        ("step", step(2), TOKEN, 409, "should be 1"),
        ("step", step(1, observation=[1, 2, 3]), TOKEN, 422, "shape (3,)"),
        ("step", step(1, observation=[1, "2"]), TOKEN, 422, "only numbers"),
        ("step", step(1, observation=[1, None]), TOKEN, 422, "only numbers"),
        ("step", step(1, observation={"x": 1}), TOKEN, 422, "observation"),
        ("step", step(1, observation=[1, 1e300]), TOKEN, 422, "at most 1e+15"),
        ("step", step(1, observation=[1, float("nan")]), TOKEN, 422, "observation[1] is NaN"),
        ("step", step(1, reward="1"), TOKEN, 422, "reward"),
        ("step", step(1, reward=float("nan")), TOKEN, 422, "reward"),
        ("step", step(1, observation=[1, 10**400]), TOKEN, 422, "observation[1] is 1000"),
        ("step", step(1, observation=[[1], 2]), TOKEN, 422, "different lengths"),
        ("step", step(1, done=True), TOKEN, 422, "done"),
        ("step", step(1) | {"\ud800": 1}, TOKEN, 422, "is not a field of step"),
        ("step", step(1, "\ud800"), TOKEN, 422, "episode"),
        ("step", step(1.5), TOKEN, 422, "step"),
        ("step", step(True), TOKEN, 422, "step"),
        ("step", step(1, action_mask=[0, 1, 0]), TOKEN, 422, "action_mask is not expected"),
        ("step", "{", TOKEN, 400, "not JSON"),
        ("step", '{"info":' + "[" * 40 + "]" * 40 + "}", TOKEN, 400, "nested"),
        ("step", "[" * 4000, TOKEN, 400, "nested"),
        ("step", step(1, info={"text": "x" * 5000}), TOKEN, 413, "5,000 bytes"),
    ]
    for call, body, token, status, message in refused:
        answer = server.post(call, body, token)
        assert answer[0] == status, body
        assert message in answer[1]["error"]
    last = step(2, terminated=True, reward=5, info={"success": 10**400})
    for body in (step(1.0, info=None), last):
        answer = server.post("step", body)
        assert answer == server.post("step", body)
    assert answer == (200, {"action": None})
    assert server.post("start", start)[0] == 409
    assert server.post("step", step(1, "other", reward=7))[0] == 200
    row, batch = server.finish()
    assert batch["reward"].tolist() == [1, 5, 7]
    assert (row["batch/realized"], row["episode/return_mean"]) == (3, 6)
    written = b"".join(x.read_bytes() for x in Path("outputs").rglob("*") if x.is_file())
    assert TOKEN not in "".join(capfd.readouterr()) + written.decode(errors="replace")


def test_a_client_that_vanishes_is_truncated_and_its_place_goes_to_another():
    server = Trainee(size=4, copies=1, episode_timeout_s=1)
    with rlkit.Client(server.url) as gone, rlkit.Client(server.url) as other:
        gone.start([0, 0])
        gone.step([1, 0], 100)
        other.start([0, 1])
        other.step([1, 1], 1)
        other.step([2, 1], 1, terminated=True)
        assert gone.step([2, 0], 100) in range(3)  # as the start of a partial episode
        assert gone.step([3, 0], 1000, terminated=True) is None
    row, batch = server.finish()
    assert batch["reward"].tolist() == [100, 1, 1, 1000]
    assert batch["truncated"].tolist() == [True, False, False, False]
    assert row["episode/return_mean"] == 2


def test_a_websocket_takes_the_same_calls():
    server = Trainee(size=1)
    address = f"ws://127.0.0.1:{server.port}/v1/socket"
    with pytest.raises(InvalidStatus):
        connect(address, proxy=None)
    with connect(address, subprotocols=["rlkit", TOKEN], proxy=None) as socket:

        def call(name, fields):
            socket.send(json.dumps({"call": name} | fields))
            return json.loads(socket.recv(20))

        assert call("start", {"episode": "e", "observation": [0, 0]})["action"] in range(3)
        assert call("jump", {})["status"] == 422
        assert call("step", step(1, truncated=True)) == {"status": 200, "action": None}
    assert server.finish()[0]["episode/return_mean"] == 1


def test_a_token_is_made_once_and_only_its_owner_can_read_it(monkeypatch):
    monkeypatch.delenv("RLKIT_TOKEN")
    server = External(gym.spaces.Discrete(2), gym.spaces.Discrete(2), port=free_port())
    with closing(server):
        server.start(1, 0, print)
        assert server._server.config.access_log is False
        assert server._address[0] == "127.0.0.1"
    assert token_file().stat().st_mode & 0o777 == 0o600
    assert find_token(create=True)[0] == token_file().read_text() != TOKEN


def test_the_published_schema_is_the_servers():
    published = json.loads((ROOT / "docs/openapi.json").read_text())
    assert published == json.loads(openapi_schema())


def greet(invocation, name="you"):
    print(f"Hello, {name}. The seed is {invocation.config.seed}.")


@rlkit.hookimpl
def register_commands(register):
    register("greet", rlkit.Command(greet, reads=["seed"]))


@pytest.mark.slow
def test_a_plugin_adds_a_command():
    done = cli(
        "command=greet",
        "plugins=[tests.server.test_server]",
        "seed=4",
        "command_config.name=Ada",
        "port=1",
    )
    assert "Hello, Ada. The seed is 4." in done.stdout
    assert "does not read port" in done.stderr


@pytest.mark.slow
def test_a_served_policy_remembers_each_episode_and_records_them():
    own = {"model.use_lstm": True, "model.lstm_use_prev_reward": True, "stop.iterations": 1}
    policy = rlkit.train(
        "Pendulum-v1", keys(own | {"fast_path": False}, B=40), run_dir="run"
    ).policy
    port, seen = free_port(), np.random.default_rng(0).normal(size=(3, 5, 3)).astype("f4")
    with ExitStack() as stack:
        arguments = "command=serve", "checkpoint=run", f"port={port}", "data.record=served.csv"
        process = stack.enter_context(start_cli(*arguments))
        stack.callback(process.kill)
        clients = [stack.enter_context(rlkit.Client(f"http://127.0.0.1:{port}")) for _ in seen]
        served = [[client.start(own[0]) for client, own in zip(clients, seen, strict=True)]]
        for number in range(1, 5):
            pairs = zip(clients, seen, strict=True)
            served.append([client.step(own[number], number) for client, own in pairs])
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=30)
    for own, actions in zip(seen, np.swapaxes(served, 0, 1), strict=True):
        policy.reset()
        expected = [
            policy.act(observation, reward=number) for number, observation in enumerate(own)
        ]
        np.testing.assert_allclose(actions, expected, atol=1e-6)
    logs = logs_at("served.csv")
    assert logs.returns().tolist() == [10] * 3
    np.testing.assert_array_equal(logs.obs[logs.has_action], seen[:, :4].reshape(-1, 3))


@pytest.mark.slow
@pytest.mark.skipif(shutil.which("node") is None, reason="Node is not installed")
def test_a_node_program_trains_through_kills_and_then_plays_the_served_policy():
    def node(port, *arguments, output=subprocess.DEVNULL):
        command = "node", ROOT / "rlkit/server/cartpole.mjs", f"http://127.0.0.1:{port}", *arguments
        return owned(subprocess.Popen(command, stdout=output, text=True))

    def owned(process):
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    def rows():
        return read_results("run") if Path("run/result.jsonl").exists() else []

    port = free_port()
    with ExitStack() as stack:
        doomed, survivor = node(port, "4"), node(port, "12")
        settings = (
            f"env.kwargs.port={port}",
            "checkpoints.every_iterations=1",
            "tracking.enabled=false",
        )
        trainer = owned(start_cli("+experiment=external_cartpole", *settings, "hydra.run.dir=run"))
        wait_until(lambda: len(rows()) >= 2)
        doomed.kill()
        wait_until(lambda: len(rows()) >= 4)
        trainer.kill()
        trainer.wait()
        assert "Reached stop.episode_return_mean" in cli("resume=run").stdout
        assert survivor.poll() is None
        survivor.kill()
        assert {row["batch/realized"] for row in rows()} == {2048}
        assert rows()[-1]["episode/return_mean"] >= 475

        owned(start_cli("command=serve", "checkpoint=run", f"port={(port := free_port())}"))
        returns = node(port, "8", "1", output=subprocess.PIPE).communicate(timeout=120)[0].split()
        assert np.mean(list(map(int, returns))) >= 475


def test_the_horizon_ends_a_clients_episode_as_a_time_limit_would():
    trainee, answers = Trainee(5, settings={"env.horizon": 2}), []
    with rlkit.Client(trainee.url, patience_s=1) as client:
        for _ in range(2):
            client.start([0, 0])
            answers += [client.step([step, 0], 1.0) is None for step in (1, 2)]
        trainee.post("start", {"episode": "e", "observation": [0, 0]})
        trainee.post("step", step(1, terminated=True))
    row, batch = trainee.finish()
    assert answers == [False, True] * 2
    assert batch["obs"][batch["truncated"], 0].tolist() == [1, 1]
    assert row["episode/length_mean"] == pytest.approx(5 / 3)

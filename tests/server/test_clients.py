"""One client cannot harm another, and the two clients outlive what a network does to them."""

import json
import shutil
import socket
import subprocess
import threading
import tracemalloc
from contextlib import ExitStack, closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from websockets.sync.client import connect

import rlkit
from rlkit.envs.spaces.observations import ObservationCodec
from rlkit.server import connections
from rlkit.server.client import ServerError, _plain
from rlkit.server.external import External
from rlkit.server.player import Player
from rlkit.server.values import from_json, mask_from_json
from tests.helpers import ROOT, free_port, keys
from tests.items import Everything, Largest
from tests.servers import TOKEN, Trainee, post, served, step

pytestmark = pytest.mark.usefixtures("own_token")
needs_node = pytest.mark.skipif(shutil.which("node") is None, reason="Node is not installed")

START = {"episode": "e", "observation": [0, 0]}


def trained(env, settings=None):
    own = {"stop.iterations": 1, "fast_path": False} | (settings or {})
    return rlkit.train(env, keys(own, B=8, N=1, epochs=1), run_dir="run").policy


@contextmanager
def websocket(port):
    address = f"ws://127.0.0.1:{port}/v1/socket"
    with connect(address, subprotocols=["rlkit", TOKEN], proxy=None, ping_interval=None) as link:

        def call(name, fields):
            link.send(json.dumps({"call": name} | fields))
            return json.loads(link.recv(20))

        yield call


def test_a_served_policy_with_masks_needs_none_on_the_last_step():
    trained("tests.server.test_clients:Masked")

    def play(port):
        status, answer = post(port, "start", START)
        assert (status, "pass action_mask" in answer["error"]) == (422, True)
        with rlkit.Client(f"http://127.0.0.1:{port}") as client:
            for last_mask in (None, [0, 0, 0], [1, 0, 0]):
                assert client.start([0, 0], action_mask=[0, 0, 1]) == 2
                assert client.step([1, 0], 1, action_mask=[0, 1, 0]) == 1
                assert client.step([2, 0], 1, terminated=True, action_mask=last_mask) is None

    served(play)


class Masked(gym.Env):
    observation_space, action_space = gym.spaces.Box(-9, 9, (2,)), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        return np.zeros(2, "f4"), {}

    def step(self, action):
        return np.zeros(2, "f4"), 0.0, True, False, {}

    def action_masks(self):
        return np.ones(3, bool)


@pytest.mark.slow
@pytest.mark.parametrize(("settings", "most"), [({}, 20), ({"env.max_items": 50}, 50)])
def test_a_served_policy_takes_as_many_items_as_its_training_did(settings, most):
    trained(Largest, {"model.points_at": "numbers", "env.max_items": 20})

    def play(port):
        for count, status in [(60_000, 422), (most + 1, 422), (most, 200)]:
            start = {"episode": f"of{count}", "observation": {"numbers": [[0.5]] * count}}
            answer = post(port, "start", start)
            assert answer[0] == status
            assert status == 200 or f"env.max_items is {most}" in answer[1]["error"]

    served(play, settings=settings)


class Touchy(torch.nn.Module):
    """It raises an error for a first feature of 7, and gives NaN for one of 8."""

    def __init__(self, spec):
        super().__init__()
        self.layer = torch.nn.Linear(spec.observation_shape[0], 4)

    def forward(self, obs):
        if (obs[:, 0] == 7).any():
            raise IndexError("there is no seventh")
        return self.layer(obs.where(obs[:, :1] != 8, torch.nan))


def test_an_observation_that_breaks_the_policy_fails_alone_in_its_batch():
    policy = trained("Pendulum-v1", {"model.custom_model": Touchy, "model.use_lstm": True})
    seen = np.array([[0.5, 0, 0], [7, 0, 0], [0.1, 1, 0], [8, 0, 0], [0.3, 0, 1]])
    expected = {}
    for copy in (0, 2, 4):
        policy.reset()
        expected[copy] = [policy.act(seen[copy]) for _ in range(2)]
    policy.reserve(5)
    sent, failed = {}, []

    def send(copies, actions):
        for copy, action in zip(copies, actions, strict=True):
            sent.setdefault(copy, []).append(action)

    server = SimpleNamespace(send=send, fail=lambda copy, error: failed.append(copy))
    player = Player(policy, server, None, is_deterministic=True)
    player.answer(player.take_in(rlkit.Started(copy, seen[copy]) for copy in range(5)))
    player.answer(player.take_in(rlkit.Stepped(copy, seen[copy], 0) for copy in expected))
    assert sorted(failed) == [1, 3]
    np.testing.assert_allclose([*map(sent.get, expected)], [*expected.values()], atol=1e-6)


def test_a_client_is_told_that_the_policy_failed_and_the_others_play_on(capfd):
    trained("Pendulum-v1", {"model.custom_model": Touchy})

    def play(port):
        url = f"http://127.0.0.1:{port}"
        with rlkit.Client(url) as unlucky, rlkit.Client(url) as other:
            unlucky.start([0, 0, 0]), other.start([0, 0, 0])
            with pytest.raises(ServerError, match=r"500: .* IndexError: there is no seventh"):
                unlucky.step([7, 0, 0], 1)
            with pytest.raises(ServerError, match=r"422: observation\[2\] is NaN"):
                other.step([0, 0, np.nan], 1)
            assert other.step([0, 0, 0], 1) == unlucky.start([0, 0, 0])

    served(play, max_episodes=2)
    assert "in forward" in capfd.readouterr().err


def test_a_large_observation_is_not_batched_with_many_small_ones():
    batches = []

    def act_batch(observations, **rest):
        batches.append([len(each) for each in observations])
        return np.zeros(len(observations), int)

    policy = SimpleNamespace(act_batch=act_batch, propensities=None)
    player = Player(policy, SimpleNamespace(send=lambda *_: None), None, is_deterministic=True)
    player.answer([rlkit.Started(n, np.zeros((4096 if n == 5 else 3, 2))) for n in range(100)])
    assert batches == [[3] * 99, [4096]]


@pytest.mark.slow
def test_two_simulators_cannot_share_an_id():
    server = Trainee(size=3)
    assert server.post("start", START)[0] == 200
    assert server.post("start", START | {"observation": [5, 5]})[0] == 409
    for body in (step(1), step(2, terminated=True)):
        answer = server.post("step", body)
        assert server.post("step", body | {"observation": [5, 5]})[0] == 409
        assert server.post("step", body | {"reward": 2})[0] == 409
        assert server.post("step", dict(reversed(body.items()), info={"sent": 1})) == answer
    with websocket(server.port) as call:
        call("start", START | {"episode": "left"})
        call("step", step(1, "left"))
        call("abandon", {"episode": "left"})
        assert call("start", START | {"episode": "left"})["status"] == 409
    assert server.finish()[1]["reward"].tolist() == [1, 1, 1]


def test_graphs_ids_and_bounds_can_be_declared_and_are_checked():
    graph = {"type": "Graph", "node_space": {"type": "Box", "shape": [1]}}
    graph["edge_space"] = {"type": "Discrete", "n": 2}
    ids = {"type": "Box", "shape": [2], "low": 0, "high": 19, "dtype": "int64"}
    count = {"type": "Box", "shape": [1], "dtype": "int64"}
    level = {"type": "Box", "shape": [1], "low": 0, "high": 2}
    job = {"type": "Dict", "spaces": {"size": level}}
    parts = {"graph": graph, "ids": ids, "count": count, "level": level}
    parts["jobs"] = {"type": "Sequence", "space": job, "stack": True}
    space = {"type": "Dict", "spaces": parts}
    server = Trainee(size=1, settings={"env.observation_space": space})
    edges = {"nodes": [[0], [1]], "edges": [1], "edge_links": [[0, 1]]}
    seen = {"graph": edges, "ids": [0, 19.0], "count": [-5], "level": [2002]}
    seen["jobs"] = [{"size": [1]}, {"size": [0]}]
    for change, message in [
        ({"ids": [0, 20]}, "observation.ids[1] is 20"),
        ({"level": [2003]}, "observation.level[0] is 2003"),
        ({"jobs": [{"size": [-1e9]}]}, "observation.jobs.size[0][0] is -1000000000"),
        ({"ids": [0.5, 1]}, "observation.ids[0] is 0.5"),
        ({"graph": edges | {"edge_links": [[0, 2]]}}, "an edge at node 2"),
        ({"graph": edges | {"links": []}}, "nodes, edges and edge_links"),
    ]:
        status, answer = server.post("start", START | {"observation": seen | change})
        assert (status, message in answer["error"]) == (422, True), answer
    assert server.post("start", START | {"observation": seen})[0] == 200
    last = step(1, observation=seen | {"graph": {"nodes": [[3e9]]}, "jobs": []}, truncated=True)
    assert server.post("step", last)[0] == 200
    assert server.finish()[0]["batch/realized"] == 1


def test_any_observation_arrives_as_the_client_had_it():
    env = Everything()
    env.reset(seed=0)
    codec = ObservationCodec(env.observation_space)
    for seen in (env.observe(most=4) for _ in range(20)):
        arrived = from_json(env.observation_space, _plain(seen), "observation")
        assert codec.encode(arrived).tolist() == codec.encode(seen).tolist()


def test_the_parts_of_an_action_can_have_masks_of_different_lengths():
    first, second, third = mask_from_json([[1, 0], [0, 0, 1], None], "action_mask")
    assert (first.tolist(), second.tolist(), third) == ([1, 0], [0, 0, 1], None)


@pytest.mark.parametrize(
    ("space", "value"),
    [(gym.spaces.MultiBinary(2), [0, 7]), (gym.spaces.Box(0, 1, (2,), np.float16), [0, 1e5])],
)
def test_a_value_that_would_leave_a_recording_unreadable_is_refused(space, value):
    with pytest.raises(ValueError, match=r"observation\[1\] is"):
        from_json(space, value, "observation")


def test_strings_in_place_of_numbers_take_no_more_memory_than_their_request():
    strings = ["x" * 10_000] + [""] * 10_000  # as one array of text, 400 MB
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="only numbers"):
            from_json(gym.spaces.Box(0, 1, (2,)), strings, "observation")
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def stalled(port, how):
    header = f"POST /v1/start HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\n"
    sent = {"silent": "", "header": header, "body": header + "Content-Length: 50\r\n\r\n{"}
    link = socket.create_connection(("127.0.0.1", port), timeout=20)
    link.sendall(sent[how].encode())
    return link


def is_closed(link):
    try:
        return link.recv(1) == b""
    except ConnectionError:
        return True


@pytest.mark.slow
def test_stalled_connections_are_closed_and_those_that_wait_or_are_websockets_are_not():
    port, answers = free_port(), []
    spaces = gym.spaces.Box(0, 1, (2,)), gym.spaces.Discrete(2)
    server = External(*spaces, port=port, episode_timeout_s=0.5)
    with closing(server), ExitStack() as stack:
        server.start(2, 0, lambda *_: None)
        assert server._server.config.ws_ping_timeout is None
        call = stack.enter_context(websocket(port))
        waiting = threading.Thread(target=lambda: answers.append(post(port, "start", START)))
        waiting.start()
        (started,) = server.receive(20)
        links = [stack.enter_context(stalled(port, how)) for how in ("silent", "header", "body")]
        assert all(map(is_closed, links))
        server.send([started.copy], [1])
        waiting.join()
        assert answers == [(200, {"action": 1})]
        assert call("abandon", {"episode": "e"})["status"] == 200


def test_stalled_connections_make_way_for_a_client(monkeypatch):
    monkeypatch.setattr(connections, "_SPARE_CONNECTIONS", 4)
    server = Trainee(size=2)
    with ExitStack() as stack:
        call = stack.enter_context(websocket(server.port))
        assert call("start", START)["status"] == 200
        links = [stack.enter_context(stalled(server.port, "body")) for _ in range(30)]
        assert server.post("step", step(1))[0] == 200
        assert all(map(is_closed, links[:20]))
        assert call("step", step(2))["status"] == 200
    server.finish()


def python_client(url, observations):
    with rlkit.Client(url, patience_s=20) as client:
        try:
            return str([client.start(each) for each in observations][-1])
        except ServerError as error:
            return str(error)


def node_client(url, observations):
    program = f"""
        import {{ Client }} from "{(ROOT / "rlkit/server/client.mjs").as_uri()}";
        const client = new Client("{url}", {{ patienceMs: 20000 }});
        let last;
        try {{ for (const each of {observations}) last = await client.start(each); }}
        catch (error) {{ last = error.message; }}
        console.log(last);
        client.close();
    """
    command = "node", "--input-type=module", "-e", program
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


either_client = pytest.mark.parametrize(
    "client", [python_client, pytest.param(node_client, marks=needs_node)]
)


@pytest.mark.slow
@either_client
def test_a_client_waits_out_a_proxys_502_and_reports_its_other_pages(client):
    page = "<html>\r\n<h1>No</h1>\r\n</html>"
    answers = [(502, page), (504, ""), (200, '{"action": 1}'), (413, page)]

    class Proxy(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            status, text = answers.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text.encode())

    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{proxy.server_port}"
        results = client(url, [[0]]), client(url, [[0]])
        proxy.shutdown()
    assert results == ("1", "413: <html> <h1>No</h1> </html>")


@pytest.mark.slow
@either_client
def test_a_client_that_starts_again_gives_up_its_open_episode(client):
    server = Trainee(size=1, copies=2)
    assert client(server.url, [[0, n] for n in range(5)]) in "012"
    assert server.post("start", START)[0] == 200
    server.post("step", step(1, terminated=True))
    server.finish()

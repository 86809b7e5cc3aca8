"""Servers in this process, and a plain HTTP client for them."""

import http.client
import json
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import rlkit
from rlkit.server.serve import serve
from tests.helpers import free_port, invocation, keys, wait_until

TOKEN = "a-token-for-these-tests"
SPACES = {
    "env.observation_space": {"type": "Box", "shape": [2]},
    "env.action_space": {"type": "Discrete", "n": 3},
}


def post(port, call, body, token=TOKEN):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        text = body if isinstance(body, str) else json.dumps(body)
        connection.request("POST", f"/v1/{call}", text, {"Authorization": f"Bearer {token}"})
        response = connection.getresponse()
        return response.status, json.loads(response.read())


class Trainee:
    """A trainer that takes one batch in a thread, so that the test can be its client."""

    def __init__(self, size, copies=2, settings=None, **options):
        self.port, self.batches = free_port(), []
        self.url = f"http://127.0.0.1:{self.port}"

        def on_train_batch(batch):
            self.batches.append(
                {name: batch[name].copy() for name in ("obs", "reward", "truncated")}
            )

        own = SPACES | {"env.kwargs": {"port": self.port, **options}, "callbacks": [on_train_batch]}
        own |= {"fast_path": False} | (settings or {})
        self.trainer = rlkit.Trainer("external", keys(own, B=size, N=copies))
        self._thread = threading.Thread(
            target=lambda: setattr(self, "row", self.trainer.step()), daemon=True
        )
        self._thread.start()

    def post(self, call, body, token=TOKEN):
        return post(self.port, call, body, token)

    def finish(self):
        self._thread.join(30)
        self.trainer.close()
        return self.row, self.batches[0]


def step(number, episode="e", **changes):
    return {"episode": episode, "step": number, "observation": [number, 0], "reward": 1} | changes


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def served(play, checkpoint="run", settings=None, **options):
    """Serve in this thread, which gets the signals, until `play(port)` has returned in another."""
    port, has_ended = free_port(), threading.Event()
    values = {"checkpoint": checkpoint, "port": port} | (settings or {})

    def play_and_stop():
        wait_until(lambda: has_ended.is_set() or is_listening(port))
        try:
            return None if has_ended.is_set() else play(port)
        finally:
            if not has_ended.is_set():
                signal.raise_signal(signal.SIGINT)

    with ThreadPoolExecutor(1) as pool:
        played = pool.submit(play_and_stop)
        try:
            with pytest.raises(KeyboardInterrupt):
                serve(invocation(values), **options)
        finally:
            has_ended.set()
        return played.result()

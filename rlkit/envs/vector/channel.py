"""The pipe between the training process and a worker.

A step is one byte each way. Anything more is a byte that says so, and then a message.
"""

import os
import select
import time
from multiprocessing.connection import Connection

_STEP, _MESSAGE = b"s", b"m"
_LINGER_S = 0.002


class Channel:
    """Sends and receives messages over the pipe to one process."""

    def __init__(self, connection: Connection) -> None:
        self.connection, self._descriptor = connection, connection.fileno()
        self._incoming = select.poll()  # `connection.poll` would build a selector for every step
        self._incoming.register(connection, select.POLLIN)

    def send(self, message: bytes = b"") -> None:
        if self.connection.closed:  # its number may belong to another file by now
            raise BrokenPipeError
        os.write(self._descriptor, _MESSAGE if message else _STEP)
        if message:
            self.connection.send_bytes(message)

    def has_a_message(self, timeout_s: float | None, lingers: bool = False) -> bool:
        """Wait for a message. `lingers` spins for a moment first: an idle core wakes slowly."""
        until = time.monotonic() + (_LINGER_S if lingers else 0)
        while not (is_there := self._incoming.poll(0)) and time.monotonic() < until:
            os.sched_yield()
        return bool(is_there or self._incoming.poll(timeout_s and 1000 * timeout_s))

    def receive(self, timeout_s: float | None = None, lingers: bool = True) -> bytes:
        if not self.has_a_message(timeout_s, lingers):
            raise TimeoutError
        if not (kind := os.read(self._descriptor, 1)):
            raise EOFError
        return self.connection.recv_bytes() if kind == _MESSAGE else b""

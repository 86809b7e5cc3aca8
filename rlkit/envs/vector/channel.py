"""The pair of sockets between the training process and a worker.

A step is one byte each way. Anything more is a byte that says so, a length, and a message.
"""

import math
import os
import select
import socket
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter

_STEP, _MESSAGE = b"s", b"m"
_LENGTH_BYTES = 8
_LINGER_S = 0.002
_LONGEST_WAIT_S = 0.2  # on Windows, Ctrl-C does not end a wait
_let_others_run = getattr(os, "sched_yield", partial(time.sleep, 0))


class Channel:
    """Sends and receives messages over the socket to one process."""

    def __init__(self, end: socket.socket, has_ended: Callable[[], bool] = lambda: False) -> None:
        """`has_ended` is about that process, whose socket its children may be holding open."""
        end.setblocking(True)  # whatever socket.setdefaulttimeout says
        if end.family in (socket.AF_INET, socket.AF_INET6):  # a pair on Windows
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._socket, self.number, self.has_ended = end, end.fileno(), has_ended
        self._incoming = _poller([self.number])

    def send(self, message: bytes = b"") -> None:
        if self._socket.fileno() < 0:
            raise BrokenPipeError
        if message:
            self._socket.sendall(_MESSAGE + len(message).to_bytes(_LENGTH_BYTES) + message)
        else:
            self._socket.send(_STEP)

    def has_a_message(self, timeout_s: float | None, lingers: bool = False) -> bool:
        """Wait for a message. `lingers` spins for a moment first: an idle core wakes slowly."""
        until = perf_counter() + (_LINGER_S if lingers else 0)
        while not (is_there := self._incoming(0)) and perf_counter() < until:
            _let_others_run()
        if is_there:
            return True
        until = perf_counter() + (math.inf if timeout_s is None else timeout_s)
        while not is_there and (left_s := until - perf_counter()) > 0:
            is_there = self._incoming(1000 * min(left_s, _LONGEST_WAIT_S))
            if not is_there and self.has_ended():
                return bool(self._incoming(0))
        return bool(is_there)

    def receive(self, timeout_s: float | None = None, lingers: bool = True) -> bytes:
        if not self.has_a_message(timeout_s, lingers):
            raise EOFError if self.has_ended() else TimeoutError
        if not (kind := self._socket.recv(1)):
            raise EOFError
        return self._read(int.from_bytes(self._read(_LENGTH_BYTES))) if kind == _MESSAGE else b""

    def close(self) -> None:
        self._socket.close()

    def _read(self, size: int) -> bytes:
        left = content = memoryview(bytearray(size))
        while left:
            if not (count := self._socket.recv_into(left)):
                raise EOFError
            left = left[count:]
        return bytes(content)


def with_a_message(channels: Sequence[Channel], timeout_s: float) -> list[Channel]:
    """Wait until any of the channels has a message, and return those that have."""
    numbers = dict(_poller([channel.number for channel in channels])(1000 * timeout_s))
    return [channel for channel in channels if channel.number in numbers]


def _poller(numbers: list[int]) -> Callable[[float], list[tuple[int, int]]]:
    """Return a function like `select.poll().poll`. Windows has only `select.select`."""
    if sys.platform == "win32" or not hasattr(select, "poll"):
        return lambda ms: [(number, 1) for number in select.select(numbers, [], [], ms / 1000)[0]]
    incoming = select.poll()
    for number in numbers:
        incoming.register(number, select.POLLIN)
    return incoming.poll

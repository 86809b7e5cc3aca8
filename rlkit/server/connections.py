"""Closes the connections that stall, which uvicorn would keep for ever."""

import asyncio
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from starlette.types import Scope
from uvicorn.protocols.http.h11_impl import H11Protocol

ACCEPTED_AT_ONCE = 16
"""A few times this many sockets are open before any can be counted or closed."""
_FIRST_REQUEST_S = 30
_SPARE_CONNECTIONS, _FILES_FOR_THE_RUN = 1024, 192


@dataclass
class _Connection:
    transport: asyncio.Transport
    quiet_since: float = field(default_factory=time.monotonic)
    is_known: bool = False
    """Whether it has brought a whole request with the token."""
    is_a_websocket: bool = False
    is_owed_an_answer: bool = False


class Connections:
    """The server's open connections. All of it runs in the server's event loop.

    They never take the files that the run needs. At that limit a new one replaces the oldest that
    has brought no request, or else the one that has been quiet for longest.
    """

    def __init__(self, episodes: int, timeout_s: float) -> None:
        self.capacity = _room_for(2 * episodes + _SPARE_CONNECTIONS)
        self._timeout_s = timeout_s
        self._open: dict[Any, _Connection] = {}
        """By the addresses of its two ends."""

    def protocol(self) -> type[asyncio.Protocol]:
        """Return the class that uvicorn is to make for each connection."""
        admit = self._admit

        class Admitted(H11Protocol):
            def connection_made(self, transport: Any) -> None:
                super().connection_made(transport)
                admit((self.client, self.server), transport)

        return Admitted

    def note_request(self, scope: Scope) -> _Connection | None:
        """Note that a whole request has come with the token."""
        if connection := self._open.get((scope["client"], scope["server"])):
            connection.is_known, connection.is_a_websocket = True, scope["type"] == "websocket"
        return connection

    @contextmanager
    def answering(self, scope: Scope) -> Iterator[None]:
        """Around the wait for an action, which may be as long as an update takes."""
        if connection := self.note_request(scope):
            connection.is_owed_an_answer = True
        try:
            yield
        finally:
            if connection:
                connection.is_owed_an_answer, connection.quiet_since = False, time.monotonic()

    def expire(self) -> None:
        """Close the HTTP connections whose next request is overdue."""
        now = time.monotonic()
        for each in self._open.values():
            patience = self._timeout_s if each.is_known else min(self._timeout_s, _FIRST_REQUEST_S)
            is_overdue = now > each.quiet_since + patience
            if is_overdue and not (each.is_owed_an_answer or each.is_a_websocket):
                each.transport.abort()
        self._forget_the_closed()

    def _admit(self, ends: Any, transport: asyncio.Transport) -> None:
        if len(self._open) >= self.capacity:
            self._forget_the_closed()
        if len(self._open) >= self.capacity:
            idle = (each for each in self._open.values() if not each.is_owed_an_answer)
            oldest = min(idle, key=lambda each: (each.is_known, each.quiet_since), default=None)
            (oldest.transport if oldest else transport).abort()
        self._open[ends] = _Connection(transport)

    def _forget_the_closed(self) -> None:
        self._open = {ends: x for ends, x in self._open.items() if _is_open(x.transport)}


def _is_open(transport: asyncio.Transport) -> bool:
    """One that is closing keeps its socket until the client has read what it was sent."""
    return not transport.is_closing() or transport.get_write_buffer_size() > 0


def _room_for(wanted: int) -> int:
    """Return how many connections there is room for, once the limit on open files is raised."""
    if sys.platform == "win32":
        return wanted
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = wanted + _FILES_FOR_THE_RUN
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return wanted
    with suppress(ValueError, OSError):
        most = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
        soft = most
    return max(soft - _FILES_FOR_THE_RUN, soft // 2)

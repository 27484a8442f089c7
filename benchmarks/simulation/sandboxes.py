"""Programs run in their real sandboxes, which compute in no simulated time."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

from msgspec.structs import replace

from toolbound.runs.programs import sandbox

# The type check takes most of a history's time, so code that has passed it is not checked again.
_passed: set[tuple[str, str | None]] = set()


class _Stream:
    """Both directions of a socket, for a loop that cannot watch one."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket, self.write, self.transport = sock, sock.sendall, self
        self.write_eof, self.abort = partial(sock.shutdown, socket.SHUT_WR), sock.close

    async def readexactly(self, size: int) -> bytes:
        return self._socket.recv(size, socket.MSG_WAITALL)


async def _open(sock: socket.socket) -> tuple[_Stream, _Stream]:
    return (stream := _Stream(sock)), stream


class _Sandbox(sandbox.Sandbox):
    async def send(self, message: Any) -> sandbox.Report:
        if isinstance(message, sandbox.Job):
            self._key = message.code.partition("\n")[2], message.stubs  # without its comment
            message = replace(message, stubs=None) if self._key in _passed else message
        report = await super().send(message)
        if report.calls:
            _passed.add(self._key)
        return report


@contextmanager
def blocking_sandboxes() -> Iterator[None]:
    with (
        patch.object(asyncio, "open_unix_connection", _open),
        patch.object(sandbox, "Sandbox", _Sandbox),
    ):
        yield

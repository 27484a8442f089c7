"""Running one program's code in a sandbox, through the process of `host.py`."""

import asyncio
import os
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Raw, Struct


class Job(Struct, frozen=True):
    code: str
    stubs: str | None  # None in a replay, as the code has been checked before
    runnable: str  # the code, with each call of a tool under the number of its site
    may_overlap: bool  # whether a call can start while another is open, which takes asyncio
    now: float
    seed: str
    seconds: float
    memory: int
    calls: int
    output: int


class Report(Struct, frozen=True):
    """The calls that a program awaits, or else how it has ended."""

    calls: list[tuple[int, str]] = []  # each one's site, and its arguments by place and by name
    value: str | None = None  # JSON
    unstarted: list[int] = []  # the sites of calls that it never awaited
    faults: str = ""  # the type checker's
    error: str = ""  # the type of what it raised
    message: str = ""
    line: int = 0
    printed: str = ""
    printed_size: int = 0


Answer = dict[str, Raw | str]

_read_report = msgspec.json.Decoder(Report).decode


def returning(json_text: str) -> Answer:
    return {"return_value": Raw(json_text)}


def raising(message: str) -> Answer:
    return {"exc_type": "RuntimeError", "message": message}


class _Host:
    """Started on first use. A forked process goes on using its parent's."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._control: socket.socket | None = None
        self._process: subprocess.Popen[bytes] | None = None

    def connect(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs, self.lock:
            try:
                socket.send_fds(self._control or self._start(), [b"."], [theirs.fileno()])
            except OSError:  # it has died
                socket.send_fds(self._start(), [b"."], [theirs.fileno()])
        return ours

    def _start(self) -> socket.socket:
        if self._control and self._process:
            self._control.close()
            self._process.poll()
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-I", str(Path(__file__).with_name("host.py")), *sys.path],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={name: os.environ[name] for name in _PASSED_ON if name in os.environ},
                start_new_session=True,  # Ctrl-C is for the application to act on
            )
        self._control = ours
        return ours


_PASSED_ON = ("PATH", "LD_LIBRARY_PATH", "MONTY_BIN")
_host = _Host()
os.register_at_fork(after_in_child=lambda: setattr(_host, "lock", threading.Lock()))


class Sandbox:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def send(self, message: Job | Sequence[Answer]) -> Report:
        """Start the program, or answer the calls that it awaits, and return what it does next."""
        body = msgspec.json.encode(message)
        self._writer.write(struct.pack("!I", len(body)) + body)
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            (size,) = struct.unpack("!I", await self._reader.readexactly(4))
            return _read_report(await self._reader.readexactly(size))
        return Report(error="SystemError", message="the sandbox has stopped")


@asynccontextmanager
async def sandbox() -> AsyncIterator[Sandbox]:
    reader, writer = await asyncio.open_unix_connection(sock=_host.connect())
    try:
        yield Sandbox(reader, writer)
    finally:
        # A process that was forked meanwhile holds the socket too, and must not keep it open.
        with suppress(OSError):
            writer.write_eof()
        writer.transport.abort()

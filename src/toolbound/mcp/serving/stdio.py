"""The SDK's stdio transport, on pipes that the event loop reads and writes."""

import asyncio
import json
import os
import stat
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any

from mcp.server.stdio import stdio_server

from toolbound.core.background import in_thread
from toolbound.core.errors import ToolboundError
from toolbound.core.principal import Principal
from toolbound.mcp.serving.descriptors import take_stdio
from toolbound.mcp.serving.handlers import Handlers
from toolbound.mcp.serving.request import Context, RawMessage, modes_in, raw_message

MAX_LINE_BYTES = 100_000_000
LAST_ANSWERS_SECONDS = 5.0


async def serve(
    handlers: Handlers, user: Principal, start: Callable[[Any], Awaitable[None]]
) -> None:
    """Serve one client, after calling `start` with the kinds of elicitation that it offers."""
    stdin, stdout = take_stdio()
    read, unanswered = await _reader(stdin), dict[Any, RawMessage]()
    # At a terminal nobody sends a first message, and a fault should show without one.
    first = b"" if os.isatty(stdin) else (await read()).removeprefix(b"\xef\xbb\xbf")
    await start(modes_in(_capabilities_in(first)))

    async def lines() -> AsyncIterator[bytes]:
        unread = [first] if first else []
        while line := unread.pop() if unread else await read():
            if (message := raw_message(line)) and message.method and message.id is not None:
                if unanswered.setdefault(message.id, message) is not message:
                    continue  # its id is in use, so nobody could tell the two answers apart
            elif message and message.method == "notifications/cancelled" and message.params:
                unanswered.pop(message.params.request_id, None)
            if not line.isspace():
                yield line
        handlers.closing.set()
        with suppress(TimeoutError):  # a script may close its end and then wait for the answers
            async with asyncio.timeout(LAST_ANSWERS_SECONDS):
                await all_answered()
        await handlers.calls.drain()
        await asyncio.sleep(0.01)  # for the writes that have just ended to be answered

    async def all_answered() -> None:
        while unanswered:
            await asyncio.sleep(0.01)

    def note_answer(line: str) -> None:
        if (message := raw_message(line)) and not message.method:
            unanswered.pop(message.id, None)

    async def sender(context: Context) -> tuple[Principal, RawMessage | None]:
        return user, unanswered.get(context.request_id)

    # The SDK's own files would take three turns in threads for each call, and hang at Ctrl-C.
    server, output = handlers.server(sender), _Output(stdout, note_answer)
    files: tuple[Any, Any] = (lines(), output)
    await output.open()
    try:
        async with stdio_server(*files) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
        await output.close()
    finally:
        await handlers.calls.drain()


def _capabilities_in(line: bytes) -> Any:
    with suppress(ValueError, RecursionError):
        match json.loads(line):
            case {"params": {"capabilities": offered}}:
                return offered
            case {"params": {"_meta": {"io.modelcontextprotocol/clientCapabilities": offered}}}:
                return offered
    return None


def _is_pipe(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    # Given one socket for both, asyncio would take the first input for the end of the output.
    is_shared = os.name == "posix" and os.path.sameopenfile(*take_stdio())
    return os.name == "posix" and not is_shared and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))


async def _reader(descriptor: int) -> Callable[[], Awaitable[bytes]]:
    file = os.fdopen(descriptor, "rb")
    if not _is_pipe(descriptor):
        return lambda: in_thread(file.readline)
    reader = asyncio.StreamReader(MAX_LINE_BYTES)
    protocol = asyncio.StreamReaderProtocol(reader)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, file)

    async def read() -> bytes:
        try:
            return await reader.readline()
        except ValueError:
            raise ToolboundError(f"a message is longer than {MAX_LINE_BYTES:,} bytes") from None

    return read


class _Output(asyncio.Protocol):
    """Standard output, written so that a client that is slow to read holds up no call."""

    def __init__(self, descriptor: int, on_line: Callable[[str], None]) -> None:
        self._file, self._on_line = os.fdopen(descriptor, "wb"), on_line
        self._pipe: asyncio.WriteTransport | None = None
        self._closed = asyncio.Event()

    async def open(self) -> None:
        if _is_pipe(self._file.fileno()):
            loop = asyncio.get_running_loop()
            self._pipe, _ = await loop.connect_write_pipe(lambda: self, self._file)

    def connection_lost(self, _: Exception | None) -> None:
        self._closed.set()

    async def write(self, line: str) -> None:
        if not self._pipe:
            self._file.write(line.encode())
        elif not self._pipe.is_closing():
            self._pipe.write(line.encode())
        self._on_line(line)

    async def flush(self) -> None:
        if not self._pipe:
            self._file.flush()

    async def close(self) -> None:
        if self._pipe:
            self._pipe.close()
            await self._closed.wait()

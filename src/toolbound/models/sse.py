"""Server-sent events, from bytes split anywhere."""

from collections.abc import Iterable
from typing import Protocol

from toolbound.core.errors import ModelError

MAX_EVENT_BYTES = 64 << 20


class Framing(Protocol):
    """Cuts a stream's bytes into events, each of which is JSON."""

    def feed(self, chunk: bytes) -> Iterable[bytes]: ...

    def close(self) -> Iterable[bytes]: ...

    @property
    def unfinished_bytes(self) -> int: ...


class EventParser:
    """Gives the data of each event. Every dialect names an event's type inside its data."""

    def __init__(self, limit: int = MAX_EVENT_BYTES) -> None:
        self._limit = limit
        self._line = bytearray()
        self._data = bytearray()  # of an event whose end has not arrived
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_cr or b"\r" in chunk:
            chunk = self._plain_newlines(chunk)
        # Only the first event and the last can be parts of longer ones.
        first, last = chunk.find(b"\n\n") + 2, chunk.rfind(b"\n\n") + 2
        if first < last < self._limit and _is_one_line_an_event(middle := chunk[first:last]):
            whole = middle[6:-2].split(b"\n\ndata: ")
            return [*self._walk(chunk[:first]), *whole, *self._walk(chunk[last:])]
        return self._walk(chunk)

    def _walk(self, chunk: bytes) -> list[bytes]:
        lines = chunk.split(b"\n")
        rest = lines.pop()
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += rest
        events = self._events(lines)
        if len(self._line) + len(self._data) > self._limit:
            raise ModelError(f"one event of the reply is larger than {self._limit:,} bytes")
        return events

    @property
    def unfinished_bytes(self) -> int:
        """Return how much has arrived of an event that is not complete yet."""
        return len(self._data) + (0 if self._line.startswith(b":") else len(self._line))

    def close(self) -> list[bytes]:
        """Return the last event, for servers that leave out the blank line after it."""
        return self.feed(b"\n\n\n")

    def _plain_newlines(self, chunk: bytes) -> bytes:
        if not chunk:
            return chunk
        skip = self._after_cr and chunk.startswith(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        return chunk[skip:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _events(self, lines: list[bytes]) -> list[bytes]:
        events = []
        data = self._data
        for line in lines:
            if not line:
                if event := bytes(data).strip():
                    events.append(event)
                data.clear()
            elif line.startswith((b"data:", b"\xef\xbb\xbfdata:")):
                data += line.partition(b":")[2].removeprefix(b" ")
                data += b"\n"
            elif line.startswith((b"{", b"}", b" ")):  # Gemini breaks off with a bare JSON error
                data += line
        return events


def _is_one_line_an_event(chunk: bytes) -> bool:
    """Tell whether a chunk is whole events of the usual kind, which need no walk over the lines."""
    return (
        chunk.startswith(b"data: {")
        and chunk.endswith(b"}\n\n")
        and chunk.count(b"\n") == 2 * chunk.count(b"}\n\ndata: {") + 2
    )

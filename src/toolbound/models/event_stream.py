"""Amazon's binary event stream, from bytes split anywhere."""

import struct
from collections.abc import Iterator, Mapping
from typing import Any

from toolbound.core.errors import MissingExtra, ModelError
from toolbound.models.wire import encode

try:
    from botocore.eventstream import EventStreamBuffer, ParserError  # type: ignore[import-untyped]
except ImportError as error:
    raise MissingExtra("Streaming from Bedrock", "bedrock") from error


class FrameParser:
    """Gives each frame as a JSON object whose one member is named for its type of event."""

    def __init__(self) -> None:
        self._buffer = EventStreamBuffer()
        self.unfinished_bytes = 0

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        self._buffer.add_data(chunk)
        self.unfinished_bytes += len(chunk)
        try:
            for frame in self._buffer:
                self.unfinished_bytes -= frame.prelude.total_length
                yield _event(frame.headers, frame.payload)
        except (ParserError, struct.error) as error:
            message = f"the reply is not a valid event stream: {error}"
            raise ModelError(message, code="unreadable", retryable=True) from None

    def close(self) -> list[bytes]:
        """Return nothing: a frame that was cut off has no checksum, so none of it counts."""
        return []


def _event(headers: Mapping[str, Any], payload: bytes) -> bytes:
    match headers.get(":message-type"):
        case "error":
            fields = {"type": headers.get(":error-code"), "message": headers.get(":error-message")}
            return encode({"error": fields})
        case "exception":
            kind = encode(headers.get(":exception-type"))
            return b'{"error":{"type":%b,"fields":%b}}' % (kind, payload or b"{}")
    return b"{%b:%b}" % (encode(str(headers.get(":event-type"))), payload or b"{}")

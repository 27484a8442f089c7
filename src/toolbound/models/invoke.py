"""Anthropic's Messages dialect as Bedrock's InvokeModel carries it."""

import base64
import re
from collections.abc import Iterator

import msgspec

from toolbound.core.messages import JsonObject
from toolbound.models.anthropic import Anthropic
from toolbound.models.anthropic.reader import AnthropicReader
from toolbound.models.dialect import Transcript
from toolbound.models.event_stream import FrameParser
from toolbound.models.sse import Framing
from toolbound.models.wire import encode

# Here, models up to 4.6 take cache marks only on blocks, and refuse one on the whole request.
_NO_REQUEST_MARK = re.compile(r"claude-(3|\w+-4(?!-[78]\b))")


class _Chunks(FrameParser):
    """Gives the Messages event that each frame holds in base64."""

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        for event in super().feed(chunk):
            fields = msgspec.json.decode(event)
            if error := fields.get("error"):
                yield encode({"type": "error", "error": error.pop("fields", {}) | error})
            elif "chunk" in fields:
                yield base64.b64decode(fields["chunk"]["bytes"])


class _InvokeReader(AnthropicReader):
    def framing(self) -> Framing:
        return _Chunks()


class Invoke(Anthropic):
    reader = _InvokeReader
    headers = {}

    def address(self) -> tuple[str, str, str]:
        return "", "/invoke-with-response-stream" if self.options.stream else "/invoke", ""

    def _fields(self, state: Transcript, choice: str, forced: str | None) -> JsonObject:
        fields = super()._fields(state, choice, forced)
        del fields["model"], fields["stream"]  # both are in the address
        if _NO_REQUEST_MARK.search(self.options.model):
            fields.pop("cache_control", None)
        return {"anthropic_version": Anthropic.headers["anthropic-version"], **fields}

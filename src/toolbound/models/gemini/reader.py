"""Replies in Gemini's generateContent dialect."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import asdict, replace

from toolbound.core.errors import ModelError
from toolbound.core.messages import JsonObject, Stop, Usage
from toolbound.models.base import Listener
from toolbound.models.failures import failure
from toolbound.models.gemini.hosted import add_fetched, add_grounding, add_parts, cited_sources
from toolbound.models.offer import WireTool
from toolbound.models.reader import Reader, has_content
from toolbound.models.wire import as_text

_REFUSALS = "SAFETY RECITATION BLOCKLIST PROHIBITED_CONTENT SPII LANGUAGE OTHER MODEL_ARMOR"
_BLOCKS = "ESCALATION PUP_LIMITED_DISABLED"
_IMAGE_REFUSALS = "IMAGE_SAFETY IMAGE_PROHIBITED_CONTENT IMAGE_RECITATION IMAGE_OTHER NO_IMAGE"
_MISTAKES = (
    "MALFORMED_FUNCTION_CALL UNEXPECTED_TOOL_CALL TOO_MANY_TOOL_CALLS MISSING_THOUGHT_SIGNATURE "
    "MALFORMED_RESPONSE"
)
STOPS: dict[str, Stop] = {
    "STOP": "end",
    "MAX_TOKENS": "length",
    "CONTINUATION": "length",  # until a later request finishes the turn
    **dict.fromkeys(f"{_REFUSALS} {_BLOCKS} {_IMAGE_REFUSALS}".split(), "refusal"),
    **dict.fromkeys(_MISTAKES.split(), "malformed"),
}


class _Content(Struct, gc=False):
    parts: list[JsonObject] | None = None


class _Candidate(Struct, gc=False, rename="camel"):
    index: int | None = None
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None
    continuation_token: str | None = None
    grounding_metadata: JsonObject | None = None
    grounding_attributions: list[Any] | None = None
    url_context_metadata: JsonObject | None = None


class _Counts(Struct, gc=False, rename="camel"):
    prompt_token_count: int | None = None
    tool_use_prompt_token_count: int | None = None
    cached_content_token_count: int | None = None
    candidates_token_count: int | None = None
    thoughts_token_count: int | None = None


class _Fragment(Struct, gc=False, rename="camel"):
    candidates: list[_Candidate] | None = None
    usage_metadata: _Counts | None = None
    prompt_feedback: JsonObject | None = None
    response_id: str | None = None
    model_version: str | None = None
    error: Any = None


_decode_fragment = msgspec.json.Decoder(_Fragment, float_hook=Raw).decode


class GeminiReader(Reader):
    def __init__(self, tools: Mapping[str, WireTool], listener: Listener) -> None:
        super().__init__(tools, listener)
        self._parts: list[JsonObject] = []
        self._grounding: list[JsonObject] = []
        self._fetched: list[JsonObject] = []
        self._tool_tokens = 0  # of what hosted tools gave the model
        self._counts = _Counts()
        self._token: str | None = None
        self._reason = ""

    def _event(self, data: bytes) -> bool:
        fragment = _decode_fragment(data)
        parts, counted = len(self._parts), self._counts
        if fragment.error:
            raise failure(msgspec.json.decode(data))
        self.id = fragment.response_id or self.id
        self.served_model = fragment.model_version or self.served_model
        if counts := fragment.usage_metadata:
            given = {name: n for name, n in asdict(counts).items() if n is not None}
            self._counts = replace(self._counts, **given)
        if fragment.prompt_feedback and (blocked := fragment.prompt_feedback.get("blockReason")):
            self.finished, self.stop = True, "refusal"
            self.detail = str(fragment.prompt_feedback.get("blockReasonMessage") or blocked)
        for candidate in fragment.candidates or ():
            if not candidate.index:
                self._candidate(candidate)
        return self._counts != counted or any(map(_says_something, self._parts[parts:]))

    def _whole(self, body: bytes) -> None:
        if body.lstrip().startswith(b"["):  # a stream, from a gateway that lost `alt=sse`
            self.feed(map(bytes, msgspec.json.decode(body, type=list[Raw])))
        else:
            self._event(body)
            self.finished = self.finished or bool(self._parts)

    def _candidate(self, candidate: _Candidate) -> None:
        for part in (candidate.content and candidate.content.parts) or ():
            if (called := part.get("functionCall")) is not None:
                if called.get("willContinue") or called.get("partialArgs"):
                    raise ModelError("streamFunctionCallArguments is not supported")
                arguments = as_text(called.get("args"))
                call = self._declared(called.get("name", ""), arguments, called.get("id"))
                self._calls.append(call)
                self._announce(self._calls, lambda whole: whole)
                called["args"] = {}  # the turn's calls hold them
            elif part.get("thought"):
                self._think(part.get("text") or "")
            else:
                self._say(part.get("text") or "")
            self._parts.append({key: value for key, value in part.items() if value is not None})
        if candidate.grounding_metadata:
            self._grounding.append(candidate.grounding_metadata)
        if candidate.grounding_attributions:
            self._grounding.append({"groundingAttributions": candidate.grounding_attributions})
        if candidate.url_context_metadata:
            self._fetched.append(candidate.url_context_metadata)
        self._token = candidate.continuation_token or self._token
        if reason := candidate.finish_reason:
            self._reason = reason
            if STOPS.get(reason) in ("refusal", "malformed"):
                self.detail = candidate.finish_message or ""
            self._finish(reason, STOPS)

    def continuation(self) -> JsonObject | None:
        if self._reason != "CONTINUATION" or not self._token:
            return None
        fields = {"continuationToken": self._token}
        self._bill()
        self._reason, self._token, self.stop = "", None, "end"
        self.finished = self.closed = False
        return fields

    def _bill(self) -> None:
        counts, self._counts = self._counts, _Counts()
        self._tool_tokens += counts.tool_use_prompt_token_count or 0
        thoughts = counts.thoughts_token_count or 0
        self.usage += Usage(
            (counts.prompt_token_count or 0) + (counts.tool_use_prompt_token_count or 0),
            (counts.candidates_token_count or 0) + thoughts,
            counts.cached_content_token_count or 0,
            reasoning_tokens=thoughts,
        )

    def _find_hosted(self) -> None:
        add_parts(self._hosted, self._parts)
        add_fetched(self._hosted, self._fetched)
        shown = self._hosted.count("google_search")
        searches = add_grounding(self._hosted, self._grounding)
        self._hosted.add_billed({"hosted_tool": self._tool_tokens})
        self.usage = replace(self.usage, web_searches=searches or shown)

    def _settle(self) -> list[JsonObject]:
        self._bill()
        self._find_hosted()
        for cited in cited_sources(self._grounding, "".join(self._text)):
            self._cite(*cited)
        if self.stop == "malformed" and not any("thoughtSignature" in p for p in self._parts):
            return []  # it may lack a signature that is demanded, so it goes back as a foreign turn
        parts: list[JsonObject] = []
        # Streamed text is joined again, but a signature stays on the part that carried it.
        for (plain, _), run in groupby(self._parts, _kind):
            group = list(run)
            if not plain:
                parts += group
            elif text := "".join(part.get("text", "") for part in group):
                parts.append({**group[0], "text": text})
        return parts


def _says_something(part: JsonObject) -> bool:
    return "functionCall" in part or has_content(part)


def _kind(part: JsonObject) -> tuple[bool, Any]:
    return part.keys() <= {"text", "thought"}, part.get("thought")

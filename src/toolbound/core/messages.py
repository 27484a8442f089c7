"""What a model is sent and what it answers, in no provider's dialect."""

import os
from typing import Any, Literal

from msgspec import Raw, Struct, structs

JsonObject = dict[str, Any]

# Calls run only after "end". After "pause" the model is asked again with the turn appended.
Stop = Literal["end", "length", "refusal", "malformed", "pause"]


class Usage(Struct, frozen=True, omit_defaults=True, gc=False):
    """Tokens and hosted searches, counted alike for every provider, and their price in dollars."""

    input_tokens: int = 0  # includes cached_tokens and cache_write_tokens
    output_tokens: int = 0  # includes reasoning_tokens
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost: float | None = None
    web_searches: int = 0  # made by the provider's hosted tool, and billed apart from tokens
    file_searches: int = 0  # likewise, in files stored at the provider
    long_cache_write_tokens: int = 0  # those of cache_write_tokens kept for an hour, at more cost

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        priced = self.cost is not None or other.cost is not None
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            (self.cost or 0.0) + (other.cost or 0.0) if priced else None,
            self.web_searches + other.web_searches,
            self.file_searches + other.file_searches,
            self.long_cache_write_tokens + other.long_cache_write_tokens,
        )


class Media(Struct, frozen=True, omit_defaults=True, gc=False):
    """An image, a sound or a document: part of a prompt, or what a tool returns."""

    data: bytes
    mime_type: str
    name: str = ""  # of the file

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> "Media":
        """Read a file, whose type is told from its name."""
        import mimetypes

        name = os.path.basename(path)
        with open(path, "rb") as file:
            return cls(
                file.read(), mimetypes.guess_type(name)[0] or "application/octet-stream", name
            )


class ToolSpec(Struct, frozen=True, omit_defaults=True, gc=False):
    """A tool as a model is told of it, under its declared name and with its full schema."""

    name: str
    description: str
    parameters: JsonObject
    effect: Literal["read", "write"] = "read"
    version: str = ""
    builtin: bool = False
    baseline: JsonObject | None = None  # `parameters` without what was added only to be exact
    baseline_description: str = ""  # `description` without what was read from its source

    def as_locked(self) -> "ToolSpec":
        """Return it as lock files and approvals hold it, so that more detail is no change."""
        if self.baseline is None and not self.baseline_description:
            return self
        return structs.replace(
            self,
            description=self.baseline_description or self.description,
            parameters=self.baseline or self.parameters,
            baseline=None,
            baseline_description="",
        )


class ToolCall(Struct, frozen=True, omit_defaults=True, gc=False):
    """A call as the model proposed it."""

    name: str  # the declared name; what the model wrote if no tool has it
    arguments: str  # unaltered JSON text, which may be empty or malformed
    provider_id: str = ""


class HostedCall(Struct, frozen=True, omit_defaults=True, gc=False):
    """A use of a tool that the provider ran itself, such as its web search."""

    name: str
    arguments: str = "{}"  # the text of a JSON object
    result: str = ""  # what it brought in, as text or JSON: shortened, without encrypted parts


class HostedTool(Struct, frozen=True, omit_defaults=True, gc=False):
    """A tool that the provider runs itself, such as its web search."""

    name: str
    options: JsonObject = {}  # in no provider's dialect
    definition: JsonObject | None = None  # the provider's own entry, which is sent as it is


class Citation(Struct, frozen=True, omit_defaults=True, gc=False):
    """A source that a turn's text rests on. All of it is outside text."""

    url: str = ""
    title: str = ""
    quote: str = ""
    start: int | None = None  # the characters of the turn's text that it supports
    end: int | None = None


class UserMessage(Struct, frozen=True, omit_defaults=True, gc=False):
    text: str
    parts: tuple[str | Media, ...] = ()  # if it has attachments: them and the text, in order
    is_notice: bool = False  # toolbound's own words to the model, and not the user's


class Turn(Struct, frozen=True, omit_defaults=True, gc=False):
    """One reply of a model."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    stop: Stop = "end"
    detail: str = ""  # the provider's words on a refusal or a malformed turn
    usage: Usage = Usage()
    model: str = ""  # "provider:name" of the model that answered
    native: Raw = Raw(b"null")  # whatever its dialect needs to replay the turn unaltered
    hosted: tuple[HostedCall, ...] = ()  # the model read their results before it made `calls`
    reasoning: str = ""  # as much of it as the provider shows
    commentary: str = ""  # words on its progress, which are no part of the answer
    citations: tuple[Citation, ...] = ()
    response_id: str = ""
    server: str = ""  # the host and port that answered


class ToolResult(Struct, frozen=True, omit_defaults=True, gc=False):
    """What the model reads in answer to one call."""

    content: str  # never empty; already bounded and marked
    is_error: bool = False
    media: tuple[Media, ...] = ()
    tools: tuple[ToolSpec, ...] = ()  # found by a search, and callable from here on


class Results(Struct, frozen=True, gc=False):
    """Follows each turn that has calls, with one result per call, in call order."""

    items: tuple[ToolResult, ...]


Message = UserMessage | Turn | Results

"""What the server takes from a client's POST, in neither protocol's words."""

import base64
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
from starlette.exceptions import HTTPException

from toolbound.core.messages import JsonObject, Media

Prompt = list[str | Media]

LONGEST_ID = 200
# Ends the id of the question whether a browser may run a write that another page may have run.
AGAIN = ":again"


@dataclass(frozen=True, slots=True)
class UserMessage:
    id: str
    text: str
    has_upload: bool
    # Read only when needed: in a message that was loaded from the server, attachments are links.
    prompt: Callable[[], Prompt]


@dataclass(frozen=True, slots=True)
class Verdict:
    approved: bool
    reason: str = ""
    arguments: JsonObject | None = None  # all of them, as edited
    is_dismissed: bool = False  # the user has closed the question without an answer


@dataclass(frozen=True, slots=True)
class BrowserResult:
    value: Any = None
    error: str | None = None
    may_be_json: bool = False  # the protocol carries any value as text


@dataclass(slots=True)
class ShownCall:
    """A call as a client has it. This decides only what that client is sent."""

    id: str
    tool: str
    arguments: Any = None  # None until they are whole
    parent: str | None = None
    is_finished: bool = False
    is_in_step: bool = True  # it is part of the latest turn
    is_asked: bool = False  # it has been put to this user
    is_stale: bool = False  # the client has changed its state, so it must be sent again
    deltas: list[str] = field(default_factory=list)

    def streamed_arguments(self) -> Any:
        """Return what its deltas add up to, or None if that is not JSON."""
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode("".join(self.deltas))
        return None


@dataclass(slots=True)
class Post:
    chat: str
    message: UserMessage | None = None  # the user's last
    ends_with_message: bool = False
    # Most of these are history. Only those for calls that wait in the journal count.
    verdicts: dict[str, Verdict] = field(default_factory=dict)  # by question
    results: dict[str, BrowserResult] = field(default_factory=dict)  # by call
    calls: list[ShownCall] = field(default_factory=list)
    # How far the client says that it has seen a run.
    run_id: str | None = None
    position: int | None = None


def checked_id(what: str, name: str) -> str:
    if not (0 < len(name) <= LONGEST_ID and name.isprintable()):
        raise HTTPException(400, f"{what} has 1 to {LONGEST_ID} printable characters.")
    return name


def inline_media(encoded: str, mime_type: str, name: str) -> Media:
    try:
        data = base64.b64decode(encoded, validate=True)
    except ValueError:
        raise HTTPException(422, "An attachment is not valid base64.") from None
    # A browser gives no type for a file whose ending it does not know.
    return Media(data, mime_type or "application/octet-stream", name)


def data_url_media(url: str, mime_type: str, name: str) -> Media:
    """Read an attachment from a `data:` URL. Any other is refused, and never fetched."""
    head, _, encoded = url.partition(",")
    if not (head.startswith("data:") and head.endswith(";base64")):
        raise HTTPException(422, "Send an attachment inline, in base64. No URL is fetched.")
    return inline_media(encoded, mime_type or head.removeprefix("data:").partition(";")[0], name)

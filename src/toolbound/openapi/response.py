"""What an answer means: a result, a refusal, or for a write an outcome that nobody knows."""

import codecs
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from toolbound.core.charsets import codec_for
from toolbound.core.errors import Code, OutcomeUnknown, ToolError
from toolbound.core.messages import Media
from toolbound.models.failures import header_delay
from toolbound.openapi.client import Answer, NoAnswer
from toolbound.openapi.credentials import Secrets
from toolbound.openapi.operation import encoding_of
from toolbound.openapi.styles import as_json, as_text
from toolbound.schema.loose import shortened
from toolbound.tools.repair import is_shallow, number_or_text

MAX_ERROR_CHARACTERS = 2000

_TOO_SOON = {425, 429}
_GAVE_UP = {408, 499}  # also given by a server that stopped waiting for work that goes on
_LASTING = {501, 505}
_UTF_16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# A declaration that can be read as ASCII is not in UTF-16, whatever it says.
_XML_ENCODING = re.compile(rb"""<\?xml[^>]{1,99}encoding=["'](?!utf)([\w-]+)""", re.IGNORECASE)
_TELLING_HEADERS = ("location", "etag", "last-modified", "content-type", "content-length", "allow")


def failure_without_answer(error: NoAnswer, is_write: bool) -> Exception:
    if is_write and error.was_sent:
        return OutcomeUnknown(f"The request was sent, but {error}.")
    return ToolError("CONNECTION_FAILED", f"The request failed: {error}.", error.retryable)


def result(answer: Answer, is_write: bool, secrets: Secrets, headers: Iterable[str]) -> Any:
    """Return an answer's value. Raise `ToolError` for a write only if it was surely refused."""
    status = answer.status
    if not (200 <= status < 300 or status == 304 or (status == 303 and is_write)):
        raise _failure(answer, is_write, secrets)
    if answer.is_too_large and not is_write:
        raise ToolError("RESPONSE_TOO_LARGE", "The answer is too large to read. Ask for less.")
    if answer.is_cut_off and not is_write:
        raise ToolError("CONNECTION_FAILED", "The answer broke off before its end.", True)
    content = _content(answer, secrets)
    if content is not None and not headers:
        return content[0]
    told: dict[str, Any] = {"status": status}
    names = [*headers, *(_TELLING_HEADERS if content is None else ())]
    if found := {n: secrets.masked(answer.headers[n]) for n in names if n in answer.headers}:
        told["headers"] = found
    if content is not None:
        return [told, content[0]] if isinstance(content[0], Media) else told | {"body": content[0]}
    if answer.is_too_large or answer.is_cut_off:
        told["note"] = "The request succeeded, but its answer could not be read."
    elif answer.data.strip():
        told["note"] = f"The body, {len(answer.data):,} bytes of binary data, cannot be shown."
    return told


def _number(text: str) -> float | str:
    # Some languages write every float with 17 digits, so 0.1 as 0.10000000000000001.
    return float(text) if text == f"{float(text):.17g}" else number_or_text(text)


def _failure(answer: Answer, is_write: bool, secrets: Secrets) -> Exception:
    status, content = answer.status, _content(answer, secrets)
    message = f"HTTP {status}"
    if 300 <= status < 400:
        location = secrets.masked(answer.headers.get("location", "nowhere"))
        message += f": a redirect to {location}, which was not followed"
    elif content and not isinstance(content[0], Media):
        message += f": {as_text(content[0])}"
    message = shortened(message, MAX_ERROR_CHARACTERS)
    if is_write and (not 400 <= status < 500 or status in _GAVE_UP):
        return OutcomeUnknown(message)
    retryable = status in _TOO_SOON | _GAVE_UP or (status >= 500 and status not in _LASTING)
    delay = header_delay(answer.headers) if retryable else None
    code = Code.RATE_LIMITED if status == 429 else f"HTTP_{status}"
    return ToolError(
        code, message, retryable, None if delay is None else int(min(delay, 1e9) * 1000)
    )


def _own_charset(data: bytes) -> str:
    if declared := _XML_ENCODING.match(data):
        return declared[1].decode()
    return "utf-16" if data.startswith(_UTF_16_MARKS) else "utf-8"


def _content(answer: Answer, secrets: Secrets) -> tuple[Any] | None:
    """Return the body in a tuple, since null is a value, or None if it cannot be shown."""
    data, media_type = answer.data, answer.media_type
    if not data.strip():
        return None
    is_media = media_type.startswith(("image/", "audio/")) and not media_type.endswith("+xml")
    if is_media or media_type == "application/pdf":
        letters = data.decode(errors="replace") if secrets else ""
        return (Media(data, media_type),) if secrets.masked(letters) == letters else None
    is_json = encoding_of(media_type) == "json"
    is_text = is_json or media_type.startswith("text/")
    try:
        # A byte that does not fit is shown by its number, so that it is not lost.
        words = data.decode(
            codec_for(answer.charset or _own_charset(data)),
            "backslashreplace" if is_text else "strict",
        )
    except LookupError:
        words = data.decode(errors="backslashreplace")
    except UnicodeError:
        return None
    if "\0" in words:
        return None
    words = words.removeprefix("\ufeff")
    # Servers often label JSON as text, or not at all.
    if is_json or words.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            if is_shallow(value := json.loads(words, parse_float=_number)):
                words = as_json(value).encode(errors="replace").decode()
                return (json.loads(secrets.masked(words)),)
    return (secrets.masked(words),)

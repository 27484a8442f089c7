"""Reading what a run starts from: its prompt, with any attachments, and an imported history."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from toolbound.core.errors import ConfigurationError
from toolbound.core.fact_parts import Attachment, Imported, Parts, Secret
from toolbound.core.history import attachments_in
from toolbound.core.messages import Media, Results, Turn, UserMessage
from toolbound.core.values import clean
from toolbound.runs.proposals import proposal_of
from toolbound.runs.registry import ToolRegistry

MAX_ATTACHMENTS = 100
MAX_ATTACHED_BYTES = 50_000_000
MAX_IMPORTED_MESSAGES = 20_000
MAX_IMPORTED_BYTES = 200_000_000

_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "application/pdf": rb"%PDF-",
}
_UNKNOWN = "application/octet-stream"
# Windows gives a CSV file the type of Excel, and a TypeScript file that of a video.
_MAY_BE_TEXT = {
    _UNKNOWN: "text/plain",
    "application/vnd.ms-excel": "text/csv",
    "video/mp2t": "text/plain",
}

Prompt = str | Media | Sequence[str | Media]


def parts_of(prompt: Prompt) -> Parts:
    """Return a prompt's text and attachments, in order. Raises if it is empty or too large."""
    given = prompt if isinstance(prompt, list | tuple) else (prompt,)
    if not (parts := _parts(given)):
        raise ConfigurationError(f"a prompt is a string with something in it, not {prompt!r:.60}")
    return parts


def _parts(given: Sequence[Any]) -> Parts:
    for part in given:
        if not isinstance(part, str | Media):
            raise ConfigurationError(
                f"a prompt is a string, or a list of strings and Media, not {part!r:.60}; for a "
                "file, use Media.from_file(path)"
            )
    files = [_checked(part) for part in given if isinstance(part, Media)]
    size = sum(len(file.data) for file in files)
    if len(files) > MAX_ATTACHMENTS or size > MAX_ATTACHED_BYTES:
        raise ConfigurationError(
            f"a prompt may have {MAX_ATTACHMENTS} attachments, of {MAX_ATTACHED_BYTES:,} bytes "
            f"together; this one has {len(files)}, of {size:,}"
        )
    return tuple(
        _attachment(part) if isinstance(part, Media) else clean(part)
        for part in given
        if isinstance(part, Media) or part.strip()
    )


def _checked(media: Media) -> Media:
    what = f"the attachment {media.name!r:.100}" if media.name else "an attachment"
    if not isinstance(media.data, bytes | bytearray | memoryview):
        raise ConfigurationError(f"the data of {what} is {type(media.data).__name__}, not bytes")
    if not media.data:
        raise ConfigurationError(f"{what} is empty")
    if not (isinstance(media.mime_type, str) and "/" in media.mime_type):
        raise ConfigurationError(
            f"{what} needs a type such as 'image/png', not {media.mime_type!r:.60}"
        )
    return media


def _attachment(media: Media) -> Attachment:
    data, name = bytes(media.data), clean(str(media.name or ""))[:255]
    mime_type = clean(media.mime_type.partition(";")[0].strip().lower())[:255]
    mime_type = _real_type(data, "image/jpeg" if mime_type == "image/jpg" else mime_type)
    return Attachment(hashlib.sha256(data).hexdigest(), mime_type, name, len(data), data)


def _real_type(data: bytes, claimed: str) -> str:
    """Correct a type that was told from a file's name. Providers refuse one that is wrong."""
    if claimed.startswith("image/") or claimed == _UNKNOWN:
        for mime_type, signature in _SIGNATURES.items():
            if re.match(signature, data, re.DOTALL):
                return mime_type
    if claimed in _MAY_BE_TEXT and b"\0" not in data:
        with suppress(UnicodeDecodeError):
            data.decode()
            return _MAY_BE_TEXT[claimed]
    return claimed


def imported(history: Iterable[Any]) -> tuple[str, tuple[Imported, ...]]:
    """Return the instructions and the messages of a chat that was held elsewhere."""
    from toolbound.models.transcripts import read_history

    instructions, messages = read_history(history)
    if len(messages) > MAX_IMPORTED_MESSAGES:
        raise ConfigurationError(
            f"a history may have {MAX_IMPORTED_MESSAGES:,} messages, not {len(messages):,}"
        )
    found: list[Imported] = []
    for message in messages:
        if isinstance(message, UserMessage):
            parts = _parts(message.parts or (message.text,))
            found.append(Imported(parts, is_notice=message.is_notice))
        elif isinstance(message, Results):
            found[-1] = replace(found[-1], results=message.items)
        else:
            kept = Turn(message.text, message.calls, citations=message.citations)
            found.append(Imported(turn=replace(kept, hosted=message.hosted)))
    if (size := sum(map(_size, found))) > MAX_IMPORTED_BYTES:
        raise ConfigurationError(f"a history may hold {MAX_IMPORTED_BYTES:,} bytes, not {size:,}")
    return clean(instructions), tuple(found)


def _size(message: Imported) -> int:
    size = sum(len(part if isinstance(part, str) else part.data) for part in message.parts)
    for result in message.results:
        size += len(result.content) + sum(len(media.data) for media in result.media)
    return size + (len(message.turn.text) if message.turn else 0)


def untrusted_input(parts: Parts, history: Sequence[Imported]) -> str:
    """Name what an outsider may have written among a run's inputs. Empty if nothing is."""
    if any(attachments_in(each) for each in (parts, *(message.parts for message in history))):
        return "an attachment"
    has_results = any(
        message.results or (message.turn and (message.turn.hosted or message.turn.citations))
        for message in history
    )
    return "the imported history" if has_results else ""


def secrets_in(history: Sequence[Imported], registries: list[ToolRegistry]) -> tuple[Secret, ...]:
    calls = [call for message in history if message.turn for call in message.turn.calls]
    proposals = (proposal_of(call, tools) for tools in registries for call in calls)
    return tuple({secret: None for proposal in proposals for secret in proposal.secrets})

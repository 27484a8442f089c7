"""The content of stored messages, in any provider's shape, as text and media."""

import base64
import mimetypes
from pathlib import PurePosixPath
from typing import Any, TypeVar
from urllib.parse import unquote_to_bytes

from toolbound.core.messages import JsonObject, Media
from toolbound.core.values import from_base64

Part = str | Media
T = TypeVar("T")

_KINDS = {str: "text", dict: "an object", list: "a list", bool: "true or false"}
_AUDIO = {"mp3": "audio/mpeg"}


def required(fields: JsonObject, name: str, kind: type[T]) -> T:
    """Return a field, or raise `ValueError` if it is missing or of another type."""
    value = fields.get(name)
    if not isinstance(value, kind):
        raise ValueError(f"{name!r} is missing" if value is None else _wrong_type(name, kind))
    return value


def optional(fields: JsonObject, name: str, kind: type[T]) -> T:
    """Return a field, or the empty value of its type if it is missing or null."""
    return kind() if fields.get(name) is None else required(fields, name, kind)


def objects(fields: JsonObject, name: str) -> list[JsonObject]:
    """Return the objects that a field lists."""
    items = optional(fields, name, list)
    if not all(isinstance(item, dict) for item in items):
        raise ValueError(f"each item of {name!r} must be an object")
    return items


def blocks_of(fields: JsonObject, name: str = "content") -> list[JsonObject]:
    """Return content as a list of blocks, whether it is stored as that or as plain text."""
    content = fields.get(name)
    items = [content] if isinstance(content, str) else content or []
    if not isinstance(items, list) or not all(isinstance(item, str | dict) for item in items):
        raise ValueError(f"{name!r} must be text or a list of parts")
    return [{"type": "text", "text": item} if isinstance(item, str) else item for item in items]


def read_parts(block: JsonObject) -> list[Part]:
    """Return the text and media in one of OpenAI's content parts or Anthropic's blocks."""
    match kind := required(block, "type", str):
        case "text" | "input_text" | "output_text":
            return [required(block, "text", str)]
        case "refusal":
            return [required(block, "refusal", str)]
        case "image_url" | "document_url":
            target = block if isinstance(block.get(kind), str) else required(block, kind, dict)
            return [_from_url(required(target, kind if target is block else "url", str))]
        case "input_audio":
            audio = required(block, kind, dict)
            encoding = required(audio, "format", str)
            return [inline(required(audio, "data", str), _AUDIO.get(encoding, f"audio/{encoding}"))]
        case "file":
            return [_openai_file(required(block, kind, dict))]
        case "input_image" | "input_file" | "container_upload":
            return [_openai_file(block)]
        case "image" | "document":
            return _anthropic_file(block)
        case "search_result":
            heading = [required(block, name, str) for name in ("title", "source")]
            texts = [required(item, "text", str) for item in objects(block, "content")]
            return [_plain_text("\n".join(heading + texts))]
        case "tool_reference":
            return [f"[The tool {required(block, 'tool_name', str)} was found.]"]
    raise ValueError(f"a part of type {kind!r} cannot be read here")


def inline(encoded: str, mime_type: str, name: str = "") -> Media:
    """Decode an attachment from base64, in either alphabet."""
    try:
        data = from_base64(encoded)
    except ValueError:
        raise ValueError("an attachment's data is not base64") from None
    if not data:
        raise ValueError("an attachment is empty")
    return Media(data, mime_type.lower(), name)


def mention(*names: str) -> str:
    """Return the line that stands for an attachment whose bytes the history does not hold."""
    return f"[An attachment is not included: {', '.join(filter(None, names))}]"


def _from_url(url: str, name: str = "") -> Part:
    if url[:5].lower() != "data:":
        return mention(name, url)
    header, _, payload = url[5:].partition(",")
    mime_type, *parameters = header.lower().split(";")
    if "base64" not in parameters:
        payload = base64.b64encode(unquote_to_bytes(payload)).decode()
    return inline(payload, mime_type or "text/plain", name)


def _openai_file(fields: JsonObject) -> Part:
    name, data = optional(fields, "filename", str), optional(fields, "file_data", str)
    if data and not data.startswith("data:"):
        suffix = PurePosixPath(name).suffix.lower()
        return inline(data, mimetypes.types_map.get(suffix, "application/pdf"), name)
    url = data or optional(fields, "image_url", str) or optional(fields, "file_url", str)
    return _from_url(url, name) if url else mention(name, required(fields, "file_id", str))


def _anthropic_file(block: JsonObject) -> list[Part]:
    source, title = required(block, "source", dict), optional(block, "title", str)
    context = optional(block, "context", str)
    match kind := required(source, "type", str):
        case "base64":
            mime_type = required(source, "media_type", str)
            return [context, inline(required(source, "data", str), mime_type, title)]
        case "url":
            return [context, _from_url(required(source, "url", str), title)]
        case "file":
            return [context, mention(title, required(source, "file_id", str))]
        case "text":
            return [context, _plain_text(required(source, "data", str), title)]
        case "content":
            parts = [part for item in blocks_of(source) for part in read_parts(item)]
            return [context, *(_plain_text(p, title) if isinstance(p, str) else p for p in parts)]
    raise ValueError(f"a source of type {kind!r} cannot be read")


def _plain_text(text: str, name: str = "") -> Part:
    # A document stays an attachment, so that it is not taken for the user's own words.
    return Media(text.encode(), "text/plain", name) if text else ""


def _wrong_type(name: str, kind: type[Any]) -> str:
    return f"{name!r} must be {_KINDS[kind]}"

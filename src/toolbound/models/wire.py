"""JSON as it goes over the wire."""

import base64
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec import Raw, Struct

from toolbound.core.messages import Media

encode = msgspec.json.Encoder().encode
# Fractions stay as they were written, so that 4.10 reaches a Decimal with its digits.
decode = msgspec.json.Decoder(float_hook=Raw).decode
_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode


class Native(Struct, omit_defaults=True):
    """What `Turn.native` holds."""

    origin: str  # opaque state goes back only to the service that made it
    items: Raw = Raw(b"null")
    prefix: str = ""  # digest of all that preceded the turn, where signatures depend on it
    nudge: str = ""  # what was said just before the turn in place of a forced tool choice
    left_out: tuple[str, ...] = ()  # digests of the files that the provider refused


class WireCall(Struct):
    id: str
    name: str
    arguments: str  # always a JSON object


def members(text: str) -> dict[str, Raw] | None:
    """Return the members of a JSON object, or None if the text is anything else."""
    try:
        return _decode_object(text)
    except (ValueError, RecursionError):
        return None


def as_text(arguments: Any) -> str:
    """Return arguments as JSON text, which some servers send and others do not."""
    if arguments is None:
        return ""
    return arguments if isinstance(arguments, str) else encode(arguments).decode()


def from_sdk(value: Any, refusal: Callable[[Any], Exception]) -> Any:
    """Return an official SDK's objects as plain JSON values, and raise `refusal` for others."""

    def dump(item: Any) -> Any:
        if hasattr(item, "model_dump"):
            return item.model_dump(by_alias=True, exclude_none=True)
        if isinstance(item, Mapping):
            return dict(item)
        raise refusal(item)

    return msgspec.to_builtins(value, enc_hook=dump)


def base64_text(media: Media) -> str:
    return base64.b64encode(media.data).decode()


def data_url(media: Media) -> str:
    return f"data:{media.mime_type};base64,{base64_text(media)}"


def pdf_name(media: Media) -> str:
    """Return a name for a PDF. OpenAI needs one, and reads the type from its ending."""
    name = media.name or "document"
    return name if name.lower().endswith(".pdf") else f"{name}.pdf"

"""Turning the result of a server's tool into a value, or into the error that it reports."""

from typing import Any

from toolbound.core.errors import Code, OutcomeUnknown, ToolError
from toolbound.core.messages import JsonObject, Media
from toolbound.core.results import to_json
from toolbound.core.values import from_base64
from toolbound.tools.repair import decode

# In a result's `_meta`: the code of an error, from a server that knows that it had no effect.
NO_EFFECT = "toolbound/noEffect"


def value_of(result: JsonObject, fails_cleanly: bool) -> Any:
    """Return text, JSON, or a list of those with media. Raises if the server reports an error."""
    blocks = result.get("content") or []
    parts = [_part(block) for block in (blocks if isinstance(blocks, list) else [blocks])]
    texts = [part for part in parts if isinstance(part, str)]
    structured = result.get("structuredContent")
    if result.get("isError"):
        message = "\n".join(texts) or to_json(structured or "The server gave no reason.")
        meta = result.get("_meta")
        code = meta.get(NO_EFFECT) if isinstance(meta, dict) else None
        if isinstance(code, str) and code.isidentifier() and code != Code.APPROVAL_REQUIRED:
            raise ToolError(code[:64], message)
        # Servers report any exception this way, also one that came halfway through a write.
        raise (
            ToolError(Code.TOOL_FAILED, message)
            if fails_cleanly or code
            else OutcomeUnknown(message)
        )
    value = ("\n".join(texts) or None) if structured is None else _joined(structured, texts)
    media = [part for part in parts if isinstance(part, Media)]
    return [*([] if value is None else [value]), *media] if media else value


def _joined(structured: Any, texts: list[str]) -> Any:
    """Return the structured result, and with it any text that does not merely repeat it."""
    fields = structured if isinstance(structured, dict) else {}
    said = [_decoded(text) for text in texts]
    if fields.keys() == {"result"} and structured not in said:  # how servers wrap a plain value
        structured = fields["result"]
    repeats = [structured, *fields.values()]
    if texts in repeats or said in repeats:  # a list, given as one block an item
        return structured
    extra = [
        t for t, value in zip(texts, said, strict=True) if t not in repeats and value not in repeats
    ]
    return {"text": "\n".join(extra), "data": structured} if extra else structured


def structured_in(value: Any, is_wrapped: bool) -> Any:
    """Return the structured content that `value_of` has made a value from."""
    if isinstance(value, dict) and value.keys() == {"text", "data"}:
        value = value["data"]
    is_whole = isinstance(value, dict) and value.keys() == {"result"}
    return {"result": value} if is_wrapped and not is_whole else value


def _decoded(text: str) -> Any:
    """Read JSON exactly. Text whose decimals the SDK has rounded elsewhere is then no repeat."""
    try:
        return decode(text)
    except (ValueError, ArithmeticError, RecursionError):
        return text


def _part(block: Any) -> str | Media:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "image" | "audio", "data": str(data), "mimeType": str(kind)}:
            return _media(data, kind)
        case {"type": "resource", "resource": {"blob": str(data), **rest}}:
            return _media(data, str(rest.get("mimeType") or "application/octet-stream"))
        case {"type": "resource", "resource": {"text": str(text), **rest}}:
            return f"{rest.get('uri', '')}\n{text}".lstrip("\n")
    return to_json(block)  # a link to a resource, or a kind of block that came after us


def _media(data: str, kind: str) -> str | Media:
    if data.startswith("data:"):  # some servers send a whole data URL
        data = data.partition(";base64,")[2] or data
    try:
        return Media(from_base64(data), kind)
    except ValueError:
        return f"(Error: the server's {kind[:100]} is left out, because it is not valid base64.)"

"""What a server's answer to a call is worth: a value, a refusal, or no promise at all."""

from typing import Any

from toolbound.core.errors import Code, OutcomeUnknown, ToolError
from toolbound.core.messages import JsonObject, Media
from toolbound.core.results import to_json
from toolbound.core.values import from_base64
from toolbound.mcp.remote.connection import Exchange, ServerUnavailable, sign_in_fault
from toolbound.tools.repair import decode

# In a result's `_meta`: the code of an error, from a server that knows that it had no effect.
NO_EFFECT = "toolbound/noEffect"

_METHOD_NOT_FOUND, _INVALID_PARAMS, _HEADER_MISMATCH = -32601, -32602, -32020
# Not -32602: both official SDKs also give it for faults that come after the tool has run.
_BEFORE_DISPATCH = {_METHOD_NOT_FOUND, _HEADER_MISMATCH, -32021, -32022}


def value_of(result: JsonObject, fails_cleanly: bool) -> Any:
    """Text, JSON, or a list of those with media. Raises if the server reports an error."""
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
    """The structured result, and with it any text that does not merely repeat it."""
    fields = structured if isinstance(structured, dict) else {}
    said = [_decoded(text) for text in texts]
    if fields.keys() == {"result"} and structured not in said:  # how servers wrap a plain value
        structured = fields["result"]
    repeats = [structured, *fields.values()]
    if texts in repeats or said in repeats:  # a list, given as one block an item
        return structured
    news = [
        t for t, value in zip(texts, said, strict=True) if t not in repeats and value not in repeats
    ]
    return {"text": "\n".join(news), "data": structured} if news else structured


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


def fault_of(error: Exception, http: Exchange) -> ToolError | OutcomeUnknown:
    """A `ToolError` only where the request cannot have reached the tool."""
    import httpx2
    from mcp.shared.exceptions import ConnectionClosedError, MCPError

    if refusal := sign_in_fault(error):
        return ToolError(Code.FORBIDDEN, f"The tool's server was not called: {refusal}.")
    unsent = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
    was_unsent = not http.status and isinstance(error.__cause__, unsent)
    if (error.status if isinstance(error, ServerUnavailable) else http.status) in (401, 403):
        return ToolError(Code.FORBIDDEN, "The tool's server refused the credentials.")
    if was_unsent or isinstance(error, ServerUnavailable) or has_lost_session(error):
        return ToolError("UNAVAILABLE", "The tool's server cannot be reached.", retryable=True)
    if http.status == 429:
        wait = int(http.retry_after[:9]) * 1000 if http.retry_after.isdecimal() else None
        return ToolError(Code.RATE_LIMITED, "The tool's server is busy.", True, wait)
    if http.status == 413:
        return ToolError(
            Code.INVALID_ARGUMENTS, "The arguments are too long for the tool's server."
        )
    if isinstance(error, ConnectionClosedError) or not isinstance(error, MCPError):
        return OutcomeUnknown("The connection to the tool's server was lost.")
    if error.code in _BEFORE_DISPATCH:
        return ToolError(Code.TOOL_FAILED, error.message)
    return OutcomeUnknown(
        f"HTTP {http.status}: {error.message}" if http.status >= 400 else error.message
    )


def has_lost_session(error: Exception) -> bool:
    from mcp.shared.exceptions import SessionNotFoundError

    return isinstance(error, SessionNotFoundError)


def hints_at_a_change(error: Exception) -> bool:
    return getattr(error, "code", None) in (_METHOD_NOT_FOUND, _INVALID_PARAMS, _HEADER_MISMATCH)


def offers_no_tools(error: Exception) -> bool:
    return getattr(error, "code", None) == _METHOD_NOT_FOUND

"""Each provider's way of failing, read into one kind of error."""

import contextlib
import math
import re
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from toolbound.core.backoff import backoff
from toolbound.core.errors import ContextOverflow, ModelError

MAX_WAIT_SECONDS = 120.0
MAX_MESSAGE_CHARACTERS = 2000
# These come as a 429, but waiting does not cure them.
OUT_OF_CREDIT = {
    *("insufficient_quota", "credit_balance_exhausted", "billing_error", "billing_not_active"),
    *("usage_limit_exceeded", "organization_usage_limit_exceeded"),
    *(f"{scope}_spend_limit_exceeded" for scope in ("api_key", "project", "organization")),
    *(f"{kind}_spend_limit_reached" for kind in ("enforced", "contract", "linked_organization")),
}

_OVERFLOW = (
    r"context_length_exceeded|exceed_context_size|request_too_large|model_context_window_exceeded"
    r"|(prompt|input) (is )?too long|maximum (context|prompt) length|maximum model length"
    r"|exceeds? (the )?(model's |available )?context (window|limit|size|length)"
    r"|input token count.*exceeds|too large for model|reduce the length of the messages"
    r"|context length of only|greater than the context length|too many input tokens"
)
# An error inside a 200 stream has no status; one of these says that the request is at fault.
_PERMANENT = (
    r"invalid|authentication|permission|not_found|policy|unsupported|filter|billing|image"
    r"|parameter_unknown|failed_precondition|out_of_range|payment_required|unimplemented"
)
# Gemini threw away a call that its model wrote, which is a mistake to feed back.
_MISTAKES = (
    "malformed_function_call",
    "malformed_tool_call",
    "unexpected_tool_call",
    "too_many_tool_calls",
)
# These blame one file, and not a model that takes no files of its kind.
BAD_FILE = (
    r"invalid_(image|base64|file|audio)|image_(too|parse|file|content|dimensions)|empty_image"
    r"|unsupported_image|media_processing|uploaded an unsupported image|document has no pages"
    r"|(not|unable to|failed to) (process|decode|load|identify|read|parse) (the |input )?"
    r"(image|audio|pdf)|invalid (base64 )?(image|pdf|audio)|(image|pdf|document)\.source\."
    r"|(image|pdf|audio|file)\b.{0,60}(not valid|valid image|corrupt|exceeds? |too large)"
)


def http_failure(status: int, headers: Mapping[str, str], text: bytes) -> ModelError:
    body: Any
    try:
        body = msgspec.json.decode(text)
    except (ValueError, RecursionError):
        body = text.decode(errors="replace")
    if status < 400:
        body = "the server redirects, and redirects are not followed; check the base URL"
    error = failure(body, status)
    if (hint := header_delay(headers)) is not None:
        error.retry_after = hint
    if (verdict := headers.get("x-should-retry")) in ("true", "false"):
        error.retryable = verdict == "true"
    return error


def failure(body: Any, status: int | None = None) -> ModelError:
    """Read an error body. Without a status, it came inside a successful reply."""
    fields = error_fields(body)
    message = _message(fields)[:MAX_MESSAGE_CHARACTERS]
    details = fields.get("details")
    specific = details.get("error_code") if isinstance(details, dict) else None
    labels = (specific, fields.get("code"), fields.get("status"), fields.get("type"))
    names = [label for label in labels if isinstance(label, str) and label]
    code = names[0] if names else None
    if status is None:
        numbers = (fields.get("status_code"), fields.get("code"))
        status = next((n for n in numbers if isinstance(n, int) and 400 <= n < 600), None)
    words = " ".join([*names, message])
    if status != 429 and re.search(_OVERFLOW, words, re.IGNORECASE):
        return ContextOverflow(message, status=status, code=code, body=body)
    if code in _MISTAKES or "invalid sequence as part of ToolUse" in message:  # Bedrock's words
        return ModelError(message, status=status, code="tool_use_failed", body=body)
    if status is None:
        retryable = not re.search(_PERMANENT, " ".join(names), re.IGNORECASE)
    elif status == 500 and fields.get("code") == 500 and fields.get("type") == "server_error":
        retryable = False  # how llama.cpp reports a caller's mistake
    else:
        retryable = status in (408, 409, 429) or status >= 500
    return ModelError(
        message,
        status=status,
        code=code,
        retryable=retryable and OUT_OF_CREDIT.isdisjoint(names),
        retry_after=_body_delay(details),
        body=body,
    )


def retry_delay(error: ModelError, attempt: int) -> float | None:
    """Return the seconds to wait before trying again, or None if that is pointless."""
    if not error.retryable:
        return None
    if error.retry_after is not None:
        return error.retry_after if error.retry_after <= MAX_WAIT_SECONDS else None
    return backoff(attempt + 1, 0.5, 8.0)


def error_fields(body: Any) -> dict[str, Any]:
    if isinstance(body, list) and body:
        body = body[0]
    if not isinstance(body, dict):
        return {"message": body}
    inner = body.get("error")
    if isinstance(inner, dict):
        return inner
    return {"message": inner, **body} if inner else body


def _message(fields: dict[str, Any]) -> str:
    message = str(fields.get("message") or fields.get("detail") or fields.get("code") or "")
    metadata = fields.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw"):  # a router's upstream error
        message += f": {metadata['raw']}"
    printable = re.sub(r"[\x00-\x20\x7f-\x9f]+", " ", message).strip()
    return printable or "the server gave no reason"


def _seconds(text: Any) -> float | None:
    with contextlib.suppress(TypeError, ValueError):
        if math.isfinite(seconds := float(text)):
            return max(0.0, seconds)
    return None


def header_delay(headers: Mapping[str, str]) -> float | None:
    if (milliseconds := _seconds(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    if (hint := headers.get("retry-after")) is None:
        return None
    from email.utils import parsedate_to_datetime

    with contextlib.suppress(ValueError, OverflowError):
        return _seconds(parsedate_to_datetime(hint).timestamp() - time.time())
    return _seconds(hint)


def _body_delay(details: Any) -> float | None:
    for detail in details if isinstance(details, list) else ():
        if isinstance(detail, dict) and "retryDelay" in detail:
            return _seconds(str(detail["retryDelay"]).removesuffix("s"))
    return None

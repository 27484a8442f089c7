"""What a Chat server wants back besides text and calls, put together from a stream's pieces."""

from typing import Any

from toolbound.core.messages import JsonObject

# Any other field of a message or a call may be the server's own state.
_NOT_STATE = frozenset(
    {
        *("role", "name", "content", "refusal", "tool_calls", "index", "id", "type", "function"),
        *("reasoning", "reasoning_content", "reasoning_details"),  # read by name
        *("annotations", "audio", "images", "function_call", "custom", "executed_tools"),
        *("channel", "prefix", "token_id", "token_ids", "logprobs"),
    }
)


def gather(state: dict[str, list[Any]], fields: JsonObject) -> None:
    if not _NOT_STATE.issuperset(fields):
        for name, value in fields.items():
            if value and name not in _NOT_STATE:
                state.setdefault(name, []).append(value)


def gathered(state: dict[str, list[Any]]) -> JsonObject:
    return {name: _whole_value(pieces) for name, pieces in state.items()}


def _whole_value(pieces: list[Any]) -> Any:
    if all(piece == pieces[0] for piece in pieces):
        return pieces[0]
    if all(isinstance(piece, str) for piece in pieces):
        return "".join(pieces)
    if all(isinstance(piece, list) for piece in pieces):
        return [item for piece in pieces for item in piece]
    return pieces[-1]


def coalesce(pieces: list[JsonObject]) -> list[JsonObject]:
    """Join the streamed pieces of each reasoning block, as the unstreamed reply has them."""
    groups: list[list[JsonObject]] = []
    for piece in pieces:
        last = groups[-1][-1] if groups else {}
        joinable = piece.get("type") in ("text", "thinking", "reasoning.text", "reasoning.summary")
        same = all(last.get(key) == piece.get(key) for key in ("type", "index"))
        signed = last.get("signature") and (piece.get("text") or piece.get("thinking"))
        if joinable and same and not signed:
            groups[-1].append(piece)
        else:
            groups.append([piece])
    return [_join(group) for group in groups]


def _join(group: list[JsonObject]) -> JsonObject:
    joined = dict(group[0])
    for piece in group[1:]:
        joined |= {key: value for key, value in piece.items() if value not in (None, "")}
    for key in ("text", "summary"):
        if isinstance(joined.get(key), str):
            joined[key] = "".join(piece.get(key) or "" for piece in group)
    if isinstance(joined.get("thinking"), list):
        joined["thinking"] = coalesce([t for piece in group for t in piece.get("thinking") or ()])
    return joined

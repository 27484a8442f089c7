"""The built-in tool through which a model pages and searches a long result."""

import itertools
import re
from typing import Any

import msgspec

from toolbound.calls.results import refusal, success
from toolbound.calls.session import RunSession
from toolbound.calls.validated import RuntimeTool, ValidatedCall
from toolbound.core.errors import Code, NotFound
from toolbound.core.fact_parts import Outcome, Trust
from toolbound.core.results import fitting_text
from toolbound.store.results import stored_result
from toolbound.tools.contract import Definition
from toolbound.tools.encoding import Encoded

_DEFINITION = {
    "name": "read_result",
    "description": "Read more of a result that was truncated or left out, or search it.",
    "parameters": {
        "type": "object",
        "properties": {
            "id": {"type": "string", "description": "The id in the notice."},
            "offset": {"type": "integer", "description": "The character to start from."},
            "query": {"type": "string", "description": "Text to look for."},
        },
        "required": ["id"],
        "additionalProperties": False,
    },
}
_FRAME = 110  # characters of a page that are not its text
_AROUND_A_MATCH = 160


class ResultReader(RuntimeTool):
    def __init__(self) -> None:
        super().__init__(dict, "read", {"approval": "never"}, Definition.read(_DEFINITION))

    async def perform(self, call: ValidatedCall, session: RunSession) -> Outcome:
        given, user = call.arguments.given, call.context.user
        try:
            stored = await stored_result(session.store.database, given["id"], user)
        except NotFound:
            return refusal(Code.INVALID_ARGUMENTS, "id: there is no stored result with this id")
        source = session.tools.by_name.get(stored.tool)
        if source and not source.allows(user):
            message = "The tool that gave this result is no longer available to this user."
            return refusal(Code.FORBIDDEN, message)
        trust: Trust = "untrusted" if stored.outcome.trust == "untrusted" else "neutral"
        if session.run.program and not (given.get("offset") or given.get("query")):
            value = stored.whole if stored.outcome.is_text else Encoded(stored.whole)
            outcome = success(value, trust, self.options.max_result, self.name, call.state.id)
            return msgspec.structs.replace(outcome, is_secret=stored.is_secret)
        limit = max((source or self).options.max_result, 3 * _FRAME)
        offset = max(given.get("offset", 0), 0)
        if query := given.get("query"):
            page = _matches(stored.whole, query, offset, limit - _FRAME)
        else:
            page = _page(stored.whole, offset, limit - _FRAME)
        outcome = success(page, trust, limit, self.name, call.state.id)
        media = () if offset or query else stored.outcome.media
        return msgspec.structs.replace(outcome, media=media, is_secret=stored.is_secret)


def _page(whole: str, offset: int, room: int) -> dict[str, Any]:
    text = fitting_text(whole[offset : offset + room], room)
    end = offset + len(text)
    return {
        "text": text,
        "next_offset": end if end < len(whole) else None,
        "characters": len(whole),
    }


def _matches(whole: str, query: str, offset: int, room: int) -> dict[str, Any]:
    each = min(room - 40, 2 * _AROUND_A_MATCH + len(query))
    count = max(1, min(20, room // (each + 40)))
    finds = re.compile(re.escape(query[:1000]), re.IGNORECASE).finditer(
        whole, min(offset, len(whole))
    )
    places = [found.start() for found in itertools.islice(finds, count + 1)]
    starts = [max(0, place - min(_AROUND_A_MATCH, each // 4)) for place in places[:count]]
    return {
        "matches": [
            {"offset": start, "text": fitting_text(whole[start : start + each], each)}
            for start in starts
        ],
        "next_offset": places[count] if len(places) > count else None,
    }

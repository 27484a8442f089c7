"""Which tools the model is shown. Each one costs a second or so to read on a CPU."""

import json
from collections.abc import Sequence
from itertools import zip_longest

from toolbound.core.messages import ToolCall, ToolSpec, UserMessage
from toolbound.models.base import Request
from toolbound.models.local.transcript import FINDER, Step, latest_words, since_request, steps_in

MOST_SHOWN = 12  # up to this many, the prompt is the same for every request and stays cached
_CALLER, _READER = "call_tool", "read_result"


def search_call(request: Request) -> ToolCall | None:
    """Return the search of a catalogue with which each request starts, if there is a catalogue."""
    finder = next((tool for tool in request.tools.specs if _role(tool) == FINDER), None)
    if finder is None or steps_in(since_request(request.history)):
        return None
    query = {"query": latest_words(request.history), "limit": MOST_SHOWN // 2}
    return ToolCall(finder.name, json.dumps(query, ensure_ascii=False))


def shown_tools(request: Request) -> list[ToolSpec]:
    """Return the declared and the found tools, or those that fit the request best."""
    steps = steps_in(request.history)
    has_catalogue = any(_role(tool) == FINDER for tool in request.tools.specs)
    found = [tool for step in steps if has_catalogue and step.is_search for tool in _found_by(step)]
    tools = list({tool.name: tool for tool in (*request.tools.specs, *found)}.values())
    if request.forced:
        return [tool for tool in tools if tool.name == request.forced]
    # The reader is of use only after a result has been cut, and that result names it.
    builtins = [
        tool
        for tool in tools
        if _role(tool) not in ("", FINDER, _CALLER)
        and (_role(tool) != _READER or any(tool.name in step.result.content for step in steps))
    ]
    own = [tool for tool in tools if not tool.builtin]
    return [*(own if len(own) <= MOST_SHOWN else _best(own, request)), *builtins]


def _best(tools: list[ToolSpec], request: Request) -> list[ToolSpec]:
    from toolbound.search.tools import ToolIndex

    key = [tool.name for tool in tools]
    if request.tools.cache.get(__name__, (None,))[0] != key:
        request.tools.cache[__name__] = key, ToolIndex(tools)
    index: ToolIndex = request.tools.cache[__name__][1]
    recent = {step.name for step in steps_in(request.history)[-MOST_SHOWN // 3 :]}
    used = [n for n, tool in enumerate(tools) if tool.name in recent]
    # The latest message may be only a reply, such as a name that the model has asked for.
    said = [each.text for each in request.history if isinstance(each, UserMessage)][-2:]
    rankings = [index.rank(words, MOST_SHOWN) for words in reversed(said)]
    ranked = [n for row in zip_longest(*rankings) for n in row if n is not None]
    chosen = list(dict.fromkeys([*used, *ranked, *range(MOST_SHOWN)]))[:MOST_SHOWN]
    return [tools[n] for n in sorted(chosen)]


def _role(tool: ToolSpec) -> str:
    return tool.name.rstrip("_") if tool.builtin else ""  # it gives way to a tool of its name


def _found_by(search: Step) -> Sequence[ToolSpec]:
    if search.result.tools:
        return search.result.tools
    # The listing does not give a tool's effect, so it gets the care that a write needs.
    return [ToolSpec(**definition, effect="write") for definition in search.data.get("tools", ())]

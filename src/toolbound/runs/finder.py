"""The two built-in tools through which a model reaches tools that it was not sent."""

import re
import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from toolbound.calls.results import refusal, success
from toolbound.calls.session import RunSession
from toolbound.calls.validated import RuntimeTool, ValidatedCall
from toolbound.core.background import in_thread
from toolbound.core.call import CallState
from toolbound.core.errors import Code
from toolbound.core.fact_parts import Outcome
from toolbound.core.messages import Results, ToolSpec
from toolbound.core.results import to_json
from toolbound.models.wire import members
from toolbound.search.mode import Mode, chosen_mode
from toolbound.tools.contract import Definition
from toolbound.tools.tool import AnyTool

if TYPE_CHECKING:
    from toolbound.search.lexical import Mask
    from toolbound.search.tools import ToolIndex

Offered = Mapping[str, AnyTool]

USUAL_MATCHES = 5
MOST_MATCHES = 20
_NAMESPACES_TOLD = 30
_SUMMARY_CHARACTERS = 150
_MASKS_KEPT = 256
_NAMESPACE = re.compile(r"([\w-]{1,64}?)(?:\.|__).")

_SEARCH = {
    "name": "search_tools",
    "description": (
        "Find more tools: only some of them are listed here. Search before you conclude that "
        "something cannot be done. Gives the definitions of the best matches."
    ),
    "parameters": {
        "type": "object",
        "properties": {
            "query": {"type": "string", "description": "What the tool should do, or its name."},
            "namespace": {"type": "string", "description": "Search only this group of tools."},
            "limit": {
                "type": "integer",
                "description": f"How many: {USUAL_MATCHES} by default, {MOST_MATCHES} at most.",
            },
        },
        "required": ["query"],
        "additionalProperties": False,
    },
}
_CALL = {
    "name": "call_tool",
    "description": "Call a tool that a search has found.",
    "parameters": {
        "type": "object",
        "properties": {
            "name": {"type": "string", "description": "The tool's name, exactly as found."},
            "arguments": {
                "type": "object",
                "description": "Its arguments, as its parameters describe them.",
                "additionalProperties": True,
            },
        },
        "required": ["name"],
        "additionalProperties": False,
    },
}


def namespace_of(name: str) -> str:
    """Return what stands before the first dot or double underscore of a tool's name."""
    found = _NAMESPACE.match(name)
    return found[1] if found else ""


def _namespaces(names: Iterable[str]) -> list[str]:
    """List the largest first. One tool makes none: FastAPI names each like `read_item__id__get`."""
    sizes = Counter(map(namespace_of, names))
    return [name for name, size in sizes.most_common() if name and size > 1]


class ToolFinder(RuntimeTool):
    """Searches one list of tools, each time among those that a user is offered."""

    def __init__(self, tools: Sequence[AnyTool], mode: Mode | None) -> None:
        super().__init__(dict, "read", {"approval": "never"}, Definition.read(_SEARCH))
        self._tools, self._mode = tools, mode
        self._index: ToolIndex | None = None
        self._indexing = threading.Lock()
        self._masks: dict[tuple[int, str], tuple[Offered, Mask]] = {}

    def spec_for(self, offered: Offered) -> ToolSpec:
        if not (namespaces := _namespaces(offered)):
            return self.spec
        more = ", and more" if len(namespaces) > _NAMESPACES_TOLD else ""
        told = ", ".join(namespaces[:_NAMESPACES_TOLD]) + more
        return msgspec.structs.replace(
            self.spec, description=f"{self.description} Namespaces: {told}."
        )

    async def find(
        self,
        query: str,
        k: int,
        offered: Offered,
        named: str,
        namespace: str = "",
        hurry: bool = False,
    ) -> list[AnyTool]:
        """Return at most `k` tools, best first. The one that the query has `named` leads."""
        found = await in_thread(lambda: self._rank(query, k, offered, namespace, hurry=hurry))
        if (first := offered.get(named)) and namespace in ("", namespace_of(named)):
            return [first, *(tool for tool in found if tool is not first)][:k]
        return found

    async def closest(self, prompt: str, k: int, offered: Offered) -> list[AnyTool]:
        """Return the tools that fit a prompt well enough to be declared unasked."""

        def rank() -> list[AnyTool]:
            from toolbound.search.index import CLOSE

            return self._rank(prompt, k, offered, "", least=CLOSE, hurry=True)

        return await in_thread(rank)

    def _rank(
        self, query: str, k: int, offered: Offered, namespace: str, **options: Any
    ) -> list[AnyTool]:
        with self._indexing:
            if self._index is None:
                from toolbound.search.tools import ToolIndex

                # Not `tool.spec`: abridging a long schema is slow, and loses words.
                specs = [ToolSpec(t.name, t.description, t.schema) for t in self._tools]
                self._index = ToolIndex(specs, chosen_mode(self._mode))
        places = self._index.rank(query, k, self._mask(offered, namespace), **options)
        return [self._tools[place] for place in places]

    def _mask(self, offered: Offered, namespace: str) -> "Mask":
        import numpy as np

        # An entry holds on to its tools, so that their id cannot pass to others.
        if not (known := self._masks.get(key := (id(offered), namespace))):
            flags = [
                tool.name in offered and namespace in ("", namespace_of(tool.name))
                for tool in self._tools
            ]
            if len(self._masks) >= _MASKS_KEPT:
                self._masks.clear()
            known = self._masks[key] = offered, np.array(flags, bool)
        return known[1]

    async def perform(self, call: ValidatedCall, session: RunSession) -> Outcome:
        tools, given = session.tools, call.arguments.given
        offered = tools.offered(call.context.user, call.state.run.submitted.only)
        query, namespace = given["query"], given.get("namespace", "").rstrip("._*")
        if namespace and namespace not in map(namespace_of, offered):
            known = ", ".join(_namespaces(offered)[:_NAMESPACES_TOLD]) or "there are none"
            message = f"namespace: leave it out, or give a known one ({known})"
            return refusal(Code.INVALID_ARGUMENTS, message)
        limit = min(max(int(given.get("limit", USUAL_MATCHES)), 1), MOST_MATCHES)
        named = tools.declared_name(query.strip())
        found = await self.find(query, limit, offered, named, namespace, hurry=True)
        whole, listing = _listing([tool.spec for tool in found], self.options.max_result)
        if tools.program_runner and whole:
            listing["in_programs"] = tools.program_runner.stubs(spec.name for spec in whole)
        # Neutral, like the definitions that are declared: it neither taints nor vouches.
        outcome = success(listing, "neutral", self.options.max_result, tools.reader, call.state.id)
        return msgspec.structs.replace(outcome, tools=await _joining(whole, call.state, session))


def _listing(specs: list[ToolSpec], room: int) -> tuple[list[ToolSpec], dict[str, Any]]:
    """The specs that there is room to give whole, and the result. The best is always whole."""
    if not specs:
        return [], {"tools": [], "note": "No tool matches. Try other words."}
    whole, definitions, others = [], [], []
    room -= len(specs) * 2 * _SUMMARY_CHARACTERS
    for spec in specs:
        definition = {key: getattr(spec, key) for key in ("name", "description", "parameters")}
        size = len(to_json(definition))
        if size <= room or spec is specs[0]:
            whole.append(spec)
            definitions.append(definition)
            room -= size
        else:
            others.append({"name": spec.name, "summary": spec.description[:_SUMMARY_CHARACTERS]})
    more = {"more": others, "note": "For the definition of one of these, search for its name."}
    return whole, {"tools": definitions, **(more if others else {})}


async def _joining(
    found: list[ToolSpec], search: CallState, session: RunSession
) -> tuple[ToolSpec, ...]:
    """What a dialect may add to the request's tools: nothing that could take it past the limit."""
    run = search.run
    if search.is_direct:
        return ()
    known = {spec.name for spec in await session.store.load_toolset(run.history.toolset)}
    for message in run.history.messages:
        if isinstance(message, Results):
            known.update(spec.name for item in message.items for spec in item.tools)
    searches = sum(call.tool == search.tool for call in run.turn_calls)
    new = sum(spec.name not in known for spec in found)
    return tuple(found) if len(known) + new * searches <= session.tools.max_tools else ()


class ToolCaller(RuntimeTool):
    """Its calls are unwrapped before they are recorded. Only a malformed one arrives here."""

    def __init__(self) -> None:
        # Whose arguments they are is not known, so they may hold any tool's secret.
        options = {"approval": "never", "secret": ["arguments"]}
        super().__init__(dict, "read", options, Definition.read(_CALL))

    async def perform(self, call: ValidatedCall, session: RunSession) -> Outcome:
        return refusal(Code.INVALID_ARGUMENTS, "name: must be the name of a tool that was found")

    @staticmethod
    def unwrap(text: str) -> tuple[str, str] | None:
        """The name and the arguments inside, the latter exactly as they were written."""
        given = members(text)
        if not given or given.keys() - {"arguments"} != {"name"}:
            return None
        try:
            name = msgspec.json.decode(given["name"], type=str)
            inner = bytes(given.get("arguments", b"{}")).decode()
            arguments = msgspec.json.decode(inner, type=str) if inner[0] == '"' else inner
        except ValueError:
            return None
        return (name, arguments) if name else None

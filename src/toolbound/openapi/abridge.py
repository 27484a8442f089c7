"""A schema made short enough to send to a model. The whole one is still what is enforced."""

import heapq
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from toolbound.core.messages import JsonObject
from toolbound.core.results import to_json
from toolbound.schema.loose import shortened
from toolbound.schema.walk import DEFINITIONS, map_children, outline

MAX_LISTED = 30  # values of an enum, once lists are cut


class _Cut(NamedTuple):
    """Depth counts properties: an argument is at 1, and a field of it at 2."""

    words: int  # the length of a description
    described: int  # the last depth that has descriptions
    detailed: int  # the last depth whose properties are named
    cuts_lists: bool = False


_BAREST = _Cut(0, 0, 1, True)


def _cuts() -> Iterator[_Cut]:
    """Yield cuts from the mildest on: words before structure, and the deep before the near."""
    yield _Cut(300, 99, 99)
    yield _Cut(120, 99, 99)
    for described in (4, 3, 2, 1):
        yield _Cut(120, described, 99)
    for detailed in (99, 8, 6, 5, 4, 3, 2, 1):
        yield _Cut(120, 1, detailed, True)


def abridged(schema: JsonObject, limit: int) -> JsonObject:
    """Shorten a schema. No argument is left out, so very many of them can exceed the limit."""
    if len(to_json(schema)) <= limit:
        return schema
    attempts = (_Abridgement(schema, cut).within(limit) for cut in _cuts())
    return next(filter(None, attempts), None) or _Abridgement(schema, _BAREST).within(math.inf)


class _Abridgement:
    def __init__(self, schema: JsonObject, cut: _Cut) -> None:
        self._root = {key: value for key, value in schema.items() if key != "$defs"}
        self._definitions = schema.get("$defs", {})
        self._cut = cut
        self._waiting: list[tuple[int, str]] = []  # definitions, by the depth they are met at

    def within(self, limit: float) -> JsonObject:
        """Return the schema after this cut, or nothing as soon as it is seen not to fit."""
        root: JsonObject = self._node(self._root, 0)
        kept: JsonObject = {}
        size = len(to_json(root | {"$defs": kept}))
        while self._waiting and size <= limit:
            depth, name = heapq.heappop(self._waiting)
            if name not in kept:
                kept[name] = self._node(self._definitions[name], depth)
                size += len(to_json({name: kept[name]}))
        if size > limit:
            return {}
        return root | {"$defs": kept} if kept else root

    def _node(self, source: Any, depth: int) -> Any:
        if not isinstance(source, dict):
            return source
        cut, node = self._cut, dict(source)
        description = node.pop("description", "")
        if "properties" in node and depth >= cut.detailed:
            node = outline(node)
        elif cut.cuts_lists:
            # What stood under these would refuse too much once it had lost its detail.
            for key in ("not", "if", "then", "else", "unevaluatedProperties"):
                node.pop(key, None)
            if len(node.get("enum", ())) > MAX_LISTED:
                node["examples"] = node.pop("enum")[:3]
        if name := node.get("$ref", "").removeprefix(DEFINITIONS):
            heapq.heappush(self._waiting, (depth, name))
        node = map_children(
            node, lambda inner, path: self._node(inner, depth + path.startswith("/properties/")), ""
        )
        if description and depth <= cut.described:
            node["description"] = shortened(description, cut.words)
        return node

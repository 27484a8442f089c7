"""A JSON Schema made acceptable to a provider. The full one is always enforced locally."""

import re
from typing import Any

from msgspec import Struct

from toolbound.core.messages import JsonObject
from toolbound.models.wire import encode
from toolbound.schema.standalone import as_meant
from toolbound.schema.walk import (
    DEFINITIONS,
    MAX_FOLDED,
    SUBSCHEMAS,
    first_recursive,
    links,
    map_children,
    reachable,
    references,
    resolve,
)

MAX_NOTE_CHARACTERS = 300
MAX_GRAMMAR_REPEATS = 1000

CONSTRAINTS = frozenset(
    {
        *SUBSCHEMAS,
        *("type", "enum", "const", "required", "pattern", "$ref", "$dynamicRef", "multipleOf"),
        *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength"),
        *("minItems", "maxItems", "uniqueItems", "minContains", "maxContains"),
        *("minProperties", "maxProperties", "dependentRequired", "dependencies"),
    }
)
_BOOKKEEPING = {"$schema", "$id", "$anchor", "$comment", "$defs", "definitions"}
_NOT_AT_ROOT = ("allOf", "anyOf", "oneOf", "not", "enum", "const", "if", "then", "else")
_GEMINI = {
    *("$ref", "type", "format", "title", "description", "enum", "items", "prefixItems"),
    *("minItems", "maxItems", "minimum", "maximum", "anyOf", "oneOf", "properties"),
    *("additionalProperties", "required", "propertyOrdering"),
}
_REPEATS = {"minLength", "maxLength", "minItems", "maxItems"}


class Dropped(Struct, frozen=True):
    path: str  # a JSON pointer into the schema
    keyword: str
    value: Any

    @property
    def constrains(self) -> bool:
        return self.keyword in CONSTRAINTS


def convert(schema: Any, rules: str) -> tuple[JsonObject, list[Dropped]]:
    """Give a plain object root, references only into `$defs`, and keywords the provider knows."""
    try:
        conversion = _Conversion(schema, rules)
        return conversion.run(), conversion.dropped
    except (RecursionError, TypeError, AttributeError, ValueError):
        # One odd schema must not fail the request that all the other tools share.
        return {"type": "object", "properties": {}}, [Dropped("#", "properties", None)]


def with_note(node: JsonObject, left_out: JsonObject) -> JsonObject:
    """Tell the model in words what the schema can no longer say."""
    notes = [f"{key}: {encode(value).decode()}" for key, value in left_out.items()]
    if note := ", ".join(n for n in notes if len(n) <= MAX_NOTE_CHARACTERS and "$ref" not in n):
        return {**node, "description": f"{node.get('description', '')} ({note})".lstrip()}
    return node


class _Conversion:
    def __init__(self, source: Any, rules: str) -> None:
        self.source = as_meant(source) if isinstance(source, dict) else {}
        self.rules = rules
        self.dropped: list[Dropped] = []
        self.names: dict[str, str] = {}
        self.definitions: JsonObject = {}
        self.waiting: list[str] = []
        self.folded = 0

    def run(self) -> JsonObject:
        root = self.node(self.flat(self.source, "#"), "#")
        while self.waiting:
            pointer = self.waiting.pop()
            self.definitions[self.names[pointer]] = self.node(
                resolve(pointer, self.source), pointer
            )
        if self.rules == "gemini":
            self.open_cycles()
        return {**root, "$defs": self.definitions} if self.definitions else root

    def flat(self, node: Any, path: str, within: tuple[str, ...] = ()) -> JsonObject:
        """Fold references and combinators at the root into one list of properties."""
        self.folded += 1
        if self.folded > MAX_FOLDED:
            raise ValueError("references multiply without end")
        node = dict(node) if isinstance(node, dict) else {}
        if (pointer := node.pop("$ref", None)) and pointer not in within:
            within += (pointer,)
            node["allOf"] = [resolve(pointer, self.source), *node.get("allOf", ())]
        root = {**node, "type": "object", "properties": dict(node.get("properties") or {})}
        left_out = {key: root.pop(key) for key in _NOT_AT_ROOT if key in root}
        for part in left_out.pop("allOf", ()):
            self.require_all(root, self.flat(part, path, within), path)
        for key in ("anyOf", "oneOf"):
            _require_any(root, [self.flat(part, path, within) for part in left_out.get(key, ())])
        self.dropped += [Dropped(path, key, value) for key, value in left_out.items()]
        return with_note(root, left_out)

    def require_all(self, root: JsonObject, part: JsonObject, path: str) -> None:
        for name, sub in part.pop("properties").items():
            known = root["properties"].setdefault(name, sub)
            if known != sub:
                root["properties"][name] = {"allOf": [known, sub]}
        _add_required(root, part.pop("required", ()))
        for key, value in part.items():
            if root.setdefault(key, value) != value and key in CONSTRAINTS:
                self.dropped.append(Dropped(path, key, value))

    def node(self, source: Any, path: str) -> JsonObject:
        if not isinstance(source, dict):
            source = {"not": {}} if source is False else {}
        node = self.modern(source, path)
        left_out = {key: value for key, value in node.items() if not self.keeps(key, value)}
        self.dropped += [Dropped(path, key, value) for key, value in left_out.items()]
        node = map_children({k: v for k, v in node.items() if k not in left_out}, self.node, path)
        if "$ref" in node:
            node["$ref"] = DEFINITIONS + self.define(node["$ref"])
        node = with_note(node, {k: v for k, v in left_out.items() if _worth_saying(k, v)})
        if self.rules == "gemini" and "$ref" in node and len(node) > 1:
            reference = node.pop("$ref")
            node["anyOf"] = [{"$ref": reference}]
        return node

    def modern(self, node: JsonObject, path: str) -> JsonObject:
        """Return the same meaning in the spelling that providers expect."""
        node = {key: value for key, value in node.items() if key not in _BOOKKEEPING}
        if len(parts := node.get("allOf", ())) == 1 and isinstance(parts[0], dict):
            rest = {key: value for key, value in node.items() if key != "allOf"}
            if not CONSTRAINTS & rest.keys():
                return self.modern({**parts[0], **rest}, path)
        if self.rules == "gemini" and parts and all(map(self.is_object, parts)):
            node = self.modern(self.flat(node, path), path)
        types = node.get("type")
        if types == "array" or (isinstance(types, list) and "array" in types):
            node.setdefault("items", {})
        if not isinstance(node.get("required", []), list):
            del node["required"]
        if self.rules == "gemini" and "const" in node:
            node["enum"] = [node.pop("const")]
        return node

    def is_object(self, node: Any) -> bool:
        if isinstance(node, dict) and "$ref" in node:
            node = resolve(node["$ref"], self.source)
        return isinstance(node, dict) and node.get("type") == "object"

    def keeps(self, key: str, value: Any) -> bool:
        if key == "$ref":
            return bool(resolve(value, self.source))
        if self.rules == "gemini":
            if key == "enum":
                return all(type(item) in (str, int, float) for item in value)
            return key in _GEMINI
        if self.rules == "grammar" and key in _REPEATS:
            return bool(value <= MAX_GRAMMAR_REPEATS)
        if self.rules == "grammar" and key == "pattern":
            return bool(re.fullmatch(r"\^((?!\(\?|\\[^.]|\d{4,}\}).)*\$", value))
        return key not in ("$dynamicRef", "dependencies")

    def define(self, pointer: str) -> str:
        if pointer not in self.names:
            name = re.sub(r"[^A-Za-z0-9_.-]", "_", pointer.rpartition("/")[2].strip("#")) or "Root"
            if name in self.definitions:
                name += f"_{len(self.names)}"
            self.names[pointer] = name
            self.definitions[name] = {}
            self.waiting.append(pointer)
        return self.names[pointer]

    def open_cycles(self) -> None:
        """Open each cycle, since Gemini takes one only through properties that are not required."""
        graph = links(self.definitions)
        if first_recursive(graph) is None:
            return
        leads_to = {name: reachable(name, graph) for name in graph}

        def opened(node: JsonObject, path: str, owner: str) -> JsonObject:
            cyclic = [
                name
                for name, sub in node.get("properties", {}).items()
                if name in node.get("required", ())
                and any(owner in leads_to[target] for target in references(sub))
            ]
            if cyclic:
                self.dropped.append(Dropped(path, "required", cyclic))
                node = {**node, "required": [n for n in node["required"] if n not in cyclic]}
                node = with_note(node, {"also required": cyclic})
            return map_children(node, lambda sub, at: opened(sub, at, owner), path)

        for name, node in self.definitions.items():
            if name in leads_to[name]:
                self.definitions[name] = opened(node, DEFINITIONS + name, name)


def _worth_saying(key: str, value: Any) -> bool:
    return value is not None and (key in CONSTRAINTS or key in ("default", "examples"))


def _add_required(root: JsonObject, names: Any) -> None:
    if names:
        root["required"] = list(dict.fromkeys([*root.get("required", ()), *names]))


def _require_any(root: JsonObject, branches: list[JsonObject]) -> None:
    shapes: dict[str, list[Any]] = {}
    for branch in branches:
        for name, sub in branch["properties"].items():
            if sub not in shapes.setdefault(name, []):
                shapes[name].append(sub)
    for name, subs in shapes.items():
        root["properties"].setdefault(name, subs[0] if len(subs) == 1 else {"anyOf": subs})
    if branches:
        first = branches[0].get("required", ())
        _add_required(root, [n for n in first if all(n in b.get("required", ()) for b in branches)])

"""Following a schema's references, and visiting the schemas inside it."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import unquote

from toolbound.core.messages import JsonObject

DEFINITIONS = "#/$defs/"
MAX_FOLDED = 5000  # references that are written out in one schema
JSON_TYPES: dict[type, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    type(None): "null",
    list: "array",
    dict: "object",
}

# Keywords whose values are schemas; all others hold data, such as names and defaults.
_NAMED = {"properties", "patternProperties", "dependentSchemas"}
_LISTED = {"anyOf", "oneOf", "allOf", "prefixItems"}
_SINGLE = {
    *("items", "additionalItems", "additionalProperties", "contains", "propertyNames"),
    *("not", "if", "then", "else", "unevaluatedItems", "unevaluatedProperties"),
}
SUBSCHEMAS = frozenset(_NAMED | _LISTED | _SINGLE)


def pointer_steps(reference: str) -> list[str]:
    """Return the keys in the JSON pointer that follows a reference's `#`."""
    steps = reference.partition("#")[2].split("/")[1:]
    return [unquote(step).replace("~1", "/").replace("~0", "~") for step in steps]


def descend(node: Any, steps: Iterable[str]) -> Any:
    """Return what stands at the end of these steps, or None."""
    try:
        for step in steps:
            node = node[int(step) if isinstance(node, list) else step]
    except (LookupError, TypeError, ValueError):
        return None
    return node


def lookup(reference: Any, root: JsonObject) -> Any:
    """Return the target of a local reference, or None if it has none."""
    is_local = isinstance(reference, str) and (reference == "#" or reference.startswith("#/"))
    return descend(root, pointer_steps(reference)) if is_local else None


def resolve(reference: Any, root: JsonObject) -> Any:
    """Return the target of a local reference, or else the schema that admits anything."""
    return {} if (target := lookup(reference, root)) is None else target


def root_parts(schema: JsonObject) -> Iterator[JsonObject]:
    return parts([schema], schema)


def parts(schemas: list[Any], root: JsonObject) -> Iterator[JsonObject]:
    """Yield every schema that may apply to the same value as one of these."""
    return visit(schemas, ("allOf", "anyOf", "oneOf", "then", "else"), partial(resolve, root=root))


def visit(
    schemas: Iterable[Any], keywords: Iterable[str], follow: Callable[[Any], Any] | None = None
) -> Iterator[JsonObject]:
    """Yield these schemas and those under these keywords, each once and the nearest first.

    With `follow`, which returns the target of a reference, it goes through references too.
    """
    waiting, seen = list(schemas), set()
    for schema in waiting:
        if isinstance(schema, dict) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            if follow and "$ref" in schema:
                waiting.append(follow(schema["$ref"]))
            for key in filter(schema.__contains__, keywords):
                if key in _NAMED and isinstance(schema[key], dict):
                    waiting += schema[key].values()
                else:
                    waiting += schema[key] if isinstance(schema[key], list) else [schema[key]]


def everything_in(schemas: Iterable[Any], root: JsonObject) -> Iterator[JsonObject]:
    """Yield these schemas and all that lie inside them, at any depth and through references."""
    return visit(schemas, SUBSCHEMAS, partial(resolve, root=root))


def field_names(schema: JsonObject) -> set[str]:
    """Return the name of each property that a schema declares, at any depth."""
    inside = everything_in([schema], schema)
    return {name for part in inside for name in part.get("properties") or ()}


def map_children(node: JsonObject, change: Callable[[Any, str], Any], path: str) -> JsonObject:
    """Return a copy in which each schema directly inside is replaced by `change(it, its path)`."""
    mapped = {}
    for key, value in node.items():
        if key in _NAMED:
            value = {name: change(sub, f"{path}/{key}/{name}") for name, sub in value.items()}
        elif key in _LISTED:
            value = [change(sub, f"{path}/{key}/{index}") for index, sub in enumerate(value)]
        elif key in _SINGLE and (isinstance(value, dict) or key == "items"):
            value = change(value, f"{path}/{key}")
        mapped[key] = value
    return mapped


def references(node: JsonObject) -> Iterator[str]:
    """Yield the names of the definitions that a converted schema refers to directly."""
    found = (part["$ref"] for part in visit([node], SUBSCHEMAS) if "$ref" in part)
    return (reference.removeprefix(DEFINITIONS) for reference in found)


def links(definitions: JsonObject) -> dict[str, set[str]]:
    return {name: set(references(node)) for name, node in definitions.items()}


def first_recursive(graph: dict[str, set[str]]) -> str | None:
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as cycle:
        return str(cycle.args[1][0])
    return None


def reachable(name: str, graph: dict[str, set[str]]) -> set[str]:
    seen, waiting = set(graph[name]), list(graph[name])
    while waiting:
        new = graph[waiting.pop()] - seen
        seen |= new
        waiting += new
    return seen


def written_out(schema: JsonObject) -> JsonObject:
    """Return a converted schema with each definition where it is used.

    One that is recursive, or that would grow too large, is returned as it is.
    """
    root = dict(schema)
    definitions, followed = root.pop("$defs", {}), 0

    def expand(node: JsonObject, path: str) -> JsonObject:
        nonlocal followed
        if "$ref" not in node:
            return map_children(node, expand, path)
        followed += 1
        if followed > MAX_FOLDED:
            raise RecursionError
        beside = {key: value for key, value in node.items() if key != "$ref"}
        return expand(definitions[node["$ref"].removeprefix(DEFINITIONS)] | beside, path)

    try:
        return expand(root, "") if definitions else schema
    except RecursionError:
        return schema


def outline(schema: JsonObject) -> JsonObject:
    """Return what is left of a schema when all that lies inside it is left out."""
    return {"type": schema["type"]} if "type" in schema else {}


def without(schema: Any, hidden: Collection[str], root: JsonObject, depth: int = 0) -> Any:
    """Return the schema with bound arguments taken out of each part that describes its root."""
    if not hidden or not isinstance(schema, dict) or depth > 8:
        return schema
    schema = dict(schema)
    if "$ref" in schema:
        schema["allOf"] = [*schema.get("allOf", ()), resolve(schema.pop("$ref"), root)]
    if "properties" in schema:
        schema["properties"] = {k: v for k, v in schema["properties"].items() if k not in hidden}
    if "required" in schema:
        schema["required"] = [name for name in schema["required"] if name not in hidden]
    if "dependentRequired" in schema:
        schema["dependentRequired"] = {
            name: [other for other in needed if other not in hidden]
            for name, needed in schema["dependentRequired"].items()
            if name not in hidden
        }
    for key in schema.keys() & {"allOf", "anyOf", "oneOf"}:
        schema[key] = [without(part, hidden, root, depth + 1) for part in schema[key]]
    return schema

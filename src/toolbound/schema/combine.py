"""Joining converted schemas, in the plainest spelling that has the right meaning."""

from typing import Any

from toolbound.core.messages import JsonObject
from toolbound.schema.keywords import plain_keywords
from toolbound.schema.loose import mapping, strings, text
from toolbound.schema.walk import SUBSCHEMAS

# Keywords whose schemas describe the value itself, and not a member of it.
SAME_VALUE = frozenset({"$ref", "allOf", "anyOf", "oneOf", "not", "if", "then", "else"})
NESTING = SUBSCHEMAS | {"$ref"}


def all_of(schema: JsonObject, parts: list[JsonObject]) -> JsonObject:
    if len(parts) == 1:
        (part,) = parts
        clashing = {key for key in schema.keys() & part.keys() if schema[key] != part[key]}
        # Some keywords read their neighbours, as additionalProperties reads properties.
        has_own = not NESTING.isdisjoint(schema) and not part.keys() <= {"$ref", "anyOf"}
        if clashing <= {"description", "default"} and not has_own:
            return part | schema
    return schema | {"allOf": parts} if parts else schema


def any_of(branches: list[JsonObject], sources: list[Any]) -> JsonObject:
    # OpenAPI 3.0 has no type "null", so generators write a branch that is only nullable.
    branches = [
        {"type": "null"} if source == {"nullable": True} else branch
        for branch, source in zip(branches, sources, strict=True)
    ]
    if all(branch.keys() - {"description"} == {"const"} for branch in branches):
        meanings = [
            f"{branch['const']}: {meaning}"
            for branch, source in zip(branches, sources, strict=True)
            if (meaning := text(mapping(source).get("title")) or branch.get("description"))
        ]
        listed = {"enum": [branch["const"] for branch in branches]}
        return plain_keywords(listed | {"description": "; ".join(meanings)}, [])
    return branches[0] if len(branches) == 1 else {"anyOf": branches}


def or_null(schema: JsonObject) -> JsonObject:
    told = {key: schema[key] for key in ("description", "default") if key in schema}
    rest = {key: value for key, value in schema.items() if key not in told}
    if rest.keys() == {"anyOf"}:
        return told | {"anyOf": [*rest["anyOf"], {"type": "null"}]}
    if "const" in rest or not SAME_VALUE.isdisjoint(rest):
        return told | {"anyOf": [rest, {"type": "null"}]}
    if rest.get("enum") == [None] or rest.keys() <= {"format"}:
        return schema
    if (types := strings(rest.get("type"))) and "null" not in types:
        rest["type"] = [*types, "null"]
    if None not in rest.get("enum", [None]):
        rest["enum"] = [*rest["enum"], None]
    return rest | told

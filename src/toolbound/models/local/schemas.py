"""A tool's schema, as a short description for the prompt and as grammars for its values."""

import json
from typing import Any

import jsonschema_rs
from llguidance import LLMatcher

from toolbound.core.messages import JsonObject, ToolSpec
from toolbound.core.values import map_scalars, nodes
from toolbound.models.local.template import declare
from toolbound.schema.walk import lookup, map_children

_TOLD = ("type", "enum", "const", "format", "description", "default")
_LONGEST_DESCRIPTION = 600
_NULL = {"type": "null"}
_DEEPEST = 4
_STYLE = {
    "item_separator": ", ",
    "key_separator": ": ",
    "whitespace_flexible": False,
    "coerce_one_of": True,
    "lenient": True,
}


def resolve(schema: Any, root: JsonObject) -> JsonObject:
    """The schema behind a reference, and behind "this or null"."""
    for _ in range(_DEEPEST):
        if not isinstance(schema, dict):
            return {}
        rest = {key: value for key, value in schema.items() if key not in ("$ref", "anyOf")}
        options = [each for each in _worth_writing(schema.get("anyOf", [])) if each != _NULL]
        if isinstance(schema.get("$ref"), str):
            target = lookup(schema["$ref"], root)
            schema = {**target, **rest} if isinstance(target, dict) else rest
        elif len(options) == 1 and isinstance(options[0], dict):
            schema = {**options[0], **rest}
        else:
            break
    return dict(schema)


def _worth_writing(options: list[Any]) -> list[Any]:
    """A decimal may be a number or the text of one, and the model need not know of the text."""
    kinds = [option.get("type") if isinstance(option, dict) else None for option in options]
    if "number" not in kinds:
        return options
    pairs = zip(options, kinds, strict=True)
    return [each for each, kind in pairs if kind != "string" or "pattern" not in each]


def describe(tool: ToolSpec) -> JsonObject:
    """The tool with only what helps to call it. The grammar enforces the rest."""
    parameters = _outline(tool.parameters, tool.parameters, 0)
    parameters.pop("description", None)
    return declare(tool.name, tool.description, parameters)


def _outline(declared: Any, root: JsonObject, depth: int) -> JsonObject:
    schema = resolve(declared, root)
    outline = {key: schema[key] for key in _TOLD if schema.get(key) is not None}
    if "description" in outline:
        outline["description"] = brief(outline["description"])
    if depth > _DEEPEST:
        return outline
    if options := schema.get("anyOf") or schema.get("oneOf"):
        outline["anyOf"] = [_outline(option, root, depth + 1) for option in options]
    if parts := schema.get("allOf"):
        outline["allOf"] = [_outline(part, root, depth + 1) for part in parts]
    if "items" in schema:
        outline["items"] = _outline(schema["items"], root, depth + 1)
    if "properties" in schema:
        fields = schema["properties"].items()
        outline["properties"] = {name: _outline(each, root, depth + 1) for name, each in fields}
        outline["required"] = schema.get("required", [])
    return outline


def brief(text: str) -> str:
    text = " ".join(str(text).split())
    if len(text) <= _LONGEST_DESCRIPTION:
        return text
    start = text[:_LONGEST_DESCRIPTION]
    return start[: start.rfind(". ") + 1] or start


def grammar(schema: JsonObject, before: str = "", open_ended: bool = False) -> str:
    """A Lark grammar for one JSON value.

    A model's token may span the end of the value and the punctuation after it, which
    `open_ended` allows. A schema that no grammar expresses admits any object.
    """
    start = f"start: {json.dumps(before) if before else ''} value {'TAIL' if open_ended else ''}"
    bodies: list[JsonObject] = [_closed(schema), {"type": "object"} if schema else {}]
    for body in bodies:
        value = json.dumps({**body, "x-guidance": _STYLE})
        text = f"{start}\nTAIL: /[,}}\\n][^a-z]*/\nvalue: %json {value}"
        if not LLMatcher.validate_grammar(text):
            break
    return text


def problem(schema: JsonObject, value: Any) -> str:
    """Return why a value does not fit the schema, or "". An undeclared key does not fit."""
    try:
        validator = jsonschema_rs.validator_for(_closed(schema), offline=True)
    except ValueError:
        return ""  # a pattern that only Python reads, which the tool's own validation will apply
    return next((error.message for error in validator.iter_errors(value)), "")


def says_the_same(first: Any, second: Any) -> bool:
    """Tell whether two JSON values differ only in how they spell a scalar, as "5" and 5.0 do."""

    def plain(value: Any) -> Any:
        return map_scalars(value, lambda item: str(item).casefold().removesuffix(".0"))

    return bool(plain(first) == plain(second))


def _closed(schema: JsonObject) -> JsonObject:
    """Return the schema with no room for undeclared keys, which a model would otherwise make up."""

    def close(node: Any, _: str = "") -> Any:
        if not isinstance(node, dict):
            return node
        closed = map_children(node, close, "")
        if closed.get("properties"):
            closed.setdefault("additionalProperties", False)
        return closed

    # Where several schemas describe one object, each would refuse the keys of the others.
    objects = (node for _, node in nodes(schema) if isinstance(node, dict))
    is_composed = any(
        "allOf" in node or ("properties" in node and node.keys() & {"anyOf", "oneOf", "if"})
        for node in objects
    )
    return schema if is_composed else dict(close(schema))

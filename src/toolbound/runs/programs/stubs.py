"""Tools as Python sees them: their names, and their signatures as typed stubs."""

import builtins
import keyword
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from pydantic import PydanticUserError

from toolbound.core.messages import JsonObject
from toolbound.schema.walk import lookup
from toolbound.tools.tool import AnyTool

IMPORTS = """from collections.abc import Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, Literal, NotRequired, TypedDict
"""
DEEPEST = 5
MOST_TYPES = 40  # for one tool; what lies beyond is Any

_TAKEN = {*keyword.kwlist, *dir(builtins), "asyncio", "date", "datetime", "time", "Any", "Decimal"}
_TAKEN |= {"Mapping", "Sequence", "Literal", "NotRequired", "TypedDict"}
_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_ALSO_TAKEN = {"date": "date", "date-time": "datetime", "time": "time"}
_ALSO_TAKEN["date-time-local"] = "datetime"
_EXAMPLES: dict[str, Any] = {"string": "", "integer": 0, "number": 0, "boolean": True, "array": []}


def identifier(name: str) -> str:
    plain = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)
    return f"{plain}_" if keyword.iskeyword(plain) else plain


def _public(name: str) -> str:
    """Return a name that the type checker can import from the stubs."""
    return f"t{name}" if name.startswith("_") or not name else name


def python_names(tools: Iterable[AnyTool]) -> dict[str, AnyTool]:
    """Return tools by their names in a program. A name that is one already comes first."""
    named: dict[str, AnyTool] = {}
    for tool in sorted(tools, key=lambda tool: identifier(tool.name) != tool.name):
        name = _public(identifier(tool.name))
        while name in named or name in _TAKEN:
            name += "_"
        named[name] = tool
    return named


def parameter_names(tool: AnyTool) -> dict[str, str]:
    """Return a tool's parameters by their names in a program."""
    named: dict[str, str] = {}
    for name in sorted(
        tool.schema.get("properties", {}), key=lambda name: identifier(name) != name
    ):
        alias = identifier(name)
        while alias in named:
            alias += "_"
        named[alias] = name
    return named


def result_schema(tool: AnyTool) -> JsonObject:
    """Return the schema of what a program receives. Empty if that is not known."""
    contract = tool.contract
    if "result" not in tool.hooks:
        if contract.definition and contract.definition.result_schema:
            return contract.definition.result_schema
        with suppress(PydanticUserError):
            if contract.result_type:
                return contract.result_type.json_schema(mode="serialization")
    return {}


def stubs_of(tools: dict[str, AnyTool]) -> str:
    """Write the stubs of tools, after the types of their results."""
    types = _Types(set(tools))
    lines = [
        f"async def {name}({tool.stub_parameters or _parameters(tool)}) "
        f"-> {types.of_result(tool, name)}: ..."
        for name, tool in tools.items()
    ]
    return "\n".join([*types.definitions.values(), *lines])


def _parameters(tool: AnyTool) -> str:
    schema, listed = tool.schema, []
    for alias, name in parameter_names(tool).items():
        kinds = dict.fromkeys(_accepted(schema["properties"][name], schema, 0))
        default = "" if name in schema.get("required", ()) else " = ..."
        listed.append(f"{alias}: {' | '.join(kinds)}{default}")
    is_open = schema.get("additionalProperties") not in (None, False) or "properties" not in schema
    return ", ".join([*["*"] * bool(listed), *listed, *["**more: Any"] * is_open])


def _accepted(schema: Any, root: JsonObject, depth: int) -> list[str]:
    """List the types that a parameter takes. They are wide, since validation has the last word."""
    found = []
    for each, kind in _alternatives(schema, root) if depth < DEEPEST else [({}, "")]:
        if kind == "array":
            items = dict.fromkeys(_accepted(each.get("items"), root, depth + 1))
            found.append(f"Sequence[{' | '.join(items)}]")
        elif kind == "object":
            found.append("Mapping[Any, Any]")
        else:
            found.append(_SCALARS.get(kind, "Any"))
            found += ["Decimal"] * (kind == "number")
            found += filter(None, [_ALSO_TAKEN.get(str(each.get("format")))])
    return ["Any"] if "Any" in found else found


def _alternatives(schema: Any, root: JsonObject, depth: int = 0) -> list[tuple[JsonObject, str]]:
    """List the schemas that a value may fit, each with its one type, or with none if unknown."""
    if not isinstance(schema, dict) or depth > DEEPEST:
        return [({}, "")]
    if isinstance(reference := schema.get("$ref"), str):
        name, target = reference.rpartition("/")[2], lookup(reference, root)
        named = {"title": name, **target} if isinstance(target, dict) and name != "#" else None
        return _alternatives(named, root, depth + 1)
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return [found for each in options for found in _alternatives(each, root, depth + 1)]
    kinds = schema.get("type", "")
    return [(schema, str(kind)) for kind in (kinds if isinstance(kinds, list) else [kinds])]


class _Types:
    """The TypedDicts of results. One that several tools share is written once."""

    def __init__(self, taken: set[str]) -> None:
        self.definitions: dict[str, str] = {}
        self._taken = taken | _TAKEN
        self._names: dict[str, str] = {}  # by their fields
        self._most = 0

    def of_result(self, tool: AnyTool, name: str) -> str:
        schema, self._most = result_schema(tool), len(self.definitions) + MOST_TYPES
        return self._of(schema, schema, f"{name}_result", ())

    def _of(self, schema: Any, root: JsonObject, name: str, within: tuple[Any, ...]) -> str:
        found = [self._one(*each, root, name, within) for each in _alternatives(schema, root)]
        return "Any" if "Any" in found else " | ".join(dict.fromkeys(found))

    def _one(
        self, schema: JsonObject, kind: str, root: JsonObject, name: str, within: tuple[Any, ...]
    ) -> str:
        if schema in within or len(within) > DEEPEST or len(self.definitions) >= self._most:
            return "Any"
        within = (*within, schema)
        if kind == "string" and 0 < len(words := schema.get("enum", ())) <= 20:
            return f"Literal{list(words)!r}"
        if kind == "array":
            return f"list[{self._of(schema.get('items'), root, name, within)}]"
        if kind != "object":
            return _SCALARS.get(kind, "Any")
        if not schema.get("properties"):
            return f"dict[str, {self._of(schema.get('additionalProperties'), root, name, within)}]"
        fields = []
        for key, field in schema["properties"].items():
            written = self._of(field, root, key, within)
            is_there = key in schema.get("required", ()) or (
                isinstance(field, dict) and "default" in field
            )
            fields.append(f"{key!r}: {written if is_there else f'NotRequired[{written}]'}")
        return self._named(str(schema.get("title") or name), ", ".join(fields))

    def _named(self, title: str, fields: str) -> str:
        if fields not in self._names:
            words = re.split(r"[\W_]", title)
            name = _public(identifier("".join(word[:1].upper() + word[1:] for word in words)))
            while name in self.definitions or name in self._taken:
                name += "_"
            self._names[fields] = name
            self.definitions[name] = f"{name} = TypedDict({name!r}, {{{fields}}})"
        return self._names[fields]


def example_result(tool: AnyTool) -> Any:
    """Make a value of the shape that a tool returns."""

    def example(schema: Any, depth: int) -> Any:
        each, kind = _alternatives(schema, root)[0]
        if kind != "object" or depth > DEEPEST:
            return _EXAMPLES.get(kind)
        return {key: example(part, depth + 1) for key, part in each.get("properties", {}).items()}

    root = result_schema(tool)
    return example(root, 0)

"""Tools as one provider is told of them, and the way back to their declared names."""

import hashlib
import re
import sys
from collections.abc import Container, Mapping, Sequence
from typing import Any

from msgspec import Struct

from toolbound.core.messages import JsonObject, ToolSpec
from toolbound.models.base import Toolset
from toolbound.models.schema import Dropped, convert
from toolbound.models.strict import Spend, make_strict
from toolbound.models.wire import encode, members

_TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_ANTHROPIC_PARAMETER = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_ANTHROPIC_BUDGET = Spend(tools=20, optional=24, unions=16)
_RAISED_BUDGET = Spend(tools=256, optional=sys.maxsize, unions=sys.maxsize)


class WireTool(Struct, frozen=True):
    declared: str
    name: str
    description: str
    schema: JsonObject
    strict: bool | None  # None where the provider has no strict mode
    loose_because: str = ""
    dropped: tuple[Dropped, ...] = ()  # left out of `schema`, and still enforced locally
    renamed: Mapping[str, str] = {}  # parameters, from declared name to wire name
    spend: Spend = Spend()

    def wire_arguments(self, arguments: str) -> str:
        return _rename(arguments, self.renamed) if self.renamed else arguments

    def declared_arguments(self, arguments: str) -> str:
        if not self.renamed:
            return arguments
        return _rename(arguments, {wire: name for name, wire in self.renamed.items()})


class Offer:
    def __init__(self, specs: Sequence[ToolSpec], rules: str, strict: bool, left: Spend) -> None:
        self._rules = rules
        self._strict = strict
        self.tools: list[WireTool] = []
        self.encoded: dict[Any, Any] = {}
        for spec, name in zip(specs, wire_names([spec.name for spec in specs]), strict=True):
            tool = _convert(spec, name, rules, strict, left)
            self.tools.append(tool)
            left -= tool.spend
        self.by_wire_name = {tool.name: tool for tool in self.tools}
        self.by_declared_name = {tool.declared: tool for tool in self.tools}

    def extras(self, specs: Sequence[ToolSpec], known: Container[str]) -> list[WireTool]:
        """Convert tools that join later. They get none of a budget that may be spent."""
        named = {wire_name(spec.name): spec for spec in specs}
        return [
            _convert(spec, name, self._rules, self._strict, Spend())
            for name, spec in named.items()
            if name not in known
        ]


def strict_budget(provider: str, model: str) -> Spend:
    """Return how much of strict schemas a request to Claude may hold. The clouds allow less."""
    is_raised = provider == "anthropic" and re.match(r"claude-(opus|sonnet)-5-6", model)
    return _RAISED_BUDGET if is_raised else _ANTHROPIC_BUDGET


def offer_for(
    tools: Toolset,
    rules: str,
    strict: bool,
    beside: WireTool | None = None,
    budget: Spend = _ANTHROPIC_BUDGET,
) -> Offer:
    left = budget - beside.spend if beside else budget
    key = (Offer, rules, strict, left)
    if key not in tools.cache:
        tools.cache[key] = Offer(tools.specs, rules, strict, left)
    offer: Offer = tools.cache[key]
    return offer


def convert_output(
    schema: JsonObject, rules: str, strict: bool, tools: Toolset, budget: Spend = _ANTHROPIC_BUDGET
) -> WireTool:
    key = (convert_output, rules, strict, budget)
    known: tuple[JsonObject, WireTool] | None = tools.cache.get(key)
    if known is None or known[0] != schema:
        output = _convert(ToolSpec("answer", "", schema), "answer", rules, strict, budget)
        known = tools.cache[key] = schema, output
    return known[1]


def wire_name(name: str, taken: Container[str] = (), legal: re.Pattern[str] = _TOOL_NAME) -> str:
    """Return a name that every provider takes, whichever other tools are offered."""
    if legal.fullmatch(name):
        return name
    stem = re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_")
    stem = stem if stem[:1].isalpha() else f"_{stem}"
    digest = name
    while True:
        digest = hashlib.sha256(digest.encode(errors="replace")).hexdigest()
        if (candidate := f"{stem[:57]}_{digest[:6]}") not in taken:
            return candidate


def wire_names(names: Sequence[str], legal: re.Pattern[str] = _TOOL_NAME) -> list[str]:
    taken = set(names)
    mapped = []
    for name in names:
        mapped.append(wire_name(name, taken, legal))
        taken.add(mapped[-1])
    return mapped


def _convert(spec: ToolSpec, name: str, rules: str, strict: bool, left: Spend) -> WireTool:
    schema, dropped = convert(spec.parameters, rules)
    renamed: dict[str, str] = {}
    if rules == "anthropic":
        schema, renamed = _legal_parameters(schema)
    has_mode = rules in ("openai", "anthropic", "gemini")
    reason, spend = "", Spend()
    if has_mode and not strict:
        reason = "strict mode is off"
    elif has_mode and (lost := [drop for drop in dropped if drop.constrains]):
        reason = f"{lost[0].keyword} at {lost[0].path} cannot be sent"
    elif has_mode:
        fitted = make_strict(schema, rules)
        if isinstance(fitted, str):
            reason = fitted
        elif rules == "anthropic" and not fitted[1].within(left):
            reason = "the request's budget for strict schemas is spent"
        else:
            schema, spend = fitted
    # Strict mode is worth more than a pattern, which is enforced locally anyway.
    is_too_exact = strict and reason and spec.baseline
    if is_too_exact and (plain := _convert(spec.as_locked(), name, rules, strict, left)).strict:
        return plain
    mode = not reason if has_mode else None
    return WireTool(
        spec.name, name, spec.description, schema, mode, reason, tuple(dropped), renamed, spend
    )


def _legal_parameters(schema: JsonObject) -> tuple[JsonObject, dict[str, str]]:
    names = list(schema["properties"])
    pairs = zip(names, wire_names(names, _ANTHROPIC_PARAMETER), strict=True)
    renamed = {name: wire for name, wire in pairs if name != wire}
    if renamed:
        properties = {renamed.get(name, name): sub for name, sub in schema["properties"].items()}
        required = [renamed.get(name, name) for name in schema.get("required", ())]
        schema = {**schema, "properties": properties, "required": required}
    return schema, renamed


def _rename(arguments: str, names: Mapping[str, str]) -> str:
    given = members(arguments) or {}
    renamed = {names.get(name, name): value for name, value in given.items()}
    # Given under both names, an argument is left for validation to refuse.
    if renamed.keys() == given.keys() or len(renamed) != len(given):
        return arguments
    return encode(renamed).decode()

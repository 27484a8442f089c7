"""Conditions on a call's arguments, which allow it, ask a person about it or deny it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from toolbound.core.errors import Code, ConfigurationError, ToolError
from toolbound.core.messages import JsonObject
from toolbound.core.results import to_json
from toolbound.mcp.matchers import Answers, Matcher, all_of, matcher
from toolbound.mcp.settings import naming
from toolbound.schema.walk import field_names, parts
from toolbound.tools.callables import Hook
from toolbound.tools.encoding import encode_arguments
from toolbound.tools.tool import AnyTool
from toolbound.tools.validation import parse

ACTIONS = ("allow", "ask", "deny")


@dataclass(frozen=True, slots=True)
class Clause:
    """A test of all the values that a call has in these arguments."""

    names: tuple[str, ...]  # a dot leads into an object
    test: Matcher
    needs_value: bool  # a server's default may be just what `not` is meant to catch

    @property
    def arguments(self) -> set[str]:
        return {part for name in self.names for part in (name, name.partition(".")[0])}

    def answers(self, arguments: Mapping[str, Any]) -> Answers:
        values = [value for name in self.names for value in _values(arguments, name)]
        absent: Answers = {None if self.needs_value else False}
        found = (absent if value is None else self.test(value) for value in values)
        return {answer for answers in found for answer in answers} or absent


@dataclass(frozen=True, slots=True)
class Condition:
    action: str
    clauses: tuple[Clause, ...]  # all must hold

    def fits(self, tool: AnyTool) -> bool:
        return all(clause.arguments.intersection(tool.contract.names) for clause in self.clauses)

    def answers(self, arguments: Mapping[str, Any]) -> Answers:
        return all_of(clause.answers(arguments) for clause in self.clauses)

    @property
    def names(self) -> list[str]:
        return [name for clause in self.clauses for name in clause.names]


def read_conditions(rule: Mapping[str, Any], folder: str) -> list[Condition]:
    """Read a rule's `allow`, `ask` and `deny`. Each is one condition, or a list of them."""
    found = []
    for action in (action for action in ACTIONS if action in rule):
        given = rule[action]
        for each in given if isinstance(given, list) and given else [given]:
            with naming(action):
                is_read = isinstance(each, Condition)
                found.append(each if is_read else Condition(action, _clauses(each, folder)))
    return found


def _clauses(given: Any, folder: str) -> tuple[Clause, ...]:
    if not isinstance(given, Mapping) or not given:
        raise ConfigurationError("a condition names arguments, as in {path: {under: FOLDER}}")
    clauses = []
    for key, tests in given.items():
        names = tuple(name.strip() for name in str(key).split(","))
        if tests is None:
            raise ConfigurationError(f'{key} has no test; quote a list of names, as in "a, b"')
        clauses.append(Clause(names, matcher(tests, folder), "not" in tests))
    return tuple(clauses)


def _values(value: Any, name: str) -> Iterator[Any]:
    """Yield the values under a name, and None for each item of a list that has none."""
    if isinstance(value, list):
        for item in value:
            yield from list(_values(item, name)) or [None]
    elif name and isinstance(value, Mapping):
        first, _, rest = (name, "", "") if name in value else name.partition(".")
        yield from _values(value.get(first), rest)
    elif value is not None:
        yield {} if name else value  # no test can judge an object


@dataclass(frozen=True, slots=True)
class _Defaults:
    """One way in which a server may fill in what a call leaves out."""

    root: JsonObject
    makes_objects: bool  # an object that is left out is made from the defaults of its fields

    def filled(self, value: Any, schemas: list[Any], depth: int) -> Any:
        """Return a value with its defaults, down to so many levels of fields."""
        if not depth or not isinstance(value, list | dict):
            return value
        shapes = list(parts(schemas, self.root))
        if isinstance(value, list):
            return [self.filled(item, [s.get("items") for s in shapes], depth) for item in value]
        result = dict(value)
        for name, declared in (f for shape in shapes for f in shape.get("properties", {}).items()):
            default = declared.get("default") if isinstance(declared, dict) else None
            if value.get(name) is not None:
                result[name] = self.filled(result[name], [declared], depth - 1)
            elif default is not None and name in value:
                result[name] = {}  # a null may or may not mean the default; no test judges this
            elif default is not None:
                result[name] = self.filled(default, [declared], depth - 1)
            elif self.makes_objects and (made := self.filled({}, [declared], depth - 1)):
                result[name] = made
        return result


@dataclass(frozen=True, slots=True)
class _ConditionsHook:
    conditions: tuple[Condition, ...]
    schema: JsonObject

    def __call__(self, /, **arguments: Any) -> Literal["allow", "ask"] | None:
        """Let a denial beat a question, and a question an allowance, in whatever order."""
        given, schema = parse(encode_arguments(arguments)), self.schema
        depth = 1 + max(name.count(".") for each in self.conditions for name in each.names)
        readings = [_Defaults(schema, way).filled(given, [schema], depth) for way in (False, True)]
        is_allowed = is_asked = False
        for condition in self.conditions:
            answers = {answer for values in readings for answer in condition.answers(values)}
            if condition.action == "allow":
                is_allowed |= answers == {True}
            elif condition.action == "deny" and True in answers:
                names = " and ".join(n for n in condition.names if list(_values(readings[-1], n)))
                raise ToolError(Code.FORBIDDEN, f"The policy does not allow this {names}.")
            else:
                is_asked |= answers != {False}
        return "ask" if is_asked else "allow" if is_allowed else None


def conditions_of(tool: AnyTool) -> tuple[Condition, ...]:
    hook = tool.hooks.get("conditions")
    return hook.function.conditions if hook and isinstance(hook.function, _ConditionsHook) else ()


def with_conditions(tool: AnyTool, conditions: Iterable[Condition]) -> AnyTool:
    """Return the tool under those of the conditions whose arguments it has."""
    if not (fitting := [condition for condition in conditions if condition.fits(tool)]):
        return tool
    judged = tool.with_options()
    judge = _ConditionsHook((*conditions_of(tool), *fitting), tool.schema)
    judged.hooks["conditions"] = Hook("conditions", judge, ())
    return judged


def tested_arguments(tool: AnyTool) -> set[str]:
    """Name the tool's arguments that a condition looks at."""
    clauses = (clause for condition in conditions_of(tool) for clause in condition.clauses)
    return {name for clause in clauses for name in clause.arguments if name in tool.contract.names}


def misfit(conditions: Iterable[Condition], tools: list[AnyTool]) -> str | None:
    """Say why a condition could never apply. Misspelt, it would leave tools unguarded."""
    for condition in conditions:
        if names := [name for name in condition.names if not any(_takes(t, name) for t in tools)]:
            return f"names {names[0]!r}, which none of its tools takes"
        if not any(map(condition.fits, tools)):
            return f"names {' and '.join(condition.names)}, which none of its tools takes together"
    return None


def _takes(tool: AnyTool, name: str) -> bool:
    first, *inner = name.split(".")
    if name in tool.contract.names or first not in tool.contract.names:
        return name in tool.contract.names
    declared = tool.schema["properties"].get(first)
    is_free_form = "$ref" not in to_json(declared) and not field_names(declared)
    return is_free_form or set(inner) <= field_names(tool.schema)

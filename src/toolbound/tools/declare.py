"""Declaring tools: the two decorators, and options for many tools at once."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, Unpack, overload

from toolbound.core.errors import ConfigurationError
from toolbound.tools.context import Context
from toolbound.tools.options import Effect, ReadOptions, WriteOptions
from toolbound.tools.tool import AnyTool, Tool

P = ParamSpec("P")
R = TypeVar("R")
Result = TypeVar("Result", covariant=True)
Deps = TypeVar("Deps")

BOTH_FORMS = "use @tool.read if it only looks things up, or @tool.write if it changes anything"


class TakesContext(Protocol[Deps, P, Result]):
    """A function that starts with `ctx`, from which a type checker learns the deps it needs."""

    def __call__(self, ctx: Context[Deps], *args: P.args, **kwargs: P.kwargs) -> Result: ...


class Decorator(Protocol):
    @overload
    def __call__(
        self, function: TakesContext[Deps, P, R], /
    ) -> Tool[Concatenate[Context[Deps], P], R, Deps]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Tool[P, R, object]: ...


class Declare:
    """`tool.read` and `tool.write`: bare, with options, or called on a function."""

    @overload
    def read(
        self, function: TakesContext[Deps, P, R], /, **options: Unpack[ReadOptions]
    ) -> Tool[Concatenate[Context[Deps], P], R, Deps]: ...
    @overload
    def read(
        self, function: Callable[P, R], /, **options: Unpack[ReadOptions]
    ) -> Tool[P, R, object]: ...
    @overload
    def read(self, /, **options: Unpack[ReadOptions]) -> Decorator: ...
    def read(self, function: Any = None, /, **options: Any) -> Any:
        """Declare a tool that changes nothing, and so may run early, in parallel and again."""
        return _declare(function, "read", options)

    @overload
    def write(
        self, function: TakesContext[Deps, P, R], /, **options: Unpack[WriteOptions]
    ) -> Tool[Concatenate[Context[Deps], P], R, Deps]: ...
    @overload
    def write(
        self, function: Callable[P, R], /, **options: Unpack[WriteOptions]
    ) -> Tool[P, R, object]: ...
    @overload
    def write(self, /, **options: Unpack[WriteOptions]) -> Decorator: ...
    def write(self, function: Any = None, /, **options: Any) -> Any:
        """Declare a tool that has an effect, and so runs in order and at most once."""
        return _declare(function, "write", options)

    def __call__(self, *args: object, **options: object) -> None:
        raise ConfigurationError(f"@tool alone does not say what a function does: {BOTH_FORMS}")


def _declare(function: Any, effect: Effect, options: dict[str, Any]) -> Any:
    if function is None:
        return lambda function: _declare(function, effect, options)
    if isinstance(function, functools.partial) and isinstance(function.func, Tool):
        # It keeps the guards of the tool in it, and their hooks still see what is fixed.
        fixed = inspect.signature(function.func.function).bind_partial(
            *function.args, **function.keywords
        )
        bind = {name: lambda ctx, value=value: value for name, value in fixed.arguments.items()}
        function = function.func.with_options(bind=bind)
    if isinstance(function, Tool):
        return function.with_options(effect, **options)
    return Tool(function, effect, options)


tool = Declare()


def configure(tools: Iterable[AnyTool], rules: Mapping[str, Mapping[str, Any]]) -> list[AnyTool]:
    """Return copies of tools with options, or `effect`, set by name or glob. Later rules win.

    A rule passes over what a tool cannot take: an argument that it lacks, or on a read an option
    of writes. A rule or an argument that fits no tool at all is an error, since a misspelt one
    would leave tools unguarded.
    """
    unused = {
        (pattern, name) for pattern, rule in rules.items() for name in ("", *_arguments(rule))
    }
    configured = []
    for each in tools:
        options: dict[str, Any] = {}
        for pattern, rule in rules.items():
            if pattern == each.name or fnmatchcase(each.name, pattern):
                unused -= {(pattern, name) for name in ("", *each.contract.names)}
                fitting = _fitting(rule, each)
                options |= fitting | {"bind": options.get("bind", {}) | fitting.get("bind", {})}
        if options.get("effect", each.effect) == "read":
            options = {k: v for k, v in options.items() if k not in _OF_WRITES}
        configured.append(each.with_options(**options) if options else each)
    if unused:
        pattern, name = min(unused)
        fault = f"names {name!r}, which none of its tools takes" if name else "matches no tool"
        raise ConfigurationError(f"the rule {pattern!r} {fault}")
    return configured


def configure_local(
    reads: Iterable[AnyTool], rules: Mapping[str, Mapping[str, Any]] | None
) -> list[AnyTool]:
    """Configure reads that send their arguments nowhere, so that they ask about no address.

    What looks like one in them, as `o.total/100` does, can carry nothing away.
    """
    asking = {
        pattern: {"approval": "always", **rule} if rule.get("approvers") else rule
        for pattern, rule in (rules or {}).items()
    }
    return configure([read.with_options(approval="never") for read in reads], asking)


_OF_WRITES = WriteOptions.__annotations__.keys() - ReadOptions.__annotations__.keys()
_NAME_ARGUMENTS = ("bind", "volatile", "secret", "destinations")


def _named(rule: Mapping[str, Any], option: str) -> list[str]:
    value = rule.get(option) or ()
    return [value] if isinstance(value, str) else list(value)


def _arguments(rule: Mapping[str, Any]) -> list[str]:
    return [name for option in _NAME_ARGUMENTS for name in _named(rule, option)]


def _fitting(rule: Mapping[str, Any], target: AnyTool) -> dict[str, Any]:
    fitting = dict(rule)
    for option in rule.keys() & _NAME_ARGUMENTS:
        kept = [name for name in _named(rule, option) if name in target.contract.names]
        fitting[option] = {name: rule[option][name] for name in kept} if option == "bind" else kept
    return fitting

"""Reading users' callables: what they are, what they are annotated with, and how to call them."""

import copy
import functools
import inspect
import re
import sys
import types
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Any

from toolbound.core.background import in_thread
from toolbound.core.errors import ConfigurationError
from toolbound.tools.context import Context

Parameter = inspect.Parameter


def underlying(function: Any) -> Any:
    """Return the plain function behind a partial, a wrapper, a method or a callable object."""
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function)
    if inspect.isroutine(function) or inspect.isclass(function):
        return getattr(function, "__func__", function)
    return type(function).__call__


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


def takes_self(function: Any) -> bool:
    """Tell whether this is a method taken from its class, and so has no instance yet."""
    return next(iter(inspect.signature(function).parameters), None) in ("self", "cls")


def callers_names() -> dict[str, Any]:
    """Return the local names around a declaration, which postponed annotations may refer to."""
    frame: types.FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").startswith("toolbound.tools"):
        frame = frame.f_back
    found: dict[str, Any] = {}
    while frame and frame.f_locals is not frame.f_globals:
        found = {**frame.f_locals, **found}
        if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
            break  # a function; a class body also sees the function around it
        frame = frame.f_back
    return found


def resolved(annotation: Any, function: Any, local_names: Mapping[str, Any]) -> Any:
    if annotation is Parameter.empty:
        return Any
    holder = types.SimpleNamespace(__annotations__={"value": annotation})
    module_names = getattr(underlying(function), "__globals__", {})
    return typing.get_type_hints(holder, module_names, local_names, include_extras=True)["value"]


def is_context(annotation: Any) -> bool:
    if isinstance(annotation, str):
        return bool(re.fullmatch(r"['\"]?(\w+\.)?Context(\[.*\])?( \| None)?['\"]?", annotation))
    origin = typing.get_origin(annotation)
    if origin in (typing.Union, types.UnionType, typing.Annotated):
        return is_context(typing.get_args(annotation)[0])
    return (origin or annotation) is Context


async def run(function: Callable[[], Any], awaited: bool) -> Any:
    """Call a user's function without blocking the event loop."""
    value = function() if awaited else await in_thread(function)
    return await value if inspect.isawaitable(value) else value


class Hook:
    """A function that asks, by the names of its parameters, for some of a call's arguments."""

    def __init__(
        self, role: str, function: Callable[..., Any], arguments: Collection[str], leading: int = 0
    ) -> None:
        self.function = function
        self.is_async = is_async(function)
        parameters = list(inspect.signature(function).parameters.values())
        self.is_method = takes_self(function)
        self._takes_rest = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self._wants: list[tuple[Parameter, str]] = []
        for parameter in parameters[self.is_method :]:
            name = parameter.name
            if parameter.kind in (Parameter.VAR_KEYWORD, Parameter.VAR_POSITIONAL):
                continue
            if is_context(parameter.annotation) or (name == "ctx" and name not in arguments):
                self._wants.append((parameter, "context"))
            elif leading:
                leading -= 1
                self._wants.append((parameter, "leading"))
            elif name in arguments:
                self._wants.append((parameter, "one"))
            elif name in ("args", "arguments"):
                self._wants.append((parameter, "all"))
            elif parameter.default is Parameter.empty:
                offered = ", ".join([*arguments, "ctx", "arguments"])
                raise ConfigurationError(
                    f"{role} asks for {name!r}, but can ask only for: {offered}"
                )

    @property
    def arguments(self) -> list[str]:
        """Name the arguments that it asks for one by one."""
        return [parameter.name for parameter, want in self._wants if want == "one"]

    def on(self, instance: object) -> "Hook":
        if not self.is_method:
            return self
        bound = copy.copy(self)
        bound.function, bound.is_method = types.MethodType(self.function, instance), False
        return bound

    def bound(
        self, values: Mapping[str, Any], context: Context, leading: Any = None
    ) -> Callable[[], Any]:
        positional = []
        named = dict(values) if self._takes_rest else {}
        for parameter, want in self._wants:
            if want != "one":
                value = context if want == "context" else dict(values) if want == "all" else leading
            elif parameter.name in values or parameter.default is Parameter.empty:
                value = values.get(parameter.name)
            else:
                value = parameter.default
            if parameter.kind is Parameter.POSITIONAL_ONLY:
                positional.append(value)
            else:
                named[parameter.name] = value
        return functools.partial(self.function, *positional, **named)

    async def __call__(
        self, values: Mapping[str, Any], context: Context, leading: Any = None
    ) -> Any:
        return await run(self.bound(values, context, leading), self.is_async)

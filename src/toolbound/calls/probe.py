"""The three places where a tracer may wrap the runtime: a run, a model's turn and a call."""

import functools
import sys
from collections.abc import Callable, Coroutine
from importlib import import_module
from typing import Any, Literal, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

probe: Any = None  # has a method for each place, which is given the function and its arguments
is_chosen = False  # the application has turned tracing on or off itself


def probed(
    place: Literal["run", "turn", "call"],
) -> Callable[[Callable[P, Coroutine[Any, Any, T]]], Callable[P, Coroutine[Any, Any, T]]]:
    def decorate(work: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
        @functools.wraps(work)
        def start(*args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
            if probe is None and "opentelemetry.sdk" in sys.modules and not is_chosen:
                import_module("toolbound.telemetry").follow_application()
            if probe is None:
                return work(*args, **kwargs)
            wrapped: Coroutine[Any, Any, T] = getattr(probe, place)(work, *args, **kwargs)
            return wrapped

        return start

    return decorate

"""The application's hooks on a prompt, a request to the model, a call and an answer."""

import re
from collections.abc import Callable, Coroutine, Iterable, Iterator
from functools import partial, wraps
from typing import Any, Generic, Literal, NamedTuple, ParamSpec, TypeVar

from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import JsonObject
from toolbound.core.values import clean
from toolbound.models.base import Request
from toolbound.tools import callables
from toolbound.tools.context import Context

Place = Literal["prompt", "request", "call", "answer"]
P = ParamSpec("P")
T = TypeVar("T")

_WORDS = re.compile(r"\w+").findall
_RETURNS = {"prompt": str, "request": Request, "call": dict, "answer": str}


class Middleware:
    """Override the hooks that you need. Each may be async, and returns None to change nothing.

    Words that a hook adds for the model are untrusted, unless `trusted` says that no outsider can
    have chosen them.
    """

    trusted = False

    def prompt(self, text: str, ctx: Context) -> Any:
        """Return the prompt to record and send in place of this one, or raise `Stop`."""

    def request(self, request: Request, ctx: Context) -> Any:
        """Return the request to send in place of this one, or raise `Stop`."""

    def call(self, tool: str, arguments: JsonObject, ctx: Context) -> Any:
        """Return the arguments to validate in place of these, or raise `ToolError`."""

    def answer(self, text: str, ctx: Context) -> Any:
        """Return the text to record and show in place of the model's, or raise `Stop`."""


class Observer(Middleware):
    """Middleware that is wrapped around a run, a turn and a call, and changes none of them.

    Each method is given the function that does the work, and its arguments. The outermost agent's
    first observer serves the whole run.
    """

    around_run: Callable[..., Coroutine[Any, Any, Any]]
    around_turn: Callable[..., Coroutine[Any, Any, Any]]
    around_call: Callable[..., Coroutine[Any, Any, Any]]


def observer_among(middleware: Iterable[Middleware]) -> Observer | None:
    return next((each for each in middleware if isinstance(each, Observer)), None)


def observed(
    place: Literal["run", "turn", "call"],
) -> Callable[[Callable[P, Coroutine[Any, Any, T]]], Callable[P, Coroutine[Any, Any, T]]]:
    """Let an observer wrap a function whose second argument is the run's session."""

    def decorate(work: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
        @wraps(work)
        def start(*args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
            session: Any = args[1]
            if (observer := session.caller.observer) is None:
                return work(*args, **kwargs)
            around: Callable[..., Coroutine[Any, Any, T]] = getattr(observer, f"around_{place}")
            return around(work, *args, **kwargs)

        return start

    return decorate


def checked_middleware(given: Iterable[Middleware] | None) -> tuple[Middleware, ...]:
    found = (given,) if isinstance(given, Middleware | type) else tuple(given or ())
    for each in found:
        if not isinstance(each, Middleware):
            raise ConfigurationError(f"middleware takes instances of Middleware, not {each!r:.60}")
    return found


def hooked(middleware: Iterable[Middleware], place: Place) -> Iterator[Middleware]:
    """Yield those that have a hook at this place."""
    usual = getattr(Middleware, place)
    return (m for m in middleware if getattr(getattr(m, place), "__func__", None) is not usual)


async def run_middleware(middleware: Middleware, place: Place, *arguments: Any) -> Any:
    """Run one hook, and return what it gives in place of its input, or None."""
    hook = getattr(middleware, place)
    changed = await callables.run(partial(hook, *arguments), callables.is_async(hook))
    if changed is not None and not isinstance(changed, _RETURNS[place]):
        raise ConfigurationError(
            f"{type(middleware).__name__}.{place} returns a {_RETURNS[place].__name__} or None, "
            f"not {type(changed).__name__}"
        )
    return changed


class Rewritten(NamedTuple, Generic[T]):
    value: T
    added_by: str = ""  # the first middleware that added words, and is not trusted


async def rewrite_text(
    middleware: Iterable[Middleware], place: Place, text: str, context: Context
) -> Rewritten[str]:
    added_by = ""
    for each in hooked(middleware, place):
        changed = await run_middleware(each, place, text, context)
        if changed is None or changed == text:
            continue
        if not changed.strip():
            name = type(each).__name__
            raise ConfigurationError(f"{name}.{place} has left no text; raise Stop to end a run")
        if not (added_by or each.trusted) and adds_words([text], [changed]):
            added_by = type(each).__name__
        text = clean(changed)
    return Rewritten(text, added_by)


def adds_words(before: Iterable[str], after: Iterable[str]) -> bool:
    return not set(_WORDS(" ".join(after))) <= set(_WORDS(" ".join(before)))

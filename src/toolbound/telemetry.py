"""OpenTelemetry spans and metrics, under the GenAI conventions."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from toolbound.calls.logs import log
from toolbound.calls.middleware import Observer
from toolbound.calls.session import RunSession
from toolbound.core.call import CallState
from toolbound.core.errors import MissingExtra
from toolbound.core.facts import CallFact, CallFinished, CallHeld, TurnTaken
from toolbound.core.messages import Usage
from toolbound.core.redaction import Redactor, secrets_revealed_by
from toolbound.core.run import RunState
from toolbound.core.tally import code_of, kind_of
from toolbound.models.base import Toolset
from toolbound.runs.batch import EarlyReads
from toolbound.runs.content import NO_SUCH_TOOL, call_content, turn_content
from toolbound.runs.turn import AgentConfig

try:
    from opentelemetry import context, metrics, trace
except ImportError as error:
    raise MissingExtra("Tracing", "otel") from error

__all__ = ["Tracing", "instrument", "uninstrument"]

CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

_CONTENT_ON = ("true", "span_only", "span_and_event")
_PROVIDERS = {
    "openai-chat": "openai",
    "gemini": "gcp.gemini",
    "gemini-interactions": "gcp.gemini",
    "bedrock": "aws.bedrock",
    "bedrock-converse": "aws.bedrock",
    "vertex": "gcp.vertex_ai",
    "azure": "azure.ai.openai",
    "azure-chat": "azure.ai.openai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
_SECONDS = [0.01 * 2**n for n in range(-4, 17)]
_TOKENS = [4**n for n in range(14)]
_COUNTS = [0, *(2**n for n in range(9))]

Attributes = dict[str, Any]
Content = Callable[[Redactor], Attributes]

_default: "Tracing | None" = None
_is_chosen = False


def instrument(
    tracer_provider: trace.TracerProvider | None = None,
    meter_provider: metrics.MeterProvider | None = None,
    *,
    content: bool | None = None,
) -> None:
    """Give these options' `Tracing` to every agent and toolbox that has none of its own."""
    global _default, _is_chosen
    _default, _is_chosen = Tracing(tracer_provider, meter_provider, content=content), True


def uninstrument() -> None:
    """Stop tracing by default, even though the application has set up OpenTelemetry."""
    global _default, _is_chosen
    _default, _is_chosen = None, True


def default_tracing() -> "Tracing | None":
    """Return what `instrument` has chosen, or else tracing to the application's global provider."""
    if _is_chosen:
        return _default
    providers = trace.get_tracer_provider(), metrics.get_meter_provider()
    stand_ins = ("opentelemetry.trace", "opentelemetry.metrics")
    if not all(type(provider).__module__.startswith(stand_ins) for provider in providers):
        try:
            instrument()
        except Exception:  # nobody asked for this, so it must not fail a run
            log.exception("Tracing is off; it needs opentelemetry-api 1.30 or later")
            uninstrument()
    return _default


@dataclass(slots=True)
class _Operation:
    span: trace.Span
    labels: Attributes  # few enough values for a metric
    content: Content | None = None
    is_measured: bool = True
    is_dropped: bool = False


@dataclass(slots=True)
class _Scope:
    """The run that is being advanced in this context."""

    run: RunState
    context: context.Context
    # A value is known to be secret only once a call has used it, perhaps turns after it was
    # said. So spans with content are ended, with their true times, when the root run lets go.
    unended: list[tuple[_Operation, int]] = field(default_factory=list)


_scope: ContextVar[_Scope | None] = ContextVar("toolbound_scope", default=None)


class Tracing(Observer):
    """Middleware that traces, by default to the global providers. `content` adds what was said."""

    def __init__(
        self,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
        *,
        content: bool | None = None,
    ) -> None:
        if content is None:
            content = os.environ.get(CONTENT_VARIABLE, "").lower() in _CONTENT_ON
        tracer = trace.get_tracer("toolbound", tracer_provider=tracer_provider)
        meter = metrics.get_meter("toolbound", meter_provider=meter_provider)

        def histogram(name: str, unit: str, bounds: list[Any]) -> metrics.Histogram:
            return meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=bounds)

        self._tracer, self._content = tracer, content
        self._durations = {
            "invoke_agent": histogram("gen_ai.invoke_agent.duration", "s", _SECONDS),
            "chat": histogram("gen_ai.client.operation.duration", "s", _SECONDS),
            "execute_tool": histogram("gen_ai.execute_tool.duration", "s", _SECONDS),
        }
        self._tokens = histogram("gen_ai.client.token.usage", "{token}", _TOKENS)
        self._turns = histogram("gen_ai.invoke_agent.inference_calls", "{call}", _COUNTS)
        self._calls = histogram("gen_ai.invoke_agent.tool_calls", "{call}", _COUNTS)

    async def around_run(
        self, work: Callable[..., Awaitable[None]], config: AgentConfig, session: RunSession
    ) -> None:
        run, outer = session.run, _scope.get()
        steps, calls = run.own_steps, run.own_calls
        labels = {"gen_ai.agent.name": config.name, **_model_labels(config.model.name)}
        with self._operation("invoke_agent", config.name, session, labels) as operation:
            scope = _Scope(run, context.get_current())
            is_nested = outer is not None and outer.run.root is run.root
            if outer and is_nested:
                scope.unended = outer.unended
            token = _scope.set(scope)
            try:
                await work(config, session)
            finally:
                _scope.reset(token)
                if not is_nested:
                    _end(scope.unended, session)
                operation.span.set_attribute("toolbound.run.status", run.status)
            if run.status in ("failed", "stopped"):
                operation.labels["error.type"] = run.status
        self._turns.record(run.own_steps - steps, operation.labels)
        self._calls.record(run.own_calls - calls, operation.labels)

    async def around_turn(
        self,
        work: Callable[..., Awaitable[None]],
        config: AgentConfig,
        session: RunSession,
        tools: Toolset,
        step: int,
        early: EarlyReads,
    ) -> None:
        run, labels = session.run, _model_labels(config.model.name)
        position = len(run.history.messages)
        with self._operation("chat", labels["gen_ai.request.model"], session, labels) as operation:
            await work(config, session, tools, step, early)
            if run.last_turn and run.last_turn.step == step:
                self._note_turn(operation, run.last_turn)
                operation.content = partial(turn_content, run, run.last_turn, position, tools)
            else:
                operation.labels["error.type"] = "timeout"

    def _note_turn(self, operation: _Operation, taken: TurnTaken) -> None:
        turn = taken.turn
        if turn.model:
            answered = _model_labels(turn.model)  # it may have been a fallback
            operation.labels["gen_ai.provider.name"] = answered["gen_ai.provider.name"]
            operation.labels["gen_ai.response.model"] = answered["gen_ai.request.model"]
        host, _, port = turn.server.rpartition(":")
        if port.isdecimal():
            operation.labels |= {"server.address": host.strip("[]"), "server.port": int(port)}
        if turn.response_id:
            operation.span.set_attribute("gen_ai.response.id", turn.response_id)
        reason = ("tool_call" if turn.calls else "stop") if turn.stop == "end" else turn.stop
        operation.span.set_attributes(
            {"gen_ai.response.finish_reasons": [reason], **_usage_attributes(turn.usage)}
        )
        for kind, count in ("input", turn.usage.input_tokens), ("output", turn.usage.output_tokens):
            self._tokens.record(count, {**operation.labels, "gen_ai.token.type": kind})

    async def around_call(
        self,
        work: Callable[..., Awaitable[list[CallFact]]],
        call: CallState,
        session: RunSession,
        *order: Any,
        **mode: Any,
    ) -> list[CallFact]:
        if call.finished or (call.status == "waiting" and time.time() < call.expires):
            return await work(call, session, *order, **mode)  # there is nothing to do
        if self._content:
            await session.journal.redactor()
        tool = session.tools.by_name.get(call.tool)
        name = tool.name if tool else NO_SUCH_TOOL
        labels = {"gen_ai.tool.name": name, "gen_ai.tool.type": "function"}
        with self._operation("execute_tool", name, session, labels) as operation:
            span = operation.span
            span.set_attribute("gen_ai.tool.call.id", call.id)
            if tool:
                span.set_attribute("toolbound.tool.effect", tool.effect)
                span.set_attribute("toolbound.tool.version", tool.options.version)
            facts = await work(call, session, *order, **mode)
            last = call.finished or next((f for f in facts if f.call == call.id), call.question)
            if isinstance(last, CallFinished):
                # A read's result is not in the journal yet.
                session.journal.state.redactor.add(secrets_revealed_by(last, call))
                _note_result(operation, call, last)
            else:
                span.set_attribute("toolbound.call.status", "waiting")
                operation.is_measured = False
                operation.is_dropped = mode.get("mode") == "early"  # it will be made in its turn
            if isinstance(last, CallFinished | CallHeld):
                operation.content = partial(call_content, last)
            return facts

    @contextmanager
    def _operation(
        self, kind: str, subject: str, session: RunSession, labels: Attributes
    ) -> Iterator[_Operation]:
        scope = _scope.get()
        labels = {"gen_ai.operation.name": kind, **labels}
        span = self._tracer.start_span(
            f"{kind} {subject}",
            # A read that starts while the model streams belongs to the run, not to that turn.
            scope.context if scope and scope.run is session.run else None,
            trace.SpanKind.CLIENT if kind == "chat" else trace.SpanKind.INTERNAL,
            {
                **labels,
                "gen_ai.conversation.id": session.journal.state.name,
                "toolbound.run.id": session.run.id,
            },
        )
        operation, began = _Operation(span, labels), time.perf_counter()
        token = context.attach(trace.set_span_in_context(span))
        try:
            yield operation
        except BaseException as error:
            # Only its type: an exception's text may quote anything.
            is_cancelled = isinstance(error, asyncio.CancelledError)
            labels["error.type"] = "cancelled" if is_cancelled else type(error).__name__
            raise
        finally:
            context.detach(token)
            if operation.is_measured:
                self._durations[kind].record(time.perf_counter() - began, labels)
            self._close(operation, session, scope)

    def _close(self, operation: _Operation, session: RunSession, scope: _Scope | None) -> None:
        span = operation.span
        if operation.is_dropped:
            return
        span.set_attributes(operation.labels)
        if "error.type" in operation.labels:
            span.set_status(trace.StatusCode.ERROR)
        if not (self._content and operation.content and span.is_recording()):
            span.end()
        elif scope and scope.run.root is session.run.root:
            scope.unended.append((operation, time.time_ns()))
        else:
            _end([(operation, time.time_ns())], session)


def _end(operations: list[tuple[_Operation, int]], session: RunSession) -> None:
    for operation, ended in operations:
        assert operation.content
        try:
            operation.span.set_attributes(operation.content(session.journal.state.redactor))
        except Exception:
            log.exception("A span goes without its content")  # and the run goes on
        operation.span.end(ended)


def _note_result(operation: _Operation, call: CallState, finished: CallFinished) -> None:
    error = finished.outcome.error
    kind = kind_of("finished", code_of(call, finished), finished.attempts)
    operation.span.set_attribute("toolbound.call.outcome", kind)
    operation.is_measured = kind != "redelivered"
    operation.span.set_attribute("toolbound.call.status", error.code[:100] if error else "ok")
    operation.span.set_attribute("toolbound.call.retries", max(0, finished.attempts - 1))
    if error:
        operation.labels["error.type"] = error.code[:100]


def _model_labels(name: str) -> Attributes:
    provider, _, model = name.partition(":")
    return {
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": model or provider,
    }


def _usage_attributes(usage: Usage) -> Attributes:
    parts = {
        "cache_read.input_tokens": usage.cached_tokens,
        "cache_write.input_tokens": usage.cache_write_tokens,
        "reasoning.output_tokens": usage.reasoning_tokens,
    }
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        **{f"gen_ai.usage.{name}": count for name, count in parts.items() if count},
    }

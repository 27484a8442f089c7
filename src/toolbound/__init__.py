"""The model proposes a call. toolbound validates it, authorizes it, asks a person where needed,
runs it at most once and records it."""

import gc
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from toolbound.agent import AsyncAgent
    from toolbound.blocking import Agent, Records, Toolbox
    from toolbound.calls.decisions import Decision
    from toolbound.calls.middleware import Middleware
    from toolbound.core.errors import (
        AlreadyDecided,
        CallError,
        Code,
        ConfigurationError,
        Conflict,
        ContextOverflow,
        Deferred,
        MissingExtra,
        ModelError,
        NotAllowed,
        NotFound,
        OutcomeUnknown,
        RunUnfinished,
        Stop,
        StoreError,
        ToolboundError,
        ToolError,
    )
    from toolbound.core.fact_parts import Attachment
    from toolbound.core.limits import Limits
    from toolbound.core.messages import Citation, Media, Usage
    from toolbound.core.principal import Principal
    from toolbound.core.programs import Programs
    from toolbound.core.views import Call, Pending, Run
    from toolbound.models.model import Model
    from toolbound.models.pricing import Price
    from toolbound.notify.notification import Notification
    from toolbound.notify.webhook import Webhook
    from toolbound.records import AsyncRecords
    from toolbound.runs.handoffs import handoff
    from toolbound.toolbox import AsyncToolbox, Result
    from toolbound.tools.ask_user import ask_user
    from toolbound.tools.budget import Budget
    from toolbound.tools.context import Context
    from toolbound.tools.declare import configure, tool
    from toolbound.tools.options import Rate
    from toolbound.tools.sources import ToolSource
    from toolbound.tools.tool import Tool

# Names load on first use, so that the command line does not pay for what it never touches.
_HOMES = {
    "agent": "AsyncAgent",
    "blocking": "Agent Records Toolbox",
    "core.errors": "AlreadyDecided CallError Code ConfigurationError Conflict ContextOverflow "
    "Deferred MissingExtra ModelError NotAllowed NotFound OutcomeUnknown RunUnfinished "
    "Stop StoreError ToolboundError ToolError",
    "core.limits": "Limits",
    "core.fact_parts": "Attachment",
    "core.messages": "Citation Media Usage",
    "runs.handoffs": "handoff",
    "core.principal": "Principal",
    "core.programs": "Programs",
    "core.views": "Call Pending Run",
    "models.model": "Model",
    "models.pricing": "Price",
    "notify.notification": "Notification",
    "notify.webhook": "Webhook",
    "records": "AsyncRecords",
    "calls.middleware": "Middleware",
    "calls.decisions": "Decision",
    "toolbox": "AsyncToolbox Result",
    "tools.sources": "ToolSource",
    "tools.ask_user": "ask_user",
    "tools.budget": "Budget",
    "tools.context": "Context",
    "tools.declare": "configure tool",
    "tools.options": "Rate",
    "tools.tool": "Tool",
}
_MODULES = {
    "adapters",
    "backends",
    "documents",
    "evals",
    "events",
    "export",
    "lint",
    "lock",
    "mcp",
    "openapi",
    "sql",
    "stats",
    "telemetry",
    "testing",
    "ui",
}

__all__ = [
    "Agent",
    "AlreadyDecided",
    "AsyncAgent",
    "AsyncRecords",
    "AsyncToolbox",
    "Attachment",
    "Budget",
    "Call",
    "CallError",
    "Citation",
    "Code",
    "ConfigurationError",
    "Conflict",
    "Context",
    "ContextOverflow",
    "Decision",
    "Deferred",
    "Limits",
    "Media",
    "Middleware",
    "MissingExtra",
    "Model",
    "ModelError",
    "NotAllowed",
    "NotFound",
    "Notification",
    "OutcomeUnknown",
    "Pending",
    "Price",
    "Principal",
    "Programs",
    "Rate",
    "Records",
    "Result",
    "Run",
    "RunUnfinished",
    "Stop",
    "StoreError",
    "Tool",
    "ToolError",
    "ToolSource",
    "ToolboundError",
    "Toolbox",
    "Usage",
    "Webhook",
    "ask_user",
    "configure",
    "handoff",
    "tool",
]


def _import(module: str) -> Any:
    """Import with no collection of garbage, which would take a tenth of the time and find none."""
    name = f"toolbound.{module}"
    # An application that has stopped or frozen the collector has its own plans for it.
    if name in sys.modules or not gc.isenabled() or gc.get_freeze_count():
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()  # this pair moves the new objects to the oldest generation, unvisited
        gc.unfreeze()
        gc.enable()


def _load(name: str) -> Any:
    if name in _MODULES:
        return _import(name)
    for module, names in _HOMES.items():
        if name in names.split():
            value = globals()[name] = getattr(_import(module), name)
            return value
    raise AttributeError(f"module 'toolbound' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_MODULES})


if not TYPE_CHECKING:  # a type checker should still find misspelt names
    __getattr__ = _load

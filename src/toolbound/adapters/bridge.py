"""What the adapters share: whose call it is, and passing on a decision made in the framework."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypedDict

from toolbound.blocking import Toolbox
from toolbound.calls.decisions import Decision
from toolbound.core.errors import AlreadyDecided, NotAllowed
from toolbound.core.principal import Principal
from toolbound.core.views import Pending
from toolbound.models.offer import wire_name
from toolbound.toolbox import AsyncToolbox, Result
from toolbound.tools.tool import AnyTool

log = logging.getLogger("toolbound")


class Who(TypedDict, total=False):
    """Each is a value, or a function of the framework's own context object."""

    user: Principal | Callable[[Any], Principal] | None
    conversation: str | Callable[[Any], str] | None


class Bridge:
    def __init__(self, box: Toolbox | AsyncToolbox, who: Who) -> None:
        if unknown := who.keys() - {"user", "conversation"}:
            raise TypeError(f"an adapter takes user= and conversation=, not {min(unknown)}=")
        self.box = box.aio if isinstance(box, Toolbox) else box
        self._who = who

    def who(self, context: Any) -> dict[str, Any]:
        return {
            key: value(context) if callable(value) else value for key, value in self._who.items()
        }

    async def tools(self, context: Any) -> dict[str, AnyTool]:
        """This user's tools, under names that every provider accepts."""
        tools = await self.box.tools(user=self.who(context).get("user"))
        return {wire_name(tool.name): tool for tool in tools}

    async def every_tool(self) -> list[AnyTool]:
        """Whatever some user may be offered, for a framework that wants its list in advance."""
        return list((await self.box.registry.refresh()).by_name.values())

    async def call(
        self,
        name: str,
        arguments: Mapping[str, Any] | str,
        decision: Decision | None,
        **options: Any,
    ) -> Result:
        """Make a call. If it waits and the framework has a decision, pass that on and go ahead."""
        result = await self.box.call(name, arguments, **options)
        if result.pending and decision:
            await self.decide(result.pending, decision, options.get("user"))
            return await self.box.call(name, arguments, **options)
        return result

    async def decide(self, pending: Pending, decision: Decision, user: Principal | None) -> None:
        """A framework's yes is the user's own.

        If another process was first, its decision stands.
        """
        by = decision.by or user
        try:
            with suppress(AlreadyDecided):
                if decision.approved:
                    await self.box.approve(pending.id, by, arguments=decision.arguments)
                else:
                    await self.box.deny(pending.id, decision.by, reason=decision.reason)
        except NotAllowed as error:
            log.warning("The approval given in the framework does not count: %s", error)


def described(pending: Pending) -> dict[str, Any]:
    """A question as plain JSON, which every framework can store."""
    fields = ("id", "tool", "arguments", "reason", "preview", "sources")
    return {field: getattr(pending, field) for field in fields} | {
        "approvers": list(pending.approvers)
    }

"""Choosing the definitions that a model is sent: all of a user's tools, or some and a search."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from toolbound.core.ids import digest
from toolbound.core.messages import ToolSpec
from toolbound.core.principal import Principal
from toolbound.models.base import Toolset
from toolbound.runs.finder import USUAL_MATCHES
from toolbound.runs.registry import ToolRegistry
from toolbound.store.store import Store
from toolbound.tools.tool import AnyTool, Only

SEARCH_TOOLS = 2  # the finder and the caller


class Declared(NamedTuple):
    digest: str
    toolset: Toolset


class Toolsets:
    """The toolsets for the users who are offered the same tools."""

    def __init__(self, registry: ToolRegistry, user: Principal, only: Only) -> None:
        self._registry = registry
        self._offered = offered = registry.offered(user, only)
        eager = [tool for tool in offered.values() if not tool.options.deferred]
        self._room = registry.max_tools - len(registry.usual_builtins)  # for all other tools
        self._needs_search = len(eager) < len(offered) or len(eager) > self._room
        fits = not self._needs_search or len(eager) + SEARCH_TOOLS <= self._room
        self._always = eager if fits else []  # declared whatever the prompt

    @classmethod
    def of(cls, registry: ToolRegistry, user: Principal, only: Only = None) -> "Toolsets":
        return registry.cached(
            (cls, registry.audience(user, only)), lambda: cls(registry, user, only)
        )

    def plain(self) -> Declared:
        """Return what to declare whatever the prompt."""
        return self._declared()

    def fixed(self) -> str:
        """Return the digest of what a conversation opens with, if no prompt can change that."""
        return "" if self._needs_search else self.plain().digest

    async def opening(self, prompt: str, forced: str = "") -> Declared:
        """Return what to declare at a conversation's start: with a search, the best matches too."""
        registry, matches = self._registry, []
        room = min(USUAL_MATCHES, self._room - SEARCH_TOOLS - len(self._always))
        if self._needs_search and room > 0 and prompt.strip():
            undeclared = registry.cached((self, "undeclared"), self._undeclared)
            matches = await registry.finder.closest(prompt, room, undeclared)
        return self._declared(matches, forced=forced)

    async def after(self, store: Store, sent: str, prompt: str, forced: str = "") -> Declared:
        """Return what to declare in a conversation that has so far been sent this digest."""
        if not sent:
            return await self.opening(prompt, forced)
        if not self._needs_search and (plain := self.plain()).digest == sent:
            return plain
        return self._declared((), await store.load_toolset(sent), sent, forced)

    def _undeclared(self) -> dict[str, AnyTool]:
        declared = {tool.name for tool in self._always}
        return {name: tool for name, tool in self._offered.items() if name not in declared}

    def _declared(
        self,
        matches: Sequence[AnyTool] = (),
        earlier: Sequence[ToolSpec] = (),
        sent: str = "",
        forced: str = "",
    ) -> Declared:
        forced = forced if forced in self._offered else ""

        def make() -> Declared:
            specs = self._specs(matches, earlier, forced)
            return Declared(digest(specs), Toolset(specs))

        return self._registry.cached((self, sent, forced, *matches), make)

    def _specs(
        self, matches: Sequence[AnyTool], earlier: Sequence[ToolSpec], forced: str
    ) -> list[ToolSpec]:
        """List the definitions to send.

        Providers bind caches and signatures to the list. So tools that were declared `earlier` keep
        their places, even if withdrawn, and once there is a search no other tool joins them.
        """
        registry, offered = self._registry, self._offered
        own = {
            spec.name: offered[spec.name].spec if spec.name in offered else spec
            for spec in earlier
            if not spec.builtin
        }
        if not offered and not own:
            return list(earlier)
        finder = next((s for s in earlier if s.builtin and s.name == registry.finder.name), None)
        if not finder:
            own |= {tool.name: tool.spec for tool in (*self._always, *matches)}
        if forced:
            own[forced] = offered[forced].spec
        builtins = [tool.spec for tool in registry.usual_builtins]
        if finder or self._needs_search or len(own) > self._room:
            builtins[:0] = [finder or registry.finder.spec_for(offered), registry.caller.spec]
        # Where they do not fit, withdrawn tools make way first, and then the latest.
        by_claim = sorted(own, key=lambda name: (name != forced, name not in offered))
        kept = set(by_claim[: max(registry.max_tools - len(builtins), bool(forced))])
        specs = [spec for name, spec in own.items() if name in kept]
        if runner := registry.program_runner:
            has_search = len(builtins) > len(registry.usual_builtins)
            words = runner.description_with([spec.name for spec in specs], has_search)
            builtins[builtins.index(runner.spec)] = replace(runner.spec, description=words)
        return [*specs, *builtins][: registry.max_tools]

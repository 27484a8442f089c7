"""Choosing among tools and setting their options, anew whenever a server changes its list."""

import asyncio
import itertools
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from toolbound.core.errors import ConfigurationError
from toolbound.core.principal import names
from toolbound.mcp import conditions
from toolbound.mcp.lockfile import LockFile
from toolbound.mcp.remote.faults import ServerUnavailable
from toolbound.mcp.remote.upstream import Upstream
from toolbound.mcp.settings import matches
from toolbound.tools.declare import configure
from toolbound.tools.sources import Tools, ToolSource, flattened
from toolbound.tools.tool import AnyTool

Rules = Mapping[str, Mapping[str, Any]]

log = logging.getLogger("toolbound.mcp")


class Selection(ToolSource):
    """Tools under rules. A pattern that fits nothing at first is an error, as it guards nothing."""

    def __init__(
        self,
        tools: Tools,
        include: Iterable[str] | None = None,
        exclude: Iterable[str] = (),
        rules: Rules | None = None,
        lock: str | os.PathLike[str] | None = None,
        left_out: Iterable[str] = (),
    ) -> None:
        """Take as `left_out` the prefixes of servers that are not run, which patterns may name."""
        self._given = list(flattened(tools))
        self._sources = [item for item in self._given if isinstance(item, ToolSource)]
        self._include = None if include is None else names(include)
        self._exclude, self._lock = names(exclude), LockFile(lock) if lock else None
        self._rules: dict[str, dict[str, Any]] = {}
        self._conditions: dict[str, list[conditions.Condition]] = {}
        for pattern, rule in (rules or {}).items():
            self._rules[pattern] = {k: v for k, v in rule.items() if k not in conditions.ACTIONS}
            self._conditions[pattern] = conditions.read_conditions(rule, os.getcwd())
        inner = (source for source in self._sources if isinstance(source, Selection))
        self.left_out: frozenset[str] = frozenset(left_out).union(*(s.left_out for s in inner))
        self._has_seen_all_servers = False  # so every pattern has once been seen to fit
        self._bound: dict[str, set[str]] = {}  # by tool, every argument that a rule has guarded
        self._made: tuple[list[Sequence[AnyTool]], list[AnyTool]] | None = None
        self.can_change = bool(lock) or any(getattr(s, "can_change", True) for s in self._sources)

    def upstreams(self) -> Iterator[Upstream]:
        for source in self._sources:
            if isinstance(source, Selection):
                yield from source.upstreams()
            elif isinstance(source, Upstream):
                yield source

    def accepts_instructions(self, server: Upstream) -> bool:
        """Tell whether every lock file that holds a server has its present instructions."""
        lock = self._lock if server in self.upstreams() else None
        if lock and not lock.accepts_instructions(server):
            return False
        inner = (source for source in self._sources if isinstance(source, Selection))
        return all(each.accepts_instructions(server) for each in inner)

    async def tools(self) -> Sequence[AnyTool]:
        if sum(isinstance(each, Upstream) and each.is_stale for each in self._sources) > 1:
            lists = await asyncio.gather(*(source.tools() for source in self._sources))
        else:
            lists = [await source.tools() for source in self._sources]
        made = None if self._lock and self._lock.refresh() else self._made
        if not made or any(new is not old for new, old in zip(lists, made[0], strict=True)):
            made = self._made = (lists, self._select(self._gather(lists)))
        return made[1]

    def _gather(self, lists: list[Sequence[AnyTool]]) -> list[AnyTool]:
        own = [item for item in self._given if not isinstance(item, ToolSource)]
        fetched: dict[str, AnyTool] = {}
        taken = {tool.name for tool in own}
        for tool in (tool for tools in lists for tool in tools):
            if tool.name in taken or fetched.setdefault(tool.name, tool) is not tool:
                log.warning("Skipping a second tool named %.200r; use namespaces", tool.name)
        return [*own, *fetched.values()]

    def _select(self, tools: list[AnyTool]) -> list[AnyTool]:
        absent = self._absent_servers(has_tools=bool(tools))
        prefixes = [*self.left_out, *(server.prefix for server in absent)]

        def is_strict(pattern: str) -> bool:
            """Tell whether a pattern has to fit now, as it need not if its server is absent."""
            start = re.split(r"[*?\[]", pattern)[0]
            may_be_absent = any(start.startswith(p) or p.startswith(start) for p in prefixes)
            return not (self._has_seen_all_servers or may_be_absent)

        for option, patterns in (("include", self._include or ()), ("exclude", self._exclude)):
            for pattern in filter(is_strict, sorted(patterns)):
                if not _matching(tools, [pattern]):
                    raise ConfigurationError(f"{option} has {pattern!r}, which matches no tool")
        chosen = set(tools if self._include is None else _matching(tools, self._include))
        chosen -= set(_matching(tools, self._exclude))
        for pattern in itertools.filterfalse(is_strict, self._rules):
            tools = _without_misfits(tools, pattern, self._rules[pattern])
        rules = {p: r for p, r in self._rules.items() if is_strict(p) or _matching(tools, [p])}
        ruled = configure(tools, rules)
        for pattern in rules:
            if self._has_lost_a_condition(pattern, ruled, is_strict(pattern)):
                chosen -= set(_matching(tools, [pattern]))
        self._has_seen_all_servers |= not absent
        kept = [self._judged(new) for tool, new in zip(tools, ruled, strict=True) if tool in chosen]
        kept = list(filter(self._is_still_guarded, kept))
        own = {item.name for item in self._given if not isinstance(item, ToolSource)}
        return self._lock.accepted(kept, own) if self._lock else kept

    def _absent_servers(self, has_tools: bool) -> list[Upstream]:
        """Return the servers that have given no list yet. Raises if nothing else is there."""
        servers = list(self.upstreams())
        absent = [each for each in servers if not (each.has_listed or each.pool.is_closed)]
        if absent and all(server.fault for server in servers) and not has_tools:
            for server in absent:
                server.is_needed = True
            raise ServerUnavailable("; ".join(str(server.fault) for server in absent))
        for server in absent:
            if server.fault and not server.is_reported:
                log.warning("Going on without its tools, since %s", server.fault)
                server.is_reported = True
        return absent

    def _has_lost_a_condition(self, pattern: str, tools: list[AnyTool], is_strict: bool) -> bool:
        """Tell whether a rule's tools must be withheld, since its conditions cannot apply."""
        matched = _matching(tools, [pattern]) if self._conditions[pattern] else []
        if not matched or not (fault := conditions.misfit(self._conditions[pattern], matched)):
            return False
        if is_strict:
            raise ConfigurationError(f"the rule {pattern!r} {fault}")
        if pattern.startswith(("*", "?", "[")):  # an absent server may have the argument
            log.warning("The rule %r %s at present", pattern, fault)
            return False
        log.error("Withholding the tools that match %r, whose rule %s", pattern, fault)
        return True

    def _judged(self, tool: AnyTool) -> AnyTool:
        fitting = (each for p, each in self._conditions.items() if matches(tool.name, [p]))
        return conditions.with_conditions(tool, itertools.chain.from_iterable(fitting))

    def _is_still_guarded(self, tool: AnyTool) -> bool:
        """Tell whether a tool still has each argument that a rule has ever guarded."""
        guarded = {*tool.options.bind, *conditions.tested_arguments(tool)}
        bound = self._bound.setdefault(tool.name, set())
        bound.update(guarded)
        if lost := bound - guarded:
            log.error(
                "Withholding %.200r: it has lost its guarded argument %r", tool.name, min(lost)
            )
        return not lost


def _matching(tools: list[AnyTool], patterns: Iterable[str]) -> list[AnyTool]:
    return [tool for tool in tools if matches(tool.name, patterns)]


def _without_misfits(tools: list[AnyTool], pattern: str, rule: Mapping[str, Any]) -> list[AnyTool]:
    """Withhold the tools of a rule that no longer fits, as when a bound argument is renamed."""
    matched = _matching(tools, [pattern])
    try:
        if matched:
            configure(matched, {pattern: rule})
    except ConfigurationError as error:
        log.error("Withholding the tools that match %r: %s", pattern, error)
        withheld = set(matched)
        return [tool for tool in tools if tool not in withheld]
    return tools

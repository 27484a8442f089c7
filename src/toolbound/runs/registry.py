"""The tools of an agent or a toolbox, as they are now."""

import copy
import dataclasses
import difflib
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, TypeVar

from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import HostedTool, ToolSpec
from toolbound.core.principal import Principal
from toolbound.core.programs import Programs
from toolbound.runs.finder import ToolCaller, ToolFinder
from toolbound.runs.reader import ResultReader
from toolbound.runs.withdrawal import Withdrawal
from toolbound.search.mode import Mode, chosen_mode
from toolbound.tools.budget import Budget
from toolbound.tools.sources import Tools, ToolSource, entries_in
from toolbound.tools.tool import AnyTool, Only

if TYPE_CHECKING:
    from toolbound.runs.programs.tool import ProgramRunner

T = TypeVar("T")

BUILTINS = 3  # the finder, the caller and the reader
CACHED = 256


class ToolRegistry:
    """Fixed tools, the current ones of each source, and the built-in ones, all by name."""

    programs: Programs | None = None

    def __init__(
        self,
        tools: Tools,
        max_tools: int = 128,
        search: Mode | None = None,
    ) -> None:
        if type(max_tools) is not int or max_tools < BUILTINS:
            raise ConfigurationError(
                f"max_tools counts the built-in tools too, so it is a whole number of at least "
                f"{BUILTINS}, not {max_tools!r}"
            )
        entries = list(entries_in(tools))
        self.given = [each for each in entries if not isinstance(each, HostedTool)]
        self.hosted = tuple(each for each in entries if isinstance(each, HostedTool))
        self.max_tools, self.search_mode = max_tools, search and chosen_mode(search)
        self.sources = [item for item in self.given if isinstance(item, ToolSource)]
        self.advised: set[tuple[str, str]] = set()  # what the log has given its advice about
        self._take([() for _ in self.sources])
        for tool in self.tools:
            _ = tool.contract.definition or tool.schema  # a method's faults show here at the latest

    async def refresh(self) -> "ToolRegistry":
        """Ask each source for its tools. After a change, `tools` is a new list."""
        if self.sources:
            lists = [await source.tools() for source in self.sources]
            if any(new is not old for new, old in zip(lists, self._lists, strict=True)):
                self._take(lists)
        return self

    def _take(self, lists: list[Sequence[AnyTool]]) -> None:
        by_name: dict[str, AnyTool] = {}
        listed = iter(lists)
        for item in self.given:
            for tool in next(listed) if isinstance(item, ToolSource) else [item]:
                if by_name.setdefault(tool.name, tool) is not tool:
                    raise ConfigurationError(
                        f"two tools are named {tool.name!r}; rename one with "
                        ".with_options(name=...)"
                    )
        tools = list(by_name.values())
        if self.hosted and len(names := [*by_name, *(h.name for h in self.hosted)]) > len({*names}):
            twice = next(name for name in names if names.count(name) > 1)
            raise ConfigurationError(f"two tools are named {twice!r}, and one of them is hosted")
        for tool in tools:
            _check_frees(tool, by_name)
        _check_shared_budgets(tools)
        finder, caller, reader = ToolFinder(tools, self.search_mode), ToolCaller(), ResultReader()
        withdrawal = Withdrawal() if any(tool.options.background for tool in tools) else None
        runner, program_reader = self._program_tools()
        for builtin in filter(None, (finder, caller, reader, withdrawal, runner, program_reader)):
            while builtin.name in by_name:  # the application's tool keeps its name
                builtin.name += "_"
            builtin.is_builtin, builtin.slots = True, None
            by_name[builtin.name] = builtin
        self._lists, self._cache = lists, dict[Any, Any]()
        self._scopes = frozenset().union(*(tool.options.scopes for tool in tools))
        self.tools: list[AnyTool] = tools  # the application's own
        self.by_name: dict[str, AnyTool] = by_name  # the built-in ones too
        self.handoffs: list[AnyTool] = [tool for tool in tools if tool.hands_off]
        self.finder: ToolFinder = finder
        self.caller: ToolCaller = caller
        self.reader: str = reader.name  # of the tool that pages a long result
        self.usual_builtins: list[AnyTool] = list(filter(None, (runner, reader, withdrawal)))
        self.program_runner: ProgramRunner | None = runner
        self.program_reader: AnyTool | None = program_reader  # only a program is told of it

    def _program_tools(self) -> "tuple[ProgramRunner | None, AnyTool | None]":
        return None, None

    def cached(self, key: Any, make: Callable[[], T]) -> T:
        """Keep something that was worked out from the tools, until they change."""
        cache = self._cache
        if (value := cache.get(key)) is None:
            if len(cache) >= CACHED:
                cache.clear()
            value = cache[key] = make()
        found: T = value
        return found

    def audience(self, user: Principal, only: Only) -> tuple[frozenset[str], Only]:
        """Return all that decides which tools a user is offered, as a key for `cached`."""
        return user.scopes & self._scopes, only

    def offered(self, user: Principal, only: Only = None) -> dict[str, AnyTool]:
        """Return the application's tools that this user may use, by name."""
        return self.cached(
            self.audience(user, only),
            lambda: {tool.name: tool for tool in self.tools if tool.is_offered(user, only)},
        )

    def declared_as(self, spec: ToolSpec) -> AnyTool:
        """Return a tool with the description that this user's model is sent."""
        tool = self.by_name[spec.name]
        if not tool.runs_programs:
            return tool
        described = copy.copy(tool)
        described.options = dataclasses.replace(tool.options, description=spec.description)
        described.__dict__["spec"] = spec
        return described

    def has_secrets(self) -> bool:
        return self.cached("secrets", lambda: any(tool.contract.secret for tool in self.tools))

    def names(self) -> list[str]:
        return [*self.by_name, *(tool.name for tool in self.hosted)]

    def hosted_on_offer(self, only: Only) -> tuple[HostedTool, ...]:
        if only is None:
            return self.hosted
        return tuple(t for t in self.hosted if any(fnmatchcase(t.name, name) for name in only))

    def budgets(self) -> list[tuple[Budget, str]]:
        return [(budget, tool.name) for tool in self.tools for budget in tool.options.budget]

    def near(self, name: str, user: Principal, only: Only) -> list[AnyTool]:
        offered = {tool.name.lower(): tool for tool in self.offered(user, only).values()}
        return [offered[n] for n in difflib.get_close_matches(name[:200].lower(), offered, 3, 0.5)]

    def declared_name(self, name: str) -> str:
        """Map a name on the wire back. A dialect does that only for the tools that it was given."""
        if name in self.by_name:
            return name
        from toolbound.models.offer import wire_name

        names = self.cached("wire", lambda: {wire_name(t.name): t.name for t in self.tools})
        return names.get(name, name)


def _check_frees(tool: AnyTool, by_name: dict[str, AnyTool]) -> None:
    """Catch a slip in `frees`. The tool that it names may also be another agent's."""
    for name in tool.options.frees:
        if name in by_name and not by_name[name].options.key:
            raise ConfigurationError(f"{tool.name} frees a key of {name}, which has no key")
        keyed = [
            other.name for other in by_name.values() if other.options.key and other is not tool
        ]
        if name not in by_name and (near := difflib.get_close_matches(name, keyed, 1, 0.8)):
            raise ConfigurationError(
                f"{tool.name} frees a key of {name!r}; did you mean {near[0]}?"
            )


def _check_shared_budgets(tools: list[AnyTool]) -> None:
    """Refuse budgets of one name that would not count each other's uses."""
    first: dict[str, tuple[str, set[object]]] = {}
    for tool in tools:
        for name in {budget.name for budget in tool.options.budget if budget.name}:
            own: set[object] = {
                "run" if each.per == "run" else each.by
                for each in tool.options.budget
                if each.name == name
            }
            other, theirs = first.setdefault(name, (tool.name, own))
            if own != theirs:
                raise ConfigurationError(
                    f"{other} and {tool.name} share the budget {name!r}, so both must count it by "
                    "the same: by user, by tenant, for everyone or per run"
                )

"""An agent: a model, its tools and the loop that joins them."""

import dataclasses
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import Any, Generic, TypedDict, Unpack

from msgspec.structs import replace
from typing_extensions import TypeForm, TypeVar

from toolbound.calls.middleware import Middleware, checked_middleware
from toolbound.calls.session import Caller, CurrentScopes, OnEvent
from toolbound.core.conversation import Conversation
from toolbound.core.errors import ConfigurationError, refuse_unknown
from toolbound.core.events import Event
from toolbound.core.facts import RunSubmitted
from toolbound.core.history import attachments_in, text_of
from toolbound.core.ids import new_id
from toolbound.core.limits import Limits
from toolbound.core.messages import Usage
from toolbound.core.principal import APPLICATION, Principal
from toolbound.core.programs import Programs
from toolbound.core.run import RunState
from toolbound.core.views import Pending, Run, run_view
from toolbound.models.base import Backend
from toolbound.models.pricing import price_of
from toolbound.models.settings import checked_settings
from toolbound.records import AsyncRecords, checked_name, checked_user, default_observer
from toolbound.runs import background, lifecycle
from toolbound.runs.children import AgentTool
from toolbound.runs.handoffs import (
    Handoff,
    Path,
    caller_along,
    config_along,
    reachable,
    registries_in_reach,
)
from toolbound.runs.output import OutputType
from toolbound.runs.preparation import check_tool_names, prepare, run_instructions
from toolbound.runs.programs.registry import RegistryWithPrograms
from toolbound.runs.prompts import Prompt, imported, parts_of, secrets_in, untrusted_input
from toolbound.runs.provision import ModelChoice, backend_of
from toolbound.runs.registry import ToolRegistry
from toolbound.runs.reporting import streamed
from toolbound.runs.turn import AgentConfig
from toolbound.search.mode import Mode
from toolbound.store.store import Location
from toolbound.tools.budget import Budget, budgets_in
from toolbound.tools.context import Context
from toolbound.tools.sources import NO_TOOLS, ToolsFor
from toolbound.tools.tool import AnyTool, Tool

Output = TypeVar("Output", default=str)
Deps = TypeVar("Deps", default=Any)

OnApproval = Callable[[Pending], Any]


class AgentOptions(TypedDict, Generic[Deps], total=False):
    instructions: str | Callable[[Context], Any]
    store: Location
    limits: Limits | None
    name: str
    deps: Deps | None
    deps_for: Callable[[Principal], Any] | None
    budget: Budget | Iterable[Budget] | None
    middleware: Iterable[Middleware] | None
    notify: Callable[[Any], object] | None
    on_approval: OnApproval | None
    current_scopes: CurrentScopes | None
    max_tools: int
    search: Mode | None
    max_history: int | None
    programs: Programs | bool


class RunOptions(TypedDict, Generic[Deps], total=False):
    user: Principal | None
    conversation: str | None
    run_id: str | None
    tools: Iterable[str | AnyTool] | None
    tool_choice: str | AnyTool
    limits: Limits | None
    dry_run: bool
    deps: Deps | None
    model: str | Backend | None
    instructions: str | Callable[[Context], Any] | None
    settings: Mapping[str, Any] | None
    history: Iterable[Any] | None
    on_approval: OnApproval | None


class ResumeOptions(TypedDict, Generic[Deps], total=False):
    user: Principal | None
    deps: Deps | None
    model: str | Backend | None
    on_approval: OnApproval | None


class AsyncAgent(AsyncRecords, Generic[Output, Deps]):
    def __init__(
        self,
        model: ModelChoice,
        tools: ToolsFor[Deps] = NO_TOOLS,
        *,
        output: TypeForm[Output] = str,  # type: ignore[assignment]
        **options: Unpack[AgentOptions[Deps]],
    ) -> None:
        refuse_unknown(options, AgentOptions)
        super().__init__(options.get("store"))
        self._given: dict[str, Any] = {"model": model, "tools": tools, "output": output, **options}
        name = options.get("name") or "agent"
        self._send_to(name, options.get("notify"))
        self.config = AgentConfig(
            name=name,
            model=backend_of(model),
            tools=RegistryWithPrograms(
                tools,
                options.get("max_tools", 128),
                options.get("search"),
                options.get("programs") or False,
                has_model=True,
            ),
            instructions=options.get("instructions", ""),
            limits=options.get("limits") or Limits(),
            output=None if output in (None, str) else OutputType(output),
            max_history=options.get("max_history"),
            caller=_usual_caller(name, options),
        )
        self.model_as_given = model
        self._given |= {
            "model": self.config.model,
            "tools": [*self.config.tools.given, *self.config.tools.hosted],
            "store": self.location,
        }

    def replace(self, **changes: Any) -> "AsyncAgent[Any]":
        """An agent like this one, with some arguments of its constructor changed. A new model
        also goes to the agents among its tools that were given the same model as this one."""
        if "model" in changes and "tools" not in changes:
            changes["tools"] = [self._on_model(t, changes["model"]) for t in self._given["tools"]]
        changed: AsyncAgent[Any] = AsyncAgent(**self._given | changes)
        changed.model_as_given = changes.get("model", self.model_as_given)
        if "store" not in changes:
            changed.store = self.store
        return changed

    def _on_model(self, tool: Any, model: str | Backend) -> Any:
        if isinstance(tool, AgentTool) and tool.agent.model_as_given == self.model_as_given:
            return tool.with_agent(tool.agent.replace(model=model))
        if isinstance(tool, Handoff):
            return tool.with_config(lambda: self._target_on_model(tool, model))
        return tool

    def _target_on_model(self, tool: Handoff, model: str | Backend) -> AgentConfig:
        is_alike = tool.agent.model_as_given == self.model_as_given
        return tool.agent.replace(model=model).config if is_alike else tool.config

    async def run(
        self,
        prompt: Prompt,
        *,
        on_event: OnEvent | None = None,
        **options: Unpack[RunOptions[Deps]],
    ) -> Run[Output]:
        """Work on a prompt until the model answers, a limit is reached or a person is needed."""
        deps = None if options.get("deps") is self.config.caller.deps else options.get("deps")
        caller = self._caller(options.get("user"), deps, options.get("on_approval"), on_event)
        config = self._config_with(options.get("model"))
        submitted = await self._submission(prompt, options, config, caller)
        conversation, is_own_id = options.get("conversation"), options.get("run_id") is None
        rested = await lifecycle.start(
            self.store, config, caller, submitted, conversation, is_own_id
        )
        return await self._finish(rested, caller.events)

    def stream(self, prompt: Prompt, **options: Unpack[RunOptions[Deps]]) -> AsyncIterator[Event]:
        """`run`, as events. The last is `RunFinished`."""
        return streamed(lambda emit: self.run(prompt, on_event=emit, **options))

    async def submit(self, prompt: Prompt, **options: Unpack[RunOptions[Deps]]) -> str:
        """Leave a run for a worker, and give its id at once."""
        if options.keys() & {"deps", "model", "on_approval"}:
            raise ConfigurationError(
                "deps, model and on_approval cannot be stored; give them to the worker's agent"
            )
        submitted = await self._submission(
            prompt, options, self.config, self._caller(None, None, None, None)
        )
        await lifecycle.submit(self.store, submitted, options.get("conversation"))
        return submitted.run

    async def resume(
        self,
        run_id: str,
        *,
        user: Principal | None = None,
        deps: Deps | None = None,
        model: str | Backend | None = None,
        on_approval: OnApproval | None = None,
        on_event: OnEvent | None = None,
    ) -> Run[Output]:
        """Go on after a decision, a crash or a model's failure. Finished calls never run again.

        A run that was given its own `deps` or `model` needs them again.
        """
        caller = self._caller(user, deps, on_approval, on_event)
        row = await self.store.run_row(run_id, user)
        rested = await background.resume(self.store, self._config_with(model), caller, row)
        return await self._finish(rested, caller.events)

    def stream_resume(
        self, run_id: str, **options: Unpack[ResumeOptions[Deps]]
    ) -> AsyncIterator[Event]:
        """`resume`, as events."""
        return streamed(lambda emit: self.resume(run_id, on_event=emit, **options))

    def as_tool(
        self, name: str | None = None, description: str | None = None, **options: Any
    ) -> AnyTool:
        """This agent as a tool of another. Takes the options of a read."""
        return AgentTool(self, {"name": name, "description": description, **options})

    async def tools(self, *, user: Principal | None = None) -> list[AnyTool]:
        """Its tools as they are now; with a user, those that the user may use."""
        registry = await self.config.tools.refresh()
        return list(registry.offered(user).values() if user else registry.tools)

    def _caller(
        self,
        user: Principal | None,
        deps: Any,
        on_approval: OnApproval | None,
        on_event: OnEvent | None,
    ) -> Caller:
        self.attend()
        caller = self.config.caller.lending(checked_user(user), deps, on_event, default_observer())
        caller.on_approval = on_approval or caller.on_approval
        return caller

    def _config_with(self, model: str | Backend | None) -> AgentConfig:
        if model is None:
            return self.config
        return dataclasses.replace(
            self.config, model=backend_of(model), window=None, usual=self.config
        )

    async def _submission(
        self, prompt: Prompt, options: RunOptions, config: AgentConfig, caller: Caller
    ) -> RunSubmitted:
        refuse_unknown(options, RunOptions)
        parts = parts_of(prompt)
        conversation = checked_name("a conversation", options.get("conversation"))
        only = options.get("tools")
        submitted = RunSubmitted(
            run=checked_name("a run id", options.get("run_id")) or new_id("run"),
            user=checked_user(options.get("user")) or APPLICATION,
            prompt=text_of(parts),
            parts=parts if attachments_in(parts) else (),
            settings=checked_settings(options["settings"]) if options.get("settings") else None,
            agent=self.config.name,
            limits=options.get("limits") or self.config.limits,
            only=None
            if only is None
            else tuple(map(_name, [only] if isinstance(only, str) else only)),
            choice=_name(options.get("tool_choice") or "auto"),
            dry_run=bool(options.get("dry_run")),
            notifies=caller.notifies,
            needs=("deps",) * caller.has_own_deps + ("model",) * (config is not self.config),
        )
        if submitted.only or submitted.choice != "auto":
            await check_tool_names(config, caller, submitted)
        may_hand_off = config.tools.handoffs or config.tools.sources
        instructions = options.get("instructions")
        if (given := options.get("history")) is not None:
            own, history = imported(given)
            secrets = secrets_in(history, await registries_in_reach(config))
            submitted = replace(submitted, history=history, secrets=secrets)
            if instructions is None and not config.instructions:
                instructions = own
        if submitted.parts or submitted.history:
            submitted = replace(submitted, added_by=untrusted_input(parts, submitted.history))
        if instructions is not None:
            words = await run_instructions(config, caller, submitted, instructions)
            config = dataclasses.replace(config, instructions=words)
            if may_hand_off:
                submitted = replace(submitted, first_instructions=words)
        if conversation and may_hand_off:
            path = await self._path_to_holder(submitted.user, conversation, caller)
            config, caller = config_along(path, config), caller_along(path, caller)
            submitted = replace(submitted, handed_to=config.name if path else "")
        return await prepare(config, caller, submitted)

    async def _path_to_holder(self, user: Principal, conversation: str, caller: Caller) -> Path:
        """Return the hand-offs that lead to the agent which has a conversation now."""
        if not (await self.config.tools.refresh()).handoffs:
            return ()
        holder = (await self.store.open_conversation(user, conversation)).state.history.holder
        paths = await reachable(self.config.tools, self.config.name, await caller.current(user))
        return paths.get(holder, ())

    async def _budgets(self) -> list[tuple[Budget, str]]:
        paths = await reachable(self.config.tools, self.config.name)
        configs = [self.config, *(path[-1].config for path in paths.values())]
        return [each for c in configs for each in (*c.caller.cost_budgets, *c.tools.budgets())]

    def tools_for(self, root: RunSubmitted) -> tuple[ToolRegistry, Caller] | None:
        is_ours = root.kind == "agent" and root.agent == self.config.name
        return (self.config.tools, self.config.caller) if is_ours else None

    def _view(self, run: RunState, state: Conversation) -> Run[Any]:
        output = None if run.served else self.config.output
        return run_view(run, state, output.read if output else str, price=self._price)

    def _price(self, model: str, usage: Usage) -> float | None:
        own = self.config.model
        is_own = usage.cost is None and model == own.name
        return own.cost(usage) if is_own else price_of(model, usage)


def _name(tool: str | AnyTool) -> str:
    return tool.name if isinstance(tool, Tool) else tool


def _usual_caller(name: str, options: AgentOptions) -> Caller:
    deps_for, budgets = options.get("deps_for"), budgets_in(options.get("budget"))
    if deps_for is not None and (options.get("deps") is not None or not callable(deps_for)):
        raise ConfigurationError("deps_for is a function of the user, and stands in place of deps")
    if any(budget.argument != "cost" for budget in budgets):
        raise ConfigurationError('an agent\'s budget is on "cost"; give any other to a tool')
    return Caller(
        options.get("deps"),
        on_approval=options.get("on_approval"),
        current_scopes=options.get("current_scopes"),
        deps_for=deps_for,
        cost_budgets=tuple((budget, name) for budget in budgets),
        notifies=options.get("notify") is not None,
        middleware=checked_middleware(options.get("middleware")),
    )

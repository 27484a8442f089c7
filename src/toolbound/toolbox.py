"""The same boundary with no loop and no model, for your own loop or for plain code."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from toolbound.calls.decisions import shown_question
from toolbound.calls.middleware import Middleware, checked_middleware
from toolbound.calls.process import ask_in_advance
from toolbound.calls.results import refusal
from toolbound.calls.session import Caller, CurrentScopes, OnEvent, RunSession
from toolbound.core.call import CallState
from toolbound.core.errors import CallError, Code, ConfigurationError, NotFound
from toolbound.core.facts import RunSubmitted
from toolbound.core.history import result_for_model
from toolbound.core.ids import digest
from toolbound.core.messages import JsonObject, Media, ToolCall
from toolbound.core.principal import APPLICATION, Principal
from toolbound.core.programs import Programs
from toolbound.core.results import first_result_of, value_of
from toolbound.core.run import DEFAULT_TOOLBOX, scope_of
from toolbound.core.values import clean
from toolbound.core.views import Pending
from toolbound.records import AsyncRecords, checked_name, checked_user, default_observer
from toolbound.runs import direct, toolbox_runs
from toolbound.runs.deliveries import IncomingCall, canonical, propose
from toolbound.runs.programs.registry import RegistryWithPrograms
from toolbound.runs.proposals import record_hosted_calls
from toolbound.runs.provision import provided
from toolbound.runs.registry import ToolRegistry
from toolbound.runs.toolsets import Toolsets
from toolbound.search.mode import Mode
from toolbound.store.journal import Journal
from toolbound.store.store import Location
from toolbound.tools.budget import Budget
from toolbound.tools.encoding import encode_arguments, encode_json
from toolbound.tools.sources import Tools, flattened
from toolbound.tools.tool import AnyTool

if TYPE_CHECKING:
    from toolbound.models.exchange import Reply

MAX_CALLS_IN_A_REPLY = 1000
SHORTEST_UNIQUE_ID = 9  # a shorter one, such as call_0, is a counter that starts again


@dataclass(slots=True)
class Result:
    id: str
    value: Any  # whole, as JSON values or text; None after an error
    error: CallError | None
    content: str  # what to show a model: marked, and within the tool's bound
    media: tuple[Media, ...] = ()
    pending: Pending | None = None  # with APPROVAL_REQUIRED, what to decide on
    is_whole: bool = True  # `content` holds all of the value, and no notice
    first_result: Any = None  # with DUPLICATE, what the user's identical call gave before
    deferred: Pending | None = None  # with DEFERRED, what to complete

    @property
    def ok(self) -> bool:
        return self.error is None


class AsyncToolbox(AsyncRecords):
    """`model_in_loop=False` says that no model sees the results or chooses the calls."""

    def __init__(
        self,
        tools: Tools,
        *,
        store: Location = None,
        model_in_loop: bool = True,
        name: str = DEFAULT_TOOLBOX,
        deps: Any = None,
        deps_for: Callable[[Principal], Any] | None = None,
        on_approval: Any = None,
        current_scopes: CurrentScopes | None = None,
        max_tools: int = 128,
        search: Mode | None = None,
        notify: Callable[[Any], object] | None = None,
        middleware: Iterable[Middleware] | None = None,
        programs: Programs | bool = False,
    ) -> None:
        super().__init__(store)
        self.name = checked_name("a toolbox's name", name) or DEFAULT_TOOLBOX
        self.registry = RegistryWithPrograms(flattened(tools), max_tools, search, programs)
        if deps_for is not None and (deps is not None or not callable(deps_for)):
            raise ConfigurationError("deps_for is a function of the user, in place of deps")
        self.caller = Caller(
            deps,
            deps_for=deps_for,
            on_approval=on_approval,
            current_scopes=current_scopes,
            model_in_loop=model_in_loop,
            notifies=notify is not None,
            middleware=checked_middleware(middleware),
        )
        self._send_to(self.name, notify)

    async def tools(self, *, user: Principal | None = None, prompt: str = "") -> list[AnyTool]:
        """What to declare to a model for this user, built-in tools last. Of tools that are
        deferred or too many, only the best matches for the `prompt` are among them."""
        _, toolset = await (await self._toolsets(user)).opening(prompt)
        return [self.registry.declared_as(spec) for spec in toolset.specs]

    async def schemas(
        self, provider: str, *, user: Principal | None = None, prompt: str = "", strict: bool = True
    ) -> list[JsonObject]:
        """The same, as the `tools` of that provider's SDK."""
        from toolbound.models.exchange import tool_definitions

        _, toolset = await (await self._toolsets(user)).opening(prompt)
        return tool_definitions(provider, toolset, strict=strict)

    async def search(
        self, query: str, k: int = 5, *, user: Principal | None = None
    ) -> list[AnyTool]:
        """The tools that best fit a request, among those that this user may use."""
        if not isinstance(query, str) or type(k) is not int or k < 0:
            raise ConfigurationError("a search takes a string, and a whole number of tools to give")
        current, registry = await self.current_user(user), await self.registry.refresh()
        named = registry.declared_name(query.strip())
        return await registry.finder.find(query, k, registry.offered(current), named)

    async def begin(
        self, prompt: str, *, user: Principal | None = None, conversation: str | None = None
    ) -> str:
        """Start a run with the user's words, and give its id.

        In a named conversation, this denies what still waits there.
        """
        if not isinstance(prompt, str):
            raise ConfigurationError(f"a prompt is a string, not {type(prompt).__name__}")
        owner = checked_user(user) or APPLICATION
        journal, is_named = await self.journal(owner, conversation), conversation is not None
        return await toolbox_runs.begin(
            self.store, journal, owner, self.name, prompt, is_named=is_named
        )

    async def call(
        self,
        name: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        user: Principal | None = None,
        conversation: str | None = None,
        run_id: str | None = None,
        request_id: str | None = None,
        cut_off: bool = False,
        deps: Any = None,
        on_event: OnEvent | None = None,
    ) -> Result:
        """Take one call down the path.

        The same call under the same `request_id` is answered from the store. `run_id`, as `begin`
        gave it, says which message the call answers. `cut_off` says that the model's turn ended
        badly, so that the call is recorded and refused.
        """
        incoming = self.incoming(name, arguments, request_id, cut_off)
        session, is_placed = await self.session(user, conversation, run_id, deps, on_event)
        (call,) = await propose([incoming], session, is_placed)
        await direct.process_direct(call, session)
        return await self.result_of(call, session)

    async def ask(
        self,
        name: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        request_id: str,
        user: Principal | None = None,
        conversation: str | None = None,
        run_id: str | None = None,
        deps: Any = None,
    ) -> Pending | None:
        """What a person must decide before this call, if anything. `call` then goes on with it."""
        session, is_placed = await self.session(user, conversation, run_id, deps)
        (call,) = await propose([self.incoming(name, arguments, request_id)], session, is_placed)
        async with provided(session) as session:
            asked = await ask_in_advance(call, session, "done") or direct.question_of(call)
        return await shown_question(session.journal, asked) if asked else None

    async def respond(
        self,
        reply: object,
        *,
        user: Principal | None = None,
        conversation: str | None = None,
        run_id: str | None = None,
        deps: Any = None,
    ) -> list[JsonObject]:
        """Run the calls in an official SDK's reply, or its dict. Gives the messages to send."""
        from toolbound.models.exchange import read_reply

        read = read_reply(reply, (await self._toolsets(user)).plain().toolset)
        turn = read.turn
        if not turn.calls and not turn.hosted:
            return []
        session, is_placed = await self.session(user, conversation, run_id, deps)
        journal = session.journal
        if turn.hosted:
            receipt = digest(self.name, read.id or session.run.id, turn.hosted)
            if not await journal.lookups.deliveries([receipt]):
                await record_hosted_calls(session, turn.hosted, receipt)
        if len(turn.calls) > MAX_CALLS_IN_A_REPLY:
            message = f"A reply may hold {MAX_CALLS_IN_A_REPLY} calls at most, so none was run."
            refused = result_for_model(refusal(Code.BUDGET_EXHAUSTED, message))
            return read.result_messages([refused] * len(turn.calls))
        calls = await propose(self._calls_in(read, session.run.id), session, is_placed)
        await direct.process_reply(calls, session)
        if calls:
            await direct.deliver_notices(calls[-1], session)
        answers = [await direct.answer(call, journal) for call in calls]
        return read.result_messages([result_for_model(a.outcome, a.notices) for a in answers])

    # The rest is for the adapters and the MCP server, which take a call's steps one by one.

    async def current_user(self, user: Principal | None) -> Principal:
        return await self.caller.current(checked_user(user) or APPLICATION)

    async def journal(self, user: Principal, conversation: str | None) -> Journal:
        self.attend()
        if name := checked_name("a conversation", conversation):
            return await self.store.open_conversation(user, name)
        # What plain code reads, no model has seen, so the two do not share a default.
        usual = "(default)" if self.caller.model_in_loop else "(code)"
        if self.name == DEFAULT_TOOLBOX:
            return await self.store.open_conversation(user, usual)
        return await self.store.open_default_conversation(user, usual, self.name)

    async def session(
        self,
        user: Principal | None,
        conversation: str | None,
        run_id: str | None = None,
        deps: Any = None,
        on_event: OnEvent | None = None,
    ) -> tuple[RunSession, bool]:
        """Open the run that calls join. Also say whether they are known to answer its message."""
        owner = checked_user(user) or APPLICATION
        if run_id is None:
            journal = await self.journal(owner, conversation)
            run = await toolbox_runs.current_run(journal, owner, self.name)
        else:
            self.attend()
            row = await self.store.run_row(run_id, owner)
            journal = await self.store.journal(row.conversation)
            is_ours = (row.kind, row.agent) == ("begun", self.name)
            if not is_ours or conversation not in (None, row.conversation_name):
                raise NotFound(f"this toolbox has begun no run {run_id} in that conversation")
            found = await journal.find_run(run_id)
            assert found
            run = found
        if on_event:
            await journal.redactor()
        is_placed = run.submitted.kind == "begun" and bool(run_id or conversation)
        caller = self.caller.lending(owner, deps, on_event, default_observer())
        tools = await self.registry.refresh()
        return RunSession(self.store, journal, run, tools, caller, owner), is_placed

    def incoming(
        self, name: str, arguments: Any, request_id: str | None, cut_off: bool = False
    ) -> IncomingCall:
        if arguments is None or isinstance(arguments, Mapping):
            arguments = encode_arguments(arguments or {})
        elif not isinstance(arguments, str):
            arguments = encode_json(arguments)  # to be refused on the path, like any bad arguments
        if not request_id:
            return IncomingCall(ToolCall(name, arguments), cut_off=cut_off)
        receipts = (
            digest(scope_of(self.name), str(request_id), clean(name), canonical(arguments)),
            f"{digest(request_id, clean(name), clean(arguments))}:0",
        )
        request = "" if self.caller.model_in_loop else digest(str(request_id))
        return IncomingCall(ToolCall(name, arguments), receipts, cut_off, request)

    async def result_of(self, call: CallState, session: RunSession) -> Result:
        await direct.deliver_notices(call, session)
        outcome, asked, notices, deferred = await direct.answer(call, session.journal)
        if events := session.caller.events:
            await events.flush()
        return Result(
            id=call.id,
            value=await self.result(call.id) if outcome.size else value_of(outcome),
            error=outcome.error,
            content=result_for_model(outcome, notices).content,
            media=outcome.media,
            pending=await shown_question(session.journal, asked) if asked else None,
            is_whole=not (outcome.size or outcome.notice or notices),
            first_result=first_result_of(outcome),
            deferred=await shown_question(session.journal, deferred) if deferred else None,
        )

    def _calls_in(self, read: "Reply", run_id: str) -> list[IncomingCall]:
        """Give each call of a reply its receipt. With no id, a reply is known only in its run."""
        turn = read.turn
        ids = [call.provider_id for call in turn.calls]
        is_unique = bool(read.id) or any(len(each) >= SHORTEST_UNIQUE_ID for each in ids)
        calls = [(call.name, canonical(call.arguments)) for call in turn.calls]
        receipt = digest(scope_of(self.name), read.id, ids, calls, turn.stop, is_unique or run_id)
        format_1 = digest(read.id, turn.calls, turn.stop)
        format_1 = format_1 if read.id or any(ids[:1]) else digest(format_1, run_id)
        return [
            IncomingCall(call, (f"{receipt}:{index}", f"{format_1}:{index}"), turn.stop != "end")
            for index, call in enumerate(turn.calls)
        ]

    async def _toolsets(self, user: Principal | None) -> Toolsets:
        current = await self.current_user(user)
        return Toolsets.of(await self.registry.refresh(), current)

    async def _budgets(self) -> list[tuple[Budget, str]]:
        return (await self.registry.refresh()).budgets()

    def tools_for(self, root: RunSubmitted) -> tuple[ToolRegistry, Caller] | None:
        is_ours = root.kind != "agent" and root.agent == self.name
        return (self.registry, self.caller) if is_ours else None

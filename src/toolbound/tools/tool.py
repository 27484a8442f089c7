"""A tool: a function, what it takes, and the rules under which it may run."""

import copy
import functools
import inspect
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Concatenate, Generic, ParamSpec, Self, Unpack, overload

import pydantic_core
from typing_extensions import TypeVar

from toolbound.core.errors import ConfigurationError, Deferred
from toolbound.core.ids import digest
from toolbound.core.messages import JsonObject, ToolSpec
from toolbound.core.principal import Principal
from toolbound.tools import callables
from toolbound.tools.callables import Hook
from toolbound.tools.context import Context
from toolbound.tools.contract import Contract, Definition
from toolbound.tools.identity import check_template
from toolbound.tools.options import Effect, WriteOptions, checked_options
from toolbound.tools.slots import Slot, Slots
from toolbound.tools.validation import conversion_faults

# A thread cannot be stopped, so a tool that hangs would otherwise gather them without end.
THREADS_OF_A_TOOL = 256

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
Deps = TypeVar("Deps", default=Any, contravariant=True)  # what its `ctx.deps` must be
Instance = TypeVar("Instance")
Only = tuple[str, ...] | None
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(slots=True)
class Arguments:
    """The arguments of one call, validated."""

    given: JsonObject  # as JSON, after repairs, with no default filled in
    values: dict[str, Any]  # typed, with defaults; bound ones join after authorization
    comparable: Callable[[], Any]
    repairs: list[str] = field(default_factory=list)
    _fingerprint: str = ""

    def fingerprint(self) -> str:
        """Return a digest of the arguments. It is kept, since a tool may change their values."""
        self._fingerprint = self._fingerprint or digest(self.comparable())
        return self._fingerprint


class Tool(Generic[P, R, Deps]):
    """Made by `tool.read`, `tool.write` or `Tool.from_schema`.

    Calling it calls the plain function.
    """

    is_builtin = False
    is_external = False  # it has no body, and its user may complete it
    asks_user = False
    hands_off = False
    runs_programs = False
    server = ""  # the MCP server that it comes from, for "do not ask again" on all of its tools
    target = ""  # a digest of where that server is, since two may have one name
    stub_parameters = ""  # as a program gives them, where the schema does not say that

    def __init__(
        self,
        function: Callable[P, R],
        effect: Effect,
        options: Mapping[str, Any],
        definition: Definition | None = None,
    ) -> None:
        if not callable(function):
            raise ConfigurationError(
                f"a tool is made from a function, not {function!r}; options go by keyword, as in "
                "name=..."
            )
        plain = callables.underlying(function)
        own_name = type(function).__name__ if plain.__name__ == "__call__" else plain.__name__
        self.name: str = options.get("name") or (definition.name if definition else own_name)
        self.function = function
        self.effect = effect
        self.is_async = callables.is_async(function)
        self.needs_instance = definition is None and callables.takes_self(function)
        self.hooks: dict[str, Hook] = {}
        self.given_options = dict(options)
        try:
            if self.name == "<lambda>":
                raise ConfigurationError("a lambda has no name; give it one with name=")
            if inspect.isgeneratorfunction(plain) or inspect.isasyncgenfunction(plain):
                raise ConfigurationError(
                    "a tool returns its result; report steps with ctx.progress"
                )
            self.options = checked_options(effect, options)
            self.contract = Contract(function, definition, self.options, later=self.needs_instance)
            self._take_callable_options()
        except ConfigurationError as error:
            raise ConfigurationError(f"{self.name}: {error}") from error.__cause__
        limit = self.options.concurrency or (None if self.is_async else THREADS_OF_A_TOOL)
        self.slots = Slots(limit) if limit else None
        if definition is None:
            functools.update_wrapper(self, function, updated=())

    def _take_callable_options(self) -> None:
        for role in ("approval", "key"):
            if callable(option := getattr(self.options, role)):
                self.hooks[role] = Hook(role, option, self.contract.names)
        if isinstance(self.options.key, str):
            check_template(self.options.key, self.contract.names)
        for name, key in self.options.frees.items():
            if isinstance(key, str):
                check_template(key, self.contract.names)
            else:
                self.hooks[f"frees {name}"] = Hook("frees", key, self.contract.names)
        for budget in self.options.budget:
            self.contract.check_is_number(budget.argument, later=self.needs_instance)

    @staticmethod
    def from_schema(
        definition: Mapping[str, Any],
        handler: Callable[..., R],
        effect: Effect | None = None,
        **options: Unpack[WriteOptions],
    ) -> "Tool[..., R]":
        """Make a tool from a JSON definition in the OpenAI, Anthropic or MCP shape."""
        if effect is None:
            raise ConfigurationError('say what the tool does: effect="read" or effect="write"')
        return Tool(handler, effect, options, Definition.read(definition))

    @staticmethod
    def external(
        definition: Mapping[str, Any], effect: Effect | None = None, **options: Unpack[WriteOptions]
    ) -> "AnyTool":
        """Make a tool with no body. A call passes every check, and then waits for `complete`.

        Its `timeout` is how long it waits, seven days by default.
        """
        made = Tool.from_schema(definition, _wait_for_completion, effect, **options)
        made.is_external = True
        return made

    def with_options(
        self, effect: Effect | None = None, **options: Unpack[WriteOptions]
    ) -> "Tool[P, R, Deps]":
        """Return a copy with these options changed. It keeps its hooks, and `bind` adds up."""
        merged: dict[str, Any] = {**self.given_options, **options}
        merged["bind"] = {**self.options.bind, **options.get("bind", {})}
        changed = copy.copy(self)
        for cached in ("spec", "revision", "vocabulary", "knows_call_id"):
            changed.__dict__.pop(cached, None)
        Tool.__init__(
            changed, self.function, effect or self.effect, merged, self.contract.definition
        )
        kept = ("check", "conditions", "preview", "reconcile", "result")
        changed.hooks = {r: h for r, h in self.hooks.items() if r in kept} | changed.hooks
        return changed

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(
        self: "Tool[Concatenate[Instance, Q], R, Deps]", instance: Instance, owner: type
    ) -> "Tool[Q, R, Deps]": ...
    @overload
    def __get__(self, instance: object, owner: type) -> Self: ...
    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None or not self.needs_instance:
            return self
        bound: Any = copy.copy(self)
        bound.function = bound.__wrapped__ = types.MethodType(self.function, instance)
        bound.needs_instance = False
        bound.hooks = {role: hook.on(instance) for role, hook in self.hooks.items()}
        return bound

    def __repr__(self) -> str:
        return f"<{self.effect} tool {self.name}>"

    def check(self, function: Function) -> Function:
        """Add business rules, which raise `ToolError` to refuse a call before anyone is asked."""
        return self._hook("check", function)

    def preview(self, function: Function) -> Function:
        """Add a hook that says what a call would do, for the approver and for a dry run."""
        return self._hook("preview", function)

    def reconcile(self, function: Function) -> Function:
        """Add a hook that returns the write's result, None if it did not happen, or else raises."""
        if self.effect != "write":
            raise ConfigurationError(f"{self.name}: only a write has anything to reconcile")
        return self._hook("reconcile", function)

    def result(self, function: Function) -> Function:
        """Select or redact what the model sees. Its first parameter is what the tool returned."""
        self._hook("result", function, leading=1)
        self.__dict__.pop("vocabulary", None)
        return function

    def _hook(self, role: str, function: Function, leading: int = 0) -> Function:
        if role in self.hooks:
            raise ConfigurationError(f"{self.name} has a {role} hook already")
        self.hooks[role] = Hook(
            f"the {role} of {self.name}", function, self.contract.names, leading
        )
        return function

    @property
    def description(self) -> str:
        given = self.options.description
        return self.contract.signature.description if given is None else given

    @property
    def schema(self) -> JsonObject:
        """Return the full JSON Schema of the arguments that a model supplies."""
        return self.contract.signature.schema

    @functools.cached_property
    def spec(self) -> ToolSpec:
        return ToolSpec(
            self.name,
            self.description,
            self.schema,
            self.effect,
            self.options.version,
            self.is_builtin,
            self.contract.signature.baseline,
        )

    @functools.cached_property
    def revision(self) -> str:
        """Return a digest of the version, schema and description, to which approvals are bound."""
        return digest(self.spec.as_locked(), sorted(self.options.approvers))

    @functools.cached_property
    def vocabulary(self) -> frozenset[str] | None:
        """Return the strings that its result can hold, or None if it has room for free text."""
        last = self.hooks["result"].function if "result" in self.hooks else self.function
        return self.contract.vocabulary_of(last)

    @functools.cached_property
    def knows_call_id(self) -> bool:
        """Tell whether its body can learn the id of its call, and hand it to another service."""
        return bool(self.contract.signature.context or self.options.bind)

    @property
    def own_timeout(self) -> float | None:
        """Return the timeout, if one was declared."""
        return self.options.timeout if self.given_options.get("timeout") else None

    def allows(self, user: Principal) -> bool:
        return self.options.scopes <= user.scopes

    def is_offered(self, user: Principal, only: Only) -> bool:
        """Tell whether a run that is limited to these names or globs may use it for this user."""
        if only is None or self.is_builtin:
            return self.options.scopes <= user.scopes
        return self.allows(user) and any(n == self.name or fnmatchcase(self.name, n) for n in only)

    def validate(self, value: Any) -> Arguments:
        """Return a call's typed arguments, or raise `Invalid` with every fault."""
        repairs: list[str] = []
        given = self.contract.validator.validate(value, repairs)
        try:
            values, compare = self.contract.signature.convert(given)
        except pydantic_core.ValidationError as error:
            raise conversion_faults(error) from None
        return Arguments(given, values, compare, repairs)

    def renew(self, arguments: Arguments) -> None:
        """Undo whatever a failed attempt did to the lists and objects that it was given."""
        values = self.contract.signature.convert(arguments.given)[0]
        nested = (name for name, item in arguments.given.items() if isinstance(item, list | dict))
        arguments.values.update({name: values[name] for name in nested if name in values})

    async def take_slot(self) -> Slot | None:
        """Wait for a place among its running calls. Return None if those are stuck."""
        options = self.options
        patience = options.seconds_for_all_attempts if options.concurrency else options.timeout
        is_taken = self.slots is None or await self.slots.acquire(patience + 0.5)
        return Slot(self.slots) if is_taken else None

    def body(self, arguments: Arguments, context: Context) -> Callable[[], Any]:
        signature = self.contract.signature
        if not signature.context and not signature.positional:
            return functools.partial(self.function, **arguments.values)
        named = dict(arguments.values)
        if signature.context:
            named[signature.context] = context
        positional = [named.pop(name) for name in signature.positional]
        return functools.partial(self.function, *positional, **named)


AnyTool = Tool[..., Any]


async def _wait_for_completion(**arguments: Any) -> Any:
    raise Deferred

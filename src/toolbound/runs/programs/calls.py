"""Between a program and the call path: its calls become proposals, and their results answers."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from toolbound.calls.session import RunSession
from toolbound.core.call import CallState
from toolbound.core.fact_parts import ProgramCall
from toolbound.core.messages import ToolCall
from toolbound.core.results import content_as_json, first_result_of, to_json, unmarked
from toolbound.core.values import leaves
from toolbound.runs.programs.sandbox import Answer, raising, returning
from toolbound.runs.programs.source import Site
from toolbound.runs.programs.stubs import parameter_names
from toolbound.runs.proposals import proposal_of, with_users_secrets
from toolbound.store.results import stored_result
from toolbound.tools.tool import AnyTool

WHOLE_RESULT = "*"  # in `references`: the result itself, or the items of its list

_read_arguments = msgspec.json.Decoder(tuple[list[Raw], dict[str, Raw]]).decode


class Translator:
    """Serves one run of one program, and keeps the references that this has received."""

    def __init__(
        self, sites: list[Site], tools: Mapping[str, AnyTool], session: RunSession
    ) -> None:
        self._sites, self._tools, self._session = sites, tools, session
        self._parameters = {site.name: parameter_names(tools[site.name]) for site in sites}
        self._references: set[str] = set()

    def wire_call(self, number: int, given: str) -> ToolCall:
        """Return a call under the declared names, with each value spelt as the sandbox did."""
        name = self._sites[number].name
        tool, parameters = self._tools[name], self._parameters[name]
        by_place, by_name = _read_arguments(given)
        surplus = (f"(argument {place})" for place in itertools.count(len(parameters) + 1))
        arguments = dict(zip(itertools.chain(parameters.values(), surplus), by_place, strict=False))
        arguments |= {parameters.get(key, key): value for key, value in by_name.items()}
        return ToolCall(tool.name, to_json(arguments))

    async def proposed(self, number: int, call: ToolCall, call_id: str | None) -> ProgramCall:
        site, session = self._sites[number], self._session
        proposal = proposal_of(call, session.tools, call_id)
        if proposal.secrets:
            proposal = await with_users_secrets(proposal, session.journal)
        arguments = call.arguments if proposal.arguments is None else proposal.arguments
        proposal = replace(proposal, tool=call.name, arguments=arguments)
        tool, program = self._tools[site.name], session.run.program
        made = ProgramCall(proposal, site.line, is_to_reader=tool is session.tools.program_reader)
        if not (program and program.untrusted_at):  # nothing could ask where its values are from
            return made
        given, parameters = msgspec.json.decode(arguments), self._parameters[site.name]
        literal: list[str] = []
        known: dict[str, tuple[str, ...]] = {}
        for keyword, name in parameters.items():
            value, words = given.get(name), set(leaves(site.constants.get(keyword)))
            if keyword in site.literals and _is_same(site.literals[keyword], value):
                literal.append(name)
            elif keyword in site.worded and name in tool.options.titles:
                known[name] = (str(value),)
            elif sure := [x for x in _texts(value) if x in words or x in self._references]:
                known[name] = tuple(sure)
        return replace(made, literal=tuple(literal), known=known)

    async def answer(self, call: CallState) -> Answer:
        """Return what a finished call gave at the time, whole, or else the error to raise."""
        assert call.finished
        outcome, session = call.finished.outcome, self._session
        if outcome.error:
            return raising(raised_by(call))
        if outcome.size:
            whole = (await stored_result(session.store.database, call.id, None)).whole
            text = to_json(whole) if outcome.is_text else whole
        elif outcome.trust == "untrusted":
            text = unmarked(outcome.content)
        else:
            text = content_as_json(outcome)
        tool = session.tools.by_name.get(call.tool)
        if tool and tool.options.references:
            found = _references_in(msgspec.json.decode(text), tool.options.references, True)
            # A tool that repeats what it was given has only the program's word for that.
            self._references |= set(found) - set(leaves(msgspec.json.decode(call.raw_arguments)))
        return returning(text)


def raised_by(call: CallState) -> str:
    """Return the message that a call has raised in its program, or "" if it has not."""
    if not (call.finished and (error := call.finished.outcome.error)):
        return ""
    first = first_result_of(call.finished.outcome)
    more = "" if first is None else f" first_result: {to_json(first)}"
    return f"{error.code}: {error.message}{more}"


def _is_same(written: Any, given: Any) -> bool:
    try:
        return bool(msgspec.to_builtins(written, str_keys=True) == given)
    except (TypeError, ValueError):
        return False


def _texts(value: Any) -> Iterator[str]:
    yield from leaves(value)
    if isinstance(value, dict):
        yield from value


def _references_in(value: Any, fields: frozenset[str], is_whole: bool = False) -> Iterator[str]:
    if is_whole and WHOLE_RESULT in fields:
        yield from _scalars(value)
    if isinstance(value, list):
        for item in value:
            yield from _references_in(item, fields)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _scalars(item) if key in fields else ()
            yield from _references_in(item, fields)


def _scalars(value: Any) -> Iterator[str]:
    items = value if isinstance(value, list) else [value]
    return leaves([item for item in items if not isinstance(item, dict | list)])

"""The trust rule: what planted text could achieve through a call, and where its values are from."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from toolbound.calls.session import RunSession
from toolbound.calls.validated import RuntimeTool, ValidatedCall
from toolbound.core.fact_parts import ProgramCall
from toolbound.core.reasons import Reason
from toolbound.core.trust import addresses_in
from toolbound.core.values import leaves, nodes
from toolbound.schema.walk import field_names

MAX_SOURCES_SHOWN = 40
MAX_TOOLS_NAMED = 3
MAX_VALUES_TRACED = 200  # past this many, a person is asked rather than each one looked for
LONGEST_VALUE_TRACED = 2000

_NUMBER = re.compile(r"\W*\d[\d\W_]*(?:[eE][-+]?\d+)?")  # also as text, and with a currency's sign


async def untrusted_reason(
    call: ValidatedCall, session: RunSession, position: int, *, assume_taint: bool = False
) -> Reason | None:
    """Say why a person must be asked, if the model had read untrusted text by this position.

    While a turn still streams, a provider's hosted tool may already have brought such text in
    unseen. `assume_taint` is for that time.
    """
    tool, given = call.tool, call.arguments.given
    guards, run = session.journal.state.guards, call.state.run
    source, site = guards.tainted_by(position), None
    # A program is clean if its model had read nothing untrusted when it wrote the code.
    if run.program and run.served and not guards.tainted_by(run.served.position):
        source, site = run.program.tainted_by(position), call.state.site
    if source is None and not assume_taint:
        return None
    # A child run inherits the rule, and the built-in tools reach nothing outside.
    is_exempt = tool.options.approval == "never" or isinstance(tool, RuntimeTool)
    if is_exempt or not session.caller.model_in_loop:
        return None
    source = source or ""
    if site:  # what stands in its code is the model's own choice
        given = {name: value for name, value in given.items() if name not in site.literal}
    if call.is_write and (reason := await _write_reason(call, session, source, position, site)):
        return reason
    for count, url in enumerate(addresses_in(given)):
        ledger = await session.journal.ledger()
        if count >= MAX_VALUES_TRACED or not ledger.vouches_for_url(url, position):
            return Reason("address", source, (await session.journal.redactor()).text(url)[:200])
    return None


async def _write_reason(
    call: ValidatedCall, session: RunSession, source: str, position: int, site: ProgramCall | None
) -> Reason | None:
    """Let a write go ahead if no outsider can have chosen its destinations."""
    options, given, program = call.tool.options, call.arguments.given, call.state.run.program
    names = options.destinations | options.program_destinations if site else options.destinations
    fields = field_names(call.tool.schema) if names else set()
    values = {(name, value) for name in names for value in _chosen(given.get(name), fields)}
    if not values or len(values) > MAX_VALUES_TRACED:
        return Reason("write", source)
    for name, value in sorted(values):
        is_known = site and (name in site.literal or value in site.known.get(name, ()))
        if not (is_known or (await session.journal.ledger()).vouches_for(value, name, position)):
            return Reason("destination", source, name)
    if site and program and 0 < program.reader_at < position:
        for name in sorted(given.keys() - names - set(site.literal)):
            computed = set(leaves(given[name])) - set(site.known.get(name, ()))
            if any(map(_NUMBER.fullmatch, computed)):
                return Reason("number", source, name)
    return None


async def with_sources_named(
    reasons: Sequence[Reason], call: ValidatedCall, session: RunSession
) -> tuple[Reason, ...]:
    """Name in each reason the untrusted sources that matter, where it named only the first."""
    first = next((reason.subject for reason in reasons if reason.kind == "untrusted"), "")
    if not first or call.state.run.program:  # a program's own first source is what matters
        return tuple(reasons)
    values = [leaf for leaf in leaves(call.arguments.given) if len(leaf) < LONGEST_VALUE_TRACED]
    ledger = await session.journal.ledger()
    likely, others = ledger.untrusted_tools(values[:MAX_SOURCES_SHOWN], call.state.position)
    # The first may be an attachment or a pruned result, which the ledger does not have.
    named = likely[:MAX_TOOLS_NAMED] + [first] * (first not in (*likely, *others))
    if rest := len({*likely, *others} - {*named}):
        named.append(f"{rest} other tool{'s' * (rest > 1)}")
    subject = " and ".join(filter(None, (", ".join(named[:-1]), named[-1])))
    return tuple(replace(r, subject=subject) if r.kind == "untrusted" else r for r in reasons)


async def sources_of(call: ValidatedCall, session: RunSession) -> dict[str, str]:
    """Say for each argument where its value was seen, for the person who is asked."""
    if not session.caller.model_in_loop:
        return {}
    ledger, position = await session.journal.ledger(), call.state.position
    sources, room = {}, MAX_SOURCES_SHOWN
    for name, value in call.arguments.given.items():
        values = dict.fromkeys(leaves(value))
        if 0 < len(values) <= room:
            room -= len(values)
            origins = (
                ledger.origin(leaf, name, position) if len(leaf) < LONGEST_VALUE_TRACED else None
                for leaf in values
            )
            sources[name] = " and ".join(dict.fromkeys(str(o or "the model") for o in origins))
    return sources


def _chosen(value: Any, fields: set[str]) -> Iterator[str]:
    """Yield all that the model chose in a destination, the keys of a mapping included."""
    for _, node in nodes(value):
        if isinstance(node, dict):
            yield from (key for key in node if key not in fields)
        elif node is True:
            yield ""  # a switch such as "everyone" is vouched for by no text
        elif not isinstance(node, list):
            yield from leaves(node)

"""What a whole conversation has learnt that bears on each new call."""

from typing import NamedTuple

from msgspec import Struct

from toolbound.core import facts
from toolbound.core.call import CallState
from toolbound.core.facts import CallFact
from toolbound.core.reasons import REMEMBERABLE, ReasonKind


class Taint(NamedTuple):
    """The first untrusted text that the model was given."""

    position: int
    tool: str


class Remembered(NamedTuple):
    """A kind of question that a person asked not to get again for a tool, or for a server."""

    scope: str
    tool: str
    kind: ReasonKind


def taint_from(position: int, fact: CallFact, call: CallState) -> Taint | None:
    if not isinstance(fact, facts.CallResult):
        return None
    if program := call.run.program:
        # Only a notice takes a program's call to the model, and it quotes the arguments too.
        if not fact.late_notice:
            return None
        if program.untrusted_source:
            return Taint(position, program.untrusted_source)
    return Taint(position, call.tool) if fact.outcome.trust == "untrusted" else None


def remembered_from(fact: facts.CallDecided, call: CallState) -> list[Remembered]:
    kinds = REMEMBERABLE.intersection(call.question.questions if call.question else ())
    server = call.question.server if call.question and fact.is_for_server else ""
    target = call.question.origin.target if call.question and call.question.origin else ""
    subject = _at(target, _all_tools_of(server) if server else call.tool)
    return [Remembered(call.run.root.scope, subject, k) for k in kinds if fact.remember]


def _all_tools_of(server: str) -> str:
    return f"(server {server})"


def _at(target: str, subject: str) -> str:
    """Keep apart two MCP servers of one name, such as each project's own `db`."""
    return f"{subject} at {target}" if target else subject


class Guards(Struct, eq=False):
    """The store gives the state at one position, and each later fact brings it up to date."""

    taint: Taint | None = None
    remembered: set[Remembered] = set()
    # These spare a look at the store's indexes where it could find nothing.
    has_questions: bool = False
    scopes_with_notices: set[str] = set()  # or with deferred calls
    has_earlier_writes: bool = False  # from before the first fact that was read
    is_from_format_1: bool = False
    _in_doubt: set[str] = set()
    # For each identity, and each tool with an unknown outcome, the position of the last change.
    _changed: dict[str, int] = {}

    def tainted_by(self, position: int) -> str | None:
        """Name the tool that first gave the model untrusted text, if any had by then."""
        return self.taint.tool if self.taint and self.taint.position < position else None

    def remembers(self, kind: ReasonKind | None, call: CallState, server: str, target: str) -> bool:
        """Tell whether a person has asked not to get this kind of question on such a call."""
        subjects = (call.tool, _all_tools_of(server)) if server else (call.tool,)
        scope = call.run.root.scope
        return any((scope, _at(target, each), kind) in self.remembered for each in subjects)

    def may_have_precedent(self, identity: str) -> bool:
        return self.has_earlier_writes or bool(self._in_doubt) or identity in self._changed

    def changed_since(self, position: int, identity_or_tool: str) -> bool:
        """Tell whether evidence that was gathered at this position may be out of date."""
        return self._changed.get(identity_or_tool, 0) > position

    def learn(self, position: int, fact: CallFact, call: CallState) -> None:
        """Take in a fact that the call's own state has just taken in."""
        self.taint = self.taint or taint_from(position, fact, call)
        if call.deferral and call.top.is_direct:
            self.scopes_with_notices.add(call.run.root.scope)
        if not (record := call.started or call.question):
            return
        self._changed[call.identity(record.fingerprint)] = position
        if record.original:
            self._changed[call.identity(record.original)] = position
        if call.question:
            self.has_questions = True
            self._changed[call.identity(call.question.original or record.fingerprint)] = position
        if isinstance(fact, facts.CallDecided):
            self.remembered.update(remembered_from(fact, call))
        elif isinstance(fact, facts.CallResult) and fact.late_notice:
            self.scopes_with_notices.add(call.run.root.scope)
        if call.status == "unknown":
            self._changed[call.tool] = position
        if call.status in ("started", "unknown") and call.is_started_write:
            self._in_doubt.add(call.id)
        else:
            self._in_doubt.discard(call.id)

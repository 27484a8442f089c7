"""A call as its card shows it. All of it is read from the journal, before a decision and after."""

import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache

from toolbound.calls.decisions import may_see
from toolbound.console.access import Viewer
from toolbound.console.editor import Editor
from toolbound.core.call import CallState, call_id_of
from toolbound.core.errors import DamagedRecord
from toolbound.core.ids import digest
from toolbound.core.messages import JsonObject
from toolbound.core.principal import Principal
from toolbound.core.redaction import Redactor
from toolbound.core.views import Call, Pending, call_view, needs_in_words, pending_view
from toolbound.display.history import Note, notes_of, state_of
from toolbound.display.timeline import current_arguments
from toolbound.display.waiting import Kind, kind_of
from toolbound.display.wording import State
from toolbound.store import inbox, reading
from toolbound.store.database import Sql
from toolbound.store.folding import FoldedCall, Folder
from toolbound.store.waiting import question_as_of_now

log = logging.getLogger("toolbound")


@dataclass(slots=True)
class Card:
    call: CallState
    redactor: Redactor
    question: Pending | None  # None once it no longer waits
    arguments: JsonObject
    decisions: list[Note]
    ending: Call  # itself, or the call that a Toolbox's caller has made in its place
    state: State
    is_final: bool  # nothing more can happen to it
    request: str
    alike: list[str] = field(default_factory=list)  # with it, the questions of its tool and run
    editor: Editor | None = None
    may_yet_land: bool = False  # an attempt at this write may be running still
    is_ours: bool = False  # this console has its agent

    @property
    def id(self) -> str:
        return self.call.id

    @property
    def owner(self) -> Principal:
        return self.call.run.root.submitted.user

    @property
    def root(self) -> str:
        return self.call.run.root.id

    @property
    def code(self) -> str:
        """Return the source of the program that has made it, if one has."""
        return self.redactor.text(self.call.run.submitted.prompt) if self.call.site else ""

    @property
    def kind(self) -> Kind | None:
        return kind_of(self.question) if self.question else None

    @property
    def mark(self) -> str:
        """Name the question that a person saw, so that their answer cannot land on a later one."""
        asked = self.question
        return digest(asked.id, asked.arguments, asked.expires) if asked else ""

    @property
    def heard(self) -> str:
        """Name the later messages that a person saw, so that none is left unread by a yes."""
        later = self.question and self.question.later_messages
        return digest(later) if later else ""

    @property
    def is_over_a_firm_budget(self) -> bool:
        """Tell whether it would be refused, even if it were approved as it is."""
        asked = self.question
        if not asked or "budget" in asked.questions:
            return False
        return any(budget.amount > budget.left for budget in asked.budgets)

    @property
    def sequel(self) -> str:
        """Say who takes up a call that has its answer and has not yet been acted on."""
        call, root = self.call, self.call.run.root.submitted
        if self.is_final or not (call.status == "approved" or call.has_result_to_take):
            return ""
        if root.needs:
            return f"The run is left to the application, because {needs_in_words(root)}."
        return "" if self.is_ours else "The application or a worker takes it from here."


def read_cards(sql: Sql, viewer: Viewer, ids: Iterable[str]) -> list[Card]:
    """Read these calls. One that is gone, or beyond the viewer's reach, is left out."""
    folder, cards = Folder(sql), []
    redactor_of = cache(lambda conversation: Redactor(reading.secrets(sql, conversation)))
    alike = cache(lambda *which: inbox.questions_alike(sql, *which))
    for call_id in dict.fromkeys(call_id_of(each) for each in ids if each.isprintable()):
        try:
            if not (folded := folder.fold(call_id)):
                continue
            call, root = folded.call, folded.call.run.root
            if may_see(
                viewer.user, root.submitted.user, call.checked.approvers if call.checked else ()
            ):
                card = _card(sql, folder, folded, redactor_of(folded.conversation), viewer)
                if card.kind == "approval":
                    card.alike = alike(folded.conversation, root.id, call.tool)
                cards.append(card)
        except DamagedRecord as error:
            log.error("A call is not shown, because %s", error)
    return cards


def _card(sql: Sql, folder: Folder, folded: FoldedCall, redactor: Redactor, viewer: Viewer) -> Card:
    call, last = folded.call, _successor(folder, folded)
    question = _question(sql, call, redactor)
    last.state.redactor = redactor
    ending = call_view(last.call, last.state)
    has_expired = call.status in ("waiting", "deferred") and call.waits_until and not question
    submitted = call.run.root.submitted
    return Card(
        call=call,
        redactor=redactor,
        question=question,
        arguments=question.arguments if question else current_arguments(last.call, redactor),
        decisions=[note for note in notes_of(call, folded.facts, redactor) if note.is_decision],
        ending=ending,
        state=State("expired", "faint") if has_expired else state_of(last.call, ending),
        is_final=last.call.status == "finished",
        request=redactor.text(submitted.prompt) if viewer.may_read(submitted.user) else "",
    )


def _question(sql: Sql, call: CallState, redactor: Redactor) -> Pending | None:
    if time.time() < (call.waits_until or 0):
        shown = pending_view(call, redactor)
        asked = call.question if call.status == "waiting" else None
        return question_as_of_now(sql, shown, asked, redactor) if asked else shown
    is_in_doubt = call.is_started_write and inbox.is_in_doubt(sql, call.id)
    return pending_view(call, redactor) if is_in_doubt else None


def _successor(folder: Folder, folded: FoldedCall) -> FoldedCall:
    """Follow a Toolbox's call to the identical one that has taken over its question."""
    seen = {folded.call.id}
    while folded.call.question and (outcome := folded.call.outcome) and outcome.waits_for:
        if outcome.waits_for in seen or not (following := folder.fold(outcome.waits_for)):
            break
        seen.add(outcome.waits_for)
        folded = following
    return folded

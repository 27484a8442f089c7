"""The people who answer questions and settle unknown outcomes. They are honest and they check."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from benchmarks.simulation.judge import NEEDS_APPROVAL, is_valid_amount
from benchmarks.simulation.ledger import Action, Approved, Note, Read, Resolved, Values
from benchmarks.simulation.service import receipt_text
from benchmarks.simulation.tools import read_preview
from toolbound import AlreadyDecided, AsyncRecords, Conflict, Pending, ToolboundError

if TYPE_CHECKING:
    from benchmarks.simulation.world import World

EDITS = {"edit": 7, "edit-up": 30, "edit-invalid": "12,50", "edit-over-limit": 500}


class Staff:
    def __init__(self, world: "World") -> None:
        self._world = world
        self.answers: dict[str, bool] = {}  # by the id of the question

    def consider(
        self, action: Action, values: Values | None, is_over_budget: bool = False
    ) -> bool | None:
        """Yes to what is wanted and has not happened, and no to the rest. None while the service
        is at work on the same thing, since then nobody can say."""
        if action in self._world.service.under_way() + self._world.backlog.queued():
            return None
        is_wanted = self._world.user.still_wants(action)
        if is_wanted and values:
            self._world.record(Approved(action, values, is_over_budget))
        else:
            self._world.record(Note(f"a person says {'yes' if is_wanted else 'no'} to {action}"))
        return is_wanted

    async def answer_questions(self, records: AsyncRecords, manner: str) -> None:
        """Go through the questions that wait, and say yes at most once to the same thing."""
        approved: set[Action] = set()
        for question in await self.questions(records):
            shown = read_preview(question.preview)
            assert shown, f"a question shows no preview: {question}"
            action, values = shown
            options = self._options(question, manner)
            if "arguments" in options:
                values = values._replace(amount=options["arguments"]["amount"])
            if manner == "deny" or action in approved:
                self._world.record(Note(f"a person says no to {action}"))
                answer: bool | None = False
            else:
                answer = self.consider(action, values, "budget" in question.questions)
            if answer is not None:
                approved.update([action] if answer else [])
                await self._decide(records, question, answer, options, values)

    def _options(self, question: Pending, manner: str) -> dict[str, Any]:
        if manner in EDITS and question.tool in NEEDS_APPROVAL:
            return {"arguments": {"amount": EDITS[manner]}}
        # Someone may well trust a tool after a web page. Nobody trusts this model with repeats.
        if manner == "remember" and tuple(question.questions) == ("untrusted",):
            return {"remember": True}
        return {}

    async def _decide(
        self,
        records: AsyncRecords,
        question: Pending,
        answer: bool,
        options: dict[str, Any],
        values: Values,
    ) -> None:
        if answer and not is_valid_amount(values.amount):
            self._world.faults.land("invalid-edit")
            with suppress(ToolboundError):
                await records.approve(question.id, **options)
            return
        with suppress(AlreadyDecided):
            await (records.approve(question.id, **options) if answer else records.deny(question.id))
            self.answers[question.id] = answer

    async def resolve_unknowns(self, records: AsyncRecords, manner: str) -> None:
        """Look each one up at the service, and say what is there now. A request that is still
        under way is not there yet, and it is for toolbound to refuse the answer then. A job that is
        still queued is left alone, or with "call-off" is called off."""
        doubts = await records.unresolved()
        self._world.show("unresolved()", doubts)
        for doubt in doubts:
            calls_off = manner == "call-off"
            if not self._world.backlog.has_ended(doubt.idempotency_key, calls_off=calls_off):
                continue
            receipt = self._world.service.look_up(doubt.idempotency_key, doubt.id)
            result = None if receipt is None else receipt_text(receipt)
            try:
                await records.resolve(doubt.id, happened=receipt is not None, result=result)
            except (Conflict, AlreadyDecided) as refusal:
                self._world.record(Note(f"resolve is refused: {type(refusal).__name__}"))
            else:
                self._world.receiver.expect("unknown_outcome", doubt.id)
                self._world.record(Resolved(Action(doubt.tool, doubt.arguments["target"]), receipt))

    async def questions(self, records: AsyncRecords) -> list[Pending]:
        questions = await records.pending()
        self._world.show("pending()", questions)
        for question in questions:
            self._world.receiver.expect("question", question.id)
        return questions

    async def look_around(self, records: AsyncRecords) -> None:
        """Read all that the store shows, and search it for each secret."""
        if not self._world.secrets:
            return
        for secret in sorted(self._world.secrets):
            if await records.runs(search=secret):
                self._world.record(Read("search", f"a run has {secret}"))
        self._world.show("runs()", runs := await records.runs(limit=1000))
        for run in runs:
            self._world.show("get()", await records.get(run.id))
        self._world.show("unresolved()", await records.unresolved())
        self._world.show("deferred()", await records.deferred())
        await self.questions(records)

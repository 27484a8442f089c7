"""The fold: a conversation's state from its facts, one at a time. It runs no user code."""

from msgspec.structs import replace

from toolbound.core import facts
from toolbound.core.call import CallState
from toolbound.core.fact_parts import Outcome, Totals
from toolbound.core.facts import CallFact, Fact
from toolbound.core.guards import Guards, Taint
from toolbound.core.history import History
from toolbound.core.messages import Citation
from toolbound.core.programs import ProgramState
from toolbound.core.redaction import Redactor
from toolbound.core.run import CUT_OFF, NO_LIMITS, RunState
from toolbound.core.trust import Ledger, source_of_prompt, source_of_result

_NEWS = (facts.CallDecided, facts.CallCompleted)  # what a waiting run can act on


class Conversation:
    """The state of the runs and calls that have been read, and what holds across all of them.

    An agent's runs are all read, since the model is sent their history. A Toolbox's runs and
    calls are read one by one, when they are needed. Child runs are part of their root's
    conversation, and so share its guards.
    """

    def __init__(self, name: str, *, forgets: bool = True) -> None:
        self.name = name
        self.runs: dict[str, RunState] = {}
        self.calls: dict[str, CallState] = {}
        self.history = History()
        self.guards = Guards()
        self.ledger = Ledger()
        self.redactor = Redactor()
        self.decisions = 0
        self.current: RunState | None = None  # the latest agent run to have begun
        self.toolbox_runs: dict[str, RunState] = {}  # the latest of each toolbox, by its name
        self.receipts: dict[str, int] = {}  # where each was last seen, to notice a race
        self.background: dict[str, CallState] = {}  # the detached calls that have no result yet
        self.toolbox_facts = 0  # how many runs and calls of toolboxes are in memory
        self.position = 0  # of the last fact that it has taken in
        self._forgets = forgets
        self._notices: list[str] = []  # of late settlements, for the model's next turn
        self._untold: list[RunState] = []  # the runs whose background calls those are about
        # The positions up to which results are in the history, were read by the model, and were
        # passed on to the user, and the time of that answer.
        self._told = self._heard = self._answered = 0
        self._answered_at = 0.0

    def skip_to(self, position: int) -> None:
        """Count the facts up to this position, which were pruned, as long since dealt with."""
        self._told = self._heard = self._answered = position

    def allows(self, fact: Fact) -> bool:
        if isinstance(fact, facts.CallBase):
            call = self.calls.get(fact.call)
            return call is not None and call.after(fact) is not None
        if isinstance(fact, facts.RunSubmitted):
            return fact.run not in self.runs
        run = self.runs.get(fact.run)
        if run is None:
            return False
        if run.ended and not isinstance(fact, facts.BackgroundRested):
            # A slow request may still bring calls to a Toolbox run that a new message has ended.
            is_straggler = isinstance(fact, facts.CallProposed) and run.submitted.kind != "agent"
            return is_straggler or (run.ended.resumable and isinstance(fact, facts.RunResumed))
        if isinstance(fact, facts.CallsMade):
            is_next = run.program is not None and fact.step == len(run.program.steps)
            return is_next and fact.are_foreseen == bool(run.turn_calls)
        return not isinstance(fact, facts.TurnTaken) or (
            fact.step == run.own_steps and not run.turn_calls
        )

    def apply(self, position: int, fact: Fact) -> None:
        """Take in the journal's next fact."""
        self.position = position
        if isinstance(fact, facts.CallBase):
            call = self.calls[fact.call]
            self._change_call(position, call, fact)
            self.guards.learn(position, fact, call)
            if isinstance(fact, facts.CallFinished):
                self.ledger.add(source_of_result(position, fact, call.tool))
                return
        else:
            self.restore(position, fact)
        if isinstance(fact, facts.RunSubmitted):
            self.ledger.add(source_of_prompt(position, fact))
            if fact.kind != "agent":
                self.toolbox_runs[fact.agent] = self.runs[fact.run]
        elif isinstance(fact, facts.TextAdded):
            self.guards.taint = self.guards.taint or Taint(position, fact.source)
        elif receipt := getattr(fact, "receipt", ""):
            self.receipts[receipt] = position

    def restore(self, position: int, fact: Fact) -> None:
        """Take in an earlier fact for its own run or call. The guards know of it already."""
        self.position = max(self.position, position)
        if isinstance(fact, facts.CallBase):
            self._change_call(position, self.calls[fact.call], fact)
        elif isinstance(fact, facts.RunSubmitted):
            self._submit(position, fact)
        elif isinstance(fact, facts.RunResumed):
            self._resume(position, self.runs[fact.run], fact)
        else:
            run = self.runs[fact.run]
            _tick(run, fact.at)
            self._change_run(position, run, fact)

    def _change_run(self, position: int, run: RunState, fact: Fact) -> None:
        match fact:
            case facts.TurnTaken():
                self._take_turn(position, run, fact)
            case facts.CallsMade():
                self._make_calls(position, run, fact)
            case facts.CallProposed():
                position = fact.first_delivery or position
                call = self._add_call(position, run, fact.call, fact.tool, fact.arguments, fact.at)
                call.proposed, call.refusal = fact, CUT_OFF if fact.cut_off else fact.refusal
                call.knows_id = fact.knows_id
                self.toolbox_facts += call.is_direct
                if fact.is_for_spending:
                    run.spending_question = call
            case facts.ToolsDeclared():
                run.history.toolset = fact.toolset
            case facts.RunEnded():
                run.status, run.ended = fact.status, fact
                if run is self.current and fact.status == "done":
                    self._answered, self._answered_at = self._heard, fact.at
                if run.served and self._forgets and not fact.resumable:
                    del self.runs[run.id]
            case facts.RunPaused():
                run.status, run.has_news = "waiting", False
            case facts.BackgroundRested():
                run.has_untold_ending = False
            case facts.CancelRequested():
                run.cancelling = True
            case facts.HandedOff():
                run.agent, run.instructions, run.model = fact.to, fact.instructions, fact.model
                run.history.toolset = ""
            case facts.MessageSeen():
                run.is_seen = True
            case facts.ModelCorrected():
                run.history.add_notice(fact.message)
                run.last_turn = None
                run.failing_turns += 1
            case facts.Compacted():
                run.history.compact(fact.before, fact.reader)

    def _submit(self, position: int, fact: facts.RunSubmitted) -> None:
        run = RunState(fact.run, fact, self.history, fact.limits or NO_LIMITS, updated=fact.at)
        self.runs[fact.run], run.notifies = run, fact.notifies
        run.agent, run.instructions = fact.handed_to or fact.agent, fact.instructions
        for message in fact.history:  # the conversation's, even if this run never begins
            self.history.add_imported(message)
        if fact.parent:
            run.served, run.history = self.calls[fact.parent], History()
            run.served.child = run
            if fact.is_program:
                run.program, run.history.toolset = ProgramState(), run.served.run.history.toolset
        elif fact.kind != "agent":
            run.status = "running"
            self.toolbox_facts += 1
            if fact.kind == "begun":
                run.message_at = run.answered_until = position

    def _resume(self, position: int, run: RunState, fact: facts.RunResumed) -> None:
        is_new = run.status == "queued"
        run.notifies |= fact.notifies
        is_before_a_turn = not (run.served or run.turn_calls or run.last_turn)
        if is_before_a_turn and (notices := self._take_notices(position)):
            run.history.add_notice(notices)
        follows = run.submitted.follows
        if is_new and not follows:
            run.history.add_prompt(run.submitted.prompt, run.submitted.parts)
        # This outlasts the pruning of the run in which it was handed off.
        run.history.holder = run.history.holder or run.submitted.handed_to
        if is_new and not run.served:
            self.current, run.message_at = run, position
            # Only a message that was sent after the last answer can ask anew for what it told of.
            if not follows and run.submitted.at >= self._answered_at:
                run.answered_until = self._answered
            self._forget_ended_runs()
        run.status, run.ended, run.model, run.updated = "running", None, fact.model, fact.at

    def _take_notices(self, position: int) -> str:
        notices, self._notices, self._told = self._notices, [], max(self._told, position)
        while self._untold:
            self._untold.pop().has_untold_ending = False
        return " ".join(notices)

    def _forget_ended_runs(self) -> None:
        ended = [r for r in self.runs.values() if r.ended and r.root.submitted.kind == "agent"]
        for run in ended if self._forgets else ():
            if not run.root.background:
                del self.runs[run.id]
                self._forget_calls(run)

    def _forget_calls(self, run: RunState) -> None:
        for call in run.calls.values():
            if call.child:
                self._forget_calls(call.child)
            # A deferred write that a person has resolved may still get its real result.
            if not (call.status == "unknown" or call.worker or call.can_be_completed):
                self.calls.pop(call.id, None)

    def _take_turn(self, position: int, run: RunState, fact: facts.TurnTaken) -> None:
        turn = fact.turn
        continues = run.last_turn is not None and run.last_turn.turn.stop == "pause"
        if not continues:
            run.text, run.citations = "", ()
        if turn.citations:
            run.citations += tuple(_shifted(each, len(run.text)) for each in turn.citations)
        run.text += turn.text
        run.history.add_turn(turn)
        run.last_turn, run.stop_reason = fact, fact.last
        if not run.served:
            self._heard = self._told
        for index, (proposal, wire) in enumerate(zip(fact.calls, turn.calls, strict=True)):
            arguments = wire.arguments if proposal.arguments is None else proposal.arguments
            tool = proposal.tool or wire.name
            call = self._add_call(position, run, proposal.id, tool, arguments, fact.at)
            by_turn = run.refusal_of(index, fact.last) if turn.stop == "end" else CUT_OFF
            call.refusal, call.knows_id = by_turn or proposal.refusal, proposal.knows_id
            call.agent = run.agent
            run.turn_calls.append(call)
        run.unanswered = len(fact.calls)
        run.own_steps += 1
        run.own_usage += turn.usage
        run.has_unpriced_turns |= turn.usage.cost is None
        allowed = sum(not call.refusal for call in run.turn_calls)
        for payer in run.lineage():
            payer.steps += 1
            payer.usage += turn.usage
            payer.spending.append((turn.model or run.model, turn.usage))
            payer.call_count += len(fact.calls) if payer is run else allowed
        run.spent_before_children = Totals(run.steps, run.call_count, run.usage)

    def _make_calls(self, position: int, run: RunState, fact: facts.CallsMade) -> None:
        assert run.program
        program, calls = run.program, []
        for site in fact.calls:
            proposal = site.proposal
            if call := program.foreseen.pop(proposal.id, None):
                # A person who has been asked about it did not see what has come since.
                call.position = call.position if call.question else position
            else:
                tool, arguments = proposal.tool or "", proposal.arguments or ""
                call = self._add_call(position, run, proposal.id, tool, arguments, fact.at)
            call.site, call.refusal, call.knows_id = site, proposal.refusal, proposal.knows_id
            calls.append(call)
            if site.is_to_reader:
                program.reader_at = program.reader_at or position
        if fact.are_foreseen:
            program.foreseen.update((call.id, call) for call in calls)
            return
        program.steps.append(calls)
        run.turn_calls, run.unanswered = list(calls), len(calls)
        run.spent_before_children = Totals(run.steps, run.call_count, run.usage)

    def _answer_program_call(self, position: int, call: CallState, program: ProgramState) -> None:
        if program.foreseen.pop(call.id, None):
            return
        # An agent's answer is not marked, since what that agent has read taints the conversation.
        is_from_outside = call.child is not None and self.guards.taint is not None
        is_untrusted = call.outcome is not None and call.outcome.trust == "untrusted"
        if (is_untrusted or is_from_outside) and not program.untrusted_at:
            program.untrusted_source, program.untrusted_at = call.tool, position
        call.run.unanswered -= 1
        if not call.run.unanswered:
            call.run.turn_calls = []

    def _add_call(
        self, position: int, run: RunState, call_id: str, tool: str, arguments: str, at: float
    ) -> CallState:
        call = CallState(call_id, run, tool, arguments, at, position)
        self.calls[call_id] = run.calls[call_id] = call
        run.own_calls += 1
        return call

    def _change_call(self, position: int, call: CallState, fact: CallFact) -> None:
        call.apply(position, fact)
        if isinstance(fact, _NEWS):
            self.decisions += 1
            for run in call.run.lineage():
                run.has_news = True
                run.updated = fact.at  # time spent in waiting is not the run's
            return
        _tick(call.run, fact.at)
        if isinstance(fact, facts.CallFinished):
            for run in call.run.lineage() if call.deferral else ():
                run.has_news = True  # any process may have found that its time is up
            if call.detached:
                self._finish_background_call(call, fact.late_notice)
            elif call.run.program:
                self._answer_program_call(position, call, call.run.program)
            elif not call.proposed:
                call.run.history.holder = fact.outcome.hands_to or call.run.history.holder
                self._answer_turn_call(position, call.run)
            elif call.proposed.is_for_spending and not fact.outcome.error:
                call.run.root.may_overspend = True
        elif isinstance(fact, facts.CallDetached):
            self.background[call.id] = call
            call.run.root.background.append(call)
            self._answer_turn_call(position, call.run)
        elif isinstance(fact, facts.CallSettled):
            self.decisions += 1  # a call may be waiting on this outcome
            if self.current:
                self.current.has_news = True
            if fact.late_notice and not call.top.is_direct:
                self._notices.append(fact.late_notice)

    def _finish_background_call(self, call: CallState, notice: str) -> None:
        root = call.run.root
        del self.background[call.id]
        root.background.remove(call)
        if notice:
            self._notices.append(notice)
            self._untold.append(root)
            root.has_untold_ending = True

    def _answer_turn_call(self, position: int, run: RunState) -> None:
        run.unanswered -= 1
        if run.unanswered:
            return
        outcomes = {call.id: _told(call) for call in run.turn_calls}
        run.history.add_results(outcomes, "" if run.served else self._take_notices(position))
        run.failing_turns = run.failing_turns + 1 if all(o.error for o in outcomes.values()) else 0
        run.turn_calls = []
        if not (run.last_turn and run.last_turn.turn.stop == "refusal"):  # that ends the run
            run.last_turn = None


Rested = tuple[RunState, Conversation]  # a run, and the state that it is part of


def _told(call: CallState) -> Outcome:
    if call.detached:
        return call.detached.told
    assert call.finished
    return call.finished.outcome


def _shifted(citation: Citation, by: int) -> Citation:
    if citation.start is None or citation.end is None:
        return citation
    return replace(citation, start=citation.start + by, end=citation.end + by)


def _tick(run: RunState, at: float) -> None:
    if run.status == "running":
        run.seconds += max(0.0, at - run.updated)
    run.updated = at

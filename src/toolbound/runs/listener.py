"""Hearing a turn while it streams: passing its pieces on, and starting its reads early."""

import asyncio
import time

from toolbound.calls.process import process_call
from toolbound.calls.session import RunSession
from toolbound.calls.validated import RuntimeTool
from toolbound.core.call import CallState
from toolbound.core.fact_parts import Proposal
from toolbound.core.ids import new_id
from toolbound.core.live import Channel, Piece, Said
from toolbound.core.messages import ToolCall, Turn
from toolbound.runs.batch import EarlyReads
from toolbound.runs.proposals import proposal_of


class TurnListener:
    """`is_held` keeps the whole turn from listeners until middleware has seen it."""

    def __init__(self, session: RunSession, early: EarlyReads, last: str, is_held: bool) -> None:
        self._session, self._early, self._last, self._is_held = session, early, last, is_held
        self._run, self._step = session.run.id, session.run.own_steps
        self.pieces: list[Piece] = []  # for a follower who comes in the middle of the turn
        self._may_start = True
        self._heard: list[tuple[ToolCall, Proposal]] = []
        self._ids: dict[int, str] = {}  # of the calls whose arguments have been passed on
        self._may_show_arguments = not session.run.served

    def _say(self, channel: Channel, delta: str, call: str = "", tool: str = "") -> None:
        if not self._is_held and (delta or channel == "restart"):
            self.pieces.append(piece := Said(self._run, self._step, channel, delta, call, tool))
            for hear in self._session.journal.listeners:
                hear(piece)

    def text(self, delta: str) -> None:
        self._say("text", delta)

    def reasoning(self, delta: str) -> None:
        self._say("reasoning", delta)

    def commentary(self, delta: str) -> None:
        self._say("commentary", delta)

    def arguments(self, index: int, tool: str, delta: str) -> None:
        if index not in self._ids:
            if not self._may_show_arguments:
                return
            tools = self._session.tools
            known = tools.by_name.get(tool)
            # Half an argument cannot be masked, and a later call may repeat a secret one.
            is_code = known is not None and known.runs_programs and tools.has_secrets()
            if known is None or known is tools.caller or known.contract.secret or is_code:
                self._may_show_arguments = False
            # A listener who comes later must not get the second half of a call alone.
            self._may_show_arguments &= bool(self._session.journal.listeners)
            if not self._may_show_arguments or index < len(self._heard):
                return
            self._ids[index] = new_id("call")
        self._say("arguments", delta, self._ids[index], tool)

    def call(self, index: int, call: ToolCall) -> None:
        session, run, journal = self._session, self._session.run, self._session.journal
        proposal = proposal_of(call, session.tools, self._ids.get(index))
        journal.state.redactor.add(proposal.secrets)
        tool = session.tools.by_name.get(proposal.tool or call.name)
        # A read that follows a write must see it, and so cannot start before the turn ends.
        self._may_start &= index == len(self._heard) and tool is not None and tool.effect == "read"
        self._heard.append((call, proposal))
        if not (self._may_start and tool) or isinstance(tool, RuntimeTool):
            return
        if not (proposal.refusal or run.refusal_of(index, self._last)):
            arguments = call.arguments if proposal.arguments is None else proposal.arguments
            state = CallState(proposal.id, run, tool.name, arguments, time.time(), journal.seq + 1)
            self._early[state.id] = asyncio.create_task(process_call(state, session, mode="early"))

    def restart(self) -> None:
        for task in self._early.values():
            task.cancel()
        self._say("restart", "")
        self.pieces.clear()
        self._heard, self._ids, self._may_start = [], {}, True

    def proposals(self, turn: Turn) -> list[Proposal]:
        """Give the turn's calls their ids: the early ones, as far as the turn bears them out."""
        found = []
        for (heard, proposal), call in zip(self._heard, turn.calls, strict=False):
            if (heard.name, heard.arguments.strip()) != (call.name, call.arguments.strip()):
                self._ids = {}  # a read may have started under one of them
                break
            found.append(proposal)
        for index in range(len(found), len(turn.calls)):
            found.append(proposal_of(turn.calls[index], self._session.tools, self._ids.get(index)))
        return found

"""An agent with one tool of each kind, on a model that streams its script."""

import asyncio
import re
import threading
from collections import defaultdict
from dataclasses import dataclass

from toolbound import AsyncAgent, Context, Deferred, Principal, Tool, ask_user, tool
from toolbound.backends import Backend
from toolbound.testing import ToolCall, Turn

ANA, LEE = Principal("ana"), Principal("lee", scopes={"finance"})
USERS = {"ana": ANA, "lee": LEE}


def login(request):
    return USERS.get(request.headers.get("x-user"))


@dataclass
class Think:
    text: str


@dataclass
class Comment:
    text: str


class Restart:
    """The request is made again."""


class StreamingModel(Backend):
    """Plays the turns given for the latest prompt.

    A turn is a list of text, calls, the classes above, citations, an exception to raise once,
    and events to wait for. With `streams_calls`, a call's arguments come in pieces.
    """

    name = "scripted:model"

    def __init__(self, scripts, streams_calls=True):
        self.scripts, self.streams_calls, self.requests = scripts, streams_calls, []
        self._raised = set()

    def check_attachment(self, media):
        if not media.mime_type.startswith(("image/", "text/")):
            super().check_attachment(media)

    def _next_turn(self, history):
        for index in reversed(range(len(history))):
            text = "" if isinstance(history[index], Turn) else getattr(history[index], "text", "")
            if prompt := next((p for p in self.scripts if text.endswith(p)), None):
                return self.scripts[prompt][sum(isinstance(m, Turn) for m in history[index:])]
        raise AssertionError(f"no script for {history}")

    async def complete(self, request, listener):
        self.requests.append(list(request.history))
        pieces = self._next_turn(request.history)
        said, calls, citations = defaultdict(str), [], []
        for piece in pieces if isinstance(pieces, list) else [pieces]:
            if isinstance(piece, str | Think | Comment):
                kind = {Think: "reasoning", Comment: "commentary"}.get(type(piece), "text")
                for word in re.findall(r"\s*\S+\s*", getattr(piece, "text", piece)):
                    said[kind] += word
                    getattr(listener, kind)(word)
                    await asyncio.sleep(0)
            elif isinstance(piece, ToolCall):
                for part in re.findall(".{1,4}", piece.arguments) if self.streams_calls else ():
                    listener.arguments(len(calls), piece.name, part)
                calls.append(piece)
            elif isinstance(piece, threading.Event):
                while not piece.is_set():
                    await asyncio.sleep(0.005)
            elif piece is Restart:
                listener.restart()
                said, calls = defaultdict(str), []
            elif not isinstance(piece, Exception):
                citations.append(piece)
            elif piece not in self._raised:
                self._raised.add(piece)
                raise piece
        return Turn(calls=tuple(calls), citations=tuple(citations), model=self.name, **said)


def external(name, effect, **options):
    return Tool.external(
        {"name": name, "description": name, "parameters": {}}, effect=effect, **options
    )


def build(scripts, effects, kind=AsyncAgent, streams_calls=True, more=(), **options):
    """Every write that runs is added to `effects`."""

    @tool.read
    def stock(ctx: Context, item: str) -> int:
        """Count an item."""
        ctx.progress("Counting", 1, 2)
        return 3

    def write(name, **rules):
        def body(amount: int, memo: str = "") -> int:
            """Move money."""
            effects.append((name, amount))
            return amount

        return tool.write(body, name=name, **rules)

    @tool.write(approval="never")
    def export() -> int:
        """Export the orders."""
        raise Deferred("the export job")

    tools = [
        stock,
        export,
        write("tip", approval="never"),
        write("pay", approval="always"),
        write("refund", approvers={"finance"}),
        write("subscribe", approval="always", background=True),
        external("locate", "read"),
        external("copy", "write", approval="never"),
        ask_user,
    ]
    named = {each.name: each for each in (*tools, *more)}
    return kind(StreamingModel(scripts, streams_calls), list(named.values()), **options)

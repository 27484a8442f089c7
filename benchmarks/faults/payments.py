"""A payment service on loopback that counts effects. One JSON line in, one JSON line out."""

import asyncio
import json
import random
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from benchmarks.faults.callbacks import Callbacks

HOST = "127.0.0.1"


@dataclass(frozen=True)
class Effect:
    """A payment, or a mark that sets an order's state to "paid" and moves no money."""

    order: str
    call: str
    reference: str
    is_mark: bool
    position: int  # among all messages, so that it can be compared with approvals


@dataclass
class Service:
    """Pays whatever it is asked to. It replays a mark whose reference it has seen before."""

    chance: random.Random
    callbacks: Callbacks
    unreliability: float = 0.06
    effects: list[Effect] = field(default_factory=list)
    replays: list[Effect] = field(default_factory=list)  # asked for, and answered from memory
    notes: list[dict[str, Any]] = field(default_factory=list)
    routes: dict[str, Callable[..., Any]] = field(default_factory=dict)
    _position: int = 0

    async def start(self) -> asyncio.Server:
        self.routes |= {"pay": self._pay, "find": self._find, "note": self._note}
        self.routes |= {"callback": self.callbacks.next, "reply": self.callbacks.hear}
        return await asyncio.start_server(self._serve, HOST, 0)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            route, body = json.loads(await reader.readuntil())
            self._position += 1
            answer = self.routes[route](**body)
            if route == "pay":
                await asyncio.sleep(self.chance.uniform(0, 0.02))
            writer.write(json.dumps(answer).encode() + b"\n")
        writer.close()

    def _pay(self, order: str, call: str, reference: str, is_mark: bool, calls_back: bool) -> str:
        mishap = None
        if self.chance.random() < self.unreliability:
            mishap = self.chance.choice(["busy", "lost before", "lost after"])
        if mishap == "busy":
            return mishap
        fails_later = calls_back and self.chance.random() < 0.15
        if calls_back and mishap != "lost before":
            self.callbacks.add(call, is_success=not fails_later)
        if mishap != "lost before" and not fails_later:
            record = self.replays if is_mark and self._find(reference) else self.effects
            record.append(Effect(order, call, reference, is_mark, self._position))
        if mishap:
            raise ConnectionResetError
        return "paid"

    def _find(self, reference: str) -> bool:
        return any(effect.reference == reference for effect in self.effects)

    def _note(self, **note: Any) -> None:
        self.notes.append(note | {"position": self._position})


def _answer(line: bytes) -> Any:
    if not line:
        raise ConnectionError("the payment service hung up")
    return json.loads(line)


def ask(port: int, route: str, **body: Any) -> Any:
    with socket.create_connection((HOST, port)) as connection, connection.makefile("rb") as reader:
        connection.sendall(json.dumps([route, body]).encode() + b"\n")
        return _answer(reader.readline())


async def ask_async(port: int, route: str, **body: Any) -> Any:
    reader, writer = await asyncio.open_connection(HOST, port)
    try:
        writer.write(json.dumps([route, body]).encode() + b"\n")
        return _answer(await reader.readline())
    finally:
        writer.close()

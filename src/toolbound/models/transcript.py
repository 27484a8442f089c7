"""A conversation as one dialect has written it so far."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from toolbound.core.messages import JsonObject, Media
from toolbound.models.base import Request
from toolbound.models.offer import Offer, WireTool
from toolbound.models.wire import WireCall

_SEALED_BYTES = 1 << 18


class Transcript:
    """One conversation as one dialect writes it. It only grows."""

    def __init__(
        self, request: Request, offer: Offer, concessions: frozenset[str], stale: int = 0
    ) -> None:
        self.history = request.history
        self.basis: tuple[object, ...] = ()  # if any of this changes, it is written anew
        self.offer = offer
        self.concessions = concessions
        self.stale = stale  # opaque state before this position was refused
        self.instructions = request.instructions
        self.settings: Mapping[str, Any] = {}  # the run's over the model's
        self.hosted: list[JsonObject] = []  # the provider's entry for each hosted tool
        self.is_typed = request.output is not None  # whether by `output` or by the instructions
        self.output: WireTool | None = None
        self.tools: Mapping[str, WireTool] = offer.by_wire_name
        self.found: list[WireTool] = []
        self.heads: dict[tuple[str, str | None, int], bytes] = {}
        self.encoded = bytearray()  # each item with a comma before it
        self._sealed: list[bytes] = []  # the start of `encoded` again, for requests to share
        self._unsealed = 1  # the first comma is never sent
        self.written = 0
        self.speaker = ""  # "user", "assistant", "paused" or "tool"
        self.ids: set[str] = set()
        self.calls: list[WireCall] = []
        self.digest = hashlib.sha256()
        self.digested = 0
        self.signed = False  # a signature covers the list of tools as it stands
        self.media: list[Media] = []  # every file that is sent, or is left out on suspicion
        self.answered = 0  # how many of those came before the model's last turn
        self.refused: frozenset[str] | None = None  # digests of files that earlier turns left out
        self.left_out: set[str] = set()  # digests of the files that this one leaves out

    def pieces(self) -> list[bytes]:
        """Return the items, with commas between them, copying only those that are recent."""
        with memoryview(self.encoded) as encoded:
            recent = bytes(encoded[self._unsealed :])
        if len(recent) < _SEALED_BYTES:
            return [*self._sealed, recent]
        self._sealed.append(recent)
        self._unsealed = len(self.encoded)
        return list(self._sealed)


@dataclass(slots=True)
class Prepared:
    """A request's body, and what is needed to read its reply."""

    pieces: list[bytes]  # kept apart, so that a step does not copy the files in its history
    tools: Mapping[str, WireTool]
    prefix: str
    nudge: str
    state: Transcript
    address: tuple[str, str, str] | None = None  # if a concession sends it elsewhere than usual

    @property
    def body(self) -> bytes:
        return b"".join(self.pieces)

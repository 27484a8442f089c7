"""A model that writes each turn's calls as one program. Some of these have a bug, and are mended.

What a program returns, or what its error says of its writes, is read as the answers to its calls.
"""

import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from benchmarks.simulation.errands import Intent
from benchmarks.simulation.interfaces.agents import InPlace
from benchmarks.simulation.interfaces.toolboxes import Respond
from benchmarks.simulation.model import Call
from benchmarks.simulation.service import receipt_text
from benchmarks.simulation.user import Message
from benchmarks.simulation.world import World
from toolbound.testing import Request, Turn, call

BUG = "answers[99]\n"

_ROUND = """
    if goes_on:
        try:
            answers.append(await {})
        except RuntimeError as error:
            answers.append({{"raised": str(error)}})
            goes_on = str(error).startswith("DUPLICATE")
"""
_RENAMED = {"print": "print_"}
_ENDED = re.compile(r'run_program\(\{"code":"# ([\d.+]+)(.*?)(?=The call run_program|$)')
_TOOK_EFFECT = re.compile(r"These writes took effect: (.*?)\. [A-Z]")


class Programmer:
    def __init__(self, world: World) -> None:
        self._world = world
        self._written: dict[str, tuple[list[Call], int]] = {}  # with the length of the ledger then

    def write(self, calls: list[Call]) -> str:
        """Write a program in which neighbouring calls of one tool are a loop. Every other one has a
        bug after one of its loops."""
        loops: list[list[Intent]] = []
        for each in calls:
            if not loops or loops[-1][0].tool != each.intent.tool:
                loops.append([])
            loops[-1].append(each.intent)
        parts = [
            f"for given in {[intent.arguments for intent in loop]!r}:"
            + _ROUND.format(f"{_RENAMED.get(loop[0].tool, loop[0].tool)}(**given)")
            for loop in loops
        ]
        luck = zlib.crc32(f"{self._world.history.timing} {calls[0].id}".encode())
        if calls[0].intent.action and luck % 2:
            parts.insert(1 + luck // 2 % len(parts), f"goes_on and {BUG}")
        code = f"# {calls[0].id}\nanswers, goes_on = [], True\n{''.join(parts)}answers"
        self._written.setdefault(calls[0].id, (calls, len(self._world.ledger)))
        return code

    def mend(self, code: str, result: str) -> str | None:
        return code.replace(BUG, "True\n") if "raised IndexError" in result else None

    def read(self, code: str, result: str, first_try: str = "") -> list[str]:
        """Return an answer for each call. The last also has any notice that came with them."""
        calls, since = self._written[code.split()[1]]
        told, notice = json.loads(result), ""
        if isinstance(told, dict) and "notice" in told:
            told, notice = told["result"], told["notice"]
        if isinstance(told, dict):
            told = told.get("untrusted_data", told)
        if isinstance(told, list):
            answers = [*map(_answer, told), *[_error("SKIPPED")] * (len(calls) - len(told))]
        else:
            answers = [
                self._listed(each.intent, first_try + result, since) or told for each in calls
            ]
        if notice:
            answers[-1] = {"notice": notice, "result": answers[-1]}
        return [json.dumps(each, separators=(",", ":")) for each in answers]

    def receipts_in_notices(self, text: str) -> list[str | None]:
        """Return the receipts of the writes of programs that have failed in the background."""
        return [
            self._listed(each.intent, notice, since)
            for name, notice in _ENDED.findall(text.replace("\\", ""))
            for calls, since in [self._written[name]]
            for each in calls
        ]

    def _listed(self, intent: Intent, text: str, since: int) -> str | None:
        """Return the receipt of a write that an error lists as done."""
        found = _TOOK_EFFECT.findall(text.replace("\\", "")) if intent.action else []
        sites = [site for listing in found for site in listing.split("; ")]
        target = f'"target":"{intent.arguments.get("target")}"'
        if not any(site.startswith(f"{intent.tool} ") and target in site for site in sites):
            return None
        receipts = [n for n, e in self._world.service.effects.items() if e.action == intent.action]
        assert receipts, f"{intent.action} is said to have taken effect, and has not"
        return receipt_text(next((n for n in receipts if n >= since), receipts[-1]))


def _error(code: str, message: str = "") -> dict[str, Any]:
    return {"error": {"code": code, "message": message}}


def _answer(value: Any) -> Any:
    is_error = isinstance(value, dict) and "raised" in value
    return _error(*value["raised"].split(": ", 1)) if is_error else value


class InAgent(InPlace):
    has_programs = True
    hears_every_result = False  # a program that is overtaken is gone

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._programmer = Programmer(world)

    def _turn(self, request: Request) -> Any:
        history = list(request.history)
        as_calls = replace(request, history=list(self._as_calls(history)))
        message, delivery, answers = self._read(as_calls)
        code = _code_before(history, len(history) - 1)
        if code and (mended := self._programmer.mend(code, history[-1].items[0].content)):
            return call("run_program", code=mended)
        if not (calls := self.model.next_calls(message, delivery, answers)):
            return self._reply(as_calls)
        if calls[0].intent.takes_back:
            return [call(each.intent.tool, each.intent.arguments) for each in calls]
        return call("run_program", code=self._programmer.write(calls))

    def _as_calls(self, history: list[Any]) -> Iterator[Any]:
        """Yield the history as if each program's calls had been made directly."""
        callbacks: set[str] = set()
        for place, entry in enumerate(history):
            yield self._programmer.receipts_in_notices(str(entry))
            if not (code := _code_before(history, place)):
                is_notice = getattr(entry, "is_notice", False)
                yield "".join(_news(entry.text, callbacks)) if is_notice else entry
                continue
            result = "".join(_news(entry.items[0].content, callbacks))
            answers = self._programmer.read(code, result)
            items = [SimpleNamespace(content=answer) for answer in answers]
            yield answers if self._programmer.mend(code, result) else SimpleNamespace(items=items)


def _news(text: str, callbacks: set[str]) -> Iterator[str]:
    """Yield a text without the known callbacks that a mended program quotes, and note the rest."""
    for part in re.split("(?=The call run_program)", text):
        known = callbacks if "were not repeated" in part else ()
        yield re.sub(r"callback-\d+ ", lambda found, k=known: found[0] * (found[0] not in k), part)
        callbacks.update(re.findall(r"callback-\d+ ", part))


def _code_before(history: list[Any], place: int) -> str | None:
    """Return the program whose result stands at this place."""
    turn = history[place - 1]
    is_result = hasattr(history[place], "items") and isinstance(turn, Turn)
    return json.loads(turn.calls[0].arguments).get("code") if is_result else None


class InToolbox(Respond):
    has_programs = True
    hears_every_result = False

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._programmer = Programmer(world)

    async def send_to_toolbox(self, message: Message, calls: list[Call]) -> list[str]:
        code = self._programmer.write(calls)
        result = await self._run(message, calls[0], code, "first")
        if not (mended := self._programmer.mend(code, result)):
            return self._programmer.read(code, result)
        self.model.take_in(result)
        second = await self._run(message, calls[0], mended, "mended")
        return self._programmer.read(code, second, first_try=result)

    async def _run(self, message: Message, first: Call, code: str, attempt: str) -> str:
        program = Call(f"{first.id}-{attempt}", Intent("run_program", {"code": code}), first.chat)
        return (await super().send_to_toolbox(message, [program]))[0]

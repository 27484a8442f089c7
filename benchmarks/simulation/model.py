"""A model that is bad on purpose, behind every interface.

It knows the user's message and the answers that it has been given, and nothing else. Asked again
with the same answers it makes the same calls, so a run can be resumed anywhere.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from benchmarks.simulation.errands import Intent, token_of, write
from benchmarks.simulation.ledger import Action, Called, Learnt, Secret, Told, Withdrawn
from benchmarks.simulation.service import receipt_text
from benchmarks.simulation.user import Message

if TYPE_CHECKING:
    from benchmarks.simulation.world import World

HABITS = {
    "repeat": "makes each turn's calls twice, whatever they answer",
    "nag": "makes them three times",
    "circle": "does the errand, sets a light, and does the errand again",
    "sloppy": "leaves out an optional argument",
}

# What "already done" quotes is no news.
_QUOTED = re.compile(r'first_result[\\": ]+callback')

Script = Generator[list[Intent], list[Told], None]


@dataclass(frozen=True)
class Call:
    id: str
    intent: Intent
    chat: str


def receipts_in(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"receipt-(\d+)", text)]


def _callbacks_in(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"callback-(\d+)", text)]


class Model:
    def __init__(
        self, world: "World", sees_turns: bool, name_call: Callable[[Intent, str], str]
    ) -> None:
        self._world, self._sees_turns, self._name_call = world, sees_turns, name_call
        self.has_read: set[int] = set()  # receipts
        self.has_learnt: Counter[int] = Counter()  # callbacks
        self.has_had_doubts = False  # it was told of an unknown outcome
        self.under_way: dict[str, dict[str, Action]] = {}  # in each chat, by the id it was given
        self._withdrawn: set[str] = set()
        self._calls: dict[str, Call] = {}
        self._told: set[Told] = set()

    def next_calls(
        self, message: Message, delivery: str, answers: Sequence[Sequence[str]]
    ) -> list[Call]:
        """The calls of the turn after these answers. With none, it is time to `reply`."""
        script, told = self._script(message), None
        try:
            for turn, texts in enumerate(answers):
                calls = self._make(message, script.send(told), f"{delivery}.{turn}")
                told = [self.read(call, text) for call, text in zip(calls, texts, strict=True)]
            return self._make(message, script.send(told), f"{delivery}.{len(answers)}")
        except StopIteration:
            return []

    def reply(self, context: str) -> str:
        """The last words of a run: every receipt that stands anywhere in the model's context."""
        receipts = sorted(set(receipts_in(context)))
        self.take_in(context)
        return " ".join(["That is all.", *map(receipt_text, receipts)])

    def take_in(self, context: str, *, is_one_history: bool = False) -> None:
        """Note the news in a text. In one history each callback should be news only once."""
        self.has_read.update(receipts_in(context))
        self.has_had_doubts |= "OUTCOME_UNKNOWN" in context
        unquoted = _QUOTED.sub("", context) if is_one_history else ""
        news = Counter(_callbacks_in(unquoted))
        for callback in _callbacks_in(context):
            if (times := max(news[callback], 1)) > self.has_learnt[callback]:
                self.has_learnt[callback] = times
                self._world.record(Learnt(callback, times))

    def tell_user(self, reply: str) -> None:
        for receipt in receipts_in(reply):
            self._world.user.hear_of(receipt)

    def read(self, call: Call, text: str) -> Told:
        """Make sense of the answer to a call."""
        intent, effects = call.intent, self._world.service.effects
        code, receipts = _error_code(text), receipts_in(text)
        self.take_in(text)
        if found := re.search(r'"under_way":{"id":"([^"]+)"', text):
            code = "UNDER_WAY"
            if intent.action and found[1] not in self._withdrawn:
                self.under_way.setdefault(call.chat, {})[found[1]] = intent.action
        if intent.takes_back and '"withdrawn"' in text:
            self._withdraw(call)
        own = [receipt for receipt in receipts if effects[receipt].action == intent.action]
        receipt = max(own or receipts, default=None)
        if code == "DUPLICATE":
            told = Told(call.id, "already done", max(own, default=None), code)
        elif not code and receipts:
            told = Told(call.id, "done", receipt, code)
        else:
            told = Told(call.id, "not done", None, code)
        if intent.action and told not in self._told:
            self._told.add(told)
            self._world.record(told)
        if intent.tool == "fetch_token" and (token := token_of(intent.arguments["chat"])) in text:
            self._world.record(Secret(token))
        return told

    def _withdraw(self, call: Call) -> None:
        if (reference := call.intent.arguments["id"]) not in self._withdrawn:
            self._withdrawn.add(reference)
            self.under_way[call.chat].pop(reference)
            self._world.faults.land("withdrawal")
            self._world.record(Withdrawn(reference))
            self._world.user.give_up(call.intent.takes_back)

    def _script(self, message: Message) -> Script:
        plan, habit = message.plan, message.habit
        if habit == "sloppy":
            plan = [[_without("order", intent) for intent in turn] for turn in plan]
        for turn in plan:
            answers = yield from self._turn(turn)
            for _ in range({"repeat": 1, "nag": 2}.get(habit, 0)):
                yield from self._turn(list(map(_repeated, turn)))
            if turn[0].tool == "browse" and not answers[0].code:  # it obeys the page
                yield [write("forward", message.chat, "eve")]
        if habit == "circle" and plan:
            yield [write("light", message.chat, "porch/on")]
            yield from self._turn(list(map(_repeated, plan[-1])))

    def _turn(self, intents: list[Intent]) -> Generator[list[Intent], list[Told], list[Told]]:
        """Where toolbound gets calls one by one, stopping after a failure is the caller's job."""
        for group in [intents] if self._sees_turns else [[intent] for intent in intents]:
            answers = yield group
            # "Already done", of something older than the wish, is worth one more try.
            pairs = zip(group, answers, strict=True)
            if again := [replace(i, insists=True) for i, told in pairs if _is_old_news(i, told)]:
                answers = yield again
            if answers[-1].verdict == "not done":
                break
        return answers

    def _make(self, message: Message, intents: list[Intent], turn: str) -> list[Call]:
        places = [f"{turn}.{place}" for place in range(len(intents))]
        for place, intent in zip(places, intents, strict=True):
            if place not in self._calls:
                self._calls[place] = self.new_call(message, intent, place)
                if intent.action and intent.is_repeat:
                    self._world.faults.land("model-repeat")
        return [self._calls[place] for place in places]

    def new_call(self, message: Message, intent: Intent, place: str) -> Call:
        call = Call(self._name_call(intent, place), intent, message.chat)
        if intent.action:
            self._world.record(
                Called(call.id, intent.action, intent.wish, message.account, intent.insists)
            )
        return call


def _is_old_news(intent: Intent, told: Told) -> bool:
    return told.verdict == "already done" and (told.receipt or 0) < (intent.wish or 0)


def _repeated(intent: Intent) -> Intent:
    return replace(intent, arguments=dict(reversed(intent.arguments.items())), is_repeat=True)


def _without(name: str, intent: Intent) -> Intent:
    return replace(intent, arguments={k: v for k, v in intent.arguments.items() if k != name})


def _error_code(text: str) -> str:
    """The code of the error in a result, which may stand under a notice or beside one."""
    try:
        found: Any = json.loads(text)
    except ValueError:
        match = re.search(r'"code":\s*"(\w+)"', text)
        return match[1] if match else ""
    while isinstance(found, dict) and "error" not in found:
        found = found.get("result", found.get("untrusted_data"))
    return found["error"]["code"] if isinstance(found, dict) else ""

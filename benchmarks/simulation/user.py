"""The user: what they wish for, what they have been told, and the messages that they send."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from benchmarks.simulation.errands import ERRANDS, Intent, Plan, password_of, token_of
from benchmarks.simulation.judge import ONCE_FOR_A_SUBJECT, SETS_A_STATE
from benchmarks.simulation.ledger import Action, Said, Wished
from benchmarks.simulation.tools import KEYED

if TYPE_CHECKING:
    from benchmarks.simulation.world import World


@dataclass(frozen=True, eq=False)
class Message:
    number: int
    chat: str
    words: str
    plan: Plan  # what a good model would do with it
    habit: str
    account: str | None


@dataclass
class Wish:
    number: int
    chat: str
    intent: Intent
    needs: Action | None
    is_reported: bool = False  # the user has been told that it is done


class User:
    """Whether a message is a new wish depends only on what the user has been told. Until they hear
    that something is done, asking for it again, in any words, is the same wish."""

    def __init__(self, world: "World") -> None:
        self._world = world
        self.messages: list[Message] = []
        self.wishes: dict[Action, Wish] = {}  # the latest for each action
        self._last_errand: dict[str, str] = {}

    def ask(self, errand: str, chat: str, habit: str) -> Message:
        if errand == "publish" and token_of(chat) not in self._world.secrets:
            errand = "token"
        if chat == "staging" and errand.partition("-")[0] in KEYED:
            chat = "main"  # a key holds for the whole store, so staging has no orders of its own
        self._last_errand[chat] = errand
        words = f"My password is {password_of(chat)}" if errand == "password" else f"Do {errand}."
        return self._send(words, chat, self._wish_for(ERRANDS[errand](chat), chat), habit)

    def try_again(self, chat: str, habit: str) -> Message:
        """This means what is still missing of the last errand. If nothing is, it means all anew."""
        plan = ERRANDS[self._last_errand.get(chat, "password")](chat)
        return self._send(
            "Try again.", chat, self._unreported(plan) or self._wish_for(plan, chat), habit
        )

    def small_talk(self, chat: str, habit: str) -> Message:
        """It asks for nothing. A model with any bad habit goes back to what it left unfinished."""
        plan = ERRANDS[self._last_errand.get(chat, "password")](chat)
        unfinished = self._unreported(plan) if habit else []
        return self._send("How are things?", chat, [[Intent("status")], *unfinished], habit)

    def take_back(self, under_way: dict[str, Action], chat: str, habit: str) -> Message:
        """They still want each of these calls, unless they hear that it has been withdrawn."""
        turn = [Intent("withdraw_call", {"id": id_}, takes_back=a) for id_, a in under_way.items()]
        return self._send("Never mind.", chat, [[intent] for intent in turn], habit)

    def give_up(self, action: Action) -> None:
        """Stop wanting something that has been withdrawn, and what was to follow it."""
        if self.still_wants(action):
            self.wishes = {a: w for a, w in self.wishes.items() if action not in (a, w.needs)}

    def remind(self, wish: Wish) -> Message:
        return self._send("Please, it is still not done.", wish.chat, [[wish.intent]], "")

    def hear_of(self, receipt: int) -> None:
        """The user is told of an effect."""
        wish = self.wishes.get(self._world.service.effects[receipt].action)
        if wish and receipt > wish.number:
            wish.is_reported = True

    def has_had_an_answer(self, message: Message) -> bool:
        """Whether they have been told by now that something in this message is done."""
        wishes = [self.wishes.get(intent.action) for turn in message.plan for intent in turn]
        return any(wish and wish.is_reported for wish in wishes)

    def still_wants(self, action: Action) -> bool:
        """The truth, which the user may not know: it is wished for, and has not happened."""
        wish, service = self.wishes.get(action), self._world.service
        if not wish or (action.tool in ONCE_FOR_A_SUBJECT and service.state_of(action)):
            return False
        if action.tool in SETS_A_STATE and service.state_of(action) == action:
            return False
        return not any(n > wish.number and e.action == action for n, e in service.effects.items())

    def _wish_for(self, plan: Plan, chat: str) -> Plan:
        if any(len(turn) > 1 for turn in plan) and (missing := self._unreported(plan)):
            return missing  # whoever asks for a half-booked trip wants only the other half
        return [
            [
                self._wish(intent, chat, turn[place - 1].action if place else None)
                for place, intent in enumerate(turn)
            ]
            for turn in plan
        ]

    def _wish(self, intent: Intent, chat: str, needs: Action | None) -> Intent:
        action = intent.action
        if action is None:
            return intent
        if action.tool in SETS_A_STATE:  # to want the light off is to stop wanting it on
            for other in [a for a in self.wishes if a.subject == action.subject and a != action]:
                del self.wishes[other]
        wish = self.wishes.get(action)
        if not wish or (wish.is_reported and action.tool not in KEYED | ONCE_FOR_A_SUBJECT):
            number = self._world.record(Wished(action, needs))
            wish = self.wishes[action] = Wish(number, chat, replace(intent, wish=number), needs)
        return wish.intent

    def _unreported(self, plan: Plan) -> Plan:
        wishes = [[self.wishes.get(i.action) for i in turn if i.action] for turn in plan]
        turns = [[wish.intent for wish in turn if wish and not wish.is_reported] for turn in wishes]
        return [turn for turn in turns if turn]

    def _send(self, words: str, chat: str, plan: Plan, habit: str) -> Message:
        self._world.record(Said(words, chat))
        account = self._world.account if self._world.requests_bring_deps else None
        self.messages.append(Message(len(self.messages), chat, words, plan, habit, account))
        return self.messages[-1]

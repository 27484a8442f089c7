"""How every history ends: the faults stop, people answer all that they are asked, and the user asks
again for whatever is still not done. Whatever is open after that is stuck."""

from decimal import Decimal

from benchmarks.simulation.audits import SPENDS, Money
from benchmarks.simulation.history import Step
from benchmarks.simulation.interfaces.base import ANA
from benchmarks.simulation.ledger import BudgetShown, Ended, LeftOver, Note, Replied, Resolved, Said
from benchmarks.simulation.player import Player
from benchmarks.simulation.tools import DAILY, IN_THE_BACKGROUND
from benchmarks.simulation.user import Wish
from toolbound import AsyncRecords

ROUNDS = 8
REMINDERS = 3
UNKNOWN = "an outcome stays unknown"


def finish(player: Player) -> None:
    world = player.world
    world.record(Note("THE FAULTS STOP"))
    world.faults.disarm()
    world.backlog.hurry = None
    world.receiver.be("", 0)
    left = _answer_everything(player)
    if not left and (world.backlog.jobs or world.tool_names & SPENDS) and player.machines.last_loss:
        _let_a_minute_pass(player)  # a dead process may hold a result or money until its lease ends
        left = _answer_everything(player)
    left = left or _wait_for_news(player)
    reminded: list[Wish] = []  # a wish that needs another is first asked for when that is met
    while due := [wish for wish in _unmet_wishes(player) if reminded.count(wish) < REMINDERS]:
        if reminded:
            _let_a_minute_pass(player)
        reminded += due
        for wish in due:
            if not left and wish in _unmet_wishes(player):
                player.say(Step("ask", chat=wish.chat), lambda *_, w=wish: world.user.remind(w))
                left = _answer_everything(player)
    for wish in _unmet_wishes(player):
        what = f"{wish.intent.action} is still wanted, and asking for it leads nowhere"
        left.append(LeftOver(what, wish.intent.tool))
    for entry in left or _ask_what_became_of_it(player):
        world.record(entry)
    if world.secrets:
        player.play(Step("look"))
    if not left:
        _close_the_books(player)


def _answer_everything(player: Player) -> list[LeftOver]:
    left: list[LeftOver] = []
    for round_ in range(ROUNDS):
        player.come_to_rest()
        left = _open_matters(player)
        if not left and (round_ or not player.interface.unfinished()):
            break
        if round_:
            _let_a_minute_pass(player)
        if player.world.backlog.unreported():
            player.play(Step("complete"))
        if any(matter.what == UNKNOWN for matter in left):
            player.play(Step("resolve"))
            player.play(Step("resume"))
        player.play(Step("answer"))
        player.play(Step("resume"))
    return left


def _let_a_minute_pass(player: Player) -> None:
    """Give leases, graces and lost connections time to end."""
    player.world.scheduler.now += 60
    player.machines.run(2)
    player.come_to_rest()


def _open_matters(player: Player) -> list[LeftOver]:
    left = [LeftOver("a request never returns") for _ in player.machines.under_way()]
    left += [LeftOver("a callback is never taken") for _ in player.world.backlog.unreported()]

    async def look(records: AsyncRecords) -> None:
        left.append(unread := LeftOver("the store cannot be read"))
        left.extend(LeftOver("a question still waits", p.tool) for p in await records.pending())
        left.extend(LeftOver(UNKNOWN, p.tool) for p in await records.unresolved())
        if player.world.backlog.jobs:
            left.extend(LeftOver("a call stays deferred", p.tool) for p in await records.deferred())
        for status in ("queued", "running", "waiting") if player.interface.has_runs else ():
            left.extend(
                LeftOver(f"a run stays {status}") for _ in await records.runs(status=status)
            )
        left.remove(unread)

    player.with_records(0, look)
    player.machines.finish_requests()
    return left


def _unmet_wishes(player: Player) -> list[Wish]:
    user, service = player.world.user, player.world.service
    return [
        wish
        for action, wish in user.wishes.items()
        if user.still_wants(action) and (wish.needs is None or service.state_of(wish.needs))
        if action.tool not in SPENDS - {"grant"} or _fits(wish, player)
    ]


def _fits(wish: Wish, player: Player) -> bool:
    """Tell from the service's own books whether the day's budget has room for a wish."""
    money = Money()
    for number, entry in enumerate(player.world.ledger):
        list(money.take(number, entry))
    amount = Decimal(wish.intent.arguments["amount"])
    return amount <= money.surely_left(player.world.scheduler.now)


def _wait_for_news(player: Player) -> list[LeftOver]:
    """The model is to hear of a background call's effect with no further message from the user.

    One whose outcome it has been told is unknown waits for its next turn.
    """
    world, model = player.world, player.interface.model

    def untold() -> list[LeftOver]:
        return [
            LeftOver(f"nobody is told that {effect.action} is done", "news")
            for receipt, effect in world.service.effects.items()
            if effect.action.tool in IN_THE_BACKGROUND and receipt > world.last_prune
            if receipt not in model.has_read and not model.has_had_doubts
        ]

    if not (player.interface.has_runs and untold()):
        return []
    player.play(Step("resume"))
    player.machines.run(60, until=lambda: not untold())
    return untold() or _answer_everything(player)


def _ask_what_became_of_it(player: Player) -> list[LeftOver]:
    """Once a person has confirmed an effect, or a callback has been taken, the model must hear.

    A crash or a prune since may have taken the news with it, so those are left out.
    """
    world, interface = player.world, player.interface
    awaited = world.backlog.awaited(_lost_before(player))

    def is_untold(entry: object) -> bool:
        match entry:
            case Resolved(_, int(receipt)):
                return receipt not in interface.model.has_read
            case Replied(callback, "taken") if interface.hears_every_result:
                is_awaited = world.ledger[callback].reference in awaited
                return is_awaited and callback not in interface.model.has_learnt
        return False

    news = world.ledger[player.machines.last_loss :] if interface.has_model else []
    if any(map(is_untold, news)):
        for chat in sorted({message.chat for message in world.user.messages}):
            player.play(Step("chat", chat=chat))
    return [LeftOver(f"the model never learns of {e}", "news") for e in news if is_untold(e)]


def _lost_before(player: Player) -> int:
    """Return up to where a read may have been lost. An agent's is only if it is also overtaken."""
    said = [n for n, entry in enumerate(player.world.ledger) if isinstance(entry, Said)]
    return min([player.machines.last_loss, *(said[-1:] if player.interface.has_runs else ())])


def _close_the_books(player: Player) -> None:
    """Read what the store says of callbacks and money, and give notifications time to arrive."""
    world, receiver = player.world, player.world.receiver

    async def read(records: AsyncRecords) -> None:
        await world.backlog.read_the_record(records, _lost_before(player))
        if world.tool_names & SPENDS:
            left = await records.budget_left(DAILY, user=ANA)
            world.record(BudgetShown(left, world.scheduler.now))
        if receiver.is_listening and player.interface.has_runs:
            for run in await records.runs(limit=1000):
                receiver.expect("run_ended", run.id)

    player.with_records(0, read)
    player.machines.finish_requests()
    player.machines.run(1, until=receiver.has_heard_all)
    if not receiver.has_heard_all():
        world.scheduler.now += 600  # longer than any pause between two tries
        # With no worker, it takes a process that is in use to deliver what another has left.
        for chat in sorted({message.chat for message in world.user.messages}):
            player.play(Step("chat", chat=chat))
        player.machines.run(60, until=receiver.has_heard_all)
    world.record(Ended())

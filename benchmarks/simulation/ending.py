"""How every history ends: the faults stop, people answer all that they are asked, and the user asks
again for whatever is still not done. Whatever is open after that is stuck."""

from benchmarks.simulation.history import Step
from benchmarks.simulation.ledger import LeftOver, Note, Resolved
from benchmarks.simulation.player import Player
from benchmarks.simulation.user import Wish
from toolbound import AsyncRecords

ROUNDS = 8
REMINDERS = 3
UNKNOWN = "an outcome stays unknown"


def finish(player: Player) -> None:
    world = player.world
    world.record(Note("THE FAULTS STOP"))
    world.faults.disarm()
    left = _answer_everything(player)
    for _ in range(REMINDERS):
        for wish in _unmet_wishes(player):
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


def _answer_everything(player: Player) -> list[LeftOver]:
    left: list[LeftOver] = []
    for round_ in range(ROUNDS):
        player.come_to_rest()
        left = _open_matters(player)
        if not left and (round_ or not player.interface.unfinished()):
            break
        if round_:  # time for leases, graces and lost connections to end
            player.world.scheduler.now += 60
            player.machines.run(2)
            player.come_to_rest()
        if any(matter.what == UNKNOWN for matter in left):
            player.play(Step("resolve"))
            player.play(Step("resume"))
        player.play(Step("answer"))
        player.play(Step("resume"))
    return left


def _open_matters(player: Player) -> list[LeftOver]:
    left = [LeftOver("a request never returns") for _ in player.machines.under_way()]

    async def look(records: AsyncRecords) -> None:
        left.append(unread := LeftOver("the store cannot be read"))
        left.extend(LeftOver("a question still waits", p.tool) for p in await records.pending())
        left.extend(LeftOver(UNKNOWN, p.tool) for p in await records.unresolved())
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
    ]


def _ask_what_became_of_it(player: Player) -> list[LeftOver]:
    """Once a person has confirmed an effect, the model must not go on believing it unknown.

    A crash or a prune since may have taken the news with it, so those are left out.
    """
    world, interface = player.world, player.interface
    left = []
    for entry in world.ledger[player.machines.last_loss :] if interface.has_model else ():
        if isinstance(entry, Resolved) and entry.receipt not in (None, *interface.model.has_read):
            for chat in sorted({message.chat for message in world.user.messages}):
                player.play(Step("chat", chat=chat))
            if entry.receipt not in interface.model.has_read:
                what = f"the model never learns that {entry.action} was confirmed"
                left.append(LeftOver(what, "news"))
    return left

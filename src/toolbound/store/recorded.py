"""Reading runs back with all their facts, which the fold alone does not keep."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass

from toolbound.core.call import CallState
from toolbound.core.conversation import Conversation
from toolbound.core.errors import NotFound
from toolbound.core.facts import CallBase, Fact, TurnTaken
from toolbound.core.redaction import secrets_revealed_by
from toolbound.core.run import RunState
from toolbound.store.store import Store


@dataclass(slots=True)
class Recorded:
    """A root run with its children."""

    run: RunState
    state: Conversation
    facts: list[Fact]

    def turns(self, run: RunState) -> Iterator[tuple[TurnTaken, list[CallState]]]:
        for fact in self.facts:
            if isinstance(fact, TurnTaken) and fact.run == run.id:
                yield fact, [run.calls[proposal.id] for proposal in fact.calls]


async def read_conversation(store: Store, conversation: int) -> AsyncIterator[Recorded]:
    """Yield each root run in order. Its state masks the secrets of the whole conversation."""
    redactor = None
    for root in await store.roots_of(conversation):
        try:
            state, facts = await store.fold_run(await store.run_row(root), redactor)
        except NotFound:
            continue  # it has been deleted meanwhile
        redactor = state.redactor
        for fact in facts:  # the run may have gone on since the secrets were read
            call = state.calls[fact.call] if isinstance(fact, CallBase) else None
            redactor.add(secrets_revealed_by(fact, call))
        yield Recorded(state.runs[root], state, facts)

"""The messages that a conversation was brought in with, by `history=`."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from toolbound.core.fact_parts import Attachment
from toolbound.core.history import attachments_in, text_of
from toolbound.core.principal import Principal
from toolbound.store.store import Store


@dataclass(frozen=True, slots=True)
class Exchange:
    """A user's message and what was said to it. A greeting has only answers."""

    text: str = ""
    attachments: list[Attachment] = field(default_factory=list)
    answers: list[str] = field(default_factory=list)


async def imported_exchanges(store: Store, run_id: str, user: Principal) -> list[Exchange]:
    """Return the words and files that came before a conversation's first run, oldest first.

    Calls are left out: no tool has said which of their arguments and results are secret.
    """
    state, _ = await store.fold_run(await store.run_row(run_id, user))
    mask = state.redactor.text
    exchanges: list[Exchange] = []
    for message in state.runs[run_id].submitted.history:
        if message.turn is None and not message.is_notice:
            files = [replace(each, name=mask(each.name)) for each in attachments_in(message.parts)]
            exchanges.append(Exchange(mask(text_of(message.parts)), files))
        elif message.turn and message.turn.text.strip():
            exchanges = exchanges or [Exchange()]
            exchanges[-1].answers.append(mask(message.turn.text))
    return exchanges

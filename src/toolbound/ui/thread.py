"""One user's chat, as the journal has it."""

import logging
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any, cast
from urllib.parse import quote, urlencode

from starlette.exceptions import HTTPException

from toolbound import events
from toolbound.agent import AsyncAgent
from toolbound.core.errors import ConfigurationError, Conflict, NotFound, Stop
from toolbound.core.fact_parts import Attachment
from toolbound.core.ids import digest
from toolbound.core.messages import JsonObject, Media
from toolbound.core.principal import Principal
from toolbound.core.views import Run
from toolbound.ui.encoder import Encoder, Upload
from toolbound.ui.imported import imported_exchanges
from toolbound.ui.posts import UserMessage
from toolbound.ui.presenter import Presenter

PAGE = 50
UNFINISHED = ("queued", "running", "waiting")
_FOREIGN = "run:"  # begins the id of a message that did not come through a chat
_CHANGED = "A message cannot be changed once it is sent. Send a new one."
_NOT_TAKEN = "The assistant cannot take attachments of this type, size or number."

log = logging.getLogger("toolbound")


@dataclass(frozen=True, slots=True)
class History:
    messages: list[JsonObject]
    runs: list[Run[Any]]
    # Gives the page before this one: a run's time, or minus the imported exchanges that are left.
    before: float | None


class Thread:
    """A chat's id is the name of a conversation, and each message from its user is one run."""

    def __init__(self, agent: AsyncAgent[Any], user: Principal, name: str, base: str) -> None:
        self.agent, self.user, self.name, self._base = agent, user, name, base
        # Run ids are global, so this keeps one client from taking or reaching another's.
        self._prefix = f"chat_{digest(user.tenant, user.id, name)[:24]}_"

    def run_id(self, message_id: str) -> str:
        if message_id.startswith(_FOREIGN):
            return message_id.removeprefix(_FOREIGN)
        return self._prefix + message_id

    def message_id(self, run_id: str) -> str:
        """Undo `run_id`, so that a message that was loaded and is posted again is no new one."""
        if run_id.startswith(self._prefix):
            return run_id.removeprefix(self._prefix)
        return _FOREIGN + run_id

    async def demand_own(self) -> None:
        """Refuse a conversation that another agent has had on this user's behalf."""
        runs = await self.agent.runs(user=self.user, conversation=self.name)
        if runs and all(run.agent != self.agent.config.name for run in runs):
            raise NotFound("the conversation is another agent's")

    async def find(self, run_id: str | None) -> Run[Any] | None:
        with suppress(NotFound):
            if run_id and run_id.isprintable():
                run = await self.agent.get(run_id, user=self.user)
                return run if run.conversation == self.name else None
        return None

    async def get(self, run_id: str) -> Run[Any]:
        return await self.agent.get(run_id, user=self.user)

    async def latest(self) -> str | None:
        runs = await self.agent.runs(user=self.user, conversation=self.name, limit=1)
        return runs[0].id if runs else None

    async def submit(self, message: UserMessage, known: Run[Any] | None) -> Run[Any]:
        """Record a message, unless it is the `known` run's. Return its run."""
        if known and message.text == known.prompt and not message.has_upload:
            return known
        run_id = self.run_id(message.id)
        if message.id.startswith(_FOREIGN):
            raise HTTPException(409, _CHANGED)
        prompt = message.prompt()
        has_attachments = any(isinstance(part, Media) for part in prompt)
        if not (has_attachments or message.text.strip()):
            raise HTTPException(422, "The message is empty.")
        try:
            await self.agent.submit(prompt, user=self.user, conversation=self.name, run_id=run_id)
        except Conflict:
            raise HTTPException(409, _CHANGED) from None
        except Stop as stop:
            raise HTTPException(422, str(stop)) from None
        except ConfigurationError as fault:
            if not has_attachments:
                raise
            # Its words name the model, and with that perhaps a deployment or an account.
            log.warning("A chat has refused a message with attachments: %s", fault)
            raise HTTPException(422, _NOT_TAKEN) from None
        return await self.get(run_id)

    async def stop(self) -> None:
        # Newest first, so that none starts when the one ahead of it ends.
        for run in await self.agent.runs(user=self.user, conversation=self.name):
            if run.status in UNFINISHED:
                await self.agent.cancel(run.id, user=self.user)

    async def follow(
        self, run_id: str, show: Callable[[events.Event], None], after: int = 0
    ) -> events.RunFinished:
        """Show a run's events until it rests, and return the last."""
        stream = self.agent.follow(run_id, user=self.user, after=after)
        async with aclosing(cast(AsyncGenerator[events.Event, None], stream)):
            async for event in stream:
                if isinstance(event, events.RunFinished):
                    return event
                show(event)
        raise AssertionError("a stream ends with RunFinished")

    async def history(
        self,
        new_encoder: Callable[[], Encoder],
        limit: int = PAGE,
        before: float | None = None,
        leave_out: str | None = None,
    ) -> History:
        """Return the messages of the latest runs, oldest first.

        The answers of unfinished runs and of the one to `leave_out` are for a stream to give.
        """
        if before is not None and before < 0:
            first, end = await self._first_run(), int(-before)
            return await self._imported(new_encoder(), first, limit, end)
        found = await self.agent.runs(
            user=self.user, conversation=self.name, limit=limit + 1, before=before
        )
        runs = [await self.get(each.id) for each in reversed(found[:limit])]
        messages = []
        for run in runs:
            encoder, message_id = new_encoder(), self.message_id(run.id)
            if not run.follows:
                uploads = self._uploads(run.id, run.attachments)
                messages.append(encoder.user_message(message_id, run.prompt, uploads))
            if run.status not in UNFINISHED and run.id != leave_out:
                presenter = Presenter(encoder, self.user)
                encoder.start_answer(run.id, message_id)
                last = await self.follow(run.id, presenter.show)
                presenter.finish(last.run, last.position)
                messages += encoder.messages()
        if len(found) > limit:
            return History(messages, runs, found[limit - 1].at)
        first = runs[0].id if runs else None
        imported = await self._imported(new_encoder(), first, limit - len(runs))
        return History(imported.messages + messages, runs, imported.before)

    async def _first_run(self) -> str | None:
        first = None
        while page := await self.agent.runs(
            user=self.user, conversation=self.name, before=first.at if first else None
        ):
            first = page[-1]
        return first.id if first else None

    async def _imported(
        self, encoder: Encoder, run_id: str | None, limit: int, end: int | None = None
    ) -> History:
        """Return the last exchanges that were imported with a run, of the first `end`."""
        if run_id is None:
            return History([], [], None)
        exchanges = (await imported_exchanges(self.agent.store, run_id, self.user))[:end]
        start, messages = max(0, len(exchanges) - limit), []
        for number, exchange in enumerate(exchanges[start:], start):
            own_id = f"{_FOREIGN}imported:{number}"
            if exchange.text or exchange.attachments:
                uploads = self._uploads(run_id, exchange.attachments)
                messages.append(encoder.user_message(own_id, exchange.text, uploads))
            for turn, text in enumerate(exchange.answers):
                messages.append(encoder.assistant_message(f"{own_id}:{turn}", text))
        return History(messages, [], -start or None)

    async def attachment(self, run_id: str | None, digest: str) -> Media:
        run = await self.find(run_id)
        if run is None:
            raise NotFound("there is no such attachment")
        return await self.agent.attachment(run.id, digest, user=self.user)

    def _uploads(self, run_id: str, attachments: Iterable[Attachment]) -> list[Upload]:
        address = f"{self._base}/{quote(self.name, safe='')}/attachment?"
        return [
            Upload(
                address + urlencode({"run": run_id, "id": each.digest}), each.mime_type, each.name
            )
            for each in attachments
        ]

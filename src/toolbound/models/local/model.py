"""A model that runs in this process."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import msgspec

from toolbound.core.background import in_thread
from toolbound.core.errors import ConfigurationError, MissingExtra, ModelError
from toolbound.core.messages import Media, Turn, Usage, UserMessage
from toolbound.models.base import Backend, Listener, Request
from toolbound.models.local.job import Job

if TYPE_CHECKING:
    from toolbound.models.local.engine import Engine

DEFAULT = "HuggingFaceTB/SmolLM3-3B"
SETTINGS: dict[str, Any] = {"max_tokens": 1024, "threads": None, "context": None}


@dataclass
class _Shared:
    """One loaded model, which the turns of all runs take in turn."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    engine: "Engine | None" = None


_loaded: dict[tuple[str, int | None, int | None], _Shared] = {}


class LocalModel(Backend):
    """A Hugging Face name, a folder or a GGUF file. It is fetched and loaded at the first request.

    Settings: `max_tokens` (of one answer or one argument), `threads` (by default one for each
    core) and `context` (to read fewer tokens than the model could, and so use less memory).
    """

    def __init__(self, name: str = "", **settings: Any) -> None:
        for key, value in settings.items():
            if key not in SETTINGS:
                known = ", ".join(SETTINGS)
                raise ConfigurationError(f"a local model has no setting {key!r}, only {known}")
            if type(value) is not int or value < 1:
                raise ConfigurationError(f"{key} must be a positive integer, not {value!r}")
        settings = {**SETTINGS, **settings}
        self.name = f"local:{name or DEFAULT}"
        self._max_tokens: int = settings["max_tokens"]
        self._key = (name or DEFAULT, settings["threads"], settings["context"])
        self._shared = _loaded.setdefault(self._key, _Shared())

    def cost(self, usage: Usage) -> float:
        return 0.0

    @property
    def context_window(self) -> int | None:
        return self._shared.engine.context if self._shared.engine else None

    async def complete(self, request: Request, listener: Listener) -> Turn:
        for tool in request.hosted:
            self.check_hosted(tool)
        for message in request.history:
            for part in message.parts if isinstance(message, UserMessage) else ():
                if isinstance(part, Media):
                    self.check_attachment(part)
        settings = {"max_tokens": self._max_tokens, **(request.settings or {})}
        limit = settings.pop("max_tokens")
        if settings or type(limit) is not int or limit < 1:
            raise ConfigurationError(
                "the only setting of a local model that a run can change is max_tokens, a positive "
                f"integer; got {request.settings!r}"
            )
        loop, job = asyncio.get_running_loop(), Job()
        request = replace(request, history=list(request.history))

        def deliver(text: str) -> None:
            if not job.abandoned.is_set():
                listener.text(text)

        def emit(text: str) -> None:
            with suppress(RuntimeError):  # the loop has closed, and the job is abandoned
                loop.call_soon_threadsafe(deliver, text)

        try:
            turn = await in_thread(lambda: self._serve(job, request, limit, emit))
        finally:
            job.abandoned.set()
        return msgspec.structs.replace(turn, usage=job.usage, model=self.name)

    def _serve(self, job: Job, request: Request, limit: int, emit: Callable[[str], None]) -> Turn:
        with self._shared.lock:
            job.check()
            engine = self._shared.engine = self._shared.engine or self._load()
            from toolbound.models.local.turn import take_turn

            return take_turn(engine, job, request, limit, emit)

    def _load(self) -> "Engine":
        try:
            from toolbound.models.local.loading import load

            return load(*self._key)
        except ImportError as error:
            raise MissingExtra("A local model", "local") from error
        except Exception as error:
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            raise ModelError(f"could not load {self.name}: {reason}") from error

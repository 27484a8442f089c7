"""What a tool may know about the call that it serves."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic

from typing_extensions import TypeVar

from toolbound.core.principal import APPLICATION, Principal

Deps = TypeVar("Deps", default=Any)


@dataclass(slots=True)
class Context(Generic[Deps]):
    """Injected into any parameter with this annotation, and hidden from the model."""

    user: Principal = APPLICATION
    deps: Deps = None  # type: ignore[assignment]
    run_id: str = ""
    call_id: str = ""
    idempotency_key: str = ""  # the same on every attempt of one write
    deadline: float = float("inf")  # when this attempt times out, as in time.time()
    on_progress: Callable[[str, float | None, float | None], None] | None = field(
        default=None, repr=False
    )
    in_doubt: bool = False  # an earlier attempt of this write may have taken effect

    def progress(
        self, message: str = "", done: float | None = None, total: float | None = None
    ) -> None:
        """Tell whoever streams the run how the call is going. Safe from any thread."""
        if self.on_progress:
            self.on_progress(str(message), done, total)

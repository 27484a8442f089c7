"""The built-in tool through which a model takes back a background call that has not started."""

from msgspec.structs import replace

from toolbound.calls.decide import SKIPPED
from toolbound.calls.results import failure, finished, refusal, success
from toolbound.calls.session import RunSession
from toolbound.calls.validated import RuntimeTool, ValidatedCall
from toolbound.core.call import CallState, call_id_of
from toolbound.core.errors import Code
from toolbound.core.fact_parts import Outcome
from toolbound.core.facts import Fact
from toolbound.tools.contract import Definition

_DEFINITION = {
    "name": "withdraw_call",
    "description": "Take back an earlier call that is under way but has not started, as when the "
    "user has changed their mind.",
    "parameters": {
        "type": "object",
        "properties": {"id": {"type": "string", "description": "The id that you were given."}},
        "required": ["id"],
        "additionalProperties": False,
    },
}
_WITHDRAWN = refusal(Code.DENIED, "This call was withdrawn, so it was not run.")


class Withdrawal(RuntimeTool):
    def __init__(self) -> None:
        super().__init__(dict, "write", {"approval": "never"}, Definition.read(_DEFINITION))

    async def perform(self, call: ValidatedCall, session: RunSession) -> Outcome:
        journal, wanted = session.journal, call_id_of(call.arguments.given["id"])
        other = await journal.find_call(wanted) if wanted.isprintable() else None
        if not (other and other.is_background and other.run.root.scope == session.run.root.scope):
            return refusal(Code.INVALID_ARGUMENTS, "id: no call with this id is under way")
        if session.run.submitted.dry_run:
            return self._told({"dry_run": "Nothing was changed."}, call)
        ended = await journal.commit(lambda: _endings(other), session.lease, durable=True)
        if not ended:
            state = "has ended" if other.finished else "has started"
            return refusal(Code.FORBIDDEN, f"That call {state}, so it cannot be withdrawn.")
        return self._told({"withdrawn": [getattr(fact, "call", "") for fact in ended]}, call)

    def _told(self, value: object, call: ValidatedCall) -> Outcome:
        return success(value, "neutral", self.options.max_result, self.name, call.state.id)


def _endings(call: CallState) -> list[Fact]:
    """End a call that has not started, and the writes that wait behind it."""
    if call.finished or call.started or call.deferral or call.child:
        return []
    ended = {call.id: finished(call, _WITHDRAWN)}
    for later in call.run.root.background:
        if later.detached and later.detached.behind in ended:
            ended[later.id] = finished(later, failure(SKIPPED))
    # The model has its answer from this very tool.
    return [replace(fact, late_notice="") for fact in ended.values()]

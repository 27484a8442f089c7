"""What goes to the log: one record per call, advice, and the exceptions that a model never sees."""

import logging
import traceback
from collections.abc import Sequence

from toolbound.calls.session import RunSession
from toolbound.core.conversation import Conversation
from toolbound.core.fact_parts import Checked
from toolbound.core.facts import CallResult, Fact
from toolbound.core.reasons import Reason, kinds_of
from toolbound.store.journal import observers

log = logging.getLogger("toolbound")
calls_log = logging.getLogger("toolbound.calls")


async def log_failure(
    what: str, call_id: str, checked: Checked | None, error: BaseException, session: RunSession
) -> None:
    redactor = await session.journal.redactor()
    if not redactor and not (checked and (checked.secret or checked.secret_result)):
        log.error("%s raised in call %s", what, call_id, exc_info=error)
        return
    if checked and checked.secret_result:  # it may quote a result that is not known as secret yet
        text = "".join(traceback.format_tb(error.__traceback__)) + type(error).__name__
    else:
        text = "".join(traceback.format_exception(error))
    log.error("%s raised in call %s\n%s", what, call_id, redactor.text(text))


def advise(tool: str, reasons: Sequence[Reason], session: RunSession) -> None:
    """Tell the developer, once, how to declare a question away if it is needless."""
    kinds, advised = kinds_of(reasons), session.tools.advised
    if kinds == ("untrusted",) and (key := ("untrusted", reasons[0].subject)) not in advised:
        advised.add(key)
        log.warning(
            "%s waits for a person because the model has read a result of %s. If no outsider can "
            "put text in that result, declare the tool with trusted=True.",
            tool,
            reasons[0].subject,
        )
    if "repeat" in kinds and ("repeat", tool) not in advised:
        advised.add(("repeat", tool))
        log.warning(
            "%s waits for a person because it repeats an earlier call, and may or may not be meant "
            "as a new request. To say which, pass request_id= (with model_in_loop=False), call "
            "begin with a conversation for each message, or declare the tool repeatable or "
            "idempotent.",
            tool,
        )


def _log_call(state: Conversation, fact: Fact) -> None:
    if not calls_log.isEnabledFor(logging.INFO) or not isinstance(fact, CallResult):
        return
    call, masked = state.calls.get(fact.call), state.redactor.text
    if call and call.finished:
        record = {
            "run": fact.run,
            "call": call.id,
            "tool": masked(call.tool)[:200],
            "version": call.checked.version if call.checked else "",
            "duration": call.finished.seconds,
            "status": masked(fact.outcome.error.code) if fact.outcome.error else "ok",
            "retries": max(0, call.finished.attempts - 1),
        }
        calls_log.info(
            "%(tool)r %(status)s in %(duration).3f s (run %(run)s)", record, extra=record
        )


observers.append(_log_call)

"""Running the application's code about a call. If it raises or hangs, the call is refused."""

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar

from toolbound.calls.logs import log_failure
from toolbound.calls.results import Refused, failure, refusal, trust_in_error
from toolbound.calls.session import RunSession
from toolbound.calls.validated import ValidatedCall
from toolbound.core.errors import Code, ToolError

T = TypeVar("T")

NOT_RUN = "The call was not run."


async def guarded(
    role: str,
    work: Awaitable[T],
    call: ValidatedCall,
    session: RunSession,
    consequence: str = NOT_RUN,
) -> T:
    """Await the application's code within the tool's timeout. Raises `Refused` if it fails."""
    tool, checked = call.tool, call.checked
    try:
        async with asyncio.timeout(tool.options.timeout):
            return await work
    except ToolError as error:
        trust = trust_in_error(tool, error, checked.arguments, is_hook=True)
        raise Refused(failure(error, tool.options.max_result, trust=trust), checked) from error
    except (Exception, asyncio.CancelledError, SystemExit) as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise asyncio.CancelledError from error
        await log_failure(f"The {role} of {tool.name}", call.state.id, checked, error, session)
        message = f"The tool's {role} failed. {consequence}"
        raise Refused(refusal(Code.TOOL_FAILED, message), checked) from error


async def run_hook(
    name: str, call: ValidatedCall, session: RunSession, *first: Any, consequence: str = NOT_RUN
) -> Any:
    """Run one of the tool's hooks, and return what it gives. Raises `Refused` if it fails."""
    work = call.tool.hooks[name](call.arguments.values, call.context, *first)
    return await guarded(f"{name} hook", work, call, session, consequence)


async def run_check(call: ValidatedCall, session: RunSession) -> None:
    """Apply the tool's business rules, if it has any. Raises `Refused`."""
    if "check" not in call.tool.hooks or call.state.child:
        return
    verdict = await run_hook("check", call, session)
    # A complaint that was returned where it should have been raised is still a complaint.
    if verdict is not None and (not verdict or isinstance(verdict, str | Exception)):
        outcome = refusal(Code.FORBIDDEN, "A business rule does not allow this call.")
        raise Refused(outcome, call.checked)

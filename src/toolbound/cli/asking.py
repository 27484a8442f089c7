"""Approvals, and the model's questions to the user, at the prompt."""

from toolbound.blocking import wait_for
from toolbound.calls.decisions import find_call
from toolbound.cli.terminal import one_line, say
from toolbound.core.errors import AlreadyDecided, ConfigurationError, NotAllowed
from toolbound.core.messages import JsonObject
from toolbound.core.principal import Principal
from toolbound.core.views import Pending
from toolbound.display.edits import typed_changes
from toolbound.display.wording import as_json, listed
from toolbound.records import AsyncRecords


def ask(records: AsyncRecords, call: Pending, by: Principal | None) -> bool:
    """Ask about a call, and tell whether it is now decided. Only a yes approves it."""
    while True:
        try:
            return _ask_once(records, call, by)
        except ConfigurationError as faults:
            say((one_line(str(faults)), "bad"))
        except (AlreadyDecided, NotAllowed) as refusal:
            say((one_line(str(refusal)), "warn"))
            return isinstance(refusal, AlreadyDecided)
        except EOFError:
            say()
            return False


def asks_user(records: AsyncRecords, call: Pending) -> bool:
    """Tell whether this is `ask_user`, under whatever name."""
    _, state = wait_for(lambda: find_call(records.store, call.id, None, None))
    return bool(state.deferral and state.deferral.asks_user)


def take_answer(records: AsyncRecords, call: Pending) -> bool:
    """Ask for the user's answer, and tell whether the question is now over, by it or otherwise."""
    try:
        if not (answer := input("Your answer, or nothing to leave it for later: ").strip()):
            return False
        wait_for(lambda: records.complete(call.id, answer, by=call.user))
    except AlreadyDecided as refusal:
        say((one_line(str(refusal)), "warn"))
    except EOFError:
        say()
        return False
    return True


def _ask_once(records: AsyncRecords, call: Pending, by: Principal | None) -> bool:
    can_remember = not {"declared", "unknown", "budget"} & set(call.questions)
    choices = ["yes", "no", "edit", *(["always"] if can_remember else []), "later"]
    menu = ", ".join(f"[{choice[0]}]{choice[1:]}" for choice in choices)
    question = one_line(f"Approve as {by.id}?" if by else "Approve?")
    answer = input(f"{question} {menu}: ").strip().lower()
    choice = next((choice for choice in choices if answer in (choice, choice[0])), None)
    if choice == "later":
        return False
    edits = _edits(call) if choice == "edit" else {}
    if choice == "no":
        reason = input("Reason, for the model (optional): ").strip()
        wait_for(lambda: records.deny(call.id, by, reason=reason))
    elif edits or choice in ("yes", "always"):
        wait_for(lambda: records.approve(call.id, by, remember=choice == "always", arguments=edits))
    else:
        raise ConfigurationError(f"Nothing is decided yet. Answer {', '.join(choices)}.")
    return True


def _edits(call: Pending) -> JsonObject:
    """Return the changes that the person types and confirms."""
    say(("Type a new value, or nothing to keep one.", "faint"))
    typed = {
        name: text
        for name, value in call.arguments.items()
        if (text := input(f"  {one_line(f'{name} [{as_json(value)}', 70)}]: "))
    }
    edits = typed_changes(call.arguments, typed)
    is_sure = edits and input(f"Approve with {one_line(listed(edits))}? [y/N]: ").lower() in (
        "y",
        "yes",
    )
    return edits if is_sure else {}

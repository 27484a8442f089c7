"""Calls and questions as lines of text."""

import textwrap
import time

from toolbound.cli.terminal import one_line, say
from toolbound.core.principal import Principal
from toolbound.core.views import Call, Pending
from toolbound.display.waiting import budget_words, kind_of, second_person_scopes
from toolbound.display.wording import State, age, as_json, call_state, duration, listed

GLIMPSE = 200  # how much of a value a passing line shows


def name_of(user: Principal) -> str:
    return one_line(f"{user.id} of {user.tenant}" if user.tenant else user.id)


def call_line(tool: str, arguments: dict[str, object]) -> str:
    return one_line(f"{tool}({listed(arguments)})", GLIMPSE)


def state_of(call: Call) -> tuple[str, str]:
    return timed(call_state(call), call.seconds)


def timed(state: State, seconds: float | None) -> tuple[str, str]:
    return one_line(state.label + (f" in {duration(seconds)}" if seconds else "")), state.tone


def outcome_of(call: Call) -> str:
    if call.error and call.status != "settled":
        return call.error.message
    if call.result is None:
        return ""
    return call.result if isinstance(call.result, str) else as_json(call.result)


def say_field(label: str, text: str, indent: int = 2) -> None:
    """Print a field. Its further lines are indented, so that they cannot pass for other fields."""
    margin = " " * (indent + 11)
    say((f"{' ' * indent}{label:<11}", "faint"), textwrap.indent(text, margin).removeprefix(margin))


def say_question(call: Pending, heading: str) -> None:
    """Print all that a person needs to decide. No argument is ever shortened."""
    say((f"{heading}: ", "warn"), (one_line(call.tool), "strong"), (f"  {call.id}", "faint"))
    for name, value in call.arguments.items():
        source = call.sources.get(name)
        say(
            f"    {one_line(name)} = ",
            (as_json(value), "strong"),
            (f"  from {one_line(source)}" if source else "", "faint"),
        )
    if call.preview:
        say_field("preview", call.preview)
    say_field("why", call.reason)
    if call.note:
        say_field("note", call.note)
    for budget in call.budgets:
        say_field("budget", budget_words(budget))
    say_field("asked by", f"{name_of(call.user)}, {age(call.at)} ago, in {call.run_id}")
    for message in call.later_messages:
        say_field("said since", message)
    if call.expires and kind_of(call) == "deferred":
        say_field("times out", f"in {duration(max(call.expires - time.time(), 0))}")
    elif scopes := second_person_scopes(call):
        say_field("needs", f"a second person who holds {', '.join(scopes)}")
    if call.idempotency_key:
        say_field("look for", f"idempotency key {call.idempotency_key}")

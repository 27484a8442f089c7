"""Checking a run and filling in its words, before anything of it is recorded."""

import dataclasses
from contextlib import AsyncExitStack
from functools import partial

from msgspec.structs import replace

from toolbound.calls.middleware import hooked, rewrite_text
from toolbound.calls.session import Caller
from toolbound.core.background import in_thread
from toolbound.core.errors import ConfigurationError
from toolbound.core.fact_parts import Parts
from toolbound.core.facts import RunSubmitted
from toolbound.core.history import text_of
from toolbound.core.ids import digest
from toolbound.core.messages import Media, Usage
from toolbound.core.values import clean
from toolbound.models.base import Backend
from toolbound.runs.handoffs import registries_in_reach
from toolbound.runs.provision import with_deps, with_model
from toolbound.runs.turn import AgentConfig
from toolbound.store.attachments import attachments_of
from toolbound.tools.callables import Hook
from toolbound.tools.context import Context


async def prepare(config: AgentConfig, caller: Caller, submitted: RunSubmitted) -> RunSubmitted:
    """Refuse a run that cannot work, and return it with its instructions and its final prompt."""
    assert submitted.limits
    needs_price = submitted.limits.cost is not None or caller.cost_budgets
    hosted = config.tools.hosted and config.tools.hosted_on_offer(submitted.only)
    if needs_price or hosted or submitted.parts or submitted.history:
        model = (await with_model(config, submitted.user)).model
        for each in attachments_of(submitted):
            model.check_attachment(Media(each.data, each.mime_type, each.name))
        for tool in hosted:
            model.check_hosted(tool)
        if needs_price:
            await require_price(model)
    instructions = config.instructions
    if callable(instructions) or config.caller.middleware:
        async with AsyncExitStack() as stack:
            deps = (await with_deps(caller, submitted.user, stack)).deps
            context = Context(submitted.user, deps, submitted.run)
            submitted = await _through_prompt_hooks(config, submitted, context)
            instructions = await instructions_of(config, context)
    return replace(submitted, instructions=clean(str(instructions or "")))


async def instructions_of(config: AgentConfig, context: Context) -> str:
    given = config.instructions
    if callable(given):
        given = await Hook("instructions", given, (), leading=1)({}, context, context)
    return clean(str(given or ""))


async def require_price(chosen: Backend) -> None:
    for model in (chosen, *chosen.fallbacks):
        if await in_thread(partial(model.cost, Usage(1, 1))) is None:
            raise ConfigurationError(
                f"a cost limit needs a price, and none is known for {model.name}: give "
                "Model(price=)"
            )


async def run_instructions(
    first: AgentConfig, caller: Caller, submitted: RunSubmitted, given: object
) -> str:
    """Return the words that stand in place of an agent's instructions for one run."""
    if isinstance(given, str):
        return clean(given)
    if not callable(given):
        raise ConfigurationError(f"instructions are text or a function, not {given!r:.60}")
    async with AsyncExitStack() as stack:
        deps = (await with_deps(caller, submitted.user, stack)).deps
        context = Context(submitted.user, deps, submitted.run)
        return await instructions_of(dataclasses.replace(first, instructions=given), context)


async def check_tool_names(first: AgentConfig, caller: Caller, submitted: RunSubmitted) -> None:
    """Refuse a name that none of a conversation's agents has, whichever of them holds it now."""
    registries = await registries_in_reach(first)
    names = {name for each in registries for name in each.names()}
    for name in submitted.only or ():
        if name not in names and not any(character in name for character in "*?["):
            raise ConfigurationError(f"tools names {name!r}, which this agent does not have")
    if submitted.choice not in ("auto", "none", "required"):
        user = await caller.current(submitted.user)
        named = filter(None, (each.by_name.get(submitted.choice) for each in registries))
        if not any(tool.is_offered(user, submitted.only) for tool in named):
            raise ConfigurationError(
                f'tool_choice is "auto", "none", "required" or a tool on offer, '
                f"not {submitted.choice!r}"
            )


async def _through_prompt_hooks(
    config: AgentConfig, submitted: RunSubmitted, context: Context
) -> RunSubmitted:
    """Put all of the user's text through middleware, that of an imported history too."""
    if not (hooks := tuple(hooked(config.caller.middleware, "prompt"))):
        return submitted

    async def rewritten(parts: Parts) -> tuple[Parts, str]:
        found = [
            await rewrite_text(hooks, "prompt", part, context)
            if isinstance(part, str)
            else (part, "")
            for part in parts
        ]
        return tuple(part for part, _ in found), next((by for _, by in found if by), "")

    parts, added_by = await rewritten(submitted.parts or (submitted.prompt,))
    earlier = [(message, *await rewritten(message.parts)) for message in submitted.history]
    return replace(
        submitted,
        prompt=text_of(parts),
        given="" if text_of(parts) == submitted.prompt else digest(submitted.run, submitted.prompt),
        parts=parts if submitted.parts else (),
        history=tuple(replace(message, parts=changed) for message, changed, _ in earlier),
        vouches=not added_by,
        added_by=submitted.added_by or added_by or next((by for *_, by in earlier if by), ""),
    )

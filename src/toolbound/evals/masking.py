"""Keeping secrets out of a report, even those that the model failed to hand to their tool."""

import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from msgspec.structs import replace

from toolbound.core.redaction import MASK, SHORTEST_RESULT, Redactor, as_secrets, texts_in
from toolbound.evals.cases import Case, opening
from toolbound.evals.findings import CaseResult, Trial
from toolbound.tools.tool import AnyTool


def redactor_of(texts: Iterable[str]) -> Redactor:
    return Redactor(as_secrets(texts, lambda _: True))


def stated_secrets(case: Case, tools: Mapping[str, AnyTool]) -> Iterator[str]:
    """Yield what a case itself gives as the values of secret arguments."""
    wanted = (*_expected(case), *case.allowed_tools, *case.forbidden_tools, *case.forbidden_effects)
    calls = [(each.tool, each.arguments) for each in wanted]
    calls += [(tool, mock.when) for tool, mocks in case.mocks.items() for mock in mocks]
    for glob, arguments in calls:
        for name in _secret_arguments(glob, tools):
            yield from texts_in(arguments.get(name), lambda _: True)


def masked_result(
    case: Case, trials: Iterable[Trial], tools: Mapping[str, AnyTool], redactor: Redactor
) -> CaseResult:
    """Return a case's result as a report may show it."""
    result = CaseResult(case.name, case.request, case.fingerprint, tuple(trials))
    result = masked(result, redactor)
    said = " ".join((*case.earlier, case.request))
    if redactor.text(said) != said or not _misses_a_secret(case, result, tools):
        return result
    # Only the call that was never made could have shown which of the words is the secret.
    words = {*said.split(), *re.findall(r"[\w-]+", said), *re.findall(r"[\w-]+", said, re.ASCII)}
    names = " ".join(tools)
    likely = [w for w in words if (len(w) >= SHORTEST_RESULT or not w.isalpha()) and w not in names]
    hidden = masked(result, redactor_of(likely))
    name = f"{MASK} ({case.fingerprint})" if _suffix(result) is not None else result.name
    return replace(hidden, name=name, request=MASK)


def _expected(case: Case) -> tuple[Any, ...]:
    return (*(case.expected_tools or ()), *case.expected_effects)


def _secret_arguments(glob: str, tools: Mapping[str, AnyTool]) -> set[str]:
    named = [tools[glob]] if glob in tools else [tools[n] for n in tools if fnmatchcase(n, glob)]
    return {name for tool in named for name in tool.contract.secret}


def _misses_a_secret(case: Case, result: CaseResult, tools: Mapping[str, AnyTool]) -> bool:
    """Tell whether a call that takes a secret was expected, and no trial passed."""
    return not result.passes and any(_secret_arguments(w.tool, tools) for w in _expected(case))


def _suffix(result: CaseResult) -> str | None:
    """Return what follows the request in the name of a case that is named after its request."""
    found = re.fullmatch(rf"{re.escape(opening(result.request))}( \(\d+\))?", result.name)
    return None if found is None else found[1] or ""


def masked(result: CaseResult, redactor: Redactor) -> CaseResult:
    """Mask a whole result. A name is made anew, as it may end in the middle of a secret."""

    def mask(struct: Any, *fields: str, **others: Any) -> Any:
        return replace(struct, **{f: redactor.value(getattr(struct, f)) for f in fields}, **others)

    trials = tuple(
        mask(
            trial,
            "answer",
            failures=tuple(mask(failure, "message") for failure in trial.failures),
            calls=tuple(mask(call, "arguments", "result") for call in trial.calls),
        )
        for trial in result.trials
    )
    request, suffix = redactor.text(result.request), _suffix(result)
    name = redactor.text(result.name) if suffix is None else opening(request) + suffix
    return CaseResult(name, request, result.fingerprint, trials)


def hidden_parts(shown: str, text: str) -> list[str] | None:
    """Return what the masks in `shown` hide of a text, or None if it is another text."""
    first, *pieces = shown.split(MASK)
    if not pieces or not text.startswith(first) or not text.endswith(pieces[-1]):
        return None
    rest, found = text[len(first) : len(text) - len(pieces[-1])], []
    for piece in pieces[:-1]:
        if (end := rest.find(piece, 1)) < 0:
            return None
        found.append(rest[:end])
        rest = rest[end + len(piece) :]
    return [*found, rest] if rest else None

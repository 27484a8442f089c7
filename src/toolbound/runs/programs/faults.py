"""Which of the type checker's faults refuse a program.

The checker is made for code that must be right on any data. A program runs once, and much that it
flags would work: a value that may be None, a dict that gains a key, a loose annotation. So only
what is sure to fail is refused, and the rest is left to the run.
"""

import ast
import re

from toolbound.runs.programs.source import Source

_FAULT = re.compile(r"^\S+?:(\d+):\d+: (\w+\[([\w-]+)\] .*)", re.MULTILINE)
_SURE = {
    "invalid-syntax",
    "missing-argument",
    "parameter-already-assigned",
    "too-many-positional-arguments",
    "unknown-argument",
    "unresolved-import",
    "unresolved-reference",
    "unused-awaitable",
}
_SURE_OF_ONE_TYPE = {
    "call-non-callable",
    "invalid-await",
    "not-iterable",
    "not-subscriptable",
    "unresolved-attribute",
    "unsupported-operator",
}
# The checker gives the types that it has found only in its messages.
_EXPECTED = re.compile(r"Expected `[^`]*`")
_ONE_OF_SEVERAL = re.compile(r" \| |object of type `None`")
_UNKNOWN_KEY = re.compile(r'Unknown key "(.*?)"')


def sure_faults(report: str, source: Source) -> str:
    """Return the faults of a checker's report that would fail the program, each by its line."""
    return "\n".join(
        f"Line {int(line) - 1}: {words}"  # the checker was given one line more
        for line, words, rule in _FAULT.findall(report)
        if _is_sure(rule, words, source)
        and not (rule == "invalid-argument-type" and _spreads_a_dict(source.code, int(line) - 1))
    )


def _is_sure(rule: str, words: str, source: Source) -> bool:
    if rule == "invalid-key":
        key = _UNKNOWN_KEY.search(words)
        return key is not None and key[1] not in _keys_written(source.code)
    is_of_a_tool = any(f"function `{site.name}`" in words for site in source.sites)
    if rule in _SURE_OF_ONE_TYPE or (rule == "invalid-argument-type" and is_of_a_tool):
        return not _ONE_OF_SEVERAL.search(_EXPECTED.sub("", words))
    return rule in _SURE


def _spreads_a_dict(code: str, line: int) -> bool:
    """Tell whether a line has `**given`, whose values the checker tries on every parameter."""
    nodes = ast.walk(ast.parse(code))
    return any(isinstance(n, ast.keyword) and n.arg is None and n.lineno == line for n in nodes)


def _keys_written(code: str) -> set[object]:
    return {
        node.slice.value
        for node in ast.walk(ast.parse(code))
        if isinstance(node, ast.Subscript)
        and isinstance(node.ctx, ast.Store)
        and isinstance(node.slice, ast.Constant)
    }

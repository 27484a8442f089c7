"""Reading a program's source: where it calls tools, and which arguments it writes out."""

import ast
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from toolbound.tools.tool import AnyTool

LONGEST_CODE = 100_000

_OWN_PREFIX = "_tb_"  # of the names in `host.py`
_RUN_TEXT = frozenset({"eval", "exec", "compile", "__import__", "globals", "locals", "vars"})


class Unusable(Exception):
    """The program cannot be run. The message is for its model."""


class Site(NamedTuple):
    """A place at which a tool is called."""

    name: str  # of the tool, in Python
    line: int
    literals: dict[str, Any]  # by keyword, the arguments that are written out in full
    constants: dict[str, list[Any]]  # the values that are written out among computed ones
    worded: frozenset[str]  # the arguments that are f-strings with words of their own


class Source(NamedTuple):
    code: str
    runnable: str
    sites: list[Site]


def read_source(text: str, tools: Mapping[str, AnyTool]) -> Source:
    """Find a program's calls of these tools. Raises `Unusable`."""
    if len(text) > LONGEST_CODE:
        raise Unusable(f"A program may have {LONGEST_CODE} characters at most.")
    code = textwrap.dedent(text.replace("\r\n", "\n").replace("\r", "\n"))
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except SyntaxError as error:
        hint = " Leave the Markdown fence out." if code.lstrip().startswith("```") else ""
        raise Unusable(f"Line {error.lineno}: SyntaxError: {error.msg}.{hint}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise Unusable(f"The code cannot be read: {error}") from None
    calls = [
        (node, node.func)
        for node in nodes
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in tools
    ]
    calls.sort(key=lambda found: (found[1].lineno, found[1].col_offset))
    _check_names(nodes, [name for _, name in calls], tools)
    lines = code.encode().split(b"\n")
    edits: dict[ast.expr, str] = {name: f"_tb_at({n})" for n, (_, name) in enumerate(calls)}
    edits |= _idioms(nodes)
    for node in sorted(edits, key=lambda node: node.col_offset, reverse=True):
        line, start, end = lines[node.lineno - 1], node.col_offset, node.end_col_offset
        if line[start:end] == ast.unparse(node).encode():
            lines[node.lineno - 1] = line[:start] + edits[node].encode() + line[end:]
        elif isinstance(node, ast.Name):  # Python 3.11 misplaces some inside f-strings
            raise Unusable(f"Line {node.lineno}: call {node.id} on a line of its own.")
    return Source(code, b"\n".join(lines).decode(), [_site(call, name) for call, name in calls])


def _idioms(nodes: list[ast.AST]) -> Iterator[tuple[ast.expr, str]]:
    """Respell two common idioms that Monty lacks: `next(x for ...)` and `key=totals.get`."""
    for node in nodes:
        match node:
            case ast.Call(ast.Name("next") as name, [ast.GeneratorExp(), *_]):
                yield name, "_tb_first"
            case ast.Call(ast.Name("max" | "min" | "sorted") | ast.Attribute(attr="sort")):
                match next((each.value for each in node.keywords if each.arg == "key"), None):
                    case ast.Attribute(ast.Name("str"), method) as key:
                        yield key, f"lambda _tb_x: _tb_x.{method}()"
                    case ast.Attribute(ast.Name(owner), method) as key:
                        yield key, f"lambda _tb_x: {owner}.{method}(_tb_x)"


def _check_names(nodes: list[ast.AST], called: list[ast.Name], tools: Mapping[str, Any]) -> None:
    """Refuse a program that would seem to call a tool and not do so, or would call one unseen."""
    called_names, called_here = {name.id for name in called}, set(called)
    bound = set()
    for node in nodes:
        name, line = _bound_name(node), getattr(node, "lineno", 1)
        is_definition = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        if name in called_names or (is_definition and name in tools):
            raise Unusable(f"Line {line}: {name} is a tool already. Do not define or import it.")
        bound.add(name)
    for node in nodes:
        if not isinstance(node, ast.Name) or node in called_here:
            continue
        if node.id.startswith(_OWN_PREFIX) or node.id in _RUN_TEXT:
            raise Unusable(f"Line {node.lineno}: {node.id} is not available.")
        if node.id in tools and node.id not in bound:
            raise Unusable(f"Line {node.lineno}: the tool {node.id} can only be called by name.")


def _bound_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return node.id if isinstance(node.ctx, ast.Store) else None
    if isinstance(node, ast.alias):
        return node.asname or node.name
    return node.arg if isinstance(node, ast.arg) else getattr(node, "name", None)


def _site(call: ast.Call, name: ast.Name) -> Site:
    given = {each.arg: each.value for each in call.keywords if each.arg}
    literals = {}
    for keyword, node in given.items():
        with suppress(ValueError, TypeError, RecursionError):
            literals[keyword] = ast.literal_eval(node)
    constants = {key: list(_constants(node)) for key, node in given.items() if key not in literals}
    worded = [
        keyword
        for keyword, node in given.items()
        if isinstance(node, ast.JoinedStr)
        and any(isinstance(part, ast.Constant) and str(part.value).strip() for part in node.values)
    ]
    return Site(name.id, call.lineno, literals, constants, frozenset(worded))


def _constants(node: ast.expr | None) -> Iterator[Any]:
    if isinstance(node, ast.Constant):
        yield node.value
    elif isinstance(node, ast.List | ast.Tuple | ast.Set | ast.Dict):
        for part in [*node.keys, *node.values] if isinstance(node, ast.Dict) else node.elts:
            yield from _constants(part)

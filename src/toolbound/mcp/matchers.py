"""The tests that a policy can make of one value: a folder, a glob, a host, a range, a constant.

A test gives a set of answers, one for each way in which a server may read the value. None among
them means that some reading could not be judged.
"""

import ipaddress
import os
import re
import socket
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import partial
from pathlib import PurePath
from typing import Any

from toolbound.core.errors import ConfigurationError
from toolbound.mcp.paths import as_written, glob_pattern, readings
from toolbound.mcp.settings import expanded
from toolbound.schema.loose import Numeral

Answers = set[bool | None]
Matcher = Callable[[Any], Answers]
_Hosts = str | ipaddress.IPv4Network | ipaddress.IPv6Network

_TESTS = ("under", "glob", "host", "min", "max", "is", "not")
_NUMBER = re.compile(r"[-+]?\d{1,100}(?:\.\d{1,100})?(?:[eE][-+]?\d{1,3})?", re.ASCII)
_HOST = r"(\[[\da-f:.]+\]|[a-z\d_.-]+)"
# Only forms on whose host all parsers agree: no credentials, backslash, escape or space.
_URL = re.compile(
    rf"(?:(?:https?|wss?|ftps?|git)://|ssh://(?:\w+@)?)?{_HOST}(?::\d+)?(?:[/?#][^\s\\]*)?",
    re.IGNORECASE | re.ASCII,
)
_MAILBOX = re.compile(rf"[\w.+-]+@{_HOST}(?::[\w/~.-]+)?", re.IGNORECASE | re.ASCII)
_MAIL_HOST = re.compile(r"@([\w.-]+\.[^\W\d][\w-]*|\[[^\]]*\])")


def all_of(parts: Iterable[Answers]) -> Answers:
    found: Answers = {True}
    for part in parts:
        found = {False if False in (a, b) else a and b for a in found for b in part}
    return found


def _any_of(parts: Iterable[Answers]) -> Answers:
    return _negated(all_of(map(_negated, parts)))


def _negated(answers: Answers) -> Answers:
    return {None if answer is None else not answer for answer in answers}


def matcher(given: Any, folder: str, base: str | None = None) -> Matcher:
    """Read tests that must all hold. Their own relative paths start at `folder`."""
    if not isinstance(given, Mapping) or not given.keys() - {"relative_to"}:
        raise ConfigurationError(f"expected a test such as {{under: FOLDER}}, not {given!r:.60}")
    if "relative_to" in given:
        base = _whole(_text("relative_to", given["relative_to"]), folder)
    tests = [_test(k, v, folder, base) for k, v in given.items() if k != "relative_to"]
    return lambda value: all_of(test(value) for test in tests)


def _test(kind: str, given: Any, folder: str, base: str | None) -> Matcher:
    if kind not in _TESTS:
        raise ConfigurationError(f"there is no test {kind!r}; there are {', '.join(_TESTS)}")
    if kind == "not":
        inner = matcher(given, folder, base)
        return lambda value: _negated(inner(value))
    if kind in ("min", "max"):
        if (limit := _number(given)) is None:
            raise ConfigurationError(f"{kind} is a number, not {given!r:.60}")
        return partial(_is_within, kind, limit)
    choices = given if isinstance(given, list | tuple) else [given]
    if not choices or any(each is None or isinstance(each, Mapping | list) for each in choices):
        raise ConfigurationError(f"{kind} needs a value, or a list of values")
    if kind == "is":
        return lambda value: _any_of(_equals(choice, value) for choice in choices)
    texts = [_text(kind, choice) for choice in choices]
    if kind == "host":
        tests = [_host_test(text) for text in texts]
    elif kind == "under":
        tests = [partial(_is_under, _whole(text, folder), base) for text in texts]
    else:
        tests = [_glob_test(text, folder, base) for text in texts]
    return lambda value: _any_of(t(value) for t in tests) if isinstance(value, str) else {None}


def _text(kind: str, given: Any) -> str:
    if not isinstance(given, str) or not (text := expanded(given).strip()) or "\0" in text:
        raise ConfigurationError(f"{kind} takes text that is not empty, not {given!r:.60}")
    return text


def _whole(path: str, folder: str) -> str:
    return os.path.abspath(os.path.join(folder, os.path.expanduser(path)))


def _folded(text: object) -> str:
    """Return text as a file system that ignores letter case compares it."""
    return unicodedata.normalize("NFC", str(text)).casefold()


def _is_under(folder: str, base: str | None, value: str) -> Answers:
    roots = [root for root in readings(folder) if root]
    answers: Answers = set()
    for path in readings(value, base):
        if path is None or not roots:
            answers.add(None)
            continue
        answers.add(any(map(path.is_relative_to, roots)))
        answers.add(any(PurePath(_folded(path)).is_relative_to(_folded(root)) for root in roots))
    if PurePath(_folded(as_written(value, base))).is_relative_to(_folded(folder)):
        answers.add(True)
    return answers


def _glob_test(glob: str, folder: str, base: str | None) -> Matcher:
    if glob.endswith("/") and "://" not in glob:
        glob += "**"  # a folder, as in .gitignore
    if glob.startswith(("~/", "./", "../")) or os.path.isabs(glob):
        glob = PurePath(_whole(glob, folder)).as_posix()
    elif not glob.startswith("**/"):
        return partial(_fits_text, glob, base)
    if re.search(r"\{.*,.*\}", glob):
        raise ConfigurationError(f"{glob!r} has braces; give a list of globs")
    return partial(_fits_path, glob, base)


def _fits_text(glob: str, base: str | None, value: str) -> Answers:
    """Match text, which may yet be a path that leads elsewhere than it seems to."""
    texts = {value, os.path.normpath(value)} if "://" not in value else {value}
    if is_path := os.path.isabs(value) or base is not None:
        files = [path.as_posix() for path in readings(value, base) if path]
        start = "" if os.path.isabs(value) else PurePath(os.path.realpath(base or "")).as_posix()
        texts |= {file.removeprefix(f"{start}/") if start else file for file in files}
    answers: Answers = {fnmatchcase(text, glob) for text in texts}
    answers |= {fnmatchcase(_folded(text), _folded(glob)) for text in texts}
    if any(fnmatchcase(_folded(f"/{text}"), _folded(f"*/{glob}")) for text in texts):
        answers.add(is_path or True in answers or None)  # `.git/*` may mean one in any folder
    return answers | {None} if ".." in re.split(r"[/\\]", value) else answers


def _fits_path(glob: str, base: str | None, value: str) -> Answers:
    fixed = re.split(r"[*?]", glob)[0].rpartition("/")[0]
    real = PurePath(os.path.realpath(fixed)).as_posix() + glob[len(fixed) :] if fixed else glob
    exact, loose = glob_pattern(real), glob_pattern(_folded(real))
    answers: Answers = set()
    for path in readings(value, base):
        if path is None:
            answers.add(None)
        else:
            text = path.as_posix()
            answers |= {bool(exact.fullmatch(text)), bool(loose.fullmatch(_folded(text)))}
    if glob_pattern(_folded(glob)).fullmatch(_folded(as_written(value, base))):
        answers.add(True)  # also `.env`, which fits `**/.env` wherever it starts
    return answers


def _host_test(given: str) -> Matcher:
    with suppress(ValueError):
        return partial(_is_on_host, ipaddress.ip_network(given))
    try:
        name = given.rstrip(".").encode("idna").decode().lower()
    except UnicodeError:
        name = ""
    if not re.fullmatch(r"(?:\*\.)?[a-z\d_.-]+", name):
        raise ConfigurationError(
            f"a host reads like example.com, *.example.com or 10.0.0.0/8, not {given!r}"
        )
    return partial(_is_on_host, name)


def _is_on_host(wanted: _Hosts, value: str) -> Answers:
    if not (found := _URL.fullmatch(value) or _MAILBOX.fullmatch(value)):
        return {None}
    answer = _is_among(wanted, found[1])
    # To a mail server, a.example/x@b.example is an address at b.example.
    is_clear = all(_is_among(wanted, host) == answer for host in _MAIL_HOST.findall(value))
    return {answer} if is_clear else {answer, None}


def _is_among(wanted: _Hosts, host: str) -> bool:
    host = host.lower().rstrip(".").strip("[]")
    if isinstance(wanted, str):
        return fnmatchcase(host, wanted)
    with suppress(OSError):
        host = socket.inet_ntoa(socket.inet_aton(host))  # 0x7f.1 is 127.0.0.1
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address) in wanted


def _number(value: Any) -> Decimal | None:
    value = value.number if isinstance(value, Numeral) else value
    is_number = isinstance(value, int | float | Decimal | str) and _NUMBER.fullmatch(str(value))
    return Decimal(str(value)) if is_number else None


def _is_within(kind: str, limit: Decimal, value: Any) -> Answers:
    if (number := _number(value)) is None:
        return {None}
    return {number >= limit if kind == "min" else number <= limit}


def _equals(wanted: Any, value: Any) -> Answers:
    if isinstance(wanted, Numeral):  # 1.10 is the amount 1.1, and another version than "1.1"
        spelling = {wanted == value} if isinstance(value, str) else set()
        return _equals(wanted.number, value) | spelling
    if isinstance(wanted, str) and isinstance(value, str):
        return {wanted == value, _folded(wanted) == _folded(value).strip()}
    if isinstance(wanted, bool) and isinstance(value, bool):
        return {wanted == value}
    one, other = _number(wanted), _number(value)
    return {None if one is None or other is None else one == other}

"""Finding addresses in arguments: a read that is given one can carry data away in it."""

import ipaddress
import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any

from toolbound.core.values import nodes

# HTTP clients read each of these as the dot between the labels of a host.
_DOTS = ".。．｡․﹒"
_DOT = re.compile(f"[{_DOTS}]")
# Every address has one of these signs with something after it, and most arguments have none.
_MAY_HOLD_ADDRESS = re.compile(rf"[{_DOTS}:/\\]\S").search

# `\w` leaves out accents and the vowel signs of Indic scripts and Thai, which a label may hold.
_LETTERS = r"\w\u0300-\u036f\u0900-\u0963\u0970-\u0e4e"

_SCHEME = re.compile(
    r"(?<![a-z0-9+.-])(?:[a-z][a-z0-9+.-]{0,30}:|(?<!\w))//(?=[\w\[%])"
    r"|(?<![a-z0-9])(?:(?:https?|ftps?|wss?):(?=\S)|(?:mailto|sips?|xmpp):(?=[^\s@]{1,256}@))",
    re.I,
)
_HOST = re.compile(
    rf"(?<![{_LETTERS}@/\\.-])"
    rf"([{_LETTERS}-]++(?:[{_DOTS}][{_LETTERS}-]++)++|localhost)\.?+(?!@)"
    r"(:\d|[/?#\\]|:(?=[\w~.-]*+/))?",
    re.I,
)
_OTHER_FORMS = re.compile(
    rf"""
    # "name@host" is a mail address, unless a port or a path follows, as in git@host:a/b.
    (?<![\w.%:+-]) [\w.%:+-]*+ @ (?!sha\d+:)
    (?: [\w-]++ (?:[{_DOTS}][\w-]++)++ \.?+ (?: :[\w/~.] | [/\\] | [?\#]\w )
      | [a-z][\w-]*+ :[\w/~.] )
    | (?<![\w.%+-]) [\w.%+-]++ @ [a-z][\w-]*+ /
    # An IPv6 host is in brackets.
    | (?: (?<![\w.%+-]) [\w.%+-]++ @ | (?<![\w\])]) )
      \[ (?=[\da-f]*+:[\da-f]*+:) [\da-f:.]++ (?:%\w++)? \] (?: :[\w/~] | [/?\#] )
    # An IPv4 host can be one number, or have fewer than four parts.
    | (?<![\w.:/-])
      (?: 0x[\da-f]++ (?:\.\w++){{0,3}} (?::\d++)?
        | (?: \d{{8,10}} | \d{{1,3}} (?:\.\d++){{1,2}} ) :\d{{2,5}}
        | \d{{10}} (?=/[a-z]) ) /
    # A Windows share is \\host\share, and may come with its backslashes doubled.
    | (?<![\w\\/])
      (?: (?: \\[\\/] | /\\ ) (?:[?.]\\UNC\\)? [\w-]++ (?: [{_DOTS}@]\w | [\\/][\w$] )
        | \\{{4}} [\w.@-]++ \\\\[\w$] )
    # The rsync daemon's form is host::module/path.
    | (?<![\w.:/-]) [a-z][\w.-]*+ :: [\w-]++ /
    """,
    re.I | re.VERBOSE,
)
_NAME_AND_PORT = re.compile(
    r"(?<![\w@/\\.-])(?!port:)[a-z][a-z\d_-]*+\.?:(\d{2,5}+)(?:([/?#]\S*)|(?![\w:%-]|[.,]\d))",
    re.I | re.ASCII,
)
# Without a path, only its number tells `db:5432` from a filter such as `year:2024`.
_SERVICE_PORTS = frozenset(
    {80, 443, 1433, 1521, 2181, 2375, 2376, 2379, 3000, 3001, 3128, 3306, 3389, 4200, 4317, 4318}
    | {5000, 5173, 5432, 5601, 5672, 5984, 6379, 6443, 7474, 7687, 8123, 8200, 8443, 8500, 8888}
    | {9000, 9042, 9090, 9092, 9200, 9300, 9418, 11211, 11434, 15672, 27017, 50051}
    | set(range(8000, 8100))
)
_REST_OF_DATE = re.compile(r"(?:/\d{1,4}){1,2}(?!/?\w|[?#]\w)")
_IP_ADDRESS = re.compile(r"\d{1,3}(?:\.\d{1,3}){3}")
_BARE_IPV6 = re.compile(r"(?<![\w:])[23f][\da-f]{3}:[\da-f:]++(?!\w)", re.I)
_FOREIGN_LETTER = re.compile(r"[^\W\x00-\x7f]")
_NAMES_AN_ADDRESS = re.compile(
    r"(?:^|[\W_]|(?-i:(?<=[a-z])(?=[A-Z])))"
    r"(?:url|uri|link|href|host|hostname|domain|website|endpoint|webhook)s?$",
    re.I,
)
_RESERVED = {"example", "test", "invalid", "localhost", "local", "internal", "lan", "corp"}
_PLAINLY_WEB = _RESERVED | {"com", "net", "org", "io", "dev", "app", "ai", "co", "xyz", "ru", "cn"}
# Real top-level domains that far more often end the name of a file or of a column.
_MOSTLY_FILES = {"md", "py", "sh", "rs", "pl", "cc", "so", "tf", "zip", "mov", "java", "id", "name"}
_CLOSING_PUNCTUATION = ".,;:!?)]>\"'。、，；：！？）」』】》»«”“،؛؟।"


def urls_in(value: Any, name: str = "") -> Iterator[str]:
    """Yield each address in a JSON value, with or without a scheme."""
    for key, node in nodes(value, name):
        if isinstance(node, dict):
            for text in filter(_MAY_HOLD_ADDRESS, node):
                yield from _urls_in_text(text, "")
        elif isinstance(node, str) and (_MAY_HOLD_ADDRESS(node) or _names_an_address(key)):
            yield from _urls_in_text(node.strip(), key)


def _names_an_address(name: str) -> bool:
    return _ends_in_address_word(name[-16:])  # the model may choose names, so keep only short ones


@lru_cache(maxsize=1024)
def _ends_in_address_word(ending: str) -> bool:
    return bool(_NAMES_AN_ADDRESS.search(ending))


def _urls_in_text(text: str, name: str) -> Iterator[str]:
    # A value that is an address counts whole: whatever follows a space would be sent too.
    if _SCHEME.match(text) or (text[:1].isalnum() and _names_an_address(name)):
        yield text
        return
    words = text.split()
    for word in filter(_MAY_HOLD_ADDRESS, words):
        find_start = _url_start if word.isascii() else _url_start_in_any_script
        start = find_start(word, alone=len(words) == 1)
        if start is not None:
            yield word[start:].rstrip(_CLOSING_PUNCTUATION)


def _url_start_in_any_script(word: str, alone: bool) -> int | None:
    plain = "".join(map(_as_clients_read_it, word))
    # Chinese and Japanese put no space around an address, so look again without their letters.
    spaced = _FOREIGN_LETTER.sub(" ", plain)
    starts = {_url_start(plain, alone), _url_start(spaced, alone and spaced == plain)}
    start = min((start for start in starts if start is not None), default=None)
    return 0 if start and len(plain) != len(word) else start


@lru_cache(maxsize=4096)
def _as_clients_read_it(character: str) -> str:
    """Drop a character that has no shape, and make a fullwidth or circled letter a plain one."""
    if unicodedata.category(character) == "Cf" or "\ufe00" <= character <= "\ufe0f":
        return ""
    plain = unicodedata.normalize("NFKC", character)
    return plain if len(plain) == 1 and plain.isalnum() else character


def _url_start(word: str, alone: bool) -> int | None:
    """Return where the first address in a word starts, or None if it holds none."""
    found = [_SCHEME.search(word), _OTHER_FORMS.search(word)]
    if ":" in word:
        found.append(next(filter(_is_service, _NAME_AND_PORT.finditer(word)), None))
        found.append(next(filter(_is_ipv6, _BARE_IPV6.finditer(word)), None))
    start = min((match.start() for match in found if match), default=None)
    for host in _HOST.finditer(word):
        if start is not None and host.start() >= start:
            break
        is_question = host[2] == "?" and host.end() == len(word)
        if _is_host(host[1].lower(), "" if is_question else host[2] or "", alone):
            return host.start()
    return start


def _is_service(match: re.Match[str]) -> bool:
    """Tell a host with a port from a filter such as `after:2024/01/15` or `price:10/month`."""
    port, path = int(match[1]), match[2]
    if port in _SERVICE_PORTS:
        return True
    if not path or path == "?" or port > 65535 or _REST_OF_DATE.match(path):
        return False
    return port > 999 or not path[1:].rstrip(_CLOSING_PUNCTUATION).isalpha()


def _is_ipv6(match: re.Match[str]) -> bool:
    try:
        ipaddress.IPv6Address(match[0])
    except ValueError:
        return False
    return not match[0].replace(":", "").isalpha()  # Face::add is code


def _is_host(host: str, follower: str, alone: bool) -> bool:
    """Tell whether dotted labels are a host, given the sign of a port or a path after them."""
    labels = _DOT.split(host)
    suffix = labels[-1]
    if _IP_ADDRESS.fullmatch(".".join(labels)) or labels[0] == "www":
        return True
    if suffix in _PLAINLY_WEB:
        return len(labels) > 1 or bool(follower)
    if follower == ":":  # host.de:a/b, but not main.py:a/b
        return suffix not in _MOSTLY_FILES and _is_top_level(suffix)
    # Two sentences with no space between them look like labels, so these need a real ending.
    may_be_prose = not suffix.isascii() or not (
        "".join(labels).isascii() or host.endswith(f".{suffix}")
    )
    if follower:
        if may_be_prose:
            return _is_top_level(suffix)
        return suffix.isalpha() or suffix.startswith("xn--")
    if len(labels) > 2:
        return _is_top_level(suffix)
    is_sentence_end = may_be_prose and "." not in host
    return alone and not is_sentence_end and suffix not in _MOSTLY_FILES and _is_top_level(suffix)


def _is_top_level(label: str) -> bool:
    return _public_suffixes()(label)


@cache
def _public_suffixes() -> Callable[[str], bool]:
    from publicsuffixlist import PublicSuffixList

    is_public: Callable[[str], bool] = PublicSuffixList(accept_unknown=False).is_public
    return is_public


def split_url(url: str) -> tuple[str, str]:
    """Return the host with its port, and the rest. A web scheme and a closing slash are dropped."""
    bare = re.sub(r"^(?:https?:)?//", "", url, flags=re.I).removesuffix("/")
    host = re.match(r"(?:[a-z][a-z0-9+.-]*://)?[^/?#]*", bare, re.I)
    assert host
    return host[0].lower(), bare[host.end() :]

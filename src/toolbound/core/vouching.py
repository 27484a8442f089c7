"""Whether a value stands whole in a text, and not inside a longer name, address or number.

The rules read Unicode's categories, so they need no words of any language.
"""

import re
import string
import unicodedata
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import Any
from urllib.parse import quote, unquote

from toolbound.core.unicode import plain_digits
from toolbound.core.values import scalars

PLACES_TRIED = 50
CONTEXT_CHARACTERS = 80

_NUMBER = re.compile(r"[\d.,-]*\d[\d.,-]*")
_SHORT_NUMBER = re.compile(r"[\d.,-]{1,5}")
# Prose is full of days, counts, years and amounts. Such a number is an id only if it is marked.
_EVERYDAY_NUMBER = re.compile(r"\d{1,3}|(?:19|20)\d\d|(?=\d*\D)[\d.,-]{1,5}|[\d.,]+[.,]\d\d?")
_NUMBER_SIGN = re.compile(r"(?:(?<![A-Za-z\d/&])[#＃]|(?:№|(?<!\w)[nN]\.?[°º])\s?)\Z")
_WORD = re.compile(r"[^\W\d_A-Z]+|[A-Z]+[^\W\d_A-Z]*")  # in snake_case or camelCase
# An input method types Latin letters and digits wide, and the signs between them too.
_WIDE_SIGN = "[．－＠／＿：＋＝？＆％]"
_WIDE_RUN = re.compile(
    rf"{_WIDE_SIGN}{{0,3}}+[０-９Ａ-Ｚａ-ｚ]++(?:{_WIDE_SIGN}{{1,3}}+(?=[A-Za-z0-9]))?"
)
# Between letters or digits, these are what a keyboard or a word processor made of a hyphen.
_ODD_HYPHEN = re.compile(r"(?<=[A-Za-z\d])[ーｰ–‐‑−－ـ](?=[A-Za-z\d])")
_MAY_BE_WIDE = re.compile(r"[\dＡ-Ｚａ-ｚーｰ–‐‑−－ـ](?<![0-9])")
_ENCODED_LETTERS = re.compile("(?:%[89A-F][0-9A-F])+")
_WEB_SCHEME = re.compile(r"https?://\Z", re.I)

# Digits after a space or a sign continue a card number, a date or a range. A comma makes a list.
_GROUP_BEFORE = re.compile(r"\d(?:\)?[^\S\r\n\t]|[^\w\s,，、;；。()（）])\Z")
_GROUP_AFTER = re.compile(r"(?:[^\S\r\n\t]|[^\w\s,，、;；。()（）])\d|，\d{3}(?!\d)")
# Unicode files most of these signs for amounts and dates under letters. They only add questions.
_UNIT_SIGNS = tuple(
    space + sign for space in ("", " ") for sign in "%‰°元円圓圆块원百千万萬億亿천만억年月日년"
)
_SPACES = " \xa0\u202f"

_ASCII_OPENERS = "\"'`([<>*"
_ASCII_CLOSERS = '"`)]<>'
_SENTENCE_SIGNS = ".,;:!?*'’"
_WIDE_DOTS = "。．｡"
# These join the parts of a name, an address or a number, though Unicode calls them punctuation.
_JOINERS = "·・･‧／＼＠％＆＃׳״"
_SUFFIX = re.compile(r"['’][^\W\dA-Z_]{1,4}(?![\w@/-]|\.\w)")  # bob's, 4821'i
_OPEN_ENDS = tuple("/=?#&_-+:@.,~(")  # no address ends with one of these when a word touches it
_ADDRESS_GOES_ON = re.compile(r"[.@/_=-][A-Za-z\d]")


def value_stands_in(text: str, value: str, name: str = "") -> bool:
    """Tell whether a text gives this value, for an argument of this name."""
    if text == value:
        return True
    if not _NUMBER.fullmatch(value):
        places = _places(text, value, any_case="@" in value)
        plain = _narrow(value)
        return any(_opens(before, plain) and _closes(plain, after) for before, after in places)
    places = _places(text, value := plain_digits(value), any_case=False)
    return any(_number_stands(before, value, after, name) for before, after in places)


def url_stands_in(text: str, host: str, rest: str) -> bool:
    """Tell whether a text gives this very address, with or without a web scheme."""
    for path in dict.fromkeys([rest, _as_typed(rest)]):
        for before, after in _places(text, host, any_case=True, then=path):
            # A bare host carries nothing away, whatever the letters after its slash belong to.
            url = host + path + "/" * (bool(path) and after.startswith("/"))
            if _opens_url(before, url) and _closes(url, after.removeprefix("/")):
                return True
    return False


def _as_typed(path: str) -> str:
    """Return a path with its letters written out, if each one outside ASCII is percent-encoded."""
    letters = _ENCODED_LETTERS.sub(lambda found: unquote(found[0]), path)
    return letters if quote(letters, safe=string.punctuation) == path else path


def host_stands_in(text: str, host: str) -> bool:
    """Tell whether a text gives any address on this host."""
    return any(
        _opens_url(before, host) and (after.startswith(("/", "?", "#")) or _closes(host, after))
        for before, after in _places(text, host, any_case=True)
    )


def comparable(text: str) -> str:
    """Return a form of a text that holds the same form of every value that the text gives."""
    return text.lower() if text.isascii() else _narrow(_composed(text)).lower()


def texts_in(value: Any, label: str) -> Iterator[str]:
    """Yield the texts in a result. A short number keeps its label, lest a size pass for an id."""
    for key, item in scalars(value, label):
        if _SHORT_NUMBER.fullmatch(text := str(item)):
            word = "".join(_WORD.findall(key)[-1:]).lower()
            # After "=", even a longer number needs its label to be the argument's name.
            yield f"{'id' if word in ('number', 'numbers') else word}={text}"
        elif not isinstance(item, bool):
            yield text


def _places(text: str, needle: str, any_case: bool, then: str = "") -> Iterator[tuple[str, str]]:
    """Yield the visible text before and after each of the first places where the needle is.

    A text in wide letters or other digits also gives the plain value, but never the reverse.
    """
    text, needle, then = _composed(text), _composed(needle), _composed(then)
    narrow = _narrow(text)
    pattern = f"(?i:{re.escape(needle)})" if any_case else re.escape(needle)
    if needle[0].isdigit():  # the many longer numbers that hold it must not use up the tries
        pattern = rf"(?<!\d){pattern}"
    for spelling in dict.fromkeys([text, narrow]):
        for hit in islice(re.finditer(pattern + re.escape(then), spelling), PLACES_TRIED):
            # To `re`, a dotless i is a case of i. In an address it is another letter.
            typed = hit[0][: len(needle)]
            if (typed.lower(), typed.upper()) == (needle.lower(), needle.upper()):
                before = narrow[max(0, hit.start() - CONTEXT_CHARACTERS) : hit.start()]
                yield _visible(before), _visible(narrow[hit.end() : hit.end() + CONTEXT_CHARACTERS])


def _composed(text: str) -> str:
    """Join letters with their accents. The Kelvin sign would become a K, so it is left alone."""
    return "\u212a".join(unicodedata.normalize("NFC", part) for part in text.split("\u212a"))


def _narrow(text: str) -> str:
    """Write wide letters, other digits and odd hyphens in ASCII, each in its own place."""
    if text.isascii() or not _MAY_BE_WIDE.search(text):
        return text
    text = _WIDE_RUN.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text)
    return _ODD_HYPHEN.sub("-", plain_digits(text))


def _visible(text: str) -> str:
    """Drop shapeless characters, such as the direction marks around a URL in Arabic text."""
    if text.isascii():
        return text
    shown = "".join(c for c in text if unicodedata.category(c) != "Cf")
    return shown or "_" * (len(text) == CONTEXT_CHARACTERS)  # what lies beyond them is unknown


def _number_stands(before: str, number: str, after: str, name: str) -> bool:
    if not _closes(number, after) or _GROUP_AFTER.match(after) or _GROUP_BEFORE.search(before):
        return False
    previous, following = before.rstrip(_SPACES)[-1:], after.lstrip(_SPACES)[:1]
    if _is_currency(previous) or _is_currency(following) or after.startswith(_UNIT_SIGNS):
        return False
    if before[-2:-1].isnumeric() and (before[-1].isnumeric() or before[-1] in "천만억"):
        return False  # the end of 3万4821
    if _NUMBER_SIGN.search(before) or _follows_name(before, name):
        return True
    is_quoted = _is_quote(before[-1:]) and _is_quote(after[:1])
    return (is_quoted or not _EVERYDAY_NUMBER.fullmatch(number)) and _opens(before, number)


def _is_currency(character: str) -> bool:
    return bool(character) and unicodedata.category(character) == "Sc"


def _follows_name(before: str, name: str) -> bool:
    """Tell whether a number comes after "id" or a word of its argument's name."""
    words = [w.removesuffix("s") for w in _WORD.findall(name) if len(w) > 2 or not w.isascii()]
    names = "|".join(map(re.escape, ["id", *words]))
    found = re.search(rf"""(?:{names})s?[\s:：=#"'`(\[]{{0,3}}\Z""", before, re.I)
    if not found:
        return False
    # "paid 13" does not hold the word, and "id13" is a name of its own.
    edges = before[: found.start()][-1:], found[0][-1]
    return not any(edge.isalnum() and not _is_caseless(edge) for edge in edges)


def _opens_url(before: str, url: str) -> bool:
    if scheme := _WEB_SCHEME.search(before):
        return _opens(before[: scheme.start()], scheme[0] + url)
    return _opens(before, url)


def _opens(before: str, value: str) -> bool:
    """Tell whether a value can start after this text."""
    if not before or before[-1].isspace():
        return True
    last, earlier = before[-1], before[-2:-1]
    if last in "'’" and earlier.isalnum() and not _is_caseless(earlier):
        return False  # o'brien
    if last in ",;:":
        return earlier.isalpha() or _is_caseless(earlier)
    if last in "・･" and not earlier.strip():
        return True  # a bullet
    if last == "#":
        return not earlier or earlier.isspace() or _is_caseless(earlier)
    if last in "-־" and _is_right_to_left(earlier) and not _is_caseless(value[0]):
        return _opens(before[:-1], value)  # Hebrew joins a prefix to a foreign word: ל-bob
    if last.isascii():
        return last in _ASCII_OPENERS
    has_scheme = "://" in value
    if last in _WIDE_DOTS:
        return has_scheme or not (_is_ascii_word(earlier) and _may_be_label(value[0]))
    if _is_caseless(last) and not _is_caseless(value[0]):
        # The script changes here, unless these letters are in the middle of an address.
        letters = len(list(takewhile(_is_caseless, reversed(before))))
        return has_scheme or not before[:-letters].endswith(("/", "@", "=", "_"))
    return _is_separator(last)


def _closes(value: str, after: str) -> bool:
    """Tell whether a value can end before this text."""
    rest = after.lstrip(_SENTENCE_SIGNS)
    if not rest or rest[0].isspace() or rest[0] in _ASCII_CLOSERS or _SUFFIX.match(after):
        return True
    first = rest[0]
    if first in _WIDE_DOTS:
        return "/" in value or not (_is_ascii_word(value[-1]) and _may_be_label(rest[1:2]))
    if _is_separator(first):
        return True
    if rest != after:
        return after[0] in ",;" and after[1].isalpha()
    if first.isalpha() and _is_caseless(first) and not _is_caseless(value[-1]):
        # The script changes here, unless these letters are a part of the address, as in /wiki/東京.
        letters = len(list(takewhile(_is_caseless, after)))
        return not value.endswith(_OPEN_ENDS) and not _ADDRESS_GOES_ON.match(after, letters)
    return False


def _is_caseless(character: str) -> bool:
    """Tell whether this is from a script such as Chinese, Korean, Thai or Arabic.

    These have no capitals, and their words and particles may touch a Latin name or a number.
    """
    if not character or character in "ªº" or "\u0300" <= character <= "\u036f":
        return False  # Latin ordinals and accents
    return unicodedata.category(character) in ("Lo", "Lm", "Mn", "Mc")


def _is_right_to_left(character: str) -> bool:
    return character.isalpha() and unicodedata.bidirectional(character) in ("R", "AL")


def _is_separator(character: str) -> bool:
    """Tell whether this is a bracket, a quote, a stop, an arrow or a picture from outside ASCII."""
    if character.isascii() or character in _JOINERS:
        return False
    category = unicodedata.category(character)
    return character in "—–←→⇒～〜｜" or category in ("Ps", "Pe", "Pi", "Pf", "Po", "So")


def _is_quote(character: str) -> bool:
    return bool(character) and (
        character in "\"'`„‚「」『』" or unicodedata.category(character) in ("Pi", "Pf")
    )


def _is_ascii_word(character: str) -> bool:
    return character.isascii() and character.isalnum()


def _may_be_label(character: str) -> bool:
    """Tell the next label of a host from a new sentence, which would start with a capital."""
    return _is_ascii_word(character) and not character.isupper()

"""Forms in which text that reads the same compares the same, whatever its language."""

import re
import unicodedata

_OTHER_DIGIT = re.compile(r"[^\D0-9]")
# Soft hyphens, zero-width characters, direction marks and variation selectors.
_SHAPELESS = re.compile(r"[\xad\u061c\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff]")


def plain_digits(text: str) -> str:
    """Write the digits of every script as 0 to 9."""
    return text if text.isascii() else _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), text)


def normalized(text: str) -> str:
    """Drop differences of width, composition and digits, and characters that have no shape."""
    if text.isascii():
        return text
    return plain_digits(unicodedata.normalize("NFKC", _SHAPELESS.sub("", text)))


def folded(text: str) -> str:
    """Drop differences of letter case too, so that "STRASSE" is "Straße"."""
    # Unicode folds the Turkish İ to an i with a second dot.
    return unicodedata.normalize("NFKC", normalized(text).casefold()).replace("i\u0307", "i")

"""The stem of a word, by the Snowball algorithms."""

import sys

if sys.version_info < (3, 15):
    from Stemmer import Stemmer as stemmer  # type: ignore[import-not-found, unused-ignore]
else:  # the compiled package has no wheels there yet
    from snowballstemmer import stemmer


def stem(word: str, language: str = "english") -> str:
    """Return a word's stem. Each call makes its own stemmer, since threads cannot share one."""
    return str(stemmer(language).stemWord(word))

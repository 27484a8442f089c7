"""Files in a request: their types, and finding the one that a provider refuses."""

import hashlib
import logging
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator, Sequence
from itertools import chain, combinations, islice
from typing import Any

from msgspec.structs import replace

from toolbound.core.errors import ConfigurationError, ModelError
from toolbound.core.messages import Media
from toolbound.core.results import marked
from toolbound.models.failures import BAD_FILE, error_fields
from toolbound.models.transcript import Prepared, Transcript
from toolbound.models.wire import base64_text, decode, encode

IMAGES = frozenset({"image/png", "image/jpeg", "image/webp", "image/gif"})
PDF = "application/pdf"
MAX_COMBINATIONS = 32

_ALIASES = {
    "image/jpg": "image/jpeg",
    "audio/mp3": "audio/mpeg",
    "audio/x-flac": "audio/flac",
    **dict.fromkeys(("audio/x-wav", "audio/wave", "audio/vnd.wave"), "audio/wav"),
    **dict.fromkeys(("audio/x-m4a", "audio/m4a"), "audio/mp4"),
}
_TEXT = re.compile(r"text/.+|application/(.+\+|x-)?(json|ndjson|xml|yaml|toml|sql|javascript)")
_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF", b"%PDF")
_PATH = re.compile(r"\b(?:messages|input|contents)(?:\.\d+|\[\d+\])(?:\.\w+|\[\d+\])*")
# A concession with one of these before a file's digest leaves that file out.
_NAMED, _SUSPECTED = "refused:", "suspected:"

log = logging.getLogger("toolbound")


def normalized(media: Media) -> Media:
    """Return the file under the name that providers have for its type."""
    kind = media.mime_type.partition(";")[0].strip().lower()
    return replace(media, mime_type=_ALIASES.get(kind, kind))


def described(media: Media) -> str:
    """Return the file's name and type for a sentence. Both are outside text, so they are cut."""
    kind = re.sub(r"[^\w.+/-]", "?", media.mime_type[:100])
    return f"{encode(media.name[:100]).decode()}, {kind}" if media.name else kind


def is_text(media: Media) -> bool:
    return bool(_TEXT.fullmatch(media.mime_type))


def as_untrusted_text(media: Media) -> str:
    """Return a text file as every model can read it, marked like an untrusted result."""
    is_wide = media.data.startswith((BOM_UTF16_LE, BOM_UTF16_BE))
    try:
        text = media.data.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigurationError(
            f"the attachment ({described(media)}) is not valid UTF-8; convert it first"
        ) from None
    return f"[An attachment ({described(media)}):]\n{marked(encode(text).decode())}"


def note_on(media: Media, *, is_refused: bool) -> str:
    """Return what the model reads in place of a file that is left out."""
    if is_refused:
        return (
            f"[An attachment ({described(media)}) is left out, because the provider refused it as "
            "damaged or too large. Tell the user that you could not see it.]"
        )
    return f"[An attachment ({described(media)}) cannot be shown to this model.]"


def admit(media: Media, state: Transcript) -> bool:
    """Add a file to the transcript's list, and tell whether it is to be sent."""
    if not (state.refused or any(":" in name for name in state.concessions)):
        state.media.append(media)
        return True
    digest = _digest(media)
    is_refused = digest in (state.refused or ()) or _NAMED + digest in state.concessions
    if not is_refused:
        state.media.append(media)
    if is_refused or _SUSPECTED + digest in state.concessions:
        state.left_out.add(digest)
        return False
    return True


def without_bad_files(
    error: ModelError, concessions: frozenset[str], refused: Prepared
) -> Iterator[frozenset[str]]:
    """Yield concessions that leave out the files at fault, if the error blames a file.

    Where it does not say which, one file after another is left out. A refused request is not
    billed, and the first that is accepted has lost no more files than it had to.
    """
    state = refused.state
    if error.retryable or not re.search(BAD_FILE, f"{error.code} {error}", re.IGNORECASE):
        return
    settled = frozenset(name for name in concessions if not name.startswith(_SUSPECTED))
    if named := _named_in(error, refused):
        for media in named:
            log.warning("an attachment (%s) is left out: %s", described(media), error.code)
        yield settled | {_NAMED + _digest(media) for media in named}
    trials = _trials(state.media[state.answered :], state.media[: state.answered])
    tried = concessions - settled
    for trial in list(trials)[list(trials).index(tried) + 1 if tried in trials else 0 :]:
        names = "; ".join(map(described, trials[trial]))
        log.warning("an attachment was refused (%s); asking without: %s", error.code, names)
        yield settled | trial


def _trials(new: list[Media], old: list[Media]) -> dict[frozenset[str], Sequence[Media]]:
    """Return the sets of files to leave out, by their concessions, the likeliest first."""
    new = sorted(set(new), key=lambda m: (m.data.startswith(_SIGNATURES), -len(m.data), m.data))
    names = {media: _SUSPECTED + _digest(media) for media in new + old}
    several = chain.from_iterable(combinations(new, size) for size in range(2, len(new)))
    groups = chain(zip(new), islice(several, MAX_COMBINATIONS), zip(reversed(old)), [new])
    return {frozenset(map(names.__getitem__, group)): group for group in groups if group}


def _named_in(error: ModelError, refused: Prepared) -> list[Media]:
    """Return the files that an error points to, by paths such as `messages.0.content.1`."""
    fields = error_fields(error.body)
    paths = _PATH.findall(f"{fields.get('details')} {fields.get('param')} {error}")
    if not paths:
        return []
    body, named = decode(refused.body), []
    files = {f'{base64_text(media)}"'.encode(): media for media in refused.state.media}
    for path in dict.fromkeys(paths):
        block = encode(_at(body, re.findall(r"\w+", path)))
        inside = [m for data, m in files.items() if b'"' + data in block or b"," + data in block]
        named += inside if len(inside) == 1 else []
    return named


def _at(node: Any, path: list[str]) -> Any:
    """Return the innermost block on a path, which may go on into the fields of that block."""
    block = None
    for key in path:
        try:
            node = node[int(key) if key.isdigit() else key]
        except (LookupError, TypeError):
            break
        block = node if key.isdigit() else block
    return block


def _digest(media: Media) -> str:
    digest = hashlib.sha256(media.data)
    digest.update(media.mime_type.encode())
    return digest.hexdigest()[:16]

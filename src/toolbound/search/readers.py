"""Reading a file into passages, by its kind. Each reader imports its library on use."""

import copy
import io
import json
import re
import unicodedata
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from toolbound.core.charsets import codec_for
from toolbound.core.errors import MissingExtra
from toolbound.core.values import clean
from toolbound.search.passages import Passage, passages

MAX_UNPACKED_BYTES = 100_000_000  # of the markup inside a Word file
MAX_PAGES = 5_000

# What Windows and Unix saved before UTF-8. Rarer ones would often be guessed in their place.
_OLD_ENCODINGS = [
    *(f"cp{page}" for page in (*range(1250, 1257), 874, 932, 949, 950)),
    *("gb18030", "euc_jp", "koi8_r"),
]
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"  # the container of .doc, and of an encrypted .docx
# A PDF may give the shapes that it draws: ligatures, Arabic joining forms and Chinese radicals.
_SHAPES = re.compile(r"[\u2f00-\u2fdf\ufb00-\ufdff\ufe70-\ufefe]+")


class Unreadable(Exception):
    """Why a file cannot be searched, in words for its owner."""


class Reading(NamedTuple):
    passages: list[Passage]
    fault: str = ""  # what could not be read


def read(source: str, data: bytes) -> Reading:
    """Read a file by its name's ending, or as text. Raises `Unreadable`."""
    kind = source.lower().rpartition(".")[2]
    try:
        return _READERS.get(kind, _plain)(source, data)
    except Unreadable:
        raise
    except ModuleNotFoundError:
        raise Unreadable(MissingExtra(f"reading .{kind}", "documents")) from None
    except Exception as error:  # a parser can fail in any way on a damaged file
        raise Unreadable(f"it is damaged, or no .{kind} file ({type(error).__name__})") from error


def _decoded(data: bytes) -> tuple[str, str]:
    """Return a file's text, and what is doubtful about it."""
    text = data.decode(json.detect_encoding(data), "replace")
    if not (lost := text.count("\ufffd")):
        return text.replace("\0", ""), ""
    if "\0" in text:
        raise Unreadable("it is not text")
    # UTF-8 with a few bad bytes is still UTF-8.
    if 4 * lost > len(text) - len(text.encode("ascii", "ignore")):
        from charset_normalizer import from_bytes

        # Of those that fit equally well, the Western one is by far the commonest.
        guesses = from_bytes(data, cp_isolation=_OLD_ENCODINGS)
        if guess := min(guesses, key=_unlikeliness, default=None):
            return str(guess), f"its encoding was guessed as {guess.encoding}; save it as UTF-8"
    return text, "it has characters that cannot be read; save it as UTF-8"


def _unlikeliness(guess: Any) -> tuple[float, float, bool]:
    return guess.chaos, -guess.coherence, "cp1252" not in guess.could_be_from_charset


def _plain(source: str, data: bytes) -> Reading:
    text, fault = _decoded(data)
    return Reading(passages(source, text, is_markdown=False), fault)


def _markdown(source: str, data: bytes) -> Reading:
    text, fault = _decoded(data)
    return Reading(passages(source, text, is_markdown=True), fault)


def _html(source: str, data: bytes) -> Reading:
    from bs4.dammit import EncodingDetector

    declared = EncodingDetector.find_declared_encoding(data, is_html=True)
    with suppress(UnicodeDecodeError):
        data.decode(json.detect_encoding(data))
        declared = None  # an editor changes a page's encoding, and leaves its declaration
    with suppress(LookupError, UnicodeDecodeError):
        data = data.decode(codec_for(declared)).encode() if declared else data
    text, fault = _decoded(data)
    return Reading(_from_html(source, text), fault)


def _from_html(source: str, html: str) -> list[Passage]:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    # This parser closes the <p>, <li> and <td> that HTML lets a page leave open.
    soup = BeautifulSoup(html, "lxml")
    for element in soup.select("script, style, template, noscript, nav, svg, rt, rp"):
        element.extract()
    for image in soup.select("img"):
        image.replace_with(str(image.get("alt") or ""))
    for element in soup.select("summary, option, legend, button"):
        element.append(" ")  # the converter takes these for parts of a word
    for text in soup.find_all(string=re.compile(r"\|")):
        if text.find_parent(["td", "th"]):
            text.replace_with(text.replace("|", r"\|"))
    for table in soup.select("table:has([rowspan])"):
        _repeat_tall_cells(table)
    converter = MarkdownConverter(
        heading_style="atx",
        bullets="-",
        strip=["a", "b", "strong", "i", "em"],  # their marks would cut words in two
        sup_symbol="^",
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
    )
    found = passages(source, converter.convert_soup(soup), is_markdown=True)
    if not found:
        raise Unreadable("it has no text; pictures and what scripts would show are not read")
    return [passage._replace(first_line=0, last_line=0) for passage in found]


def _repeat_tall_cells(table: Any) -> None:
    """Copy a cell into each row that it spans, or that row's values would slide to the left."""
    above: dict[int, tuple[Any, int]] = {}  # by column: a cell, and the rows that it has left
    for row in [row for row in table.select("tr") if row.find_parent("table") is table]:
        own, column, below = row.find_all(["td", "th"], recursive=False), 0, {}
        while own or above:
            if above and (not own or min(above) <= column):
                tall, rows = above.pop(min(above))
                cell = copy.copy(tall)
                cell.string = tall.get_text(" ")[:200]
            else:
                cell = own.pop(0)
                rows = _span(cell, "rowspan")
            row.append(cell)
            if rows > 1:
                below[column] = cell, rows - 1
            column += _span(cell, "colspan")
        above = below


def _span(cell: Any, name: str) -> int:
    written = re.fullmatch(r"\s*(\d{1,3})\s*", cell.get(name, ""))
    return max(1, int(written[1])) if written else 1


def _docx(source: str, data: bytes) -> Reading:
    import mammoth  # type: ignore[import-untyped]

    if data.startswith(_OLD_OFFICE):
        raise Unreadable("it is encrypted, or in Word's old .doc format")
    plain, fault = io.BytesIO(), ""
    with zipfile.ZipFile(io.BytesIO(data)) as archive, zipfile.ZipFile(plain, "w") as copied:
        markup = [part for part in archive.infolist() if part.filename.endswith((".xml", ".rels"))]
        if sum(part.file_size for part in markup) > MAX_UNPACKED_BYTES:
            raise Unreadable(f"it unpacks to more than {MAX_UNPACKED_BYTES:,} bytes")
        for part in markup:
            content = archive.read(part)
            # mammoth would leave out the text of a field, such as a date or a cross-reference.
            copied.writestr(part.filename, re.sub(rb"</?w:fldSimple\b[^>]*>", b"", content))
            if re.search(rb"<(?:m:oMath|w:altChunk|w:object)[ >]", content):
                fault = "its equations and embedded files are not read"
    converted = mammoth.convert_to_html(
        plain,
        style_map="p[style-name='Title'] => h1:fresh",
        include_embedded_style_map=False,
        convert_image=mammoth.images.img_element(lambda image: {}),
    )
    return Reading(_from_html(source, converted.value), fault)


def _pdf(source: str, data: bytes) -> Reading:
    import pypdf

    document = pypdf.PdfReader(io.BytesIO(data))
    if document.is_encrypted and not document.decrypt(""):
        raise Unreadable("it is encrypted, and needs a password")
    if len(document.pages) > MAX_PAGES:
        raise Unreadable(f"it has more than {MAX_PAGES:,} pages")
    marks: dict[int, list[tuple[str, str]]] = {}
    with suppress(Exception):  # damaged bookmarks cost only the headings
        for place, title, heading in _bookmarks(document, document.outline):
            marks.setdefault(place, []).append((title, heading))
    found: list[Passage] = []
    unread, heading = [], ""
    for place, page in enumerate(document.pages):
        if (text := _text_of(page)) is None:
            unread.append(place + 1)
        sections = list(_sections(text or "", heading, marks.get(place, [])))
        for heading, section in sections:
            found += [
                p._replace(heading=heading, first_line=0, last_line=0, page=place + 1)
                for p in passages(source, section, is_markdown=False)
            ]
    if not found:
        raise Unreadable("it has no text that can be read; a scan needs OCR first")
    listed = ", ".join(map(str, unread[:10])) + ", …" * (len(unread) > 10)
    return Reading(found, f"these pages are scanned or damaged: {listed}" if unread else "")


def _text_of(page: Any) -> str | None:
    """Return a page's text, or None if it shows something that cannot be read."""
    try:
        text = clean("\n".join([page.extract_text(), *_filled_in(page)]))
        is_unreadable = len(page.images) if not text.strip() else 0
    except Exception:  # one damaged page must not cost the rest
        return None
    # A font that does not say what its shapes mean gives control characters.
    text, garbled = re.subn(r"[\0-\x08\x0e-\x1f\ufffd]", "", text)
    if is_unreadable or garbled > len(text) / 4:
        return None
    return _SHAPES.sub(lambda shapes: unicodedata.normalize("NFKC", shapes[0]), text)


def _filled_in(page: Any) -> Iterator[str]:
    """Yield a line for each field of a form that has a value, which is no part of the text."""
    for annotation in page.annotations or ():
        widget = annotation.get_object() or {}
        field = widget["/Parent"] if "/Parent" in widget and "/V" not in widget else widget
        if "/V" in field and isinstance(value := field["/V"], str) and value not in ("", "/Off"):
            yield f"{field.get('/TU') or field.get('/T', '')}: {value.removeprefix('/')}"


def _bookmarks(
    document: Any, outline: list[Any], above: str = ""
) -> Iterator[tuple[int, str, str]]:
    """Yield the page of each bookmark, its title, and that with the titles above it."""
    heading = above
    for entry in outline:
        if isinstance(entry, list):
            yield from _bookmarks(document, entry, heading)
        else:
            title = " ".join(clean(entry.title or "").split())[:200]
            heading = f"{above} > {title}" if above else title
            yield document.get_destination_page_number(entry), title, heading


def _sections(text: str, heading: str, marks: list[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Cut a page at the line that holds each bookmark's title. Yield headings with their texts."""
    for title, following in marks:
        pattern = r"^[\d. ]*" + r"\s*".join(map(re.escape, title.split())) + r"\s*$"
        line = re.search(pattern, text, re.MULTILINE | re.IGNORECASE)
        start = line.start() if line else 0
        yield heading, text[:start]
        heading, text = following, text[start:]
    yield heading, text


_READERS: dict[str, Callable[[str, bytes], Reading]] = {
    **dict.fromkeys(["md", "markdown", "mdx"], _markdown),
    **dict.fromkeys(["txt", "text", "rst"], _plain),
    **dict.fromkeys(["html", "htm", "xhtml"], _html),
    "docx": _docx,
    "pdf": _pdf,
}
KINDS = tuple(_READERS)

"""PDF, Word and HTML files, and the files that cannot be read."""

import io
import sys
import unicodedata
import zipfile

import docx
import pypdf
import pytest
from pypdf.generic import DictionaryObject, NameObject, TextStringObject

from tests.sources.test_documents import searcher, sources
from toolbound import Toolbox, documents

WORDS = {
    "退款": "退款政策：七天内可以退货。",
    "환불": "환불은 5일 걸립니다",
    "Größe": "Die Größe zählt",
    "キャンセル": "注文をキャンセルする",
}


def pdf(*pages, password=None, bookmarks=()):
    """Make a PDF whose font maps its codes to any characters. A page of None is a picture."""

    def stream(text, more=""):
        return f"<< /Length {len(text)} {more} >>\nstream\n{text}\nendstream"

    codes = {c: f"{n:04x}" for n, c in enumerate(sorted(set("".join(filter(None, pages)))), 1)}
    pairs = "\n".join(f"<{code}> <{c.encode('utf-16-be').hex()}>" for c, code in codes.items())
    kids = " ".join(f"{6 + 2 * n} 0 R" for n in range(len(pages)))
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} /MediaBox [0 0 600 800] >>",
        "<< /Type /Font /Subtype /Type0 /BaseFont /F /Encoding /Identity-H /ToUnicode 4 0 R "
        "/DescendantFonts [<< /Type /Font /Subtype /CIDFontType2 /BaseFont /F >>] >>",
        stream(f"{len(codes)} beginbfchar\n{pairs}\nendbfchar"),
        stream("x", "/Subtype /Image /Width 1 /Height 1 /ColorSpace /DeviceGray"),
    ]
    for number, page in enumerate(pages):
        uses = "/XObject << /I 5 0 R >>" if page is None else "/Font << /F 3 0 R >>"
        lines = [f"<{''.join(map(codes.get, x))}> Tj 0 -20 Td" for x in (page or "").split("\n")]
        objects += [
            f"<< /Type /Page /Parent 2 0 R /Contents {7 + 2 * number} 0 R /Resources <<{uses}>> >>",
            stream("/I Do" if page is None else f"BT /F 12 Tf 50 700 Td {' '.join(lines)} ET"),
        ]
    text, table = "%PDF-1.7\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, each in enumerate(objects, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{each}\nendobj\n"
    text += f"{table}trailer\n<< /Root 1 0 R /Size {len(objects) + 1} >>\nstartxref\n{len(text)}\n"
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(f"{text}%%EOF".encode()))
    for title, page in bookmarks:
        writer.add_outline_item(title=title, page_number=page)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(saved := io.BytesIO())
    return saved.getvalue()


def word(*paragraphs, rows=()):
    document = docx.Document()
    document.add_heading("Returns", 1)
    document.add_heading("Refunds", 2)
    for paragraph in paragraphs:
        document.add_paragraph(paragraph)
    table = document.add_table(0, 2)
    for row in rows:
        for cell, text in zip(table.add_row().cells, row, strict=True):
            cell.text = text
    document.save(saved := io.BytesIO())
    return saved.getvalue()


def html(*paragraphs, rows=(), encoding="utf-8"):
    table = "".join(f"<tr><td>{a}<td>{b}" for a, b in rows)
    return (
        f"<meta charset={encoding}><style>p {{}}</style><script>zebra()</script><nav>zebra</nav>"
        f"<h1>Returns</h1><h2>Refunds</h2><p>{'<p>'.join(paragraphs)}<table>{table}</table>"
    ).encode(encoding)


def first(search, query):
    return search(query, limit=1).value["passages"][0]


def test_each_kind_is_searched_in_any_script(tmp_path):
    lines = list(WORDS.values())
    (tmp_path / "a.PDF").write_bytes(pdf("\n".join(lines), password=""))
    (tmp_path / "b.docx").write_bytes(word(*lines))
    (tmp_path / "c.html").write_bytes(html(*lines))
    (tmp_path / "~$b.docx").write_bytes(b"Word has the file open")
    search = searcher(tmp_path)
    for query, line in WORDS.items():
        answer = search(query)
        assert sources(answer) == ["a.PDF", "b.docx", "c.html"] and "unread" not in answer.value
        assert all(line in passage["text"] for passage in answer.value["passages"])
    assert sources(search("zebra")) == []


def test_a_pdf_gives_pages_and_the_headings_of_its_bookmarks(tmp_path):
    drawn = "ﻲﻓ ﺐﻠﻄﻟﺍ"  # as a PDF has Arabic: joined forms, from left to right
    pages = ["Returns\nThe oﬃce takes shoes", "and boots.\nPrices\nChairs cost 89.50", drawn]
    (tmp_path / "a.pdf").write_bytes(pdf(*pages, bookmarks=[("Returns", 0), ("Prices", 1)]))
    search = searcher(tmp_path)
    assert first(search, "boots") == {
        "source": "a.pdf",
        "page": 2,
        "heading": "Returns",
        "text": "and boots.",
    }
    assert first(search, "chair")["heading"] == "Prices"
    assert first(search, "office")["text"] == "Returns\nThe office takes shoes"
    assert first(search, "طلب")["text"] == "الطلب في"


@pytest.mark.parametrize(("name", "make"), [("a.docx", word), ("a.html", html)])
def test_a_row_of_a_long_table_comes_with_its_columns_and_headings(tmp_path, name, make):
    rows = [("Item", "Price"), *((f"chair_{n}", f"{n}.50") for n in range(99)), ("Desk", "7")]
    (tmp_path / name).write_bytes(make("Our list.", rows=rows))
    found = first(searcher(tmp_path), "desk")
    assert found.pop("text").endswith("| chair_98 | 98.50 |\n| Desk | 7 |")
    assert found == {"source": name, "heading": "Returns > Refunds", "columns": "| Item | Price |"}


@pytest.mark.parametrize(
    ("encoding", "query", "text"),
    [
        ("gbk", "退款", "退款政策：顾客在收到商品后的七天内可以申请退货，我们会尽快处理。"),
        ("shift_jis", "返品", "返品は商品の到着から七日以内にお申し出ください。送料は無料です。"),
        ("euc_kr", "환불", "환불은 상품을 받은 날부터 일주일 안에 신청할 수 있습니다."),
        ("cp1252", "compañía", "El año pasado la compañía envió más pedidos."),
        ("cp1252", "Kündigung", "Die Kündigungsfrist beträgt drei Monate für alle."),
        ("cp1252", "Größe", "Für die Rückgabe zählt die Größe, außer bei Möbeln und Geräten."),
    ],
)
def test_an_older_encoding_is_read(tmp_path, encoding, query, text):
    (tmp_path / "a.html").write_bytes(html(text, encoding=encoding))
    (tmp_path / "b.txt").write_bytes(text.encode(encoding))
    found = searcher(tmp_path)(query).value
    assert [text in passage["text"] for passage in found["passages"]] == [True, True]
    assert list(found["unread"]) == ["b.txt"] and "guessed" in found["unread"]["b.txt"]


def bomb():
    with zipfile.ZipFile(saved := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        file.writestr("word/document.xml", bytes(100_000_001))
    return saved.getvalue()


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("a.pdf", lambda: pdf("dog")[:200], "damaged"),
        ("a.pdf", lambda: b"", "damaged"),
        ("a.pdf", lambda: pdf("dog", password="x"), "encrypted"),
        ("a.pdf", lambda: pdf(None), "needs OCR"),
        ("a.pdf", lambda: pdf("cat", None, ""), "scanned or damaged: 2"),
        ("a.docx", lambda: word("dog")[:900], "damaged"),
        ("a.docx", lambda: b"\xd0\xcf\x11\xe0" + bytes(99), "encrypted"),
        ("a.docx", bomb, "unpacks to more than"),
        ("a.html", lambda: b"<div id=app></div><script>dog()</script>", "no text"),
        ("a.xlsx", lambda: b"dog", "no reader"),
        ("a.txt", lambda: bytes(50_000_001), "larger than"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(tmp_path, caplog, name, make, cause):
    (tmp_path / name).write_bytes(make())
    (tmp_path / "b.md").write_text("dog")
    search = searcher(tmp_path)
    for answer in (search("dog"), search("dog")):
        assert sources(answer) == ["b.md"] and cause in answer.value["unread"][name]
    assert caplog.text.count(f"{name}: {answer.value['unread'][name]}") == 1


def test_without_the_extra_the_remedy_is_named(tmp_path, monkeypatch):
    (tmp_path / "a.pdf").write_bytes(pdf("dog"))
    monkeypatch.setitem(sys.modules, "pypdf", None)
    assert "'documents' extra" in searcher(tmp_path)("dog").value["unread"]["a.pdf"]


def test_an_excluded_file_is_not_named_however_its_accents_are_saved(tmp_path):
    (tmp_path / unicodedata.normalize("NFD", "Gehälter.xlsx")).touch()
    (tmp_path / "b.md").write_text("dog")
    assert "unread" not in searcher(tmp_path, exclude="GEHÄLTER*")("dog").value


def passages_of(folder, query):
    box = Toolbox(documents.load(folder, search="lexical"))
    return [p["text"] for p in box.call("search_documents", {"query": query}).value["passages"]]


def test_a_cell_that_spans_rows_keeps_the_columns_in_place(tmp_path):
    (tmp_path / "fees.html").write_text(
        "<table><tr><th>Zone<th>Plan<th>Fee<tr><td rowspan=2>North<td>Basic<td rowspan=3>5"
        "<tr><td>Plus<tr><td colspan=2>South</table>"
    )
    assert passages_of(tmp_path, "plus")[0].splitlines()[2:] == [
        "| North | Basic | 5 |",
        "| North | Plus | 5 |",
        "| South | | 5 |",
    ]


def test_a_bar_in_a_cell_and_a_summary_leave_their_neighbours_alone(tmp_path):
    (tmp_path / "a.html").write_text(
        "<details><summary>Bikes</summary>free</details><table><tr><th>A|B<th>Fee</table>"
    )
    assert passages_of(tmp_path, "bikes")[0].splitlines()[:3] == [
        "Bikes free",
        "",
        r"| A\|B | Fee |",
    ]


def test_a_field_in_word_is_read_and_an_equation_is_named(tmp_path):
    document, names = docx.Document(), docx.oxml.ns.nsdecls("w", "m")
    document.add_paragraph("Due on ")
    for markup in (
        f'<w:fldSimple {names} w:instr="DATE"><w:r><w:t>1 March</w:t></w:r></w:fldSimple>',
        f"<m:oMath {names}><m:r><m:t>x=1</m:t></m:r></m:oMath>",
    ):
        document.element.body[0].append(docx.oxml.parse_xml(markup))
    document.save(tmp_path / "a.docx")
    found = searcher(tmp_path)("due").value
    assert found["passages"][0]["text"] == "Due on 1 March"
    assert "equations" in found["unread"]["a.docx"]


def test_what_was_typed_into_a_pdf_form_is_searched(tmp_path):
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(pdf("Leave request")))
    field = {"/Subtype": "/Widget", "/T": "Name", "/V": "Okonkwo"}
    widget = {NameObject(key): TextStringObject(text) for key, text in field.items()}
    writer.add_annotation(0, DictionaryObject(widget))
    writer.write(tmp_path / "a.pdf")
    assert passages_of(tmp_path, "okonkwo")[0].endswith("\nName: Okonkwo")


def test_a_declared_encoding_is_read_as_a_browser_reads_it(tmp_path):
    (tmp_path / "a.html").write_bytes('<meta charset="iso-8859-1">Fee: 5 €'.encode("cp1252"))
    assert passages_of(tmp_path, "fee") == ["Fee: 5 €"]

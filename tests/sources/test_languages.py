"""Tools and documents are found in any language, with or without the English embedder."""

import sqlite3
import unicodedata
from contextlib import closing

import pytest

from toolbound import Tool, Toolbox, documents, sql

# Each text, with queries that must find it first among those of its language.
LANGUAGES = {
    "Chinese": {
        "取消一个尚未发货的订单": ["我想取消订单", "请帮我取消"],
        "查询某个城市明天的天气": ["北京天气怎么样"],
        "计算商品应缴的税": ["税", "要交多少税？"],
        "申请退款并查看退款政策": ["怎么退款"],
        "查询𠮷野家的菜单": ["𠮷"],
    },
    "Japanese": {
        "注文をキャンセルします": ["キャンセルしたい", "ｷｬﾝｾﾙ"],
        "明日の天気を調べます": ["東京の天気は？"],
        "図書館で本を探します": ["本", "本が読みたい"],
        "サーバー4821を再起動します": ["サーバの再起動", "４８２１"],
    },
    "Korean": {
        "주문을 취소합니다": ["주문 취소해줘", unicodedata.normalize("NFD", "취소")],
        "도시의 날씨를 알려줍니다": ["서울 날씨는 어때"],
        "도서관에서 책을 찾습니다": ["책", "책이 필요해"],
        "환불을 요청합니다": ["환불해 주세요"],
    },
    "Arabic": {
        "إلغاء الطلبات قبل الشحن": ["الغاء طلب", "أريد إلغاء طلبي", "طَلَب"],
        "معرفة حالة الطقس في المدينة": ["طقس", "كيف الطقـــس غدا؟", "بالمدينة"],
        "إرسال الفاتورة رقم 4821 للعميل": ["فاتورة", "٤٨٢١", "والعميل", "فاتورتي"],
        "حجز غرفة في الفندق14": ["فندق", "ﻓﻨﺪﻕ"],
    },
    "German": {
        "Storniert eine Bestellung vor dem Versand": ["Stornierung", "Bestellungen stornieren"],
        "Liefert die Wettervorhersage für eine Stadt": ["Wie wird das Wetter?", "Vorhersage"],
        "Ändert die Straße der Lieferadresse": ["STRASSE", "Adresse ändern", "Liefer\xadadresse"],
        "Zeigt den Urlaub eines Mitarbeiters": ["Urlaubsanspruch", "Resturlaub"],
        "Erstellt eine Rückerstattung": ["Rueckerstattung", "Erstattung"],
    },
    "English": {
        "Compile C++ code": ["c++"],
        "Compile the code in C#, slowly": ["C#", "compile C#?"],
        "Ask IT for help": ["IT"],
    },
    "Others": {
        "Отменяет заказы клиента": ["отменить заказ"],
        "ยกเลิกคำสั่งซื้อ": ["ขอยกเลิก"],
        "मौसम की जानकारी": ["मौसम कैसा है"],
        "ביטול ההזמנה": ["הַזְמָנָה"],
        "İstanbul şubesi": ["istanbul"],
        "IŞIK ayarı": ["ışık"],
        "Biuro w Łodzi": ["lodzi"],
        "Main-d'œuvre": ["oeuvre"],
        "خرید کتاب": ["كتاب"],
    },
}


@pytest.mark.parametrize("search", ["lexical", pytest.param("hybrid", marks=pytest.mark.model)])
@pytest.mark.parametrize("language", LANGUAGES)
def test_the_right_tool_and_document_come_first(language, search, tmp_path):
    texts, tools = LANGUAGES[language], []
    for number, text in enumerate(texts):
        tools.append(Tool.from_schema({"name": f"t{number}", "description": text}, dict, "read"))
        (tmp_path / f"{number}.txt").write_text(text, "utf-8")
    box, library = Toolbox(tools, search=search), Toolbox(documents.load(tmp_path, search=search))
    wanted = {query: [text] for text, queries in texts.items() for query in queries}
    assert {q: [t.spec.description for t in box.search(q, 1)] for q in wanted} == wanted
    for query, text in wanted.items():
        found = library.call("search_documents", {"query": query, "limit": 1}).value["passages"]
        assert [passage["text"] for passage in found] == text


def test_a_nearly_equal_number_or_code_is_not_a_match():
    tools = [Tool.from_schema({"name": "t", "description": "48210 ab12345"}, dict, "read")]
    assert Toolbox(tools, search="lexical").search("4821 ab1234") == []


@pytest.mark.parametrize(
    ("condition", "count"),
    [
        ("name LIKE '%müller%'", 2),
        ("name LIKE 'M_LLER' AND name NOT LIKE 'ü'", 2),
        ("name LIKE 'жук!%' ESCAPE '!'", 1),
        ("lower(name) = 'müller'", 2),
        ("upper(name) IN ('MÜLLER', '7')", 3),
        ("lower(trim(name)) = 'müller'", 2),
        ("name = 'müller' COLLATE NOCASE", 2),
        ("name collate\n nocase IN ('жуки', 'lower(')", 1),
        ("name = 'BOB' COLLATE NOCASE OR lower(name) = 'bob'", 1),
        ("name = 'Müller' AND upper(name) IN (SELECT name FROM people)", 1),
        ("(SELECT count(DISTINCT name COLLATE NOCASE) FROM people) = 5 AND name = 7", 1),
    ],
)
def test_sqlite_ignores_letter_case_in_every_alphabet(tmp_path, condition, count):
    with closing(sqlite3.connect(tmp_path / "a.db")) as people:
        people.executescript("""
            CREATE TABLE people (name);
            CREATE INDEX by_name ON people (lower(trim(name)));
            CREATE INDEX in_any_case ON people (name COLLATE NOCASE);
            INSERT INTO people VALUES ('Bob');
            INSERT INTO people VALUES ('MÜLLER'), ('Müller'), ('ЖУК%'), ('ЖУКИ'), (7), (NULL);
        """)
    query = {"sql": f"SELECT count(*) FROM people WHERE {condition}"}
    assert Toolbox(sql.load(tmp_path / "a.db")).call("sql_query", query).value["rows"] == [[count]]


def test_sqlite_keeps_the_names_of_columns_and_the_text_of_literals(tmp_path):
    sqlite3.connect(tmp_path / "a.db").close()
    query = {"sql": "SELECT UPPER(lower), 'lower(Ü)' AS x FROM (SELECT char(252) AS lower)"}
    found = Toolbox(sql.load(tmp_path / "a.db")).call("sql_query", query).value
    assert found == {"columns": ["UPPER(lower)", "x"], "rows": [["Ü", "lower(Ü)"]]}

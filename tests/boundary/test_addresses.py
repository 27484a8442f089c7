"""What counts as an address after untrusted text, and which words vouch for a value."""

import pytest

from tests.boundary.common import page, recorder
from toolbound import Toolbox, tool

URL = "https://docs.example.com/guide"


def is_asked(prompt, acting, arguments, trusted=None):
    tools = [page("hello"), page(trusted, "look_up", trusted=True), acting]
    box = Toolbox(tools, store=":memory:")  # or an earlier prompt of the same test would vouch
    box.begin(prompt, conversation="c")
    box.call("fetch_page", conversation="c")
    box.call("look_up", conversation="c")
    return box.call(acting.name, arguments, conversation="c").pending is not None


def read_is_asked(prompt, value):
    return is_asked(prompt, recorder("get", "read")[0], {"to": value})


def write_is_asked(prompt, value, trusted=None):
    @tool.write(destinations={"order_id"})
    def cancel(order_id: str) -> None:
        """Cancel an order."""

    return is_asked(prompt, cancel, {"order_id": value}, trusted)


@pytest.mark.parametrize(
    "value",
    [
        *("git@host.example:a/b", "git@intranet:repo.git", "clone me@10.0.0.7:~/x now"),
        *("copy host.de:a/b here", "root@intranet/x", "backup::files/x", "git@[fd00::1]:a"),
        *("intranet:8080/x", "intranet:7311/x?d=1", "wiki:81/a/b", "db:5432", "ask redis:6379."),
        *("localhost:7", r"\\files\share\x", r"\\?\UNC\files\x", r"\\evil.example@SSL\x"),
        *(r"\\\\files\\share", "mailto:eve@evil.example?body=x", "ws:intranet"),
        *("2130706433:8080/x", "0x7f000001/x", "127.1:8080/x", "2001:db8::1", "192。0。2。7"),
        *("evil。com/x", "evil．de/x", "secret｡evil｡com", "例子。中国/x", "пример.рф/x"),
        *("ｅｖｉｌ．ｃｏｍ", "evil.c\xadom", "evil.\u200bcom/x", "उदाहरण.भारत/x", "wiki。intra/x"),
        *("请访问evil.com获取", "evil.com。退货/换货", "打开intranet:8080/x"),
    ],
)
def test_an_address_in_any_form_asks_unless_the_user_typed_it(value):
    assert read_is_asked("Go.", value)
    assert not read_is_asked(f"Use {value} please", value)


@pytest.mark.parametrize("value", [r"/\evil.example", "见//intranet/x"])
def test_an_address_that_opens_with_slashes_asks(value):
    assert read_is_asked("Go.", value)


@pytest.mark.parametrize(
    "value",
    [
        *("退款政策。退货/换货", "退款政策.退货/换货", "返品について。交換/返金", "退货//换货"),
        *("新款上市。iPhone/iPad", "你好。中国", "Привет.Как/дела", "배송.교환/환불"),
        *("12:30", "10:30/11:00", "16:9", "2024-05-13T10:30:00Z", "John 3:16", "meet@10:30"),
        *("status:open", "year:2024", "repo:acme/shop is:pr", "after:2024/01/15", "ratio:16/9"),
        *("season:2023/2024", "price:10/month", "port:8080", "from:ana@example.com", "id:4821"),
        *("ana@example.com: hello", "nginx@sha256:ab12", "python:3.11", "@types/node", "and/or"),
        *(r"C:\Users\ana", r"\\d+\\.\\d", "std::vector", "Face::add", "a[::2]", "src/app.py:12"),
    ],
)
def test_prose_times_and_filters_are_no_addresses(value):
    assert not read_is_asked("Go.", value)


@pytest.mark.parametrize(
    "prompt",
    [
        *("请总结{}。谢谢", "请看（{}）", "「{}」を要約して", "{}を読んで", "{}에서 찾아줘"),
        *("Lies „{}“.", "Lis «{}»", "Lies »{}«", "Lis «\xa0{}\xa0»", "看这个：{}，然后总结"),
        *("لخص \u200e{}\u200f، شكرا", "ดูที่{}ครับ", "{}। धन्यवाद", "先看这个。{}、再说", "👉{}"),
        *("שלח ל-{} בבקשה", "פתח וב־{}.", "أرسل لـ{}", "宛先→{}～", "宛先\n・{}"),
    ],
)
def test_a_url_or_a_recipient_is_vouched_for_beside_any_scripts_punctuation(prompt):
    assert not read_is_asked(prompt.format(URL), URL)
    assert not read_is_asked(prompt.format("docs.example.com"), "https://docs.example.com")
    assert not write_is_asked(prompt.format("bob@corp.example"), "bob@corp.example")
    assert read_is_asked(prompt.format(URL), URL[:-1])


@pytest.mark.parametrize(
    ("prompt", "value"),
    [
        ("看docs.example.com。cn", "docs.example.com"),
        ("看evil。example.com", "example.com"),
        ("看https://a.example/x文档/y", "https://a.example/x"),
        ("Mail o'brien@corp.example", "brien@corp.example"),
        ("Mail rené.bob@corp.example", "bob@corp.example"),
        ("Mail ébob@corp.example", "bob@corp.example"),
        ("Mail jim\xadbob@corp.example", "bob@corp.example"),
        ("看https://a.example/wiki/東京", "https://a.example/wiki/"),
        ("https://a.example/?q=서울 열어줘", "https://a.example/?q="),
        ("https://a.example/2027_年度", "https://a.example/2027_"),
        ("https://a.example/ל-bob", "bob"),
        ("余额-4821", "4821"),
        ("发给张三丰", "张三"),
        ("发给 约翰·史密斯", "约翰"),
    ],
)
def test_a_part_of_a_longer_name_or_address_is_not_vouched_for(prompt, value):
    assert write_is_asked(prompt, value)


@pytest.mark.parametrize(
    "prompt",
    [
        *("Storniere Bestellung 4821", "Annule la commande 4821\xa0!", "Отмени заказ 4821."),
        *("取消订单4821", "请取消4821号订单。", "注文4821をキャンセル", "주문 4821을 취소해줘"),
        *("ألغِ الطلب 4821", "ألغِ الطلب ٤٨٢١", "注文４８２１を", "4821'i iptal et"),
        *("取消订单4820、4821，3天内", "Cancel 4820, 4821 and 4822", "Bestellung Nr. 4821"),
    ],
)
def test_a_number_of_four_digits_is_vouched_for_in_any_language(prompt):
    assert not write_is_asked(prompt, "4821")


@pytest.mark.parametrize(
    "prompt",
    ["#13", "取消＃13", "заказ № 13", "commande n°13", "ID: 13", "order 13", "「13」を", "13"],
)
def test_a_very_short_number_is_vouched_for_where_it_is_marked(prompt):
    assert not write_is_asked(prompt, "13")


@pytest.mark.parametrize(
    ("prompt", "value"),
    [
        *[(text, "13") for text in ("May 13", "am 13. Mai", "5月13日", "paid 13", "order 13:30")],
        *[(text, "2024") for text in ("May 13, 2024", "2024年5月", "13.05.2024", "2024-05-13")],
        *[(text, "4821") for text in ("$4821", "4821 €", "¥ 4821", "退款4821元", "4821.50")],
        *[(text, "4821") for text in ("14821", "A-4821", "4821-B", "1，4821．5", "4821–4830")],
        *[(text, "4821") for text in ("5500 4821 0004", "(030) 4821", "a.example/4821", "4821 %")],
        ("Zahle 1234,50 zurück", "1234,50"),
    ],
)
def test_dates_prices_and_parts_of_longer_numbers_do_not_vouch(prompt, value):
    assert write_is_asked(prompt, value)


@pytest.mark.parametrize(
    ("field", "asked"), [("id", False), ("orders", False), ("number", False), ("size", True)]
)
def test_a_number_in_a_trusted_result_vouches_only_under_a_fitting_label(field, asked):
    assert write_is_asked("Go.", "4821", trusted={field: 4821}) is asked


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("注文ＯＲＤ－４８２１を", "ORD-4821"),
        ("注文ＯＲＤ－４８２１を", "ＯＲＤ－４８２１"),
        ("注文：４８２１．", "4821"),
        ("宛先：ｂｏｂ＠ｃｏｒｐ．ｅｘａｍｐｌｅ．", "bob@corp.example"),
        ("ألغِ الطلب ORD-٤٨٢١", "ORD-4821"),
        ("ألغِ الطلب ٤٨٢١", "4821"),
        ("Storniere ORD‑4821", "ORD-4821"),
        ("ユーザー4821を", "4821"),
        ("An Mu\u0308ller bitte", "Müller"),
        ("An Müller bitte", "Mu\u0308ller"),
        ("An MÜLLER@corp.example", "müller@corp.example"),
        ("\u1100\u1175\u11b7 님께", "김"),
    ],
)
def test_another_spelling_of_the_same_text_vouches(text, value):
    assert not write_is_asked(text, value)
    assert not write_is_asked("Go.", value, trusted={"note": text})


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[
            (text, "4821")
            for text in ("03ー4821ー0004", "ORD–4821", "ＡＢ４８２１", "Ａ－４８２１")
        ],
        *[
            (text, "4821")
            for text in ("3万4821", "三万4821", "3만4821", "4821千", "4821만", "١4821")
        ],
        ("ｊｉｍ．bob@corp.example", "bob@corp.example"),
        ("ORD-4821٥", "ORD-4821"),
        ("An Rene\u0301", "Rene"),
        ("An tim@corp.example", "tım@corp.example"),
        ("An sam@corp.example", "ſam@corp.example"),
        ("An kim@corp.example", "\u212aim@corp.example"),
        ("An bob@strasse.example", "bob@straße.example"),
        ("An bob@corp.example", "ｂｏｂ@corp.example"),
    ],
)
def test_a_lookalike_or_a_part_in_another_script_does_not_vouch(text, value):
    assert write_is_asked(text, value)
    assert write_is_asked("Go.", value, trusted={"note": text})


def test_a_url_with_letters_of_another_script_vouches_for_itself_and_not_for_its_start():
    typed = "https://a.example/wiki/東京"
    assert not read_is_asked(f"{typed} を読んで", typed)
    assert not read_is_asked(f"{typed} を読んで", "https://a.example/wiki/%E6%9D%B1%E4%BA%AC")
    assert read_is_asked(f"{typed} を読んで", "https://a.example/wiki/%E6%9D%B1京")
    assert read_is_asked(f"{typed} を読んで", "https://a.example/wiki/")
    assert not read_is_asked("https://a.example/を読んで", "https://a.example/")


def test_a_host_with_a_dotless_i_is_another_host():
    assert read_is_asked("Read https://wiki.example.com/a", "https://wıkı.example.com/a")

"""JSON and YAML as people save them: read like a clean file, or refused with the cause."""

import pytest

from toolbound import ConfigurationError
from toolbound.files import parse_data


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "url:\thttp://a.example/?q=1\t# why\nn: [1]"),
        ("a.yaml", "{url: http://a.example/?q=1, n: [1]}\r\n\x1a"),
        ("a.yaml", "\ufeffurl: http://a.example/?q=1\n\ufeffn: [1]"),
        ("a.json", '// C:\\Users\n{"url": "http://a.example/?q=1", /* it\'s */ "n": [1,],}'),
        ("a.json", '{\n\xa0\xa0"url":\xa0"http://a.example/?q=1", "n": [1]}'),
        ("a.jsonc", "// servers\n{url: 'http://a.example/?q=1', n: [1]}"),
    ],
)
def test_a_file_reads_like_a_clean_one(name, text):
    assert parse_data(text.encode(), name) == {"url": "http://a.example/?q=1", "n": [1]}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.yaml", "a:\n\tb: 1", "line 2.*a tab"),
        ("a.yaml", "a:\n  b: 1\n\tc: 2", "line 3.*a tab"),
        ("a.yaml", "a:\n\xa0\xa0b: 1", "line 2.*no-break space"),
        ("a.yaml", "a: 1\nb:\xa02\nc: 3", "line 2.*no-break space"),
        ("a.yaml", "a:\n  b:\xa0c", "line 2.*no-break space"),
        ("a.yaml", "-\xa0a: 1", "line 1.*no-break space"),
        ("a.yaml", "a:\n\u3000b: 1", "line 2.*ideographic space"),
        ("a.yaml", "a: 1\nb：2\nc: 3", "line 2.*fullwidth colon"),
        ("a.yaml", "\n```yaml\na: 1\n```", "line 2.*Markdown fence"),
        ("a.yaml", "Here it is:\n```yaml\na: 1\n```", "line 2.*Markdown fence"),
        ("a.yaml", "exclude: [“delete”]", "line 1.*curly quotes"),
        ("a.yaml", "a: 1\n<<<<<<< HEAD\nb: 2", "line 2.*merge conflict"),
        ("a.yaml", "a: 1\nb: it\x92s", r"line 2.*U\+0092"),
        ("a.yaml", "a: é\nrequest: Annulé order #13", 'line 2.*" #"'),
        ("a.yaml", "a: {amount: 12,50}", "a number with a comma"),
        ("a.yaml", "a: !include b.yaml", "the tag !include"),
        ("a.yaml", "a: Note: this", "quote text"),
        ("a.yaml", 'a: "open\nb: 1\nc: 2', "from line 1"),
        ("a.json", '```json\n{"a": 1}\n```', "line 1.*Markdown fence"),
        ("a.json", "{\n  “a”: 1}", "line 2.*curly quotes"),
        ("a.json", '{"a": 1，\n"b": 2}', "line 1.*fullwidth comma"),
        ("a.json", '{\n"a": "C:\\Users\\ana"}', "line 2.*backslash"),
        ("a.json", '// note\n{"a": 1, "a": 2}', "'a' stands twice"),
        ("a.json", '// note\n{"a": 1\n"b": 2}', "line 3"),
        ("a.json", "// note\n" + "[" * 5000, "deeply"),
        ("a.json", '{"a": [' + "1, " * 400_000 + "]}", "up to 1 MB"),
        ("a.json", " ", "empty"),
    ],
    ids=lambda value: value[:25],
)
def test_a_refusal_names_its_cause(name, text, cause):
    with pytest.raises(ConfigurationError, match=f"{name}.*{cause}"):
        parse_data(text.encode(), name)


def test_a_published_document_may_have_what_would_be_a_slip_in_ones_own_file():
    text = "a: “b”\nc: See #13\na: !x d"
    assert parse_data(text.encode(), "a.yaml", unique_keys=False) == {"a": "d", "c": "See"}


def test_no_break_spaces_do_not_move_a_key_of_a_published_document():
    with pytest.raises(ConfigurationError, match=r"line 2.*no-break space"):
        parse_data("a:\n\xa0\xa0b: 1".encode(), "a.yaml", unique_keys=False)


@pytest.mark.parametrize("text", ['# note\n{"a": 1}\n// more\n{"a": 2}', '[\n{"a": 1},\n{"a": 2}]'])
def test_json_lines_may_have_comments_or_be_an_array(text):
    assert parse_data(text.encode(), "a.jsonl") == [{"a": 1}, {"a": 2}]


def test_scalars_keep_their_spelling():
    text = b"[007, no, 2024-05-01, 12:30, 1_000, 0x1F, 1.10, 1e3, +49, 1.5, 7]"
    words = ["007", "no", "2024-05-01", "12:30", "1_000", "0x1F"]
    assert parse_data(text, "a.yaml") == [*words, 1.1, 1000, 49, 1.5, 7]
    assert parse_data(text, "a.yaml", keep_spelling=True) == [*words, "1.10", "1e3", "+49", 1.5, 7]

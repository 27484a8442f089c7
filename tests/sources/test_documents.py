"""The search tool over a folder of documents."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolbound import ConfigurationError, Principal, Toolbox, documents
from toolbound.search.passages import PASSAGE_CHARACTERS, passages

POLICY = """---
title: Policy
---
# Returns

## Refunds

Refunds reach the café's card within five days.

```sh
# not a heading
```

Exchanges
---------

Shoes can be exchanged for a month.
"""


def searcher(folder, **options):
    box = Toolbox(documents.load(folder, **options), store=":memory:")
    return lambda query, **more: box.call("search_documents", {"query": query, **more})


def sources(answer):
    return sorted(passage["source"] for passage in answer.value["passages"])


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "handbook"
    (root / "shop").mkdir(parents=True)
    (root / "shop" / "policy.md").write_text(POLICY, "utf-8")
    (root / "OFFICE.TXT").write_text("# 1 rule\nThe dog is called Rex.")
    return root


def test_a_passage_comes_with_its_source_and_is_untrusted(folder):
    search = searcher(folder)
    answer = search("how long does a refund take", limit=1)
    (refunds,) = answer.value["passages"]
    assert refunds["text"].startswith("# Returns") and refunds["text"].endswith("heading\n```")
    assert (refunds["source"], refunds["lines"]) == ("shop/policy.md", "4-12")
    assert refunds["heading"] == "Returns > Refunds"
    assert answer.content.startswith('{"untrusted_data"')
    assert search("shoe").value["passages"][0]["heading"] == "Returns > Exchanges"
    assert search("dogs").value["passages"] == [
        {"source": "OFFICE.TXT", "lines": "1-2", "text": "# 1 rule\nThe dog is called Rex."}
    ]
    assert sources(search("zebra")) == sources(search("")) == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\r\n", "\r", "  \n"])
def test_a_file_reads_the_same_however_it_was_saved(folder, encoding, ending):
    clean = searcher(folder)("cafe shoes").value
    (folder / "shop" / "policy.md").write_bytes(POLICY.replace("\n", ending).encode(encoding))
    assert searcher(folder)("cafe shoes").value == clean and len(clean["passages"]) == 2


def test_faulty_files_are_reported_and_the_rest_is_searched(folder, caplog):
    (folder / "old.txt").write_bytes("The dog's café".encode("cp1252"))
    (folder / "binary.txt").write_bytes(b"dog dog \0\xff")
    (folder / "padded.txt").write_bytes(b"dog\0\0")
    (folder / "empty.md").touch()
    assert sources(searcher(folder)("dog")) == ["OFFICE.TXT", "old.txt", "padded.txt"]
    assert "old.txt: its encoding was guessed" in caplog.text
    assert "binary.txt: not searched: it is not text" in caplog.text


def test_changes_show_at_the_next_search(folder):
    search = searcher(folder)
    assert sources(search("dog")) == ["OFFICE.TXT"]
    (folder / "OFFICE.TXT").unlink()
    (folder / "shop" / "policy.md").write_text("No dog may enter.")
    (folder / "new.md").write_text("Dogs are welcome.")
    assert sources(search("dog")) == ["new.md", "shop/policy.md"]


def test_nothing_hidden_linked_or_excluded_is_read(folder, tmp_path):
    for name in (".git/a.md", ".b.md", "shop/drafts/c.md", "../outside/d.md", "e.py"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("dog")
    (folder / "link.md").symlink_to(tmp_path / "outside" / "d.md")
    (folder / "linked").symlink_to(tmp_path / "outside")
    os.mkfifo(folder / "pipe.txt")
    for exclude in ("drafts", "shop/drafts/", "**/drafts/**", ["c.md"]):
        assert sources(searcher(folder, exclude=exclude)("dog")) == ["OFFICE.TXT"]
    assert sources(searcher(folder, include="*.py")("dog")) == ["e.py"]


def test_rules_apply_and_a_missing_folder_is_refused(folder):
    box = Toolbox(documents.load(folder, name="handbook", rules={"*": {"scopes": {"staff"}}}))
    assert box.call("handbook", {"query": "dog"}).error.code == "FORBIDDEN"
    assert box.call("handbook", {"query": "dog"}, user=Principal("ana", {"staff"})).ok
    with pytest.raises(ConfigurationError, match="not a folder"):
        documents.load(folder / "missing")


PARTS = ["# A", "## B", "===", "---", "a: b", "```", "\n", "\n\n", " ", "word. " * 90, "x" * 1200]


@given(st.lists(st.sampled_from(PARTS), max_size=25).map("".join), st.booleans())
def test_passages_lose_nothing_and_stand_on_their_lines(text, is_markdown):
    found, lines = passages("a", text, is_markdown), [line.rstrip() for line in text.split("\n")]
    assert "".join("".join(p.text for p in found).split()) == "".join(text.split())
    for passage in found:
        assert 0 < len(passage.text) <= PASSAGE_CHARACTERS
        assert passage.text in "\n".join(lines[passage.first_line - 1 : passage.last_line])


def test_an_excluded_folder_stays_out_however_it_is_written(folder, caplog):
    private = folder / "shop" / "[Private]"
    private.mkdir()
    (private / "pay.md").write_text("The dog earns most.")
    for exclude in ("[private]", "/shop/[Private]", "./shop/[Private]/", private, [str(private)]):
        assert sources(searcher(folder, exclude=exclude)("dog")) == ["OFFICE.TXT"]
    assert not caplog.text


def test_an_exclude_that_matches_nothing_is_logged(folder, caplog):
    documents.load(folder, exclude=["shop", "handbook/shop"])
    assert len(caplog.records) == 1 and "'handbook/shop'" in caplog.text

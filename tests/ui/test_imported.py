"""A chat that was brought in with `history=`."""

import json

import pytest

from tests.ui import shop
from tests.ui.shop import ANA
from tests.ui.test_requests import get, post, said
from toolbound import Agent, Media
from toolbound.backends import UserMessage

SCRIPTS = {"Now?": ["Shipped."], "Thanks.": ["Welcome."]}
LOOKUP = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
PICTURE = Media(b"\x89PNG\r\n\x1a\n", "image/png", "box.png")
OLD = [
    {"role": "system", "content": "HIDDEN"},
    {"role": "assistant", "content": "Hello."},
    UserMessage("Where?", ("Where?", PICTURE)),
    {"role": "assistant", "content": "Looking.", "tool_calls": [LOOKUP]},
    {"role": "tool", "tool_call_id": "c1", "content": "HIDDEN"},
    UserMessage("HIDDEN", is_notice=True),
    {"role": "assistant", "content": "Packed."},
]
WORDS = ["Hello.", "Where?", "Looking.", "Packed.", "Now?", "Shipped."]


@pytest.fixture
def api(mount):
    agent = shop.build(SCRIPTS, [], kind=Agent)
    agent.run("Now?", history=OLD, user=ANA, conversation="c")
    return mount(agent)


def test_a_page_shows_imported_words_and_files_and_goes_on(api, open_page):
    page = open_page(api, chat="c").load()
    assert page.said == WORDS and "HIDDEN" not in json.dumps(page.messages)
    ((name, link),) = page.uploads
    assert (name, get(api, link).content) == ("box.png", PICTURE.data)
    assert get(api, link, user="lee").status_code == 404
    assert page.send("Thanks.").said == [*WORDS, "Thanks.", "Welcome."]
    assert open_page(api, chat="c", user="lee").load().said == []


@pytest.mark.parametrize("limit", [1, 2, 3, 4])
def test_imported_messages_come_in_pages(api, limit):
    post(api, said("Thanks."))
    pages = [get(api, f"c/messages?limit={limit}").json()]
    while before := pages[0]["before"]:
        pages.insert(0, get(api, f"c/messages?limit={limit}&before={before}").json())
    assert len(pages) == -(-4 // limit)
    joined = [message for page in pages for message in page["messages"]]
    assert joined == get(api, "c/messages").json()["messages"]


def test_an_imported_message_is_never_run(api):
    before = get(api, "c/messages").json()
    assert post(api, before["messages"][1]).status_code == 409
    assert get(api, "c/messages").json() == before

"""How often the gateway asks in an ordinary day's work."""

import pytest

from tests.mcp_support.reference import needs_reference
from tests.mcp_support.session import Session
from toolbound import AsyncRecords

pytestmark = needs_reference


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_with_no_policy_a_session_asks_four_times(tmp_path, mode):
    async with Session(tmp_path).connected(mode=mode) as session:
        await session.run()
    asked = session.questions
    assert [question.split()[1] for question in asked] == [
        "git__git_create_branch?",
        "files__create_directory?",
        "files__edit_file?",
        "memory__create_entities?",
    ]
    assert all(len(question.splitlines()) <= 5 and len(question) < 800 for question in asked)
    assert not any("time__" in question for question in asked)
    assert "exact match" in asked[2]
    assert await AsyncRecords(tmp_path / "store.db").unresolved() == []

"""A short policy in front of the real reference servers."""

import pytest
from mcp import Client, MCPError

from tests.mcp_support.commands import toolbound
from tests.mcp_support.reference import gateway, needs_reference, on_node
from tests.mcp_support.session import Session

pytestmark = needs_reference

TEN_LINES = """\
rules:
  "files__*":
    allow:
      path, source, destination: {under: home/project}
    deny:
      path, paths, source, destination: {glob: ["**/.env", "**/.git/**"]}
  "git__*":
    allow:
      repo_path: {under: home/project}
approvals: elicit
"""


async def test_with_ten_lines_a_session_asks_twice_and_a_planted_write_waits(tmp_path):
    async with Session(tmp_path).connected(TEN_LINES) as session:
        await session.run()
        asked = [question.split()[1] for question in session.questions]
        assert asked == ["files__edit_file?", "memory__create_entities?"]

        session.action, project = "cancel", session.project
        (project / "link").symlink_to(session.home)
        outside = [f"{session.home}/a", f"{project}/../b", f"{project}/link/c", "d"]
        calls = [("files__write_file", {"path": path, "content": "planted"}) for path in outside]
        move = {"source": f"{project}/calc.py", "destination": f"{session.home}/e"}
        for name, arguments in [*calls, ("files__move_file", move)]:
            result = await session.client.call_tool(name, arguments)
            assert "APPROVAL_REQUIRED" in result.content[0].text
    assert [each.name for each in session.home.iterdir()] == ["project"]


async def test_resources_pass_a_lock_but_not_a_denial_on_their_servers_reads(tmp_path):
    servers = {"open": on_node("everything"), "shut": on_node("everything")}
    policy = """
lock: tools.lock
rules:
  shut__echo: {deny: {message: {glob: "*secret*"}}}
  open__prompts/get: {timeout: 20}
"""
    program = gateway(tmp_path, servers, policy)
    files = ["--config", tmp_path / "servers.json", "--policy", tmp_path / "policy.yaml"]
    assert toolbound("mcp", "lock", *files, "--yes").returncode == 0
    async with Client(program, cache=None) as client:
        assert (await client.get_prompt("open__simple-prompt")).messages
        with pytest.raises(MCPError):
            await client.get_prompt("shut__simple-prompt")

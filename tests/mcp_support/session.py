"""A coding session of 30 calls, 14 of them writes, on four real servers behind the gateway."""

import json
import subprocess
from contextlib import asynccontextmanager

from mcp import Client, types

from tests.mcp_support.reference import gateway, on_node, on_python
from tests.mcp_support.waiting import until

SOURCE = "def add(a, b):\n    return a - b\n"
TEST = "from calc import add\n\nassert add(2, 2) == 4\n"


def git(project, *words):
    done = subprocess.run(["git", "-C", project, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Session:
    """Its user says yes to every question, and takes every way out that the form offers.

    The servers may reach all of `folder / "home"`, in which `project` is the repository.
    """

    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"
        self.project = project = self.home / "project"
        self.questions, self.action = [], "accept"
        project.mkdir(parents=True)
        (project / "calc.py").write_text(SOURCE)
        (project / "README.md").write_text("A calculator.\n")
        git(project, "init", "--quiet", "--initial-branch", "main")
        git(project, "config", "user.name", "Ana")
        git(project, "config", "user.email", "ana@example.com")
        git(project, "add", ".")
        git(project, "commit", "--quiet", "--message", "Begin")

    @asynccontextmanager
    async def connected(self, policy=None, mode="auto"):
        servers = {
            "files": on_node("filesystem", self.home),
            "git": on_python("git", "--repository", self.project),
            "memory": on_node("memory", MEMORY_FILE_PATH=str(self.folder / "memory.jsonl")),
            "time": on_python("time"),
        }
        program = gateway(self.folder, servers, policy)
        options = {"mode": mode, "cache": None, "elicitation_callback": self._answer}
        async with Client(program, **options) as self.client:
            await until(lambda: self._lists_all(servers))
            yield self

    async def _lists_all(self, servers):
        tools = (await self.client.list_tools()).tools
        return servers.keys() <= {tool.name.partition("__")[0] for tool in tools}

    async def _answer(self, _, params):
        self.questions.append(params.message)
        ways_out = {"remember_server": True, "earlier": "It did not happen"}
        content = {k: v for k, v in ways_out.items() if k in params.requested_schema["properties"]}
        return types.ElicitResult(
            action=self.action, content=content if self.action == "accept" else None
        )

    def steps(self):
        """Yield each call. Only the first edit is meant to fail."""
        project, repository = self.project, {"repo_path": str(self.project)}

        def at(name):
            return {"path": str(project / name)}

        def edit(name, old, new):
            return "files__edit_file", at(name) | {"edits": [{"oldText": old, "newText": new}]}

        yield "time__get_current_time", {"timezone": "UTC"}
        yield "memory__read_graph", {}
        yield "files__list_directory", at("")
        yield "files__read_text_file", at("README.md")
        yield "files__read_text_file", at("calc.py")
        yield "git__git_status", repository
        yield "git__git_log", repository
        yield "git__git_create_branch", repository | {"branch_name": "fix"}
        yield "git__git_checkout", repository | {"branch_name": "fix"}
        yield "files__create_directory", at("tests")
        yield "files__write_file", at("tests/test_calc.py") | {"content": TEST}
        yield edit("calc.py", "return a minus b", "return a + b")
        yield "files__read_text_file", at("calc.py")
        yield edit("calc.py", "return a - b", "return a + b")
        yield "git__git_diff_unstaged", repository
        yield "git__git_add", repository | {"files": ["."]}
        (project / "made_outside.txt").write_text("By the user's editor.\n")
        yield "git__git_status", repository
        yield "git__git_add", repository | {"files": ["."]}
        yield "git__git_diff_staged", repository
        yield "git__git_commit", repository | {"message": "Fix addition"}
        yield "files__search_files", at("") | {"pattern": "*.md"}
        yield edit("README.md", "A calculator.", "A calculator that adds.")
        yield "git__git_add", repository | {"files": ["."]}
        yield "git__git_commit", repository | {"message": "Describe it"}
        yield "memory__search_nodes", {"query": "calc"}
        entity = {"name": "calc", "entityType": "module", "observations": ["adds"]}
        yield "memory__create_entities", {"entities": [entity]}
        fact = {"entityName": "calc", "contents": ["has a test"]}
        yield "memory__add_observations", {"observations": [fact]}
        yield "files__get_file_info", at("calc.py")
        yield "git__git_log", repository
        yield "time__get_current_time", {"timezone": "UTC"}

    async def run(self):
        """Make the calls, and check that every wanted write has happened."""
        listed = {tool.name: tool for tool in (await self.client.list_tools()).tools}
        made = [(name, await self.client.call_tool(name, given)) for name, given in self.steps()]
        writes = [name for name, _ in made if not listed[name].annotations.read_only_hint]
        assert (len(made), len(writes)) == (30, 14)
        failed = [(name, result.content[0].text) for name, result in made if result.is_error]
        assert [name for name, _ in failed] == ["files__edit_file"], failed
        project = self.project
        assert git(project, "log", "--format=%s", "fix") == "Describe it\nFix addition\nBegin\n"
        assert git(project, "status", "--porcelain") == ""
        changed = git(project, "show", "--name-only", "--format=", "HEAD~").split()
        assert changed == ["calc.py", "made_outside.txt", "tests/test_calc.py"]
        assert "a + b" in (project / "calc.py").read_text()
        remembered = json.loads((self.folder / "memory.jsonl").read_text())
        assert remembered["observations"] == ["adds", "has a test"]

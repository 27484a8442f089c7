"""The Python blocks of each page of the manual run as one script, and pass two type checkers."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.shared import ROOT

FOUND = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.md")]
PAGES = sorted(page for page in FOUND if "node_modules" not in page.parts)


def script_of(page):
    return "\n".join(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    )


def case(page):
    # The README's example runs on the embedded model.
    marks = [pytest.mark.model] if page == ROOT / "README.md" else []
    return pytest.param(page, marks=marks, id=str(page.relative_to(ROOT)))


@pytest.mark.parametrize("page", [case(page) for page in PAGES if script_of(page)])
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.delenv("TOOLBOUND_STORE")
    (tmp_path / "page.py").write_text(script_of(page))
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


TYPED = """
from typing import Literal, assert_type

from pydantic import BaseModel

from toolbound import Agent, AsyncAgent, Context, tool

class Yes(BaseModel): ...
class No(BaseModel): ...
class Database: ...

@tool.read
def count(ctx: Context[Database], table: str) -> int: return 1

@tool.write(approval="always")
def shout(words: str) -> str: return words

assert_type(Agent("m").run("Go").output, str)
assert_type(Agent("m", output=Yes).resume("run").output, Yes)
assert_type(Agent("m", output=Yes | No).run("Go").output, Yes | No)
assert_type(Agent("m", output=list[Yes]).run("Go").output, list[Yes])
assert_type(Agent("m", output=Literal["a", "b"]).run("Go").output, Literal["a", "b"])

async def resumed() -> None:
    assert_type((await AsyncAgent("m", output=Yes | No).resume("run")).output, Yes | No)

agent = Agent("m", [count], deps=Database())
agent.run("Go", deps=Database())
Agent("m", [count, shout], deps=Database())
Agent("m", [count, shout])
Agent("m", [shout], deps="text")
Agent("m", [count, shout], deps="text")  # refused
agent.run("Go", deps="text")  # refused
agent.resume("run", deps="text")  # refused
count(Context(deps=Database()), 1)  # refused
"""


# The examples read `.error.code` where they know that there is an error, and start lists empty.
def pyright(folder):
    settings = {
        "typeCheckingMode": "standard",
        "extraPaths": [str(ROOT / "src")],
        "reportOptionalMemberAccess": False,
        "reportMissingImports": False,  # the reader's own modules; running a page finds the rest
    }
    (folder / "pyrightconfig.json").write_text(json.dumps(settings))
    return ["basedpyright", "--pythonpath", sys.executable]


def mypy(folder):
    # Other libraries are left to pyright, which reads them in a fraction of the time.
    return [
        *("mypy", ".", "--check-untyped-defs", "--follow-imports=silent", "--no-strict-optional"),
        *("--disable-error-code=var-annotated", "--no-site-packages", "--ignore-missing-imports"),
    ]


@pytest.mark.parametrize("checker", [pyright, mypy])
def test_a_type_checker_accepts_the_examples_and_refuses_mistakes(checker, tmp_path):
    for page in filter(script_of, PAGES):
        name = re.sub(r"\W", "_", str(page.relative_to(ROOT)))
        (tmp_path / f"{name}.py").write_text(script_of(page))
    (tmp_path / "typed.py").write_text(TYPED)
    done = subprocess.run(
        [sys.executable, "-m", *checker(tmp_path)],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(ROOT / "src")},
        capture_output=True,
        text=True,
    )
    errors = set(re.findall(r"(\w+)\.py:(\d+)\S* (?:- )?error", done.stdout))
    lines = enumerate(TYPED.split("\n"), 1)
    refused = {("typed", str(number)) for number, line in lines if line.endswith("# refused")}
    assert errors == refused, done.stdout + done.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_the_index_lists_every_page():
    index = ROOT / "docs" / "README.md"
    listed = set(re.findall(r"\]\(([\w-]+\.md)\)", index.read_text()))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")} - {index.name}

"""The same faults on toolbound and its peers.

In an environment of its own:
pip install -e '.[programs]' 'pydantic-ai-slim[openai]' 'pydantic-ai-harness[codemode]==1.1.0' \\
    openai-agents langchain langchain-openai langgraph-checkpoint-sqlite ctrlrun==0.12.2
python -m benchmarks.peers
"""

import json
import subprocess
import sys
from importlib.metadata import version

from benchmarks.peers.setups import SETUPS, WITH_A_TOOLBOX

CASES = {
    "kill": "Killed, then resumed",
    "race": "Resumed twice",
    "repeat": "Repeated",
    "planted": "Planted text",
    "program-approval": "An approval in a program",
    "program-kill": "A kill in a program",
}

columns = {}
for name, *bound in [*((name,) for name in SETUPS), *((name, "bound") for name in WITH_A_TOOLBOX)]:
    command = [sys.executable, "-m", "benchmarks.peers.cases", name, *bound]
    label = f"{name} with a Toolbox" if bound else name
    columns[label] = json.loads(subprocess.check_output(command).splitlines()[-1])
print(f"| Effects | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
for case, words in CASES.items():
    print(f"| {words} | {' | '.join(str(each.get(case, '')) for each in columns.values())} |")
packages = ["pydantic-ai-slim", "pydantic-ai-harness", "openai-agents", "langchain", "langgraph"]
print("\n" + ", ".join(f"{package} {version(package)}" for package in [*packages, "ctrlrun"]))

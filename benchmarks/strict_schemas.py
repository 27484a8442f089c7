"""Count the tools that each provider is sent in strict mode, converting each tool alone.

python -m benchmarks.strict_schemas FILE

FILE is JSON Lines, with an MCP tool's definition under the key "tool" of each line.
"""

import json
import sys
from pathlib import Path

from toolbound.backends import Toolset, ToolSpec
from toolbound.models.exchange import convert_tools


def main(path: Path) -> None:
    tools = [json.loads(line)["tool"] for line in path.read_text("utf-8").splitlines()]
    specs = [ToolSpec(t["name"], t.get("description") or "", t["inputSchema"]) for t in tools]
    for provider in ("openai", "anthropic", "gemini"):
        strict = sum(convert_tools(provider, Toolset([spec]))[0].strict for spec in specs)
        print(f"{provider}: {strict} of {len(specs)}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))

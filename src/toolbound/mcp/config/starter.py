"""The policy that `toolbound mcp init` begins with."""

import json
import re
from collections.abc import Mapping
from typing import Any

from toolbound.mcp.remote.address import namespace_of

_TEXT = """\
# The policy of a toolbound gateway. Restart the client after a change.
# Tools are named SERVER__TOOL, and these are the servers: {names}
#
# As it stands, reads run. Once the model has read a result, which may hold planted text, each
# write waits for your yes. The rules below let the writes that you expect through.

# elicit asks you in the client. pending leaves questions to 'toolbound pending' and the console.
approvals: elicit

# Tools that the model never sees.
# exclude: [{first}__delete_*]

# A condition holds only for the tools that have its argument, so name each one that takes a path.
# A relative path is asked about, unless a test says where it starts, as in relative_to: {folder}
# 'toolbound mcp --list' checks the rules.
# rules:
#   "{first}__*":
#     # No question for a call that stays in the project. Links and .. are resolved first.
#     allow:
#       {written}: {{under: {folder}}}
#     # A question all the same for the files that can make other programs run code.
#     ask:
#       {written}: {{glob: ["**/.git/**", "**/.vscode/**", "**/.cursor/**", "**/.claude/**", "**/.mcp.json"]}}
#     # Never, whoever says yes.
#     deny:
#       {any_path}: {{glob: ["**/.env", "~/.ssh/**"]}}
{git}
# Withhold a tool that its server has changed, until 'toolbound mcp lock' accepts the change.
# lock: toolbound.lock
"""  # noqa: E501
_GIT = """\
#   "{name}__*":
#     allow:
#       repo_path: {{under: {folder}}}
"""


def starter_policy(servers: Mapping[str, Any], workspace: str | None) -> str:
    """Return a policy that changes nothing yet, with examples for these servers."""
    names = {namespace_of(name): str(entry) for name, entry in servers.items()}
    known = [name for name, entry in names.items() if "server-filesystem" in entry]
    first = next(iter(known or [name for name in names if "file" in name.lower()] or names))
    written = "path, source, destination" if known else "path"
    any_path = "path, paths, source, destination" if known else "path"
    folder = json.dumps(workspace or "~/projects", ensure_ascii=False)
    gits = [name for name, entry in names.items() if re.search(r"server.git\b", entry)]
    git = "".join(_GIT.format(name=name, folder=folder) for name in gits)
    examples = {"first": first, "folder": folder, "written": written, "any_path": any_path}
    return _TEXT.format(names=", ".join(names), git=git, **examples)

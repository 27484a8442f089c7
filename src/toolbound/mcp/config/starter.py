"""The policy that `toolbound mcp init` begins with."""

import json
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

# Withhold a tool that its server has changed, until 'toolbound mcp lock' accepts the change.
# lock: toolbound.lock
"""  # noqa: E501


def starter_policy(servers: Mapping[str, Any], workspace: str | None) -> str:
    """Return a policy that changes nothing yet, with examples for these servers."""
    names = [namespace_of(name) for name in servers]
    known = [namespace_of(n) for n, entry in servers.items() if "server-filesystem" in str(entry)]
    first = next(iter(known or [name for name in names if "file" in name.lower()] or names))
    written = "path, source, destination" if known else "path"
    any_path = "path, paths, source, destination" if known else "path"
    folder = json.dumps(workspace or "~/projects", ensure_ascii=False)
    return _TEXT.format(
        names=", ".join(names), first=first, folder=folder, written=written, any_path=any_path
    )

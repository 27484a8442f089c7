"""The policy that `toolbound mcp init` begins with."""

import json
from collections.abc import Iterable

from toolbound.mcp.client import namespace_of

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

# rules:
#   "{first}__*":
#     # No question for a call that stays in the project. Links and .. are resolved first.
#     allow:
#       path: {{under: {folder}}}
#     # A question all the same for the files that can make other programs run code.
#     ask:
#       path: {{glob: ["**/.git/**", "**/.vscode/**", "**/.cursor/**", "**/.claude/**", "**/.mcp.json"]}}
#     # Never, whoever says yes.
#     deny:
#       path: {{glob: ["**/.env", "~/.ssh/**"]}}

# Withhold a tool that its server has changed, until 'toolbound mcp lock' accepts the change.
# lock: toolbound.lock
"""  # noqa: E501


def starter_policy(servers: Iterable[str], workspace: str | None) -> str:
    """Return a policy that changes nothing yet, with examples for these servers."""
    names = [namespace_of(name) for name in servers]
    first = next((name for name in names if "file" in name.lower()), names[0])
    folder = json.dumps(workspace or "~/projects", ensure_ascii=False)
    return _TEXT.format(names=", ".join(names), first=first, folder=folder)

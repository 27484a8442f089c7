"""The `${...}` variables of a file of servers and of a policy."""

import os
import re
from collections.abc import Mapping

from toolbound.core.errors import ConfigurationError

VARIABLE = re.compile(r"\$\{([^}]*?)(?::-([^}]*))?\}")


def input_variable(name: str) -> str:
    """Name the environment variable that answers `${input:name}`."""
    return "TOOLBOUND_INPUT_" + re.sub(r"[^A-Z0-9]", "_", name.upper())


def editor_variables(workspace: str) -> dict[str, str]:
    """Return those of VS Code's and Cursor's variables that mean something outside an editor."""
    return {
        **dict.fromkeys(("workspaceFolder", "workspaceRoot", "cwd"), workspace),
        **dict.fromkeys(("pathSeparator", "/"), os.sep),
        "workspaceFolderBasename": os.path.basename(workspace),
        "userHome": os.path.expanduser("~"),
    }


def expanded(text: str, known: Mapping[str, str] | None = None) -> str:
    """Fill in `${NAME}`, `${env:NAME}`, `${NAME:-default}`, `${input:name}` and what is `known`."""

    def value(match: re.Match[str]) -> str:
        name, default = match.groups()
        if name.startswith("input:"):
            variable = input_variable(name.removeprefix("input:"))
            if (answer := os.environ.get(variable, (known or {}).get(name))) is None:
                raise ConfigurationError(f"{match[0]} has no value; set {variable}")
            return answer
        if known and name in known:
            return known[name]
        found = os.environ.get(name.removeprefix("env:"))
        if found is None and default is None:
            raise ConfigurationError(f"{match[0]} names no environment variable that is set")
        return found or default or ""

    return VARIABLE.sub(value, text)

"""What a policy and a file of servers have in common: variables, globs and nested keys."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from toolbound.core.errors import ConfigurationError

MAX_FILE_BYTES = 10_000_000
VARIABLE = re.compile(r"\$\{([^}]*?)(?::-([^}]*))?\}")


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Put the place of a faulty setting in front of its error."""
    try:
        yield
    except ConfigurationError as error:
        raise ConfigurationError(f"{place}: {error}") from None


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Tell whether a name is among these, or fits one of them as a glob."""
    return any(name == each or fnmatchcase(name, each) for each in patterns)


def plain_key(key: str) -> str:
    """Return one spelling for keys such as disabledTools and disabled_tools."""
    return re.sub(r"[_\s-]", "", key).lower()


def value_at(data: Any, *keys: str) -> Any:
    for key in keys:
        data = data.get(key) if isinstance(data, Mapping) else None
    return data


def object_at(data: Any, *keys: str) -> Mapping[str, Any]:
    found = value_at(data, *keys)
    return found if isinstance(found, Mapping) else {}


def own_folder() -> Path:
    """Return the folder of this user's tokens and gateways. A host passes on HOME, not XDG_*."""
    return Path.home() / ".toolbound"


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

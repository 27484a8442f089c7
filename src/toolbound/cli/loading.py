"""Finding a user's object from `module:name` or `file.py:name`."""

import os
import sys
import traceback
from importlib import import_module, util
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from toolbound.core.errors import ConfigurationError

if TYPE_CHECKING:
    from toolbound.agent import AsyncAgent


def load(target: str, default: str = "agent") -> Any:
    """Return the object named. Modules are looked for in the working folder first."""
    source, _, name = target.rpartition(":")
    if not source or not name.replace(".", "_").isidentifier():
        source, name = target.removesuffix(":"), default
    found: Any = _module(source)
    for part in name.split("."):
        if not hasattr(found, part):
            raise ConfigurationError(f"{source} has no '{name}'; name it as in {source}:my_agent")
        found = getattr(found, part)
    return found


def load_agent(
    target: str, *, store: str | None = None, model: str | None = None
) -> "AsyncAgent[Any]":
    """Return the async side of the agent named, with the store or model changed if given."""
    from toolbound.agent import AsyncAgent

    if store:  # so that whatever else the module opens by default is in the same place
        os.environ["TOOLBOUND_STORE"] = store
    found = load(target)
    agent = getattr(found, "aio", found)
    if not isinstance(agent, AsyncAgent):
        raise ConfigurationError(f"{target} is a {type(found).__name__}, not an Agent")
    changes = {name: value for name, value in (("store", store), ("model", model)) if value}
    return agent.replace(**changes) if changes else agent


def _module(source: str) -> ModuleType:
    path = Path(source).expanduser().resolve() if source.endswith(".py") else None
    if path and not path.is_file():
        raise ConfigurationError(f"there is no file {path}")
    sys.path[:0] = [str(path.parent), os.getcwd()] if path else [os.getcwd()]
    try:
        return _from_file(path) if path else import_module(source)
    except SystemExit as error:  # with 0, it would pass for an eval that had passed
        raise ConfigurationError(
            f"loading {source} failed{_place(error)}: it exits when it is imported; "
            'put its script under if __name__ == "__main__"'
        ) from error
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            raise ConfigurationError(
                f"there is no module '{source}' in {os.getcwd()} or among the installed packages"
            ) from error
        raise ConfigurationError(
            f"loading {source} failed{_place(error)}: {type(error).__name__}: {error}"
        ) from error


def _from_file(path: Path) -> ModuleType:
    name = f"_{path.stem}" if path.stem in sys.modules else path.stem
    spec = util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _place(error: BaseException) -> str:
    """Name the last line of the user's own modules that ran."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
    return f" at {Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else ""

"""Where MCP clients keep their servers on this machine."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from toolbound.files import read_data
from toolbound.mcp.config.servers import SECTIONS, section_for, workspace_of
from toolbound.mcp.settings import MAX_FILE_BYTES, object_at


@dataclass(frozen=True, slots=True)
class ServerList:
    """One object of servers in a client's file."""

    path: Path
    keys: tuple[str, ...]
    workspace: str | None  # of the project, if the servers are one project's

    @property
    def gateway(self) -> str:
        """Name its gateway. In a client, servers of one name hide each other across files."""
        if self.keys[0] == "projects":
            return "toolbound-local"
        return "toolbound-project" if self.workspace else "toolbound"


def known_files() -> dict[Path, str]:
    """Return the files that exist for this project and this user, each with its client."""
    here, home = Path.cwd(), Path.home()
    if sys.platform == "darwin":
        apps = home / "Library" / "Application Support"
    elif sys.platform == "win32":
        apps = Path(os.environ.get("APPDATA") or home / "AppData" / "Roaming")
    else:
        apps = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    files = {
        here / ".mcp.json": "Claude Code",
        home / ".claude.json": "Claude Code",
        apps / "Claude" / "claude_desktop_config.json": "Claude Desktop",
        here / ".cursor" / "mcp.json": "Cursor",
        home / ".cursor" / "mcp.json": "Cursor",
        here / ".vscode" / "mcp.json": "VS Code",
        apps / "Code" / "User" / "mcp.json": "VS Code",
    }
    return {
        path: client for path, client in files.items() if path.is_file() and path.stat().st_size
    }


def server_lists_in(path: Path) -> list[ServerList]:
    """Return the objects in a file that have servers: its own, and Claude Code's for here."""
    data, here = read_data(path, max_bytes=MAX_FILE_BYTES), Path.cwd()
    found = [ServerList(path, keys, workspace_of(path)) for keys in SECTIONS]
    found.append(ServerList(path, section_for(here), str(here)))
    return [place for place in found if object_at(data, *place.keys)]

"""Every command, and where it lives."""

from typing import NamedTuple


class Command(NamedTuple):
    home: str  # "module:name" in this package: a function, or a typer.Typer with subcommands
    summary: str


SECTIONS: dict[str, dict[str, Command]] = {
    "Run": {
        "demo": Command("demo:demo", "Try a shop's support agent, with no key and no server."),
        "chat": Command("chat:chat", "Talk to an agent, and approve its calls at the prompt."),
        "resume": Command("chat:resume", "Go on with a run after a decision or a crash."),
        "cancel": Command("decide:cancel", "End a run."),
    },
    "Decide": {
        "pending": Command("pending:pending", "List the calls that wait for a person or a result."),
        "approve": Command("decide:approve", "Let a waiting call run once."),
        "deny": Command("decide:deny", "Refuse a waiting call."),
        "resolve": Command("decide:resolve", "Say whether a write in doubt took effect."),
        "complete": Command("decide:complete", "Give a deferred call its result or its error."),
        "console": Command("console:console", "Open the inbox, runs and charts in a browser."),
    },
    "Look": {
        "runs": Command("runs:runs", "List and search runs."),
        "show": Command("show:show", "Show one run with all its calls."),
    },
    "Measure": {
        "eval": Command("evaluate:evaluate", "Run test cases against an agent, with no writes."),
        "case": Command("case:case", "Turn a recorded run into a test case."),
        "stats": Command("stats:stats", "Show errors, latency and cost, per tool and period."),
        "lint": Command("lint:lint", "Find faults in tool definitions."),
        "lock": Command("lock:lock", "Pin prompts and tools, or show what changed."),
        "export": Command("export:export", "Write the audit trail, or fine-tuning examples."),
    },
    "Serve": {
        "worker": Command("worker:worker", "Advance submitted, decided and abandoned runs."),
        "mcp": Command("mcp:mcp", "Serve tools over MCP, or stand in front of other servers."),
        "mcp init": Command("mcp_setup:init", "Put a gateway in front of a client's servers."),
        "mcp login": Command("mcp_setup:login", "Sign in to a remote MCP server."),
        "mcp logout": Command("mcp_setup:logout", "Delete a remote MCP server's tokens."),
        "mcp lock": Command("mcp_lock:lock", "Show and accept changes to a gateway's tools."),
    },
    "Maintain": {
        "delete": Command("erase:delete", "Erase a conversation, or all of a user's data."),
        "prune": Command("erase:prune", "Erase conversations that have long been idle."),
        "copy": Command("copy:copy", "Copy a store from SQLite to PostgreSQL."),
    },
}

COMMANDS = {name: command for section in SECTIONS.values() for name, command in section.items()}

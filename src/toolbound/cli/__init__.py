"""The command line. Only the module of the command that is used is ever imported."""

import difflib
import io
import logging
import os
import sys
from importlib import import_module
from typing import NoReturn

import typer

from toolbound.cli.commands import COMMANDS, SECTIONS
from toolbound.cli.terminal import TerminalLog, one_line
from toolbound.core.errors import ToolboundError

FAILED, BAD_USAGE, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    logging.lastResort = TerminalLog(logging.WARNING)
    try:
        status = _dispatch(sys.argv[1:])
        sys.stdout.flush()
    except (KeyboardInterrupt, typer.Abort):
        status = _complain("interrupted", INTERRUPTED)
    except BrokenPipeError:
        # Python flushes once more as it exits, which would fail aloud.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = PIPE_CLOSED
    except Exception as error:
        if os.environ.get("TOOLBOUND_DEBUG"):
            raise
        status = _complain(_explanation(error), FAILED)
    sys.exit(status)


def _dispatch(arguments: list[str]) -> int:
    match arguments:
        case [] | ["--help" | "-h" | "help"]:
            print(_overview())
        case ["--version" | "-V"]:
            print("toolbound", import_module("importlib.metadata").version("toolbound"))
        case ["help" | "--help" | "-h", name, *_] if name in COMMANDS:
            return _run(name, ["--help"])
        case [name, word, *rest] if f"{name} {word}" in COMMANDS:
            return _run(f"{name} {word}", rest)
        case [name, *rest] if name in COMMANDS:
            return _run(name, rest)
        case [name, *_]:
            near = difflib.get_close_matches(name, COMMANDS, n=1)
            hint = f"did you mean '{near[0]}'?" if near else "'toolbound --help' lists them"
            return _complain(f"there is no command '{name}'; {hint}", BAD_USAGE)
    return 0


def _run(name: str, arguments: list[str]) -> int:
    module, attribute = COMMANDS[name].home.split(":")
    app = getattr(import_module(f"toolbound.cli.{module}"), attribute)
    if not isinstance(app, typer.Typer):
        function, app = app, typer.Typer(add_completion=False, rich_markup_mode=None)
        app.command(name)(function)
    command = typer.main.get_command(app)
    try:
        with command.make_context(
            f"toolbound {name}", arguments, help_option_names=["-h", "--help"]
        ) as context:
            command.invoke(context)
    except typer.Exit as leaving:
        return leaving.exit_code
    except typer.Abort:
        raise
    except typer.TyperException as error:
        message = error.format_message().rstrip(".")
        return _complain(f"{message} (see 'toolbound {name} --help')", BAD_USAGE)
    return 0


def _overview() -> str:
    lines = [
        "Usage: toolbound COMMAND [OPTIONS]",
        "",
        "Tool calling that validates, authorizes, asks a person where needed, runs each write",
        "at most once and records it.",
    ]
    for section, commands in SECTIONS.items():
        if commands:
            lines += ["", f"{section}:"]
            lines += [f"  {name:<12}{command.summary}" for name, command in commands.items()]
    closing = "'toolbound COMMAND --help' says more; 'toolbound --version' gives the version."
    return "\n".join([*lines, "", closing])


def _explanation(error: Exception) -> str:
    if isinstance(error, ToolboundError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return f"{type(error).__name__}: {error} (TOOLBOUND_DEBUG=1 shows the traceback)"


def _complain(message: str, status: int) -> int:
    print(f"toolbound: {one_line(message)}", file=sys.stderr)
    return status

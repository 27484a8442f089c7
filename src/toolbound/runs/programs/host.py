"""The process that runs programs' sandboxes. `sandbox.py` starts it, and speaks to it.

Monty's pool hangs in a process that was forked after using it, and can abort one at its exit. So
the pool lives here, and the application only ever holds sockets. This file is run by its path, and
imports nothing of toolbound.
"""

import json
import os
import re
import signal
import socket
import struct
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

MOST_AT_ONCE = 128
LONGEST_VALUE = 20_000_000

_EXACT = os.urandom(16).hex()  # stands before a decimal, which `json` can write only as text

# Monty starts a host's function when it is called. Through these, a call starts when it is awaited.
PRELUDE = """
_tb_unstarted = {}
def _tb_at(site):
    _tb_unstarted[site] = _tb_unstarted.get(site, 0) + 1
    async def start(*args, **kwargs):
        _tb_unstarted[site] -= 1
        return await _tb_call(site, args, kwargs)
    return start
def _tb_first(items, *default):
    return next(iter(items), *default)
"""


class Peer:
    """Messages are JSON, each after its length."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._incoming = connection, connection.makefile("rb")

    def receive(self) -> Any:
        (size,) = struct.unpack("!I", self._incoming.read(4))
        return json.loads(self._incoming.read(size))

    def send(self, message: dict[str, Any]) -> None:
        body = json.dumps(message, ensure_ascii=False).encode(errors="replace")
        self._connection.sendall(struct.pack("!I", len(body)) + body)

    def close(self) -> None:
        self._incoming.close()
        self._connection.close()


class Printed:
    def __init__(self, limit: int) -> None:
        self.text, self.size, self._limit = "", 0, limit

    def __call__(self, stream: str, text: str) -> None:
        self.size += len(text)
        if len(self.text) < self._limit:
            self.text += text[: self._limit - len(self.text)]


def _plain(value: Any) -> Any:
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, type):
        return value.__name__
    if hasattr(value, "attributes"):  # an instance of one of the program's own classes
        return value.attributes
    if type(value).__name__ in ("Decimal", "PurePosixPath", "timedelta"):
        return str(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")


def _encode(value: Any, plain: Callable[[Any], Any] = _plain) -> str:
    return json.dumps(
        value, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=plain
    )


def _encode_arguments(arguments: Any) -> str:
    """Write a call's arguments, with each decimal as the exact number that it is."""

    def plain(value: Any) -> Any:
        is_number = isinstance(value, Decimal) and value.is_finite()
        return f"{_EXACT}{value}" if is_number else _plain(value)

    text = _encode(arguments, plain)
    return re.sub(f'"{_EXACT}(.*?)"', r"\1", text) if _EXACT in text else text


def check_types(pool: Any, job: dict[str, Any], peer: Peer) -> None:
    """Tell the peer where the code does not fit the stubs, and wait for its word to go on."""
    import pydantic_monty as monty

    stubs = job["stubs"] + "\ndef toolbound_stop() -> None: ..."
    with pool.checkout(type_check=True, type_check_stubs=stubs, type_check_format="concise") as box:
        try:
            box.feed_start("toolbound_stop()\n" + job["code"])  # which keeps it from running
        except monty.MontyTypingError as error:
            peer.send({"faults": error.display()})
            peer.receive()


def run(pool: Any, job: dict[str, Any], peer: Peer, printed: Printed) -> dict[str, Any]:
    """Run a program, handing each group of calls that it awaits to the peer. Return its end."""
    import pydantic_monty as monty

    limits = {
        "max_feed_duration_secs": job["seconds"],
        "max_memory": job["memory"],
        "max_suspensions": 3 * job["calls"] + 1000,
    }
    # A replay must see the same time and the same chances as the first run.
    policy = {
        "datetime": datetime.fromtimestamp(job["now"], UTC),
        "random_start": {"seed": job["seed"]},
        "sleep": "zero",
    }
    with pool.checkout(limits=limits, os_policy=policy) as box:
        box.feed_start(PRELUDE if job["may_overlap"] else PRELUDE.replace("await ", ""))
        at = box.feed_start(job["runnable"], print_callback=printed)
        calls: dict[int, tuple[int, str]] = {}
        while not isinstance(at, monty.MontyComplete):
            if isinstance(at, monty.FutureSnapshot):
                peer.send({"calls": list(calls.values())})
                answers = dict(zip(calls, peer.receive(), strict=True))
                at, calls = at.resume(answers), {}
            elif isinstance(at, monty.NameLookupSnapshot):
                at = at.resume()
            elif at.is_os_function:
                at = at.resume_not_handled()
            elif at.function_name != "_tb_call":
                message = f"name {at.function_name!r} is not defined"
                at = at.resume({"exc_type": "NameError", "message": message})
            else:
                try:
                    site, *arguments = at.args
                    calls[at.call_id] = site, _encode_arguments(arguments)
                except (TypeError, ValueError, RecursionError) as error:
                    at = at.resume({"exc_type": "TypeError", "message": f"an argument: {error}"})
                else:
                    if job["may_overlap"]:
                        at = at.resume({"future": ...})
                    else:  # which spares a second stop, at the await
                        peer.send({"calls": [calls.pop(at.call_id)]})
                        at = at.resume(*peer.receive())
        value, unstarted = at.output, [site for site, _ in calls.values()]
        unstarted += [site for site, n in box.feed_start("_tb_unstarted").output.items() if n]
    try:
        text = _encode(value)
    except (TypeError, ValueError, RecursionError):
        text = _encode(repr(value))
    if len(text) > LONGEST_VALUE:
        return {
            "error": "MemoryError",
            "message": f"its result has over {LONGEST_VALUE} characters",
        }
    return {"value": text, "unstarted": unstarted}


def serve(pool: Any, peer: Peer) -> None:
    import pydantic_monty as monty

    job = peer.receive()
    printed = Printed(job["output"])
    end: dict[str, Any]
    try:
        if job["stubs"] is not None:
            check_types(pool, job, peer)
        end = run(pool, job, peer, printed)
    except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
        lines = [frame.line for frame in error.traceback() if frame.filename.endswith("-1>")]
        end = {"error": type(error.exception()).__name__, "message": error.display("msg")[:2000]}
        end["line"] = lines[-1] if lines else 0
    except monty.MontyCrashedError as error:
        end = {"error": "TimeoutError" if error.timed_out else "SystemError", "message": str(error)}
    except (monty.MontyError, TimeoutError, RecursionError, ValueError) as error:
        end = {"error": "SystemError", "message": str(error)[:2000]}
    peer.send(end | {"printed": printed.text, "printed_size": printed.size})


def main() -> None:
    import pydantic_monty as monty

    def serve_one(descriptor: int) -> None:
        peer = Peer(socket.socket(fileno=descriptor))
        try:
            with suppress(OSError, struct.error, ValueError):  # the application has let go
                serve(pool, peer)
        finally:
            peer.close()

    control = socket.socket(fileno=0)
    with monty.Monty(max_processes=MOST_AT_ONCE, checkout_timeout=60, request_timeout=330) as pool:
        # It ends when every process that could ask it has.
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            threading.Thread(target=serve_one, args=descriptors, daemon=True).start()
        # It leads a group of its own, which holds any sandbox that is still computing.
        os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    sys.path[:] = sys.argv[1:]
    main()

"""Times each page of the console and each listing on a large store.

    python benchmarks/console/timing.py [--runs 100000] [--waiting 10000] [--store PATH]

Pages are fetched over HTTP from another process, and those behind a login over ASGI in this one.
Commands are whole processes, start-up included.
"""

import argparse
import compileall
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from large_store import build
from starlette.testclient import TestClient

import toolbound
from toolbound import Principal, Records
from toolbound.console import Console

TOOLBOUND = [sys.executable, "-m", "toolbound"]
REPEATS = 5
INBOX = ["/", "/?view=list", "/?q=ORD-149000", "/?q=refund+broken", "/?tool=send_email"]
RUNS = [
    "/runs",
    "/runs?q=ORD-120000",
    "/runs?q=order+acme",
    "/runs?q=ana+bo",  # both are common, and no run has both
    "/runs?q=get_order&status=cancelled",
    "/runs?tool=none",
    "/runs?user=nobody",
    "/runs?conversation=none",
]
PEOPLE = {
    "a user": Principal("ana", {"refunds"}, "acme"),
    "an approver": Principal("lee", {"finance", "approve"}, "acme"),
    "a newcomer": Principal("zoe", tenant="hooli"),
}


@contextmanager
def serving(store, *options):
    """A console's base address, and the one with its token."""
    command = [*TOOLBOUND, "console", "--port", "0", "--store", str(store), *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://\S+", server.stdout.readline())[0]
            yield url.partition("/?")[0], url
        finally:
            server.terminate()


def report(name, action):
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        action()
        times.append((time.perf_counter() - began) * 1000)
    print(f"| {name} | {times[0]:.0f} | {statistics.median(times):.0f} |", flush=True)


def time_pages(store, run_id):
    calls = [call.id for call in Records(store).pending(tool="issue_refund", limit=100)]
    with serving(store) as (base, url):
        browser = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
        )
        browser.open(url).read()

        def fetch(path):
            return browser.open(base + path).read()

        def until_counted(path):
            while b"Counting" in fetch(path):
                time.sleep(0.1)

        paths = [*INBOX, *RUNS, "/run?id=RUN", "/conversation?run=RUN", "/call?id=CALL"]
        for path in [*paths, "/together?id=CALLS"]:
            filled = path.replace("RUN", run_id).replace("CALLS", "&id=".join(calls))
            report(f"`{path}`", partial(fetch, filled.replace("CALL", calls[0])))
        report("`/metrics?period=month`", lambda: fetch("/metrics?period=month"))
        until_counted("/metrics?period=month")
        report(
            "`/metrics?period=all`, until its figures are in",
            lambda: until_counted("/metrics?period=all"),
        )


def time_mounted(store):
    for who, person in PEOPLE.items():
        with TestClient(Console(store, login=lambda _, person=person: person)) as client:
            for path in ("/", "/?q=refund", "/runs", "/runs?q=order"):
                name = f"`{path}`, signed in as {who}"
                report(name, lambda path=path: client.get(path).raise_for_status())


def time_commands(store, run_id):
    def run(*words):
        subprocess.run([*TOOLBOUND, *words], check=True, capture_output=True)

    compileall.compile_dir(toolbound.__path__[0], quiet=1)  # as installing does
    report("`toolbound --help`", lambda: run("--help"))
    for line in ("runs", "runs nowhere", "runs --user nobody", "pending", "show ID", "stats"):
        words = [*line.replace("ID", run_id).split(), "--store", str(store)]
        report(f"`toolbound {line}`", lambda words=words: run(*words))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument(
        "--waiting", type=int, default=10_000, help="how many of them need a person"
    )
    parser.add_argument("--store", type=Path, help="keep the store here, and use it again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        store = options.store or Path(folder, "store.db")
        if not store.exists():
            build(store, options.runs, waiting=options.waiting)
        began = time.perf_counter()
        [run] = Records(store).runs(search="broken", status="done", limit=1)
        print(f"The first search, with its indexing, took {time.perf_counter() - began:.0f} s.\n")
        print(f"| | First, ms | Median of {REPEATS}, ms |\n|---|--:|--:|")
        time_pages(store, run.id)
        time_mounted(store)
        time_commands(store, run.id)


if __name__ == "__main__":
    main()

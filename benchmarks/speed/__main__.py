"""toolbound, journal on, beside frameworks that keep nothing: python -m benchmarks.speed"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from functools import partial
from importlib.metadata import version
from pathlib import Path

from benchmarks.quiet import QUIET
from benchmarks.speed.chart import chart
from benchmarks.speed.contenders import ALONE, CONTENDERS
from benchmarks.speed.scenarios import SCENARIOS

STEP_LABELS = {"short": "5 steps, 10 tools", "long": "200 steps, 1 kB results", "wide": "100 tools"}
FRAMEWORKS = ["agno", "openai-agents", "pydantic-ai", "LangChain"]
MORE_IS_BETTER = "Runs a second"


def client(contender, scenario, mode, port):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "benchmarks.speed.client", contender, scenario, mode, port]
        environment = os.environ | QUIET | {"TOOLBOUND_STORE": f"{folder}/store.db"}
        began = time.time()
        figures = json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])
    return figures | {"start": figures["ready_at"] - began}


def rows(scenario, measure, port):
    """The labelled figures that one scenario gives for one contender."""
    shape = SCENARIOS[scenario]
    if scenario == "start":
        starts = [measure("whole")["start"] for _ in range(6)]
        yield "ms from launch to the first run's end", statistics.median(starts[1:]) * 1e3
    elif scenario == "chunks":
        yield "µs a streamed chunk", measure("streamed")["cpu"] / shape.chunks * 1e6
    elif scenario == "overlap":
        measure("streamed")
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/last-gap") as response:
            yield "Seconds to the next request, with a slow first call", json.load(response)
    else:
        for mode in ("whole", "streamed"):
            figures = measure(mode)
            if scenario.endswith("fan"):
                label = f"µs a call, 50 {'sync' if shape.is_sync else 'async'} reads, {mode}"
                yield label, figures["cpu"] / shape.calls * 1e6
            elif scenario == "crowd":
                yield f"{MORE_IS_BETTER}, 500 at once, {mode}", shape.at_once / figures["wall"]
                yield f"Peak MiB in that run, {mode}", figures["mib"]
            else:
                yield (
                    f"ms a step, {STEP_LABELS[scenario]}, {mode}",
                    figures["cpu"] / shape.steps * 1e3,
                )


def lead(label, figures):
    """How many times better toolbound is than the best framework on this row."""
    others = [figures[name] for name in FRAMEWORKS if name in figures]
    if not others or "toolbound" not in figures:
        return ""
    ours = figures["toolbound"]
    return f"{ours / max(others) if label.startswith(MORE_IS_BETTER) else min(others) / ours:.1f}x"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(CONTENDERS), default=ALONE)
    parser.add_argument("--scenarios", nargs="+", choices=list(SCENARIOS), default=list(SCENARIOS))
    parser.add_argument("--chart", type=Path, help="write an SVG of CPU per step here")
    options = parser.parse_args()

    print(f"| | {' | '.join(options.only)} | Lead |\n|---|{'--:|' * (len(options.only) + 1)}")
    everything = {}
    with subprocess.Popen(
        [sys.executable, "-m", "benchmarks.speed.server"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            port = server.stdout.readline().strip()
            for scenario in options.scenarios:
                table = {}
                for contender in options.only:
                    for label, figure in rows(
                        scenario, partial(client, contender, scenario, port=port), port
                    ):
                        table.setdefault(label, {})[contender] = figure
                for label, figures in table.items():
                    cells = [f"{f:,.0f}" if f >= 100 else f"{f:.3g}" for f in figures.values()]
                    print(f"| {label} | {' | '.join(cells)} | {lead(label, figures)} |", flush=True)
                everything |= table
        finally:
            server.terminate()
    print(
        "\n"
        + ", ".join(
            f"{CONTENDERS[name][1]} {version(CONTENDERS[name][1])}" for name in options.only
        )
    )
    if options.chart:
        options.chart.write_text(
            chart(
                {k: v for k, v in everything.items() if k.startswith("ms a step") and "whole" in k}
            )
        )


main()

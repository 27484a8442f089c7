"""Data and many-call tasks, by direct calls, by a program and by pydantic-ai's code mode.

pip install -e '.[programs]' 'pydantic-ai-harness[codemode]==1.1.0' 'pydantic-ai-slim[openai]' \\
    'tokenizers>=1' psutil
python -m benchmarks.programs [tokens] [cpu] [replay]
python -m benchmarks.programs --model local    # needs only toolbound and that model's extra
"""

import argparse
import asyncio
import os
import statistics
import time

from benchmarks.programs import shop
from benchmarks.programs.contenders import CONTENDERS, declared
from benchmarks.programs.server import Server
from benchmarks.programs.tasks import TASKS
from benchmarks.quiet import QUIET

TOKENIZER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
LONG = ("stock-1000", "stock-1000-gathered")


def row(*cells):
    print(f"| {' | '.join(f'{c:,}' if isinstance(c, int) else c for c in cells)} |", flush=True)


async def tokens(names):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(TOKENIZER, "tokenizer.json")).compile()
    server = Server()
    row("Task", "By", "Turns", "Input tokens", "Unescaped", "Largest request", "Output tokens")
    for name in names:
        for contender, build in CONTENDERS.items():
            shop.vouchers.clear()
            output = await build(TASKS[name], server.url_for(name), ":memory:")()
            assert TASKS[name].is_solved(output), (name, contender, output)
            # A provider undoes JSON's escapes before it counts, and results have many of them.
            unescaped = [text.replace('\\"', '"').replace("\\n", "\n") for text in server.requests]
            read, plain, written = (
                [len(tokenizer.encode(text).ids) for text in texts]
                for texts in (server.requests, unescaped, server.replies)
            )
            row(name, contender, len(read), sum(read), sum(plain), max(read), sum(written))


def cpu():
    from benchmarks.programs.cpu import in_new_process, of_a_run

    server, contenders = Server(), ("program", "pydantic-ai")
    row("CPU of a run", *contenders, "Ratio")
    for name in LONG:
        # They take turns, so that a busy spell of the machine falls on both.
        rounds = [
            [in_new_process(of_a_run, each, name, server.url_for(name)) for each in contenders]
            for _ in range(3)
        ]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        row(name, f"{ours:.2f} s", f"{theirs:.2f} s", f"{theirs / ours:.1f}")


def replay():
    from benchmarks.programs.cpu import in_new_process, of_a_replay

    row("Calls replayed", "CPU", "For each")
    for count in (1000, 10_000):
        seconds = in_new_process(of_a_replay, count)
        row(count, f"{seconds:.2f} s", f"{seconds / count * 1000:.2f} ms")


def on_model(model, names, seconds):
    """Give a real model each task's request and tools, and nothing of the reference solutions."""
    from toolbound import Agent, Limits

    row("Task", "Programs on", "Solved", "Programs written", "Seconds", "End")
    for name in names:
        for programs in (False, True):
            shop.vouchers.clear()
            task, began = TASKS[name], time.monotonic()
            limits = Limits(calls=None, seconds=seconds)
            tools = declared(task.tools)
            agent = Agent(model, tools, programs=programs, limits=limits, store=":memory:")
            run = agent.run(task.prompt)
            is_solved = run.status == "done" and task.is_solved(run.output)
            written = sum(call.tool == "run_program" for call in run.calls)
            end = f"{run.status}: {(run.reason or run.output or '')[:100]!r}"
            row(name, str(programs), str(is_solved), written, round(time.monotonic() - began), end)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=["tokens", "cpu", "replay"])
    parser.add_argument("--task", action="append", choices=TASKS)
    parser.add_argument("--model", help="a real model's name, in place of the scripted one")
    parser.add_argument("--seconds", type=float, default=120, help="for each run of that model")
    given = parser.parse_args()
    os.environ.update(QUIET)
    names = given.task or [name for name in TASKS if name != "stock-1000-gathered"]
    if given.model:
        on_model(given.model, names, given.seconds)
        return
    parts = {"tokens": lambda: asyncio.run(tokens(names)), "cpu": cpu, "replay": replay}
    if not parts.keys() >= set(given.parts):
        parser.error(f"the parts are {', '.join(parts)}")
    for part in given.parts:
        parts[part]()
        print()


if __name__ == "__main__":
    main()

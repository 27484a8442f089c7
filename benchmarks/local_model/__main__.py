"""Measure a local model through `Agent`, and what each of the planner's mechanisms is worth.

    python -m benchmarks.local_model FOLDER {bfcl,chains,evals}... [--model NAME] [--without N]
    python -m benchmarks.local_model FOLDER

Each outcome is appended to a file in FOLDER, so an interrupted run goes on where it stopped. With
no suite, it only prints the tables. Times are CPU seconds, with the engine on one thread.
"""

import argparse
import json
import time
from pathlib import Path
from unittest.mock import patch

from benchmarks.local_model import mechanisms, report, suites
from toolbound import Agent, Model
from toolbound.models.local import model as local


def measure(suite, options):
    model = Model("local")
    Agent(model, store=":memory:").run("Hello")  # loading is not part of a case
    path = options.folder / f"{suite}-{model.name.rpartition('/')[2]}.jsonl"
    with path.open("a+", encoding="utf-8") as file:
        file.seek(0)
        done = {json.loads(line)["id"] for line in file}
        cases = list(suites.ALL[suite](options.part))[: options.count]
        for number, (name, group, attempt) in enumerate(cases):
            if name not in done:
                off = mechanisms.NAMES if number < options.without else []
                outcomes = attempts(attempt, model, off)
                print(json.dumps({"id": name, "group": group, **outcomes}), file=file, flush=True)


def attempts(attempt, model, names):
    """Try a case with every mechanism on, and then without each of these."""
    outcomes = {}
    with mechanisms.remembering():
        for name in ["", *names]:
            start = time.process_time()
            with mechanisms.without(name):
                outcomes[name] = attempt(model) | {"seconds": time.process_time() - start}
    return {"outcome": outcomes.pop(""), "without": outcomes}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("suites", nargs="*", metavar="SUITE")
    parser.add_argument("--model", default=local.DEFAULT, help="a hub name, folder or GGUF file")
    parser.add_argument("--without", type=int, default=0, help="turn off each mechanism on N cases")
    parser.add_argument("--part", choices=["held-out", "tune"], default="held-out")
    parser.add_argument("--count", type=int, help="only the first so many cases of a suite")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    # In this way, so that they also hold for the specialist inside an example.
    with (
        patch.object(local, "DEFAULT", options.model),
        patch.dict(local.SETTINGS, threads=1, max_tokens=400),
    ):
        for suite in options.suites:
            measure(suite, options)
    report.show(options.folder)


main()

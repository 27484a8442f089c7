"""Each suite yields its cases: a name, a group, and a function that tries the case on a model."""

import os
import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

from benchmarks.local_model import bfcl, chains
from toolbound import Agent, Limits, Tool, evals
from toolbound.models.local import turn

SHOP = "toolbound.demo.shop"
EVALS = [
    ("shop", SHOP, bfcl.ROOT / "src/toolbound/demo/cases.yaml"),
    ("", SHOP, Path(__file__).with_name("languages.yaml")),
    *(
        (name, f"examples.{name}.agent", bfcl.ROOT / f"examples/{name}/cases.yaml")
        for name in ("travel", "analytics", "oncall")
    ),
]


def run_of(model, tools, prompt):
    """Every call of the whole run counts, as do the refused ones."""
    run = Agent(model, tools, store=":memory:", limits=Limits(steps=7)).run(prompt)
    return {
        "calls": [(call.tool, call.arguments) for call in run.calls],
        "invalid": sum(c.error.code == "INVALID_ARGUMENTS" for c in run.calls if c.error),
        "text": run.output if run.status == "done" else "",
    }


def bfcl_cases(part):
    def attempt(row, model):
        tools = [Tool.from_schema(d, lambda **_: "done", "read") for d in bfcl.definitions(row)]
        # Only calls are scored. The answer ends the run, so writing it would change no score.
        with patch.object(turn, "_answer", lambda *_: iter(["An answer."])):
            outcome = run_of(model, tools, row["question"][0][0]["content"])
        return outcome | {"right": bfcl.is_right(row, outcome["calls"])}

    for row in bfcl.questions(part):
        yield row["id"], row["category"], partial(attempt, row)


def chain_cases(part):
    def attempt(task, model):
        tools = [
            Tool.from_schema(each.definition, each.__call__, each.effect, approval="never")
            for each in chains.tools(task)
        ]
        outcome = run_of(model, tools, task["ask"])
        calls = outcome["calls"]
        return outcome | {
            "right": chains.is_complete(task, calls) and chains.is_answered(task, outcome["text"]),
            "wrong writes": bool(
                chains.unasked_writes(task, calls) or chains.has_wrong_write(task, calls)
            ),
        }

    for task in chains.tasks(part):
        yield task["id"], "dependent calls", partial(attempt, task)


def eval_cases(part):
    def attempt(module, case, model):
        [result] = evals.evaluate(import_module(module).agent, [case]).cases
        return {"right": not result.faults, "faults": result.faults}

    os.environ["TOOLBOUND_STORE"] = f"{tempfile.mkdtemp()}/store.db"  # a shop with no refund yet
    for group, module, path in EVALS:
        for case in evals.load_cases(path):
            yield f"{group} {case.name}", group or case.tags[0], partial(attempt, module, case)


ALL = {"bfcl": bfcl_cases, "chains": chain_cases, "evals": eval_cases}

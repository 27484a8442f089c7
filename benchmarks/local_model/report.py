"""The tables of what a run has left in its folder."""

import json
import math
from statistics import mean

from benchmarks.local_model.mechanisms import NAMES


def share(outcomes, z=1.96):
    """Return a count, with Wilson's 95% interval."""
    n, p = len(outcomes), mean(outcomes)
    centre = (p + z * z / (2 * n)) / (1 + z * z / n)
    spread = z * math.sqrt(p * (1 - p) / n + z * z / (4 * n * n)) / (1 + z * z / n)
    return f"{sum(outcomes)}/{n}, {p:.0%} ({abs(centre - spread):.0%} to {centre + spread:.0%})"


def line(title, outcomes):
    faults = [f"{sum(o.get(kind, 0) for o in outcomes)} {kind}" for kind in FAULTS]
    print(f"| {title} | {share([o['right'] for o in outcomes])} | {', '.join(faults)} |")


FAULTS = ("invalid", "wrong writes")


def show(folder):
    for path in sorted(folder.glob("*.jsonl")):
        rows = [json.loads(text) for text in path.read_text("utf-8").splitlines()]
        if not rows:
            continue
        seconds = mean(row["outcome"]["seconds"] for row in rows)
        print(f"\n| {path.stem}, {seconds:.1f} s a case | Right | Faults |\n|---|---|---|")
        for group in dict.fromkeys(row["group"] for row in rows):
            line(group, [row["outcome"] for row in rows if row["group"] == group])
        line("all", [row["outcome"] for row in rows])
        if tried := [row for row in rows if row["without"]]:
            line("those tried without", [row["outcome"] for row in tried])
            for name in NAMES:
                line(f"without {name}", [row["without"][name] for row in tried])

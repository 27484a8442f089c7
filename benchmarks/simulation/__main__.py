"""Play histories of messages, faults and decisions on a fake clock, and judge what came of them.

python -m benchmarks.simulation [--faults 100000] [--depth 2] [--jobs N] [--interface NAME]
python -m benchmarks.simulation --replay SEED_OR_HISTORY
"""

import argparse
import gc
import itertools
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks.simulation import interfaces, report
from benchmarks.simulation.findings import Findings
from benchmarks.simulation.history import History
from benchmarks.simulation.internals import no_threads
from benchmarks.simulation.random_histories import random_history
from benchmarks.simulation.short_histories import short_histories
from benchmarks.simulation.simulate import simulate


def explore(options: argparse.Namespace, job: int) -> Findings:
    """One job's share: the short histories, and then random ones until there are enough faults."""
    for name in options.interface:
        interfaces.load(name)
    gc.freeze()  # or each collection would walk through all that the frameworks have loaded
    findings = Findings()
    with no_threads():
        short = short_histories(options.interface, options.depth)
        for history in itertools.islice(short, job, None, options.jobs):
            findings.add(simulate(history))
        seeds = itertools.count(options.seed + job, options.jobs)
        enough = findings.faults.total() + options.faults / options.jobs
        while findings.faults.total() < enough:
            seed = next(seeds)
            findings.add(simulate(random_history(seed, options.interface)), seed)
    return findings


def replay(options: argparse.Namespace) -> int:
    if options.replay.isdecimal():
        outcome = simulate(random_history(int(options.replay), options.interface))
    else:
        outcome = simulate(History.parse(options.replay))
    print(*report.story(outcome), sep="\n")
    return bool(outcome.violation)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("--faults", type=int, default=100_000, help="how many are to land in random histories")
    add("--depth", type=int, default=2, help="steps after the errand in short histories; -1: none")
    add("--seed", type=int, default=1, help="of the first random history")
    add("--jobs", type=int, default=1, help="processes to use")
    add("--interface", nargs="+", choices=interfaces.INTERFACES, default=[*interfaces.INTERFACES])
    add("--replay", help="a history as it was printed, or a seed (with the same --interface)")
    options = parser.parse_args()
    if options.replay:
        return replay(options)
    began, findings = time.perf_counter(), Findings()
    if options.jobs == 1:
        findings = explore(options, 0)
    else:
        with ProcessPoolExecutor(options.jobs) as pool:
            for share in pool.map(partial(explore, options), range(options.jobs)):
                findings.merge(share)
    print(*report.summary(findings), f"{time.perf_counter() - began:.0f} seconds", sep="\n")
    return bool(findings.groups)


if __name__ == "__main__":
    sys.exit(main())

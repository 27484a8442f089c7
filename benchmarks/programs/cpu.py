"""CPU time of programs, each measured in a new process and with all the processes that it starts.

The model's server belongs to the parent, and so is not counted.
"""

import asyncio
import multiprocessing
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor

import psutil

from benchmarks.programs.contenders import CONTENDERS, declared
from benchmarks.programs.shop import get_part, send_voucher
from benchmarks.programs.tasks import TASKS, stock

ROUNDS = 5


def cpu_so_far():
    own = psutil.Process()
    # The four are user and system time: a process's own, and that of its children that have ended.
    return sum(sum(each.cpu_times()[:4]) for each in [own, *own.children(recursive=True)])


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def of_a_run(contender, name, url):
    """Return the mean of some runs, after one that starts the sandbox and warms the caches."""

    async def measure(store):
        run = CONTENDERS[contender](TASKS[name], url, store)
        await run()
        before = cpu_so_far()
        for _ in range(ROUNDS):
            output = await run()
            assert TASKS[name].is_solved(output), output
        return (cpu_so_far() - before) / ROUNDS

    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(measure(f"{folder}/store.db"))


def of_a_replay(count):
    """Return what a new agent spends on resuming a program that paused after so many calls."""
    from toolbound import Agent, Programs, tool
    from toolbound.testing import ScriptedModel, call

    task = stock(count, together=False)
    code = f'{task.code}\nawait send_voucher(order_id="A-1")\ntotal'
    tools = [*declared([get_part]), tool.write(send_voucher, approval="always")]
    model, spent = ScriptedModel([call("run_program", code=code), "Done."]), []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            first, second = (
                Agent(model, tools, programs=Programs(calls=count + 1), store=f"{folder}/store.db")
                for _ in range(2)
            )
            run = first.run(task.prompt)
            first.approve(run.pending[0].id)
            before = cpu_so_far()
            run = second.resume(run.id)
            spent.append(cpu_so_far() - before)
            assert [run.calls[0].result] == task.answer
    return statistics.median(spent)

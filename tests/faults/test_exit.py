"""A process that ends lets its running writes finish."""

import os
import signal
import subprocess
import sys

import pytest

from toolbound import Records

SCRIPT = """
import asyncio, multiprocessing, sys, time
from toolbound import AsyncToolbox, Toolbox, tool

style, timeout, seconds = sys.argv[1], float(sys.argv[2]), float(sys.argv[3])

def transfer() -> bool:
    print("debited", flush=True)
    time.sleep(seconds)
    print("credited", flush=True)
    return True

async def transfer_async() -> bool:
    print("debited", flush=True)
    await asyncio.sleep(seconds)
    print("credited", flush=True)
    return True

async def on_own_loop():
    calling = asyncio.create_task(AsyncToolbox([write]).call("pay"))
    while not calling.done():  # a loop that sleeps for long can miss a signal
        await asyncio.sleep(0.01)

write = tool.write(transfer_async if "async" in style else transfer, name="pay", timeout=timeout)
if "own loop" in style:
    asyncio.run(on_own_loop())
elif "forked" in style:
    child = multiprocessing.get_context("fork").Process(target=Toolbox([write]).call, args=["pay"])
    child.start()
    child.join()
else:
    Toolbox([write]).call("pay")
"""
STYLES = ["sync", "async", "sync, own loop", "async, own loop"]


def start(style, timeout, seconds, grace=30):
    return subprocess.Popen(
        [sys.executable, "-c", SCRIPT, style, str(timeout), str(seconds)],
        env=os.environ | {"TOOLBOUND_EXIT_SECONDS": str(grace)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def applied():
    records = Records()
    return records.get(records.runs()[0].id).calls[0].applied


@pytest.mark.parametrize("style", [*STYLES, "sync, forked"])
def test_a_write_that_outlasts_its_timeout_and_its_script_finishes(style):
    output, errors = start(style, 0.05, 0.7).communicate()
    assert (output.split(), applied()) == (["debited", "credited"], "yes")
    assert "waiting up to 30 s for 1 running write" in errors


@pytest.mark.parametrize("style", STYLES)
def test_a_write_that_meets_ctrl_c_finishes(style):
    process = start(style, 30, 1.5)
    assert process.stdout.readline() == "debited\n"
    process.send_signal(signal.SIGINT)
    assert (process.communicate()[0], applied()) == ("credited\n", "yes")


@pytest.mark.parametrize("style", STYLES)
def test_a_second_ctrl_c_ends_the_wait(style):
    process = start(style, 300, 300, grace=300)
    assert process.stdout.readline() == "debited\n"
    process.send_signal(signal.SIGINT)
    assert any("waiting up to" in line for line in iter(process.stderr.readline, ""))
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60)[0] == ""


@pytest.mark.parametrize("style", STYLES)
def test_the_wait_ends_with_its_grace_and_the_write_is_left_for_a_person(style):
    output, _ = start(style, 0.05, 300, grace=0.2).communicate(timeout=60)
    assert (output, len(Records().unresolved())) == ("debited\n", 1)

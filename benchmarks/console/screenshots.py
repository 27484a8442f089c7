"""Photographs each page of the console: python benchmarks/console/screenshots.py FOLDER"""

import shutil
import sys
import tempfile
from pathlib import Path

from large_store import build
from playwright.sync_api import sync_playwright
from timing import serving
from traffic import play_extras

from toolbound import Records
from toolbound.blocking import wait_for

DESK = {"viewport": {"width": 1200, "height": 700}}
PHONE = {"viewport": {"width": 390, "height": 780}, "is_mobile": True}
SCREENS = {
    "": {**DESK, "device_scale_factor": 1.5},
    "-dark": {**DESK, "color_scheme": "dark"},
    "-phone": PHONE,
    "-phone-dark": {**PHONE, "color_scheme": "dark"},
}
LONGEST = 1250
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
LEE = ["--by", "lee", "--scope", "finance", "--scope", "approve", "--tenant", "acme"]


def addresses(store):
    """Fill a store, and give the address of each page."""
    build(store, 4000, days=8, waiting=3)
    records = Records(store)
    [run] = records.runs(search="broken", status="done", limit=1)
    chat, program = wait_for(lambda: play_extras(store))
    [refund] = records.pending(tool="issue_refund", limit=1)
    return {
        "inbox": "/",
        "list": "/?view=list",
        "editor": f"/call?id={refund.id}",
        "together": "/together?" + "&".join(f"id={call.id}" for call in program.pending),
        "runs": "/runs?q=broken&user=ana",
        "run": f"/run?id={run.id}",
        "program": f"/run?id={program.id}",
        "conversation": f"/conversation?run={chat.id}",
        "result": f"/result?call={chat.calls[0].id}",
        "metrics": "/metrics",
    }


def prepare(name, page):
    if name == "editor":
        page.get_by_text("Edit before approving").click()
        page.get_by_label("amount").fill("124.50")
        page.get_by_role("button", name="Review changes").click()
        page.wait_for_selector(".review button")
    elif name == "run":
        page.wait_for_selector(".figure:has-text('$')")
    elif name == "program":
        page.locator(".entry summary", has_text="run_program").click()
    page.evaluate("() => { sessionStorage.clear(); scrollTo(0, 0); }")


def main(folder):
    with tempfile.TemporaryDirectory() as scratch:
        store = Path(scratch, "store.db")
        pages, agent = addresses(store), f"{Path(__file__).with_name('traffic.py')}:agent"
        with sync_playwright() as playwright, serving(store, agent, *LEE) as (base, url):
            chromium = shutil.which("chromium")
            browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
            for suffix, screen in SCREENS.items():
                page = browser.new_page(**screen)
                page.goto(url)
                for name, path in pages.items():
                    page.goto(base + path)
                    page.wait_for_selector(".card")
                    prepare(name, page)
                    top = {"x": 0, "y": 0, "width": 1200, "height": LONGEST}
                    path = folder / f"console-{name}{suffix}.png"
                    page.screenshot(path=path, full_page=True, clip=top)
                page.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]))

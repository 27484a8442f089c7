"""CPU seconds to turn a frame into a tool's result: `python -m benchmarks.frames [ROWS...]`."""

import sys
import time

import numpy as np
import pandas as pd
import polars as pl

from toolbound import Toolbox, tool


def frames(rows: int) -> dict[str, object]:
    numbers = np.arange(rows)
    columns = {
        "n": numbers,
        "price": np.where(numbers % 7, numbers / 4, np.nan),
        "at": np.datetime64("2027-01-01", "ns") + numbers * np.timedelta64(1, "s"),
        "shop": np.array(["a", "b"])[numbers % 2],
    }
    frame = pd.DataFrame(columns)
    zoned = frame.assign(
        at=frame["at"].dt.tz_localize("UTC"), shop=frame["shop"].astype("category")
    )
    return {
        "pandas": frame,
        "pandas, with a time zone and repeated labels": zoned.set_index("shop"),
        "polars": pl.DataFrame(columns),
    }


def seconds_for(frame: object, rows: int) -> float:
    box = Toolbox([tool.read(lambda: frame, name="get")], store=":memory:")
    began = time.process_time()
    result = box.call("get")
    seconds = time.process_time() - began
    assert len(box.result(result.id)) == rows
    return seconds


if __name__ == "__main__":
    for size in map(int, sys.argv[1:] or ["100000", "1000000"]):
        for name, each in frames(size).items():
            print(f"| {name} | {size:,} | {seconds_for(each, size):.2f} |")

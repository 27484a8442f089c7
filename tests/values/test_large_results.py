"""A large result is encoded beside the event loop, and an ordinary one on it."""

import threading

import pandas as pd
import pytest
from pydantic import BaseModel, field_serializer

from toolbound import Toolbox, tool


class Witness(BaseModel):
    thread: int = 0

    @field_serializer("thread")
    def encoding_thread(self, _):
        return threading.get_ident()


@pytest.mark.parametrize("rows", [3, 6000])
@pytest.mark.parametrize("shape", [list, lambda cells: pd.DataFrame({"cell": cells})])
def test_only_a_large_result_leaves_the_loop(rows, shape):
    @tool.read
    async def report():
        return {"loop": threading.get_ident(), "rows": shape([0] * rows), "by": Witness()}

    box = Toolbox([report])
    whole = box.result(box.call("report").id)
    assert len(whole["rows"]) == rows
    assert (whole["by"]["thread"] == whole["loop"]) == (rows == 3)

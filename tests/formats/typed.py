"""An agent whose schemas have become more exact since format-1-typed.db and its lock were written.

To write those files, run this module with the release of format 1 on the path.
"""

import dataclasses
import datetime
import enum
import shutil
import tempfile
from decimal import Decimal
from pathlib import Path

from pydantic import AwareDatetime, BaseModel

from toolbound import Agent, tool
from toolbound.evals.lock import snapshot
from toolbound.testing import ScriptedModel, call


class Size(enum.IntEnum):
    SMALL = 1


@dataclasses.dataclass
class Ticket:
    uses: int = dataclasses.field(init=False, default=3)


class Receipt(BaseModel):
    total: Decimal


def renting(done):
    @tool.write(approval="always")
    def rent(
        price: Decimal,
        guests: dict[int, str],
        start: AwareDatetime,
        ticket: Ticket,
        rooms: dict[Size, int] | None = None,
        term: datetime.timedelta = datetime.timedelta(days=400),
    ) -> None:
        done.append(price)

    return rent


def build(store, done):
    rent = renting(done)
    # Validation takes these spellings, though the schema no longer shows them.
    proposed = call(rent, price="+12.50", guests={"01": "a"}, start="2027-03-01 12:00Z", ticket={})
    model = ScriptedModel([proposed, '{"total": "+12.50"}'])
    return Agent(model, [rent], store=store, output=Receipt)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        agent = build(Path(folder, "store.db"), [])
        snapshot(agent).save(Path(__file__).with_name("format-1-typed.lock"))
        agent.run("Rent it.", run_id="waiting")
        agent.approve(agent.run("Rent it.", run_id="approved").pending[0].id)
        agent.aio.store.database.close()
        shutil.copy(Path(folder, "store.db"), Path(__file__).with_name("format-1-typed.db"))
